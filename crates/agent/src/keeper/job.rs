//! One job under a keeper: starting it, stopping it, and seeing its last process end.

use std::{
    fs::{self, File, Permissions},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt, fchown},
    path::{Path, PathBuf},
    time::Duration,
};

use accelbus_protocol::{
    api::agent::{Ending, Exit, StopCause, Tails},
    job::AttemptId,
};
use rustix::{
    fs::{Mode, OFlags},
    io::Errno,
    process::{Pid, Signal, WaitOptions, WaitStatus},
};
use tokio::time::{self, Instant};

use super::{output::Output, processes, spawn::spawn, wire::Launch};
use crate::account::Account;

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
        let bad_host =
            |what, error: io::Error| Ending::BadHost { message: format!("cannot {what}: {error}") };
        let pipe = |log| Output::new(log).map_err(|error| bad_host("make a pipe", error));
        let ((stdout, stdout_end), (stderr, stderr_end)) =
            (pipe(launch.stdout.clone())?, pipe(launch.stderr.clone())?);
        fs::create_dir_all(&launch.output)
            .map_err(|error| bad_host("make the output folder", error))?;
        let child = match &launch.account {
            None => spawn(&launch, stdout_end, stderr_end),
            Some(account) => {
                let (uid, gid) = (Some(account.uid), Some(account.gid));
                // Without the pipes, it could not open /dev/stdout.
                let handed_over = fchown(&stdout_end, uid, gid)
                    .and_then(|()| fchown(&stderr_end, uid, gid))
                    .and_then(|()| hand_over(&launch.output, account));
                handed_over
                    .and_then(|()| account.act(|| spawn(&launch, stdout_end, stderr_end)))
                    .unwrap_or_else(|error| Err(bad_host("act as the job's account", error)))
            }
        };
        let child = child.inspect_err(|_| _ = fs::remove_dir(&launch.output))?;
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

    pub fn tell_if(&mut self, id: AttemptId, text: &str) {
        if id == self.id {
            self.stderr.keep(format!("accelbus: {text}\n").as_bytes());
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

/// Root follows no link here, and takes no folder from another account, since users may be able to
/// write where the outputs are.
fn hand_over(output: &Path, account: &Account) -> io::Result<()> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let folder = File::from(rustix::fs::open(output, flags, Mode::empty())?);
    if ![0, account.uid].contains(&folder.metadata()?.uid()) {
        return Err(io::Error::other(format!("{} is another account's", output.display())));
    }
    folder.set_permissions(Permissions::from_mode(0o700))?;
    fchown(&folder, Some(account.uid), Some(account.gid))
}
