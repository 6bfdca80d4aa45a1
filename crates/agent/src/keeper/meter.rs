//! Measures what a job uses.
//!
//! The kernel gives exact CPU time, and the peak of the largest single process, with each child that
//! is reaped. The memory of all processes together, and all that a container uses, can only be sampled.

use std::{
    io, mem::MaybeUninit, os::unix::process::ExitStatusExt, process::ExitStatus, time::Duration,
};

use accelbus_protocol::{amount::Mebibytes, job::Usage};
use procfs::process::{Process, Stat};
use tokio::time::Instant;

const FIRST_SAMPLE: Duration = Duration::from_millis(250);
/// A sample of a large process takes a while, and slows its allocations meanwhile.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// The resources that a job has used so far.
pub struct Meter {
    pub start: Instant,
    pub next_sample: Instant,
    cpu: Duration,
    peak_bytes: u64,
    /// The keeper's children are only the engine's client.
    is_container: bool,
}

impl Meter {
    pub fn start(is_container: bool) -> Self {
        let start = Instant::now();
        Self {
            start,
            next_sample: start + FIRST_SAMPLE,
            cpu: Duration::ZERO,
            peak_bytes: 0,
            is_container,
        }
    }

    /// Reaps a child that has ended, if there is one. It fails once there are no children at all.
    pub fn reap(&mut self) -> io::Result<Option<(i32, ExitStatus)>> {
        let (mut status, mut usage) = (0, MaybeUninit::<libc::rusage>::zeroed());
        #[allow(unsafe_code, reason = "no safe wrapper gives the usage of any one child")]
        // SAFETY: both pointers are to live values of the right types, and all zeros is a `rusage`.
        let (pid, usage) = unsafe {
            (libc::wait4(-1, &mut status, libc::WNOHANG, usage.as_mut_ptr()), usage.assume_init())
        };
        if pid <= 0 {
            return if pid == 0 { Ok(None) } else { Err(io::Error::last_os_error()) };
        }
        if !self.is_container {
            for time in [usage.ru_utime, usage.ru_stime] {
                self.cpu += Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
            }
            self.peak_bytes = self.peak_bytes.max(usage.ru_maxrss as u64 * 1024);
        }
        Ok(Some((pid, ExitStatus::from_raw(status))))
    }

    /// Pages that the processes share count once.
    pub fn sample(&mut self, processes: &[Stat]) {
        let share = |stat: &Stat| {
            let rollup = Process::new(stat.pid).and_then(|process| process.smaps_rollup()).ok();
            let share = rollup
                .and_then(|all| all.memory_map_rollup.0.first()?.extension.map.get("Pss").copied());
            share.unwrap_or(stat.rss * procfs::page_size())
        };
        self.peak_bytes = self.peak_bytes.max(processes.iter().map(share).sum());
        if self.is_container {
            let ticks =
                processes.iter().map(|it| it.utime + it.stime + (it.cutime + it.cstime) as u64);
            let cpu = Duration::from_millis(ticks.sum::<u64>() * 1000 / procfs::ticks_per_second());
            self.cpu = self.cpu.max(cpu);
        }
        self.next_sample =
            Instant::now() + (self.start.elapsed() / 4).clamp(FIRST_SAMPLE, LONGEST_PAUSE);
    }

    pub fn usage(&self) -> Usage {
        Usage {
            wall_ms: self.start.elapsed().as_millis() as u64,
            cpu_ms: self.cpu.as_millis() as u64,
            peak_memory_mib: Mebibytes(self.peak_bytes.div_ceil(1 << 20)),
            ..Usage::default()
        }
    }
}
