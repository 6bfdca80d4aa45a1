//! Keeps retry pauses and waits in the queue at their length when the wall clock is stepped.
//!
//! All of them end at a job's `ready_at`, or count from it, so that is what moves. The renter counts
//! a job's wait for the team's own cards from it too, and hears of the change through the job's event.
//! Time limits, leases and hosts' silence are measured without the wall clock.

use accelbus_protocol::{SignedDuration, Timestamp};
use accelbus_service::clock::moved;

use super::{Tracker, verdict::retry_pause};
use crate::job::{JobRecord, Waiting};

impl Tracker {
    pub(super) fn on_clock_step(&mut self, step: SignedDuration) {
        let now = self.now;
        let mut arrays = Vec::new();
        for (id, array) in &self.arrays {
            arrays.extend(new_ready_at(&array.template.first, step, now).map(|at| (*id, at)));
        }
        let mut jobs = Vec::new();
        for (id, job) in &self.jobs {
            jobs.extend(new_ready_at(job, step, now).map(|at| (*id, at)));
        }
        for (id, at) in arrays {
            self.update_template(id, "updated", |job| job.ready_at = Some(at));
        }
        for (id, at) in jobs {
            self.update(id, "updated", |job| job.ready_at = Some(at));
        }
    }
}

/// Returns `None` if the job's `ready_at` is to stay.
fn new_ready_at(job: &JobRecord, step: SignedDuration, now: Timestamp) -> Option<Timestamp> {
    let scheduling = &job.spec.scheduling;
    // A step back while the tracker was down cannot be measured, but shows as a time that is too late.
    let latest = match job.waiting()? {
        Waiting::Backoff => now.checked_add(retry_pause(job)).unwrap_or(now),
        Waiting::Room if scheduling.queue_timeout.or(scheduling.rent_after).is_some() => now,
        _ => return None,
    };
    let before = job.ready_at.unwrap_or(job.submitted_at);
    Some(moved(before, step).min(latest)).filter(|after| *after != before)
}
