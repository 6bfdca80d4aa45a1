//! Finding and signalling processes.

use std::{ffi::OsStr, path::Path};

use itertools::Itertools;
use procfs::process::{Process, Stat};
use rustix::process::{Pid, Signal};

pub const JOB_VARIABLE: &str = "ACCELBUS_JOB_ID";
/// This and the output folder are together unique to an attempt, so they also mark its processes.
pub const ATTEMPT_VARIABLE: &str = "ACCELBUS_ATTEMPT";
pub const OUTPUT_VARIABLE: &str = "ACCELBUS_OUTPUT";

/// Every live process. A zombie is dead, unless only its first thread has ended.
pub fn all() -> Vec<Stat> {
    let processes = procfs::process::all_processes().into_iter().flatten();
    let stats = processes.filter_map(|process| process.ok()?.stat().ok());
    stats.filter(|stat| stat.state != 'Z' || stat.num_threads > 1).collect()
}

/// Of any of `ancestors`.
pub fn descendants(ancestors: &[i32]) -> Vec<Stat> {
    let mut children = all().into_iter().into_group_map_by(|stat| stat.ppid);
    let mut found: Vec<_> =
        ancestors.iter().flat_map(|pid| children.remove(pid)).flatten().collect();
    let mut next = 0;
    while let Some(parent) = found.get(next) {
        found.extend(children.remove(&parent.pid).unwrap_or_default());
        next += 1;
    }
    found
}

pub fn own_descendants() -> Vec<Stat> {
    descendants(&[std::process::id() as i32])
}

/// Whether it was started with the output folder of a job and the number of an attempt, which marks it
/// as that attempt's.
pub fn is_marked(pid: i32, output: &Path, attempt: u32) -> bool {
    let environment = Process::new(pid).and_then(|process| process.environ()).unwrap_or_default();
    let value = |name| environment.get(OsStr::new(name));
    value(OUTPUT_VARIABLE).is_some_and(|value| value == output)
        && value(ATTEMPT_VARIABLE).is_some_and(|value| *value == *attempt.to_string())
}

/// One that has ended meanwhile is no fault.
pub fn signal(pids: &[i32], signal: Signal) {
    for pid in pids.iter().filter_map(|&pid| Pid::from_raw(pid)) {
        let _ = rustix::process::kill_process(pid, signal);
    }
}

pub fn terminate(pids: &[i32]) {
    signal(pids, Signal::TERM);
    signal(pids, Signal::CONT);
}
