//! A keeper's own cgroup (version 2), which its jobs inherit.
//!
//! It is made beside the agent's cgroup, not inside it, so that stopping the agent's systemd unit or
//! scope does not reach it. If the keeper is killed, it still says which processes were the job's.

use std::{
    fs,
    path::{Path, PathBuf},
};

use procfs::process::Process;

use super::wire::KeeperId;

/// Moves this process into a new cgroup. `None` where that is not allowed.
pub fn enter_new(keeper: KeeperId) -> Option<PathBuf> {
    let me = Process::myself().ok()?;
    let mount = me.mountinfo().ok()?.into_iter().find(|mount| mount.fs_type == "cgroup2")?;
    let own = me.cgroups().ok()?.into_iter().find(|cgroup| cgroup.hierarchy == 0)?;
    let own = Path::new(&own.pathname).strip_prefix(&mount.root).ok()?;
    let path = mount
        .mount_point
        .join(own.parent().unwrap_or(own))
        .join(format!("accelbus-keeper-{keeper}"));
    fs::create_dir(&path).ok()?;
    if !enter(&path) {
        remove(&path);
        return None;
    }
    Some(path)
}

/// Where the parent takes no processes this fails, and the next agent removes the empty cgroup.
pub fn leave(path: &Path) {
    if path.parent().is_some_and(enter) {
        remove(path);
    }
}

fn enter(path: &Path) -> bool {
    fs::write(path.join("cgroup.procs"), std::process::id().to_string()).is_ok()
}

pub fn members(path: &Path) -> Vec<i32> {
    let pids = fs::read_to_string(path.join("cgroup.procs")).unwrap_or_default();
    pids.lines().filter_map(|pid| pid.parse().ok()).collect()
}

/// Does nothing to one that has members.
pub fn remove(path: &Path) {
    let _ = fs::remove_dir(path);
}
