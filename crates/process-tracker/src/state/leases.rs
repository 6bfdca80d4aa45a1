//! A job that is rerun when lost must never run twice at once.
//!
//! Its keeper stops it before `lost_after` has passed since the agent *sent* the last report that
//! renewed it. The tracker counts the same span from when it *read* that report, only while it is
//! up, and from zero after each start. So its count always ends later.

use std::{sync::Arc, time::Duration};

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
        let hosts = self.jobs[&id].history.hosts_of_lost_attempt();
        hosts.iter().filter_map(|name| self.hosts.get(name)).any(|host| {
            let mut withheld = host.record.availability.withheld.iter().map(|it| it.attempt);
            host.is_online(self.host_timeout)
                && withheld.any(|it| it.job == id && !host.record.spared.contains(&it))
        })
    }

    /// Counts a job's lease from when these hosts were last heard, on which it has lost nodes. Its other nodes have
    /// renewed it since, but have ended.
    pub(super) fn count_lease_from_silence(&mut self, id: JobId, hosts: &[HostName]) {
        let silence = |name| self.hosts.get(name).map_or(Duration::ZERO, |host| host.silent_for);
        if let (Some(age), Some(silence)) =
            (self.leases.get_mut(&id), hosts.iter().map(silence).min())
        {
            *age = silence.max(*age);
        }
    }

    /// This host has seen the end of its part of the job's lost attempt. The lease ends with the last such part.
    pub(super) fn confirm_end(&mut self, id: JobId, host: &HostName) {
        let hosts = self.jobs[&id].history.hosts_of_lost_attempt();
        if hosts.iter().all(|other| other == host) {
            self.end_lease(id);
        } else if hosts.contains(host) {
            self.amend(id, |job| {
                Arc::make_mut(&mut job.history).unconfirmed_hosts.retain(|it| it != host)
            });
        }
    }

    /// The job's lost attempt runs no more, by the clock or by its hosts' word.
    fn end_lease(&mut self, id: JobId) {
        let job = self.jobs.get(&id).filter(|job| job.waiting() == Some(Waiting::Lease));
        if let Some(job) = job {
            let attempt = AttemptId { job: id, attempt: job.history.requeues };
            for host in job.history.hosts_of_lost_attempt() {
                self.update_host(&host, |host| _ = host.record.spared.remove(&attempt));
            }
            self.make_ready(id);
        }
    }
}
