//! What interactive shells inside a job need: a `tmux` of the job's own, and an end when the job stops.

use std::{
    fs::Permissions,
    io,
    os::unix::fs::{PermissionsExt, lchown},
};

use accelbus_session::recipients::SHELLS;
use procfs::process::{Process, Stat};
use rustix::process::Signal;
use tempfile::TempDir;

use super::wire::Launch;
use crate::system::processes;

/// The folder of the job's `tmux` server, which goes when this is dropped.
///
/// By default one server serves a whole account. A window that was opened from this job would then run wherever
/// that server was started, on another job's cards.
pub struct TmuxFolder {
    _folder: TempDir,
}

impl TmuxFolder {
    /// Makes it, and names it in the variables of whatever the launch starts from now on.
    pub fn add_to(launch: &mut Launch) -> io::Result<Self> {
        let mut builder = tempfile::Builder::new();
        // A socket's path must be short.
        let folder = builder
            .prefix("accelbus-tmux-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in("/tmp")?;
        lchown(folder.path(), Some(launch.uid()), None)?;
        let env = &mut launch.process.env;
        env.retain(|name, _| name != "TMUX" && name != "TMUX_PANE");
        env.insert("TMUX_TMPDIR".into(), folder.path().to_string_lossy().into());
        Ok(Self { _folder: folder })
    }
}

/// Hangs up each of these processes that is a shell at its prompt. Such a shell ignores TERM, and would keep a stopping job's cards
/// for the whole grace. One that has a command running is left alone, since it would pass the hang-up on, and so
/// take that command's grace away.
pub fn hang_up_idle_ones(job_processes: &[Stat]) {
    let is_idle_shell = |stat: &&Stat| {
        let has_no_script =
            |words: Vec<String>| words.iter().skip(1).all(|word| word.starts_with('-'));
        stat.tpgid == stat.pid
            && SHELLS.contains(&stat.comm.as_str())
            && job_processes.iter().all(|other| other.ppid != stat.pid)
            && Process::new(stat.pid).and_then(|process| process.cmdline()).is_ok_and(has_no_script)
    };
    let shells = job_processes.iter().filter(is_idle_shell).map(|stat| stat.pid);
    processes::signal(&Vec::from_iter(shells), Signal::HUP);
}
