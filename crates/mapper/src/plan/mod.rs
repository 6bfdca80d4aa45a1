//! The planner: a pure function from the view to assignments and preemptions.
//!
//! Jobs are tried in their [`order`], the preemptible ones last. One that does not fit has others
//! give way if they can, and otherwise gets a reservation. Jobs behind it may then take only what
//! cannot delay it. A job that has begun to gather its place keeps its turn from pass to pass.

mod gaps;
mod menu;
pub mod order;
mod preempt;
mod quota;
mod reason;
mod reserve;
mod room;
mod search;

use accelbus_protocol::{
    HostName, Timestamp,
    api::tracker::{Assignment, Preemption},
    job::{AttemptId, JobId},
    share::Share,
};
use foldhash::HashMap;
use order::Then;
use preempt::Eviction;
use quota::Quota;
pub use reason::Reason;
use reserve::Reservation;
use room::{Place, Room};
use search::Search;
use uuid::Uuid;

use crate::view::{
    Job, Proposal, Queue, View,
    holds::{Tenure, UNKNOWN},
};

/// Keeps a proposal within one message. Its events bring on the next pass.
const MOST_CARDS_AND_JOBS: usize = 4000;
/// Each forecast looks at every host, and may find no place. Half of both are kept for jobs of several cards.
const MOST_RESERVATIONS: usize = 16;
const MOST_FORECASTS: usize = 64;
/// How many jobs wait at once for others to give way.
const MOST_PROMISES: usize = 64;

pub const MOST_HEIRS: usize = 64;

pub struct Plan<'a> {
    pub proposal: Proposal,
    /// What is left once the assignments are made.
    pub room: Room<'a>,
    /// By project.
    quotas: HashMap<Uuid, Option<Quota>>,
    /// The jobs for which others give way, each with its site.
    promised: Vec<(JobId, usize)>,
    /// The jobs for which anything is kept, in order.
    claimants: Vec<JobId>,
    size: usize,
    reservations: usize,
    forecasts: usize,
}

/// `view` has been settled.
pub fn plan(view: &View) -> Plan<'_> {
    let (proposal, quotas, promised, claimants, size, reservations, forecasts) = Default::default();
    let room = Room::new(view);
    let mut plan =
        Plan { proposal, room, quotas, promised, claimants, size, reservations, forecasts };
    for preemptible in [false, true] {
        order::walk(view, preemptible, |queue, job, keeps_turn| {
            if plan.size >= MOST_CARDS_AND_JOBS {
                return Then::Stop;
            }
            if plan.serve(queue, &view.jobs[&job], keeps_turn) {
                Then::Next
            } else {
                Then::SkipQueue
            }
        });
    }
    plan
}

