//! Sends a signal to every process of a job.

use itertools::Itertools;
use procfs::process::Stat;
use rustix::process::{Pid, Signal};

use crate::system::processes;

/// Signals the keeper's descendants, and the `attached` processes. The group of `main` gets the signal in one step,
/// which no fork can slip past. Those that have left it get it singly.
pub fn send_on_the_host(main: Pid, attached: Vec<i32>, signal: Signal) {
    let (members, others): (Vec<_>, Vec<_>) =
        processes::own_descendants().into_iter().partition(|stat| stat.pgrp == main.as_raw_pid());
    // An empty group's id may be a stranger's by now.
    if !members.is_empty() {
        let _ = rustix::process::kill_process_group(main, signal);
    }
    // Parents come before their children, so a session's server hears of a stop before its command can end.
    let singly = others.iter().map(|stat| stat.pid).chain(attached).unique();
    let singly = singly.filter(|pid| members.iter().all(|member| member.pid != *pid));
    processes::signal(&Vec::from_iter(singly), signal);
}

/// Signals an engine's client, which passes the signal on to the group of its container's command. The client's
/// helpers must live to do so, and are left alone.
pub fn send_through_the_client(client: Pid, signal: Signal) {
    if processes::own_descendants().iter().any(|stat| stat.pgrp == client.as_raw_pid()) {
        let _ = rustix::process::kill_process_group(client, signal);
    }
}

/// The processes of a container, apart from its init.
#[derive(Default)]
pub struct ContainerProcesses {
    /// The job's command, and the others in its group.
    pub of_the_command: Vec<i32>,
    pub command: Option<i32>,
    /// Those of sessions, and any that have left the command's group.
    pub others: Vec<i32>,
}

impl ContainerProcesses {
    pub fn sort(mut all: Vec<Stat>) -> Self {
        all.sort_by_key(|stat| (stat.starttime, stat.pid));
        let Some((init, rest)) = all.split_first() else { return Self::default() };
        // Later children of the init are orphans that it has adopted.
        let command = rest.iter().find(|stat| stat.ppid == init.pid);
        let (command, group) = command.map(|command| (command.pid, command.pgrp)).unzip();
        let (of_the_command, others): (Vec<_>, Vec<_>) =
            rest.iter().partition(|stat| Some(stat.pgrp) == group);
        let pids = |stats: Vec<&Stat>| stats.iter().map(|stat| stat.pid).collect();
        Self { of_the_command: pids(of_the_command), command, others: pids(others) }
    }
}
