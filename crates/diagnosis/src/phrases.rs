//! The tables of phrases that have no code of their own. `rules` has those that do.

/// Errors that only say that another process failed, or that carry its traceback.
pub const WRAPPERS: &[&str] = &[
    "ChildFailedError",
    "ProcessRaisedException",
    "ProcessExitedException",
    "CalledProcessError",
    "RemoteTraceback",
    "BrokenProcessPool",
    "ExceptionGroup",
    " in DataLoader worker process ",
    " in pin memory thread ",
    " in replica ",
    "exited unexpectedly",
    "RayTaskError",
    "RayActorError",
    "ActorDiedError",
    "TrainingFailedError",
    "Engine core initialization failed",
    "Engine process failed to start",
    "WorkerProc initialization failed",
    "EngineDeadError",
    "Worker failed with error",
];

/// Errors that usually follow from another one, such as those of the ranks whose peer has died.
pub const AFTERMATH: &[&str] = &[
    "Connection closed by peer",
    "Connection reset by peer",
    "Connection was likely closed",
    "Broken pipe",
    "EOFError",
    "remote process exited",
    "ncclRemoteError",
    "NCCL communicator was aborted",
    "SignalException",
    "KeyboardInterrupt",
    "is killed by signal: Terminated",
    // `torch.save` raises this when it closes a file that it could not write.
    "unexpected pos ",
    // Rust's main thread panics with this when it joins a thread that panicked.
    "value: Any { .. }",
];

/// Headlines that leave the cause to the later lines of the message.
pub const CAUSE_FOLLOWS: &[&str] =
    &["Graph execution error", "root error(s) found", "NCCL error", "NCCL Error"];

/// Lines that frameworks add to the message of an error.
pub const MESSAGE_TRAILERS: &[&str] = &[
    "might be asynchronously reported",
    "For debugging consider passing",
    "to enable device-side assertions",
    "Search for `",
    "Exception raised from ",
    "frame #",
    "BufferAssignment",
    "Peak buffers",
    "Stacktrace:",
    "llama_model_load",
    "unable to load model",
];

/// Words that mark a line as a warning or a note, wherever they stand in it.
const WARNING_MARKS: &[&str] = &["WARN", "Warning", "warning", " INFO ", "wandb:"];

/// Python prints these before the traceback of an exception that it ignores.
pub const IGNORED_EXCEPTION: &[&str] =
    &["Exception ignored ", "Error in atexit", "--- Logging error ---"];

/// A message that holds one of these ends its process, though it is no exception.
pub const FATAL_MESSAGES: &[&str] = &[
    "Watchdog caught collective operation timeout",
    "error while loading shared libraries",
    "can't open file",
    "memory allocation of ",
    "FATAL",
    "Fatal",
    "fatal",
    // The usual macro that checks a CUDA call prints its place in the source, and exits.
    ".cu:",
    ".cu ",
];

/// What libraries and launchers print while a job shuts down. It says nothing of whether the job survived an error.
pub const SHUTDOWN_NOISE: &[&str] = &[
    "wandb:",
    "COMET ",
    "destroy_process_group",
    "ProcessGroupNCCL",
    "NCCL INFO",
    "NCCL WARN",
    "resource_tracker",
    "HYDRA_FULL_ERROR",
    "For simplicity, JAX has removed",
    "torch/distributed/elastic",
    "torch.distributed.elastic",
    "torch/multiprocessing/spawn.py",
    "Killing subprocess",
    "exits with return code",
    "Forcefully terminating",
    "Received sigquit from a child",
    "emergency checkpoint",
    "srun: ",
    "slurmstepd: ",
    "mpirun",
    "prterun",
    "MPI_ABORT",
    "make: ",
    "make[",
    "conda run",
    "Aborted",
    "Execution halted",
    "Exiting with failure status",
    "Error is not recoverable",
    "compilation aborted",
    "compilation terminated",
    "records in",
    "records out",
    " copied, ",
];

/// The last words of a script, in lower case.
pub const CLOSING_WORDS: &[&str] = &[
    "done",
    "finished",
    "exit",
    "abort",
    "job failed",
    "run failed",
    "training failed",
    "failed with code",
    "failed with status",
    "ended",
    "end time",
    "elapsed",
    "cleaning up",
    "shutting down",
];

/// Words with which a program says that it goes on after an error, in lower case.
pub const RECOVERY_WORDS: &[&str] = &[
    "retrying",
    "will retry",
    "trying again",
    "falling back",
    "skipping",
    "ignoring",
    "continuing",
    "going on",
    "carrying on",
    "recovered",
    "resuming",
    "restarting",
    "halving",
    "reducing batch",
    "reducing the batch",
    "smaller batch",
];

/// Words that show work when a number follows them, in lower case.
pub const PROGRESS_WORDS: &[&str] = &["step", "epoch", "iter", "iteration", "batch", "loss"];

/// A shell prints these when a signal ends a process, which was therefore still running.
pub const DEATHS: &[&str] = &["Killed", "Segmentation fault", "Illegal instruction"];

pub fn contains_any(text: &str, phrases: &[&str]) -> bool {
    phrases.iter().any(|phrase| text.contains(phrase))
}

/// Recognises warnings, including those that start in the manner of glog, as in `W0101 10:00:00`.
pub fn is_warning(text: &str) -> bool {
    let is_glog =
        text.strip_prefix(['W', 'I']).is_some_and(|rest| rest.starts_with(char::is_numeric));
    is_glog || contains_any(text, WARNING_MARKS)
}

pub fn announces_recovery(text: &str) -> bool {
    contains_any(&text.to_ascii_lowercase(), RECOVERY_WORDS)
}

pub fn is_progress_bar(text: &str) -> bool {
    contains_any(text, &["%|", "it/s", "s/it", "━"])
}

/// Recognises lines such as `step 12` and `loss=0.3`.
pub fn shows_progress(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    PROGRESS_WORDS.iter().any(|word| {
        text.split(word).skip(1).any(|after| {
            after.trim_start_matches([' ', ':', '=', '\'', '"', '[']).starts_with(char::is_numeric)
        })
    })
}

/// Recognises a script's last lines: its closing words, and the output of `date` and `time`.
pub fn is_closing(text: &str) -> bool {
    let first_word = text.split(' ').next().unwrap_or_default();
    ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun", "real", "user", "sys"].contains(&first_word)
        || !text.contains(char::is_alphabetic)
        || CLOSING_WORDS.iter().any(|word| has_word_starting_with(&text.to_ascii_lowercase(), word))
}

fn has_word_starting_with(text: &str, start: &str) -> bool {
    text.match_indices(start).any(|(index, _)| !text[..index].ends_with(char::is_alphabetic))
}
