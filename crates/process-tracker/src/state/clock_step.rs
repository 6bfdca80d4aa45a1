//! Keeps retry pauses and waits in the queue at their length when the wall clock is stepped.
//!
//! All of them end at a job's `ready_at`, or count from it, so that is what moves. The renter counts
//! a job's wait for the team's own cards from it too, and hears of the change through the job's event.
//! Time limits, leases and hosts' silence are measured without the wall clock.

use accelbus_protocol::{
    SignedDuration, Timestamp,
    job::{Job, State, WaitsFor},
};
use accelbus_service::clock::moved;

use super::{Tracker, verdict::Again};

impl Tracker {
    pub(super) fn on_clock_step(&mut self, step: SignedDuration) {
        let now = self.now;
        let mut arrays = Vec::new();
        for (id, array) in &self.arrays {
            arrays.extend(new_ready_at(&array.template.first.job, step, now).map(|at| (*id, at)));
        }
        let mut jobs = Vec::new();
        // The shape is asked first, since most queued jobs have no record of their own in memory.
        for (id, kept) in self.jobs.iter().filter(|(_, kept)| is_timed(&kept.shape().job)) {
            jobs.extend(new_ready_at(&kept.job, step, now).map(|at| (*id, at)));
        }
        for (id, at) in arrays {
            self.update_template(id, "updated", |job| job.ready_at = Some(at));
        }
        for (id, at) in jobs {
            self.update(id, "updated", |record| record.job.ready_at = Some(at));
        }
    }
}

/// Whether something happens to the job once it has waited for long enough.
fn is_timed(job: &Job) -> bool {
    let has_a_timeout = job.queue_timeout_ms.is_some() || job.rent_after_ms.is_some();
    match job.waits_for {
        None => job.state == State::Queued && has_a_timeout,
        Some(cause) => cause == WaitsFor::Backoff,
    }
}

/// Returns `None` if the job's `ready_at` is to stay.
fn new_ready_at(job: &Job, step: SignedDuration, now: Timestamp) -> Option<Timestamp> {
    let before = job.ready_at.unwrap_or(job.submitted_at);
    // A step back while the tracker was down cannot be measured, but shows as a time that is too late.
    let latest = match job.waits_for {
        Some(WaitsFor::Backoff) => now.checked_add(Again::Retry.pause(job)).unwrap_or(now),
        _ => now,
    };
    Some(moved(before, step).min(latest)).filter(|after| is_timed(job) && *after != before)
}
