//! Passes a place straight from one job to the next, in the commit that frees it.
//!
//! While all the jobs that wait are of one kind, the mapper names the first of them ahead of time. That
//! spares a sweep a round trip and a commit for each job. Whatever could change the mapper's mind,
//! such as a new job, voids the list, and each prefetched job is checked like any other assignment.

use accelbus_placement::Demand;
use accelbus_protocol::{
    HostName,
    api::tracker::Assignment,
    job::{AttemptId, JobId},
};
use uuid::Uuid;

use super::Tracker;

impl Tracker {
    /// `newest` is the newest job that the mapper had heard of. If there is a newer one, the list is void.
    pub(super) fn set_prefetched(&mut self, attempts: &[AttemptId], newest: Option<JobId>) {
        let untouched = self.arrays.values().rev().find_map(|array| array.untouched.last());
        let own_newest = *self.jobs.keys().next_back().max(untouched).unwrap_or(&JobId::FIRST);
        self.prefetched.clear();
        if newest >= Some(own_newest) {
            self.prefetched.extend(attempts);
        }
    }

    /// A job with this demand has just left these accelerators on `host`.
    pub(super) fn assign_prefetched(&mut self, host: &HostName, demand: &Demand, cards: Vec<Uuid>) {
        while let Some(&attempt) = self.prefetched.front() {
            let queued = self.job_or_template(attempt.job).filter(|job| job.waiting().is_some());
            if let Some(job) = queued {
                let has_room = || demand.gpu_count > 0 || self.leaves_room_for_cards(host, demand);
                if job.demand() == *demand && has_room() {
                    let assignment = Assignment::on_one_host(attempt, host.clone(), cards);
                    // After a refusal the job stays queued, and the mapper places it.
                    let _ = self.assign_on_own_host(&assignment);
                }
                return;
            }
            self.prefetched.pop_front();
        }
    }
}
