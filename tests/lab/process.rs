//! The processes that a test starts, and what they print.

use std::{
    fs,
    os::unix::process::ExitStatusExt,
    path::{Path, PathBuf},
};

use rustix::process::{Pid, Signal};
use tokio::{
    process::{Child, Command},
    time::timeout,
};

use super::{DEADLINE, until};

pub fn signal(pid: i32, signal: Signal) {
    let _ = rustix::process::kill_process(Pid::from_raw(pid).unwrap(), signal);
}

pub fn is_alive(pid: i32) -> bool {
    let stat = procfs::process::Process::new(pid).and_then(|process| process.stat());
    stat.is_ok_and(|stat| stat.state != 'Z')
}

/// The most that it has ever had resident.
pub fn peak_memory_mib(pid: i32) -> f64 {
    procfs::process::Process::new(pid).unwrap().status().unwrap().vmhwm.unwrap() as f64 / 1024.0
}

#[derive(Debug, PartialEq)]
pub struct Ran {
    /// As a shell gives it.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub async fn of(mut command: Command) -> Self {
        let output = timeout(DEADLINE, command.kill_on_drop(true).output()).await;
        let output = output.unwrap_or_else(|_| panic!("{command:?} hangs")).unwrap();
        Self::new(output.status, &output.stdout, &output.stderr)
    }

    fn new(status: std::process::ExitStatus, stdout: &[u8], stderr: &[u8]) -> Self {
        Self {
            status: status.code().or(status.signal().map(|signal| 128 + signal)).unwrap(),
            stdout: String::from_utf8_lossy(stdout).into(),
            stderr: String::from_utf8_lossy(stderr).into(),
        }
    }

    #[track_caller]
    pub fn succeeded(self) -> String {
        assert_eq!(self.status, 0, "{self:#?}");
        self.stdout
    }

    #[track_caller]
    pub fn failed(self, status: i32, cause: &str) -> Self {
        assert!(self.status == status && self.stderr.contains(cause), "no {cause:?}: {self:#?}");
        self
    }
}

/// One in the background. It is its lab that ends it.
pub struct Process {
    child: Child,
    pub pid: i32,
    stdout: PathBuf,
    stderr: PathBuf,
}

impl Process {
    pub fn spawn(mut command: Command, folder: &Path) -> Self {
        let log = |suffix| {
            tempfile::Builder::new().suffix(suffix).tempfile_in(folder).unwrap().keep().unwrap()
        };
        let ((out, stdout), (errors, stderr)) = (log(".stdout"), log(".stderr"));
        let child = command.stdout(out).stderr(errors).process_group(0).spawn().unwrap();
        Self { pid: child.id().unwrap() as i32, child, stdout, stderr }
    }

    /// Its standard output and error so far.
    pub fn printed(&self) -> [String; 2] {
        [&self.stdout, &self.stderr].map(|log| fs::read_to_string(log).unwrap())
    }

    /// Waits for `text` on either stream.
    pub async fn says(&mut self, text: &str) {
        until(&format!("a process says {text:?}"), async || {
            let has_ended = self.child.try_wait().unwrap().is_some();
            let said = self.printed();
            let has_said = said.iter().any(|said| said.contains(text));
            assert!(has_said || !has_ended, "it ended without saying {text:?}: {said:#?}");
            has_said
        })
        .await
    }

    /// As a terminal does it: to the whole process group.
    pub async fn ctrl_c(self) -> Ran {
        rustix::process::kill_process_group(Pid::from_raw(self.pid).unwrap(), Signal::INT).unwrap();
        self.ended().await
    }

    pub async fn kill(self) {
        signal(self.pid, Signal::KILL);
        self.ended().await;
    }

    pub async fn ended(mut self) -> Ran {
        let status = timeout(DEADLINE, self.child.wait()).await.expect("it does not end").unwrap();
        Ran::new(status, &fs::read(self.stdout).unwrap(), &fs::read(self.stderr).unwrap())
    }
}
