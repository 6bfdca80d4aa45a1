//! A job that is rerun when lost must never run twice at once.
//!
//! Its keeper stops it before `lost_after` has passed since the agent *sent* the last report that
//! renewed it. The tracker counts the same span from when it *read* that report, only while it is
//! up, and from zero after each start. So its count always ends later.

use std::time::Duration;

use accelbus_protocol::{
    HostName,
    job::{AttemptId, Job, JobId, WaitsFor},
};

use super::{Tracker, host::Host};

/// For the first tick, which counts in full, and for a container that takes a moment to die.
const MARGIN: Duration = Duration::from_secs(2);

impl Tracker {
    pub(super) fn mind_lease(&mut self, job: &Job) {
        if job.rerun_when_lost {
            match job.host.is_some() || job.waits_for == Some(WaitsFor::Lease) {
                true => _ = self.leases.entry(job.id).or_default(),
                false => _ = self.leases.remove(&job.id),
            }
        }
    }

    /// Gives those of `holding` that are open on the host and have a lease.
    pub(super) fn renew(&mut self, host: &HostName, holding: &[AttemptId]) -> Vec<AttemptId> {
        let is_leased =
            |id: &AttemptId| self.leases.contains_key(&id.job) && self.is_open_on(host, *id);
        let renewed: Vec<_> = holding.iter().copied().filter(is_leased).collect();
        self.leases.extend(renewed.iter().map(|id| (id.job, Duration::ZERO)));
        renewed
    }

    pub(super) fn age_leases(&mut self, listened: Duration) {
        let mut ended = Vec::new();
        for (id, age) in &mut self.leases {
            *age += listened;
            let lease = Duration::from_millis(self.jobs[id].job.lost_after_ms);
            // Two clocks may differ by a part in a thousand.
            ended.extend((*age >= lease + lease / 1000 + MARGIN).then_some(*id));
        }
        // A killed keeper enforces no lease, so a host that can still speak has the last word.
        ended.retain(|id| {
            let lost = self.jobs[id].job.earlier_attempts.last();
            let host = lost
                .and_then(|lost| self.hosts.get(&lost.host))
                .filter(|host| host.is_online(self.host_timeout));
            host.is_none_or(|Host { record, .. }| {
                let mut withheld =
                    record.availability.withheld.iter().map(|withheld| withheld.attempt);
                !withheld.any(|attempt| attempt.job == *id && !record.spared.contains(&attempt))
            })
        });
        ended.sort();
        ended.into_iter().for_each(|id| self.end_lease(id));
    }

    /// The job's lost attempt runs no more, by the clock or by its host's word.
    pub(super) fn end_lease(&mut self, id: JobId) {
        let job = self.jobs.get(&id).map(|record| &record.job);
        let job = job.filter(|job| job.waits_for == Some(WaitsFor::Lease));
        if let Some(lost) = job.and_then(|job| job.earlier_attempts.last()).cloned() {
            let attempt = AttemptId { job: id, attempt: lost.attempt };
            self.update_host(&lost.host, |host| _ = host.record.spared.remove(&attempt));
            self.make_ready(id);
        }
    }
}