impl Plan<'_> {
    /// Says whether the job has its place, now or once others have given way.
    fn serve(&mut self, queue: &Queue, job: &Job, keeps_turn: bool) -> bool {
        let (view, demand, id) = (self.room.view, &*queue.demand, job.id.job);
        if self.room.is_at_cap(demand) {
            return false;
        }
        self.quotas
            .entry(queue.owner.project_id)
            .or_insert_with(|| Quota::of(view, &queue.project));
        let mut search = Search::new(&self.room, queue);
        if let Some(quota) = self.quota(queue) {
            let Some(least) = search.least() else { return false };
            search.allowance = quota.allowance(demand, view.now);
            if least > search.allowance {
                self.await_quota(queue, id, least, keeps_turn);
                return false;
            }
        }

        let may_preempt = !demand.preemptible && self.promised.len() < MOST_PROMISES;
        let place = if let Some(place) = search.best() {
            self.assign(job, &place);
            place
        } else if let Some(eviction) = may_preempt.then(|| preempt::cheapest(&search)).flatten() {
            self.promise(job, &eviction);
            eviction.place
        } else {
            if self.may_forecast(queue, keeps_turn) && search.least().is_some() {
                let found = reserve::soonest(&search, id);
                self.forecasts += 1;
                found.into_iter().for_each(|it| self.reserve(queue, it, keeps_turn));
            }
            return false;
        };
        if let Some(quota) = self.quota_mut(queue) {
            quota.take(demand, place.cards(demand), view.now);
        }
        true
    }

    fn assign(&mut self, job: &Job, place: &Place) {
        let hold = self.room.take(job, place);
        let (host, accelerators) = (hold.host.clone(), hold.booking.accelerators.clone());
        self.size += 1 + accelerators.len();
        let assignment = Assignment { attempt: job.id, host, accelerators };
        self.proposal.assignments.push((assignment, hold.booking.share));
    }

    fn promise(&mut self, job: &Job, Eviction { place, leaving }: &Eviction) {
        let (claimant, holders) = (job.id.job, &self.room.site(place.site).holders);
        let holds = leaving.iter().map(|&number| &holders[number].hold);
        let asked = holds.filter(|hold| hold.tenure == Tenure::Lent);
        self.proposal
            .preemptions
            .extend(asked.map(|hold| Preemption { attempt: hold.attempt, claimant }));
        self.room.promise(job, place, leaving);
        self.promised.push((claimant, place.site));
        self.note_claim(claimant, true);
    }

    /// The job claims the quota as it comes free. It keeps a place from other projects only where
    /// it would have to wait as long for that anyway.
    fn await_quota(&mut self, queue: &Queue, job: JobId, least: Share, keeps_turn: bool) {
        let is_worth_a_claim = |it: &&Quota| least > it.left && least <= it.whole && it.is_open();
        let Some(quota) = self.quota(queue).filter(is_worth_a_claim) else { return };
        let (whole, keeps_turn) = (quota.whole, keeps_turn || quota.left > Share::NONE);
        let start = quota.frees_by(self.room.view, &queue.project, least);
        let mut place = None;
        if self.may_forecast(queue, keeps_turn) {
            let mut search = Search::new(&self.room, queue);
            search.allowance = whole;
            place = reserve::soonest(&search, job);
            self.forecasts += 1;
            // Bookings or outsiders keep it off every host, so the quota would be of no use to it.
            if place.is_none() {
                return;
            }
        }
        match place.filter(|it| (start..UNKNOWN).contains(&it.claim.start)) {
            Some(reservation) => self.reserve(queue, reservation, keeps_turn),
            None => {
                self.quota_mut(queue).into_iter().for_each(|quota| quota.claim(job, least, start));
                self.note_claim(job, keeps_turn);
            }
        }
    }

    fn may_forecast(&self, queue: &Queue, keeps_turn: bool) -> bool {
        let part = if queue.demand.gpu_count > 1 { 1 } else { 2 };
        keeps_turn
            || (self.reservations < MOST_RESERVATIONS / part
                && self.forecasts < MOST_FORECASTS / part)
    }

    fn reserve(
        &mut self,
        queue: &Queue,
        Reservation { place, claim, gathers }: Reservation,
        keeps_turn: bool,
    ) {
        if let Some(quota) = self.quota_mut(queue) {
            quota.claim(claim.job, place.cards(&queue.demand), claim.not_before);
        }
        self.note_claim(claim.job, gathers || keeps_turn);
        self.room.reserve(place.site, claim);
        self.reservations += 1;
    }

    /// A job that keeps its turn must not get ahead of those before it, so they keep theirs.
    fn note_claim(&mut self, job: JobId, keeps_turn: bool) {
        self.claimants.push(job);
        if keeps_turn {
            self.proposal.kept.clone_from(&self.claimants);
        }
    }

    /// The quota that the queue's jobs count against, if they do.
    fn quota(&self, queue: &Queue) -> Option<&Quota> {
        self.quotas.get(&queue.owner.project_id).filter(|_| counts(queue))?.as_ref()
    }

    fn quota_mut(&mut self, queue: &Queue) -> Option<&mut Quota> {
        self.quotas.get_mut(&queue.owner.project_id).filter(|_| counts(queue))?.as_mut()
    }

    /// Of all that is reserved, in places and in quotas.
    pub fn starts(&self) -> Vec<Timestamp> {
        let plans = (0..self.room.view.layout.sites.len()).filter_map(|at| self.room.plans(at));
        let places = plans.flat_map(|plans| &plans.claims).map(|claim| claim.not_before);
        places.chain(self.quotas.values().flatten().flat_map(Quota::starts)).collect()
    }

    pub fn host_of(&self, job: JobId) -> Option<&HostName> {
        let own = self.proposal.assignments.iter().find(|(it, _)| it.attempt.job == job);
        own.map(|(assignment, _)| &assignment.host)
    }
}

fn counts(queue: &Queue) -> bool {
    queue.demand.gpu_count > 0 && !queue.demand.preemptible
}

/// The jobs that are next whichever place comes free. That is certain only while one kind waits.
pub fn heirs(view: &View) -> Vec<AttemptId> {
    let only = view.queues.values().next().filter(|_| view.queues.len() == 1);
    let ranks = only.into_iter().flat_map(|queue| &queue.ranks);
    ranks.take(MOST_HEIRS).map(|(_, job)| view.jobs[job].id).collect()
}
