//! What a card is doing: its load, and the processes that compute on it.

use std::ffi::OsStr;

use accelbus_protocol::{amount::Mebibytes, job::AttemptId};
use procfs::process::Process;

use crate::system::{
    account,
    processes::{ATTEMPT_VARIABLE, JOB_VARIABLE},
};

/// They open a card for as long as someone is logged in, or on behalf of others.
const IGNORED_PROGRAMS: [&str; 11] = [
    "X",
    "Xorg",
    "Xwayland",
    "gnome-shell",
    "gnome-remote-desktop-daemon",
    "kwin_wayland",
    "kwin_x11",
    "mutter",
    "sway",
    "weston",
    "nvidia-cuda-mps-server",
];
/// A program that draws, and also may compute, is a desktop's unless it has this much of the card's memory.
const MOST_MEMORY_OF_A_DESKTOP_PROGRAM: Mebibytes = Mebibytes(1024);
/// While the card's load is at least this many percent, a quarter of that memory is enough to count.
const HEAVY_LOAD: u8 = 50;
/// Process ids are reused, so a chain of parents that is read bit by bit could be a ring.
const MOST_ANCESTORS: usize = 64;

/// A card's load and processes at one moment.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reading {
    /// In percent. A MIG instance reports none.
    pub load: Option<u8>,
    pub used_memory: Option<Mebibytes>,
    pub processes: Vec<CardProcess>,
}

impl Reading {
    /// Whether a process is no more than a terminal, a browser or their like. Many of those open the card
    /// for computing too, so they are told by what they use and not by their names.
    pub fn is_of_a_desktop(&self, process: &CardProcess) -> bool {
        let divisor = if self.load >= Some(HEAVY_LOAD) { 4 } else { 1 };
        process.draws && process.memory.0 < MOST_MEMORY_OF_A_DESKTOP_PROGRAM.0 / divisor
    }
}

/// A process that computes on a card.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CardProcess {
    pub pid: i32,
    pub program: String,
    pub memory: Mebibytes,
    /// It also uses the card for graphics.
    pub draws: bool,
    /// `None` if the process has ended, or is hidden from the agent.
    pub identity: Option<Identity>,
}

/// What `/proc` says about the owner of a process.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Identity {
    pub account: String,
    pub ancestors: Vec<i32>,
    /// The attempt that its environment names, or else its nearest ancestor's.
    pub mark: Option<AttemptId>,
}

impl CardProcess {
    /// `None` for a display server and its like. `command` may have a path and arguments.
    pub fn new(pid: i32, command: &str, memory: Mebibytes, draws: bool) -> Option<Self> {
        let path = command.split_whitespace().next().unwrap_or("a process");
        let program = path.rsplit('/').next().unwrap_or_default().to_owned();
        (!IGNORED_PROGRAMS.contains(&&*program)).then_some(Self {
            pid,
            program,
            memory,
            draws,
            identity: None,
        })
    }

    /// It may wait on a process that is stuck in the driver.
    pub fn identify(&mut self) {
        let parent =
            |pid: &i32| Some(Process::new(*pid).ok()?.stat().ok()?.ppid).filter(|&it| it > 0);
        self.identity = Process::new(self.pid).and_then(|it| it.status()).ok().map(|status| {
            let ancestors = std::iter::successors(parent(&self.pid), parent).take(MOST_ANCESTORS);
            let ancestors: Vec<_> = ancestors.collect();
            Identity {
                account: account::name_of(status.ruid),
                // A process that sets its own title overwrites its environment.
                mark: [self.pid].iter().chain(&ancestors).find_map(|&pid| mark(pid)),
                ancestors,
            }
        });
    }
}

fn mark(pid: i32) -> Option<AttemptId> {
    let variables = Process::new(pid).ok()?.environ().ok()?;
    let number = |name: &str| variables.get(OsStr::new(name))?.to_str()?.parse::<u64>().ok();
    let (job, attempt) = number(JOB_VARIABLE).zip(number(ATTEMPT_VARIABLE))?;
    Some(AttemptId { job: job.try_into().ok()?, attempt: attempt.try_into().ok()? })
}
