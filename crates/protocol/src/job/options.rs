//! The options of a job. Each is declared once, in the table below.
//!
//! The table is a macro that hands its rows to another macro, so that several crates can read it:
//!
//! - [`SubmitRequest`](crate::api::tracker::SubmitRequest) has a field for every row. The published
//!   schema and the Python client's arguments are generated from that type.
//! - [`ProcessSpec`](super::ProcessSpec) and nothing else carries the rows under `process` from the
//!   submit to the keeper.
//! - The `input` crate makes a flag and a job-file key of every row that has a `=>`.
//!
//! A row reads `field: Type => key: Kind, "help";`. The key is the job file's, and with dashes it is
//! the flag. The kind says how typed text becomes the field's value; `input` lists the kinds.

/// Calls the macro `$expand` with the table of a job's options.
#[macro_export]
macro_rules! with_job_options {
    ($expand:ident) => {
        $expand! {
            process {
                /// Absolute. The default is the home of the account that runs the job.
                cwd: Option<String>;
                /// By default it has no variables but a job's own.
                env: std::collections::BTreeMap<String, String>;
                /// The text of the program, from its `#!` line on. The first word of `command` only names it.
                script: Option<String>;
                /// Where `script` was read from. It is only shown, as by `scontrol show job`.
                script_path: Option<String>;
                /// The code in `cwd` at the submit. If one of these files differs at the job's start, its `source` says so.
                code_files: Vec<$crate::job::CodeFile>;
                /// An archive that the caller has sent. The job starts in a copy of it, in place of `cwd`.
                upload: Option<$crate::digest::Digest>;
                /// It runs in a container of this image.
                image: Option<$crate::container::Image>
                    => image: ImageName, "Run in a container of this image; it gets only the variables of --env and --env-file";
                /// Folders of the host for the container, each as `SOURCE[:TARGET][:ro]`.
                mounts: Vec<$crate::container::Mount>
                    => mount: Mounts, "Mount a folder of the host in the container; may be repeated";
                /// A file on its host that gets a copy of its standard output. It may be relative to its folder,
                /// and may hold `%j`, `%A`, `%a`, `%x`, `%u`, `%N` and `%%`.
                stdout_file: Option<String>
                    => stdout_file: FilePattern, "Copy standard output to this file on the job's host; %j is the job's id, and %a its array index";
                /// A file on its host that gets a copy of its standard error, named like `stdout_file`.
                stderr_file: Option<String>
                    => stderr_file: FilePattern, "Copy standard error to this file, which may be the same as --stdout-file";
                /// Appends to `stdout_file` and `stderr_file`. Otherwise the first attempt empties them.
                append_to_files: bool
                    => append_to_files: Switch, "Append to --stdout-file and --stderr-file instead of emptying them";
                /// Gives it the `SLURM_*` variables too.
                slurm: bool;
                /// The job's umask, as a number: 63 for 077. The default is 022, and the client libraries send their process's.
                umask: Option<u32>;
                /// The submitter's soft limits. They apply within the host's hard ones, unless `submit_host` is no host.
                ulimits: $crate::origin::Ulimits;
                /// The submitter reads the job's logs, and says how far it has got with `tracker.logs.acknowledge`.
                /// While it does, the host deletes no unread byte, and the job waits once its log is full.
                has_reader: bool;
                /// The reader sends the job's standard input through a session. By default the job's input is empty.
                stdin: Option<$crate::job::Stdin>;
                /// The job runs on a terminal of this size, and all that it prints is in its standard output. It needs `stdin`.
                terminal: Option<$crate::job::TerminalSize>;
                /// For each name, the host chooses a free TCP port and gives its number in `ACCELBUS_PORT_<NAME>`.
                ports: Vec<$crate::port::PortName>
                    => port: PortNames, "Give the job a free port in $ACCELBUS_PORT_<NAME>, which `run` forwards to you; may be repeated";
                /// The job fails once no node has printed or reported progress for this long.
                stall_timeout_ms: Option<u64>
                    => stall_timeout: Span, "Fail the job if it neither prints nor reports progress for this long";
                /// Warns each attempt of its time limit.
                signal: Option<$crate::signal::WarningSignal>
                    => signal: Warning, "Send a signal before the time limit, as in USR1@90s, so that the job can save its work";
                /// How often it is queued again after reaching its time limit, or after ending at the warning of that.
                r#continue: u32
                    => r#continue: Continuations, "At the time limit, queue the job again with its results, up to N times [default: 0]";
                /// It comes back in the job's events, and the job gets it as `TRACEPARENT`. By default it is the message's header of this name.
                traceparent: Option<$crate::trace::TraceParent>;
                /// It goes wherever `traceparent` goes.
                tracestate: Option<$crate::trace::TraceState>;
            }
            broker {
                resources: $crate::resources::Resources;
                /// It runs once on each of this many hosts, and `resources` are for each. It starts on all or on none.
                nodes: Option<u32>
                    => nodes: Nodes, "Run on this many hosts at once; --gpu, --cpus and --memory apply to each host";
                /// The command runs on node 0 only, and starts its work on the other nodes itself. That is also so if
                /// the program is `mpirun` or `mpiexec`, or an interactive shell on a `terminal`.
                head_only: bool
                    => head_only: Switch, "Run the command on node 0 only, for a script that calls mpirun or `accelbus exec self --node R`";
                /// Its nodes may have different models of GPU.
                mixed_gpus: bool => mixed_gpus: Switch, "Allow different GPU models on different hosts";
                name: Option<String> => name: Name, "A name to show in lists";
                /// The caller's own names and values. They come back in the job's events, and lists can be filtered by them.
                tags: $crate::tags::Tags => tag: TagPairs, "Tag the job, so that `jobs --tag` finds it; may be repeated";
                /// Repeating it gets the first answer, or `conflict` if the body differs. By default it is the message's `Nats-Msg-Id`.
                request_id: Option<String>;
                /// Any text. It comes back in the job's events.
                completion_key: Option<String>;
                /// For each attempt.
                time_limit_ms: Option<u64> => time_limit: Span, "Stop the job after it has run this long, such as 2h30m";
                /// How long it may wait for a place before it is `unschedulable`.
                queue_timeout_ms: Option<u64>
                    => queue_timeout: Span, "Give up if the job has not got its hardware within this time";
                /// Between TERM and KILL. 10 s by default.
                grace_ms: Option<u64>
                    => grace: Span, "The time between TERM and KILL when the job is stopped [default: 10s]";
                /// How long its host may be silent before it is `lost`. An hour by default.
                lost_after_ms: Option<u64>
                    => lost_after: Span, "Count the job as lost once its host has not answered for this long [default: 1h]";
                /// 128 by default. Higher goes first, among its user's own jobs.
                priority: Option<u8>
                    => priority: Priority, "From 0 to 255; among your own jobs, higher goes first [default: 128]";
                /// It may use idle quota and others' idle cards, and is stopped and queued again when they are needed.
                preemptible: bool
                    => preemptible: Switch, "Borrow any idle card, outside your quota; the job is stopped and queued again when the card is needed";
                /// How often to run it again if it fails.
                retries: u32 => retries: Retries, "If the job fails, run it again up to N times [default: 0]";
                /// It runs again if its host is lost.
                rerun_when_lost: bool => rerun_when_lost: Switch, "Run the job again if its host crashes or stops answering";
                /// It runs again on the next larger share or card after running out of GPU memory, and with twice the RAM after running out of that.
                grow_on_oom: bool
                    => grow_on_oom: Switch, "If the job runs out of memory, run it again with more GPU memory or more RAM";
                /// A job for each index, as in `1-100%8`.
                array: Option<$crate::indices::Indices>
                    => array: ArrayIndices, "Make one job for each index, such as 1-100 or 1,3,5; 0-15:4 takes every fourth, and 1-100%8 runs 8 at a time";
                /// Once this many jobs of its `array` have failed, timed out or been lost, the rest are cancelled.
                max_failures: Option<u32>
                    => max_failures: Failures, "Cancel the rest of the array once this many of its jobs have failed";
                /// Jobs that must succeed first. An array's id stands for all of its jobs.
                after: Vec<$crate::job::JobId>;
                /// Jobs that must end first, in any way.
                after_any: Vec<$crate::job::JobId>;
                /// Jobs that must end without success first. An array must have had a failure.
                after_failure: Vec<$crate::job::JobId>;
                /// Jobs that must have started or ended first. An array must have ended.
                after_start: Vec<$crate::job::JobId>;
                /// Arrays in which the job with the same index must succeed first, as with Slurm's `aftercorr`.
                after_matching: Vec<$crate::job::JobId>;
                /// Arrays' ids in `after` and the lists like it that stand for the array's first job alone.
                first_jobs: Vec<$crate::job::JobId>;
                /// It also comes after the end of its owner's unfinished jobs that have the same `name`.
                singleton: bool;
                /// It does not start before this time.
                #[schemars(with = "Option<crate::contract::Time>")]
                begin: Option<$crate::Timestamp>
                    => begin: StartTime, "Start no sooner than this, such as +2h or '2027-03-01 09:00'";
                /// It stays in the queue until `tracker.update` sets this to false.
                held: bool => held: Switch, "Keep the job in the queue until `accelbus update ID --held false`";
                /// Slurm's partitions and features. Each one that is a host's label, or the value of one, is required.
                selectors: Vec<String>;
                /// Like `selectors`, but without a warning for one that names no label.
                optional_selectors: Vec<String>;
                /// The longest wait for the team's own cards before a machine is rented: 0 for none. It needs
                /// `time_limit_ms`, and an `upload` or an `image`. By default, nothing is rented.
                rent_after_ms: Option<u64>
                    => rent: RentWhen, "Rent a machine if the team's cards are busy: `now`, `never`, or the longest wait that you accept, such as 30m [default: never]";
                /// It only keeps cards for sessions and attached commands. Without an `image` or an `upload`, it stays on `submit_host` even in a shared folder.
                hold: bool;
                /// The machine from which `cwd` and `env` came. If it is no host, they are dropped.
                submit_host: Option<$crate::HostName>;
                /// The variables of `env` that were named on purpose, and so hold on any machine.
                keep_env: Vec<String>;
                /// Whether `cwd` was named on purpose.
                keep_cwd: bool;
                /// With it, the tracker checks that `submit_host` is a host, or that `cwd` is the hosts' own folder.
                origin: Option<$crate::origin::Origin>;
                /// The folder on `submit_host` from which `upload` was made, so that `rerun --upload` can send it again.
                upload_folder: Option<String>;
                /// The Git commit of `cwd` or of the upload.
                source: Option<$crate::job::Revision>;
            }
        }
    };
}
