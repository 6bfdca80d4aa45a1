//! Passes a place straight from one job to the next, in the commit that frees it.
//!
//! While all the jobs that wait are of one kind, the mapper names the first of them ahead of time. That
//! spares a sweep a round trip and a commit for each job. Whatever could change the mapper's mind,
//! such as a new job, voids the list, and each prefetched job is checked like any other assignment.

use accelbus_placement::Demand;
use accelbus_protocol::{
    HostName,
    api::tracker::{Assignment, Assignments},
    job::{AttemptId, JobId},
};
use uuid::Uuid;

use super::{Tracker, permits::FastArray};

/// The place that an attempt on one host has just left.
pub struct Vacancy {
    pub left_by: AttemptId,
    pub host: HostName,
    pub cards: Vec<Uuid>,
    pub demand: Demand,
    pub has_succeeded: bool,
    /// The attempt's array, if its next jobs may get permits.
    pub fast_array: Option<FastArray>,
}

impl Tracker {
    /// If there is a newer job than the newest that the mapper had heard of, its list is void.
    pub(super) fn set_prefetched(&mut self, proposals: &Assignments) {
        let Assignments { assignments, prefetched, newest, .. } = proposals;
        let untouched = self.arrays.values().rev().find_map(|array| array.untouched.last());
        let own_newest = *self.jobs.keys().next_back().max(untouched).unwrap_or(&JobId::FIRST);
        if *newest < Some(own_newest) {
            return self.void_prefetched();
        }
        self.prefetched = prefetched.iter().copied().collect();
        let wanted = || assignments.iter().map(|it| &it.attempt).chain(prefetched);
        self.revoke_permits(|id| wanted().all(|attempt| attempt.job != id));
    }

    pub(super) fn void_prefetched(&mut self) {
        self.prefetched.clear();
        self.revoke_permits(|_| true);
    }

    /// The prefetched jobs that are still queued and have no permit, in order.
    pub(super) fn next_prefetched(&self) -> impl Iterator<Item = AttemptId> {
        self.prefetched.iter().copied().filter(|attempt| {
            self.is_queued(attempt.job) && !self.permits.contains_key(&attempt.job)
        })
    }

    /// The next prefetched job, if it has this demand.
    fn next_if_alike(&self, demand: &Demand) -> Option<AttemptId> {
        let next = self.next_prefetched().next()?;
        (self.job_or_template(next.job)?.demand() == *demand).then_some(next)
    }

    fn is_queued(&self, id: JobId) -> bool {
        self.job_or_template(id).is_some_and(|job| job.waiting().is_some())
    }

    /// Gives the place to the job that has a permit for it, or else to the next prefetched one.
    pub(super) fn fill(&mut self, vacancy: Vacancy) {
        let Vacancy { left_by, host, cards, demand, has_succeeded, fast_array } = vacancy;
        while self.prefetched.front().is_some_and(|first| !self.is_queued(first.job)) {
            self.prefetched.pop_front();
        }
        // After any other end, the host returns the permits.
        let chain =
            if has_succeeded { self.chain_after(left_by, &host, &cards) } else { Vec::new() };
        let has_room = demand.gpu_count > 0 || self.leaves_room_for_cards(&host, &demand);
        // Candidates are checked now, because the check needs the place to be free.
        let mut candidates = match fast_array.filter(|_| has_room) {
            Some(array) => self.candidates(array, &chain, (&host, &cards), &demand),
            None => Vec::new(),
        };
        if let (Some(first), Some(last)) = (chain.first(), chain.last()) {
            self.use_permit(*first);
            return self.grant_permits(*last, candidates);
        }
        let next = self.next_if_alike(&demand).filter(|_| has_room);
        // After a refusal the job stays queued, and the mapper places it.
        if let Some(next) = next
            && self.assign_on_own_host(&Assignment::on_one_host(next, host, cards)).is_ok()
            && !candidates.is_empty()
        {
            // The first candidate is the job that has just been placed.
            candidates.remove(0);
            self.grant_permits(next.job, candidates);
        }
    }

    /// The mapper knows nothing of permits, and has proposed a free place for a job that has one. The next job like it
    /// gets the place. If there is none, the permit is revoked, and the mapper tries again.
    pub(super) fn assign_substitute(&mut self, proposed: &Assignment) {
        let (id, demand) = (proposed.attempt.job, self.jobs[&proposed.attempt.job].demand());
        let next = self.next_if_alike(&demand);
        let substitute =
            next.map(|attempt| Assignment { attempt, places: proposed.places.clone() });
        if substitute.is_none_or(|it| self.assign_on_own_host(&it).is_err()) {
            self.revoke_permits(|other| other == id);
        }
    }
}
