//! One job under a keeper: starting it, stopping it, and seeing its last process end.

use std::{
    fs, io,
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Command, Stdio},
    time::Duration,
};

use accelbus_protocol::{
    api::agent::{Ending, Exit, StopCause, Tails},
    job::{AttemptId, StartError},
    phrase::quoted,
};
use rustix::{
    fs::Access,
    io::Errno,
    process::{Pid, Signal, WaitOptions, WaitStatus},
};
use tokio::time::{self, Instant};

use super::{output::Output, processes, wire::Launch};

/// How often KILL is sent again, to catch what was forked meanwhile.
const KILL_EVERY: Duration = Duration::from_millis(50);

pub struct Job {
    id: AttemptId,
    /// The command's own process, and the leader of the job's process group.
    main: Pid,
    exit: Option<WaitStatus>,
    output_folder: PathBuf,
    stdout: Output,
    stderr: Output,
    grace: Duration,
    /// The time limit at first, and once the job is being stopped, the next KILL.
    deadline: Option<Instant>,
    stopping: bool,
    cause: Option<StopCause>,
}

impl Job {
    pub fn start(launch: Launch) -> Result<Self, Ending> {
        let program = find_program(&launch)?;
        let bad_host = |what, error: io::Error| Ending::BadHost {
            message: format!("cannot make {what}: {error}"),
        };
        let (stdout, stdout_end) =
            Output::new(launch.stdout).map_err(|error| bad_host("a pipe", error))?;
        let (stderr, stderr_end) =
            Output::new(launch.stderr).map_err(|error| bad_host("a pipe", error))?;
        fs::create_dir_all(&launch.output).map_err(|error| bad_host("the output folder", error))?;

        let mut command = Command::new(program);
        command.arg0(&launch.command[0]).args(&launch.command[1..]).env_clear().envs(launch.env);
        command
            .current_dir(launch.cwd)
            .process_group(0)
            .stdin(Stdio::null())
            .stdout(stdout_end)
            .stderr(stderr_end);
        let child = command.spawn().map_err(|error| {
            let _ = fs::remove_dir(&launch.output);
            blame(&launch.command[0], &error)
        })?;
        Ok(Self {
            id: launch.id,
            main: Pid::from_child(&child),
            exit: None,
            output_folder: launch.output,
            stdout,
            stderr,
            grace: Duration::from_millis(launch.grace_ms),
            deadline: launch.time_limit_ms.map(|ms| Instant::now() + Duration::from_millis(ms)),
            stopping: false,
            cause: None,
        })
    }

    /// Copies some output, or acts on a deadline. Safe to cancel.
    pub async fn tend(&mut self) {
        tokio::select! {
            () = self.stdout.copy() => {}
            () = self.stderr.copy() => {}
            () = time::sleep_until(self.deadline.unwrap_or_else(Instant::now)), if self.deadline.is_some() => {
                if self.stopping {
                    self.signal_all(Signal::KILL);
                    self.deadline = Some(Instant::now() + KILL_EVERY);
                } else {
                    self.stop(Some(StopCause::TimeLimit));
                }
            }
        }
    }

    pub fn stop_if(&mut self, id: AttemptId) {
        if id == self.id {
            self.stop(Some(StopCause::Ordered));
        }
    }

    /// TERM goes out once: sent again, it would also hit what a handler starts to clean up.
    fn stop(&mut self, cause: Option<StopCause>) {
        if !std::mem::replace(&mut self.stopping, true) {
            self.cause = cause;
            self.signal_all(Signal::TERM);
            // A stopped process acts on no other signal.
            self.signal_all(Signal::CONT);
            self.deadline = Some(Instant::now() + self.grace);
        }
    }

    /// The group gets it in one step, which no fork can slip past. Those that left it get it singly.
    fn signal_all(&self, signal: Signal) {
        let group = self.main.as_raw_pid();
        let (members, others): (Vec<_>, Vec<_>) =
            processes::descendants().into_iter().partition(|stat| stat.pgrp == group);
        // An empty group's id may be a stranger's by now.
        if !members.is_empty() {
            let _ = rustix::process::kill_process_group(self.main, signal);
        }
        processes::signal(&others.iter().map(|stat| stat.pid).collect::<Vec<_>>(), signal);
    }

    /// Collects the children that have ended. Gives the job's end once none is left.
    pub fn reap(&mut self) -> Option<Exit> {
        loop {
            match rustix::process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid == self.main && self.exit.is_none() => {
                    self.exit = Some(status)
                }
                Ok(Some(_)) | Err(Errno::INTR) => {}
                Ok(None) => break,
                Err(_) => return Some(self.finish()),
            }
        }
        if self.exit.is_some() {
            // What the command left behind does not get to keep the cards.
            self.stop(None);
        }
        None
    }

    fn finish(&mut self) -> Exit {
        // This removes it only if the job left nothing there.
        let _ = fs::remove_dir(&self.output_folder);
        Exit {
            at: accelbus_bus::now(),
            code: self.exit.and_then(WaitStatus::exit_status),
            signal: self.exit.and_then(WaitStatus::terminating_signal),
            stopped: self.cause,
            tails: Tails { stdout: self.stdout.finish(), stderr: self.stderr.finish() },
            log_error: self.stdout.error().or(self.stderr.error()),
        }
    }
}

/// A failed `exec` does not say whether the folder or the program was missing, so both are looked for
/// first.
fn find_program(launch: &Launch) -> Result<PathBuf, Ending> {
    let bad = |error, message| Err(Ending::BadJob { error, message });
    let folder = quoted(&launch.cwd.to_string_lossy());
    match rustix::fs::access(launch.cwd.join("."), Access::EXEC_OK) {
        Ok(()) => {}
        Err(Errno::NOENT) => {
            return bad(StartError::BadFolder, format!("the folder {folder} does not exist"));
        }
        Err(error) => {
            return bad(
                StartError::BadFolder,
                format!("cannot enter the folder {folder}: {error}"),
            );
        }
    }
    let name = launch.command.first().map_or("", String::as_str);
    let hint = if name.contains(' ') { "; for a shell's command line, use `sh -c`" } else { "" };
    let found = match name.contains('/') {
        true => Some(launch.cwd.join(name)).filter(|path| path.exists()),
        false => which::which_in(name, launch.env.get("PATH"), &launch.cwd).ok(),
    };
    let place = match name {
        _ if name.starts_with('/') => String::new(),
        _ if name.contains('/') => format!(" in {folder}"),
        _ => " on the job's PATH".into(),
    };
    found.map_or_else(
        || {
            bad(
                StartError::ProgramNotFound,
                format!("the program {} was not found{place}{hint}", quoted(name)),
            )
        },
        Ok,
    )
}

fn blame(program: &str, error: &io::Error) -> Ending {
    let cause = match Errno::from_io_error(error) {
        Some(Errno::AGAIN | Errno::NOMEM | Errno::MFILE | Errno::NFILE) => {
            return Ending::BadHost { message: format!("cannot start a process: {error}") };
        }
        Some(Errno::ACCESS) => "it is not an executable file; try chmod +x".into(),
        Some(Errno::NOEXEC) => {
            "it is neither a binary for this machine nor a script with a #! line".into()
        }
        Some(Errno::NOENT) => {
            "the interpreter that it names is missing; check its #! line, and its line ends".into()
        }
        _ => error.to_string(),
    };
    Ending::BadJob {
        error: StartError::CannotExecute,
        message: format!("cannot execute {}: {cause}", quoted(program)),
    }
}
