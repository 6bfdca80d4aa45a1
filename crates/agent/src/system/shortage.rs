//! Shortages of processes, descriptors and memory.
//!
//! A shortage is no fault of the job that meets it. That job goes back to the queue, and the host stays
//! sick until it has room again. Otherwise the host would attract the whole queue, by failing fast.

use std::{fs, io, sync::RwLock, thread, time::Duration};

use accelbus_protocol::api::agent::Ending;
use rustix::{
    io::Errno,
    process::{Resource, Rlimit},
};
use tokio::time::Instant;

/// New keepers leave this many descriptors for the journal, the logs and, under `up`, the services.
const SPARE_DESCRIPTORS: u64 = 32;
/// A host is well again only once it can start this many tasks at a time.
const SPARE_TASKS: usize = 8;
/// More descriptors than this make some programs slow, as they loop over all possible ones.
pub const MOST_DESCRIPTORS: u64 = 1 << 20;
const SHORTEST_COOLDOWN: Duration = Duration::from_secs(1);
const LONGEST_COOLDOWN: Duration = Duration::from_secs(8);

pub fn is_cause_of(error: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(error),
        Some(Errno::AGAIN | Errno::NOMEM | Errno::MFILE | Errno::NFILE)
    )
}

/// For `map_err`: the ending of an attempt for which the host could not do `what`.
pub fn bad_host(what: &'static str) -> impl Fn(io::Error) -> Ending {
    move |error| Ending::BadHost {
        message: format!("cannot {what}: {error}"),
        is_shortage: is_cause_of(&error),
    }
}

/// The usual soft limit of 1,024 is too low for a host with hundreds of jobs.
pub fn raise_descriptor_limit() {
    let Rlimit { current, maximum } = rustix::process::getrlimit(Resource::Nofile);
    let current = current.max(Some(maximum.unwrap_or(u64::MAX).min(MOST_DESCRIPTORS)));
    let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current, maximum });
}

/// Fails if this process is close to its limit of descriptors.
pub fn check_descriptors() -> io::Result<()> {
    let open = fs::read_dir("/proc/self/fd")?.count() as u64;
    match rustix::process::getrlimit(Resource::Nofile).current {
        Some(limit) if open + SPARE_DESCRIPTORS > limit => Err(Errno::MFILE.into()),
        _ => Ok(()),
    }
}

/// Fails unless there is room for more jobs. Threads count against the same limits as processes do.
pub fn check_headroom() -> io::Result<()> {
    check_descriptors()?;
    let gate = RwLock::new(());
    thread::scope(|scope| {
        let _closed = gate.write();
        for _ in 0..SPARE_TASKS {
            thread::Builder::new().spawn_scoped(scope, || drop(gate.read()))?;
        }
        Ok(())
    })
}

/// How long a host stays sick after a shortage. The time doubles while shortages keep coming.
#[derive(Default)]
pub struct Cooldown {
    last: Option<(Instant, Duration)>,
}

impl Cooldown {
    pub fn begin(&mut self) {
        let now = Instant::now();
        let length = match self.last {
            Some((ends_at, _)) if now < ends_at => return,
            Some((ends_at, length)) if now < ends_at + length => LONGEST_COOLDOWN.min(2 * length),
            _ => SHORTEST_COOLDOWN,
        };
        self.last = Some((now + length, length));
    }

    pub fn is_running(&self) -> bool {
        self.last.is_some_and(|(ends_at, _)| Instant::now() < ends_at)
    }
}
