//! A job that is rerun when lost must never run twice at once.
//!
//! Its keeper stops it before `lost_after` has passed since the agent *sent* the last report that
//! renewed it. The tracker counts the same span from when it *read* that report, only while it is
//! up, and from zero after each start. So its count always ends later.

use std::time::Duration;

use accelbus_protocol::{
    HostName,
    job::{AttemptId, JobId},
};

use super::Tracker;
use crate::job::{JobRecord, Waiting};

/// For the first tick, which counts in full, and for a container that takes a moment to die.
const MARGIN: Duration = Duration::from_secs(2);

impl Tracker {
    /// Starts or ends the count for a job that has just changed.
    pub(super) fn track_lease(&mut self, job: &JobRecord) {
        if job.spec.restart.rerun_when_lost {
            match job.attempt().is_some() || job.waiting() == Some(Waiting::Lease) {
                true => _ = self.leases.entry(job.id).or_default(),
                false => _ = self.leases.remove(&job.id),
            }
        }
    }

    /// Renews the leases of the attempts in `holding` that are open on the host, and returns those
    /// attempts.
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
            let lease = self.jobs[id].spec.restart.lost_after;
            // Two clocks may differ by a part in a thousand.
            ended.extend((*age >= lease + lease / 1000 + MARGIN).then_some(*id));
        }
        ended.retain(|id| !self.is_being_stopped_by_its_host(*id));
        ended.sort();
        for id in ended {
            self.end_lease(id);
        }
    }

    /// Whether an online host is still stopping the job's lost attempt. A killed keeper enforces no lease,
    /// so the rerun then waits for that host's report, even if the lease is over.
    fn is_being_stopped_by_its_host(&self, id: JobId) -> bool {
        let lost = self.jobs[&id].history.attempts.last();
        let Some(host) = lost.and_then(|lost| self.hosts.get(&lost.host)) else { return false };
        let mut withheld = host.record.availability.withheld.iter().map(|it| it.attempt);
        host.is_online(self.host_timeout)
            && withheld.any(|attempt| attempt.job == id && !host.record.spared.contains(&attempt))
    }

    /// The job's lost attempt runs no more, by the clock or by its host's word.
    pub(super) fn end_lease(&mut self, id: JobId) {
        let job = self.jobs.get(&id).filter(|job| job.waiting() == Some(Waiting::Lease));
        if let Some(lost) = job.and_then(|job| job.history.attempts.last()).cloned() {
            let attempt = AttemptId { job: id, attempt: lost.attempt };
            self.update_host(&lost.host, |host| _ = host.record.spared.remove(&attempt));
            self.make_ready(id);
        }
    }
}
