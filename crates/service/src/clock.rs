//! Notices when the wall clock is stepped, as by `date` or by NTP after a bad start.
//!
//! A span that is kept only in memory is measured with `Instant`, and needs none of this. A deadline
//! that is stored or published has to be a wall-clock time. Its owner keeps a [`Clock`], and moves the
//! deadline by each step, so that the span keeps its length.

use std::{
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering},
    },
    time::Duration,
};

use accelbus_protocol::{SignedDuration, Timestamp};
use rustix::time::{ClockId, clock_gettime};

/// A smaller difference may be noise. It is not lost, since small steps add up.
const SMALLEST_STEP_MS: i64 = 200;
/// Two clocks that were read further apart than this are read again.
const LONGEST_READING: Duration = Duration::from_millis(20);

/// The wall clock, with the steps that its owner has not accounted for yet. Clones share that state.
#[derive(Clone)]
pub struct Clock {
    /// When the machine started, in milliseconds, by the wall clock as the owner knows it.
    booted_at: Arc<AtomicI64>,
}

impl Default for Clock {
    fn default() -> Self {
        Self { booted_at: Arc::new(read_both().1.into()) }
    }
}

impl Clock {
    /// The wall-clock time, and the step that has not been accounted for, if there is one.
    pub fn read(&self) -> (Timestamp, Option<SignedDuration>) {
        let (now, booted_at) = read_both();
        let step = booted_at - self.booted_at.load(Ordering::Relaxed);
        (now, (step.abs() >= SMALLEST_STEP_MS).then(|| SignedDuration::from_millis(step)))
    }

    /// The time as it would be without the step that has not been accounted for.
    pub fn steady_now(&self) -> Timestamp {
        match self.read() {
            (now, Some(step)) => moved(now, -step),
            (now, None) => now,
        }
    }

    /// Notes that the owner has moved its deadlines by `step`.
    pub fn account_for(&self, step: SignedDuration) {
        self.booted_at.fetch_add(step.as_millis() as i64, Ordering::Relaxed);
    }
}

/// The same moment as `time`, by a clock that has since been stepped.
pub fn moved(time: Timestamp, step: SignedDuration) -> Timestamp {
    time.checked_add(step).unwrap_or(time)
}

/// The wall-clock time, and when the machine started by that clock. Only a step changes the latter.
fn read_both() -> (Timestamp, i64) {
    loop {
        let before = since_boot();
        let now = accelbus_bus::now();
        if since_boot().saturating_sub(before) <= LONGEST_READING {
            return (now, now.as_millisecond() - before.as_millis() as i64);
        }
    }
}

/// The time since boot. It includes sleep, so waking up is not taken for a step of the clock.
pub fn since_boot() -> Duration {
    #[cfg(target_os = "linux")]
    let clock = ClockId::Boottime;
    #[cfg(not(target_os = "linux"))]
    let clock = ClockId::Monotonic;
    clock_gettime(clock).try_into().unwrap_or_default()
}
