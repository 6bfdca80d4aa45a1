//! Finding and signalling processes.

use std::collections::HashMap;

use procfs::process::Stat;
use rustix::process::{Pid, Signal};

/// Every live process. A zombie is dead, unless only its first thread has ended.
pub fn all() -> Vec<Stat> {
    let processes = procfs::process::all_processes().into_iter().flatten();
    let stats = processes.filter_map(|process| process.ok()?.stat().ok());
    stats.filter(|stat| stat.state != 'Z' || stat.num_threads > 1).collect()
}

/// Of this process.
pub fn descendants() -> Vec<Stat> {
    let mut children: HashMap<i32, Vec<Stat>> = HashMap::new();
    all().into_iter().for_each(|stat| children.entry(stat.ppid).or_default().push(stat));
    let mut found = children.remove(&(std::process::id() as i32)).unwrap_or_default();
    let mut next = 0;
    while let Some(parent) = found.get(next) {
        found.extend(children.remove(&parent.pid).unwrap_or_default());
        next += 1;
    }
    found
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
