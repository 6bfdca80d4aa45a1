//! The planner: a pure function from the view to assignments and preemptions.
//!
//! Jobs are tried in their [`order`], the preemptible ones last. A job that does not fit preempts
//! others if it can, and otherwise gets a reservation. Jobs behind it may then take only what cannot
//! delay it (backfill). A job that has begun to gather its cards keeps its turn from pass to pass.
//! A job on several hosts takes the same steps, each for all of its [`nodes`] at once.

mod candidates;
mod headroom;
mod nodes;
pub mod order;
mod preempt;
mod quota;
mod reason;
mod reserve;
mod search;
mod spare;
mod state;

use accelbus_protocol::{
    HostName, Timestamp,
    api::tracker::{Assignment, NodePlace, Preemption},
    job::{AttemptId, JobId},
    share::Share,
};
pub use nodes::Gathering;
use order::Then;
use preempt::Eviction;
use quota::Quotas;
pub use reason::WaitReason;
use reserve::Forecast;
use search::Search;
use state::{Place, PlanState, Reservation};

use crate::view::{Job, Proposal, Queue, QuotaId, View, allocations::UNKNOWN};

/// Keeps a proposal within one message. The proposal's events trigger the next pass.
const MOST_CARDS_AND_JOBS: usize = 4000;
/// Limits for one pass, since a forecast visits every host. Jobs of at most one card get only half.
const MOST_RESERVATIONS: usize = 16;
const MOST_FORECASTS: usize = 64;
/// How many jobs may wait for preemptions at once.
const MOST_PROMISES: usize = 64;

pub const MOST_PREFETCHED: usize = 64;

/// The result of one pass of the planner.
pub struct Plan<'a> {
    pub proposal: Proposal,
    /// The hosts as they are once the assignments are made.
    pub state: PlanState<'a>,
    quotas: Quotas,
    /// The jobs that wait for preemptions, each with the indices of its hosts.
    promised: Vec<(JobId, Vec<usize>)>,
    /// The jobs for which a place or quota is reserved, in order.
    claimants: Vec<JobId>,
    /// Those of them that have a reservation on several hosts.
    gathering: Vec<JobId>,
    size: usize,
    reservations: usize,
    forecasts: usize,
}

/// Runs one pass. `view` must be settled.
pub fn plan(view: &View) -> Plan<'_> {
    let (proposal, quotas, promised, claimants, gathering, size, reservations, forecasts) =
        Default::default();
    let state = PlanState::new(view);
    let mut plan = Plan {
        proposal,
        state,
        quotas,
        promised,
        claimants,
        gathering,
        size,
        reservations,
        forecasts,
    };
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
    /// Tries to place `job`. Returns whether it has a place, now or after preemptions.
    fn serve(&mut self, queue: &Queue, job: &Job, keeps_turn: bool) -> bool {
        let (view, demand, id) = (self.state.view, &*queue.demand, job.id.job);
        if self.state.is_at_cap(demand) {
            return false;
        }
        self.quotas.open(view, queue);
        let mut search = Search::new(&self.state, queue);
        if self.quotas.of(queue).next().is_some() {
            let Some(least) = search.least() else { return false };
            let mut quotas = self.quotas.of(queue);
            let short =
                quotas.find(|it| demand.against(it.id.0, least) > it.allowance(demand, view.now));
            let short = short.map(|quota| quota.id);
            drop(quotas);
            if let Some(quota) = short {
                self.await_quota(quota, queue, id, least, keeps_turn);
                return false;
            }
            search.allowance = self.quotas.most_cards(queue, |it| it.allowance(demand, view.now));
        }

        let may_preempt = !demand.preemptible && self.promised.len() < MOST_PROMISES;
        let places = if let Some(places) = search.best() {
            self.assign(job, &places);
            places
        } else if let Some(evictions) = may_preempt.then(|| preempt::cheapest(&search)).flatten() {
            self.promise(job, &evictions);
            evictions.into_iter().map(|eviction| eviction.place).collect()
        } else {
            if self.may_forecast(queue, keeps_turn) && search.least().is_some() {
                let found = reserve::soonest(&search, id);
                self.forecasts += 1;
                if let Some(it) = found {
                    self.reserve(queue, it, keeps_turn);
                }
            }
            return false;
        };
        let cards = places.iter().map(|place| place.cards(demand)).sum();
        self.quotas.change(queue, cards, |quota, amount| quota.take(demand, amount, view.now));
        true
    }

    fn assign(&mut self, job: &Job, places: &[Place]) {
        let (mut assignment, mut shares) =
            (Assignment { attempt: job.id, places: Vec::new() }, Vec::new());
        for allocation in self.state.take(job, places) {
            let accelerators = allocation.resources.accelerators.clone();
            self.size += 1 + accelerators.len();
            assignment.places.push(NodePlace { host: allocation.host.clone(), accelerators });
            shares.push(allocation.resources.share);
        }
        self.proposal.assignments.push((assignment, shares));
    }

    fn promise(&mut self, job: &Job, evictions: &[Eviction]) {
        let claimant = job.id.job;
        for attempt in self.state.promise(job, evictions) {
            self.proposal.preemptions.push(Preemption { attempt, claimant });
            self.size += 1;
        }
        self.promised.push((claimant, evictions.iter().map(|it| it.place.host).collect()));
        self.note_claimant(claimant, true);
    }

    /// Reserves quota for a job that is over it. A place is reserved too, but only if the job would
    /// have to wait at least as long for that, so that other projects are not blocked needlessly.
    fn await_quota(
        &mut self,
        id: QuotaId,
        queue: &Queue,
        job: JobId,
        cards: Share,
        keeps_turn: bool,
    ) {
        let needed = |id: QuotaId| queue.demand.against(id.0, cards);
        if self.quotas.of(queue).any(|it| needed(it.id) > it.whole) {
            return;
        }
        let least = needed(id);
        let quota = self.quotas.get_mut(id).filter(|it| least > it.left && it.is_open());
        let Some(quota) = quota else { return };
        let keeps_turn = keeps_turn || quota.left > Share::NONE;
        let start = quota.frees_by(self.state.view, least);
        let mut place = None;
        if self.may_forecast(queue, keeps_turn) {
            let mut search = Search::new(&self.state, queue);
            search.allowance = self.quotas.most_cards(queue, |quota| quota.whole);
            place = reserve::soonest(&search, job);
            self.forecasts += 1;
            // Bookings or outside use keep the job off every host, so quota would not help it.
            if place.is_none() {
                return;
            }
        }
        match place.filter(|it| (start..UNKNOWN).contains(&it.first().start)) {
            Some(forecast) => self.reserve(queue, forecast, keeps_turn),
            None => {
                if let Some(quota) = self.quotas.get_mut(id) {
                    quota.reservation(job, least, start);
                }
                self.note_claimant(job, keeps_turn);
            }
        }
    }

    fn may_forecast(&self, queue: &Queue, keeps_turn: bool) -> bool {
        let part = if queue.demand.gpu_count > 1 || queue.demand.spans_hosts() { 1 } else { 2 };
        keeps_turn
            || (self.reservations < MOST_RESERVATIONS / part
                && self.forecasts < MOST_FORECASTS / part)
    }

    fn reserve(&mut self, queue: &Queue, forecast: Forecast, keeps_turn: bool) {
        let &Reservation { job, not_before, .. } = forecast.first();
        let cards = forecast.nodes.iter().map(|(place, _)| place.cards(&queue.demand)).sum();
        self.quotas
            .change(queue, cards, |quota, amount| quota.reservation(job, amount, not_before));
        self.note_claimant(job, forecast.gathers || keeps_turn);
        if queue.demand.spans_hosts() {
            self.gathering.push(job);
        }
        for (place, reservation) in forecast.nodes {
            self.state.reserve(place.host, reservation);
        }
        self.reservations += 1;
    }

    /// If `job` keeps its turn, so do all claimants before it. Otherwise it would overtake them.
    fn note_claimant(&mut self, job: JobId, keeps_turn: bool) {
        self.claimants.push(job);
        if keeps_turn {
            self.proposal.kept.clone_from(&self.claimants);
        }
    }

    /// The start times of all reservations, of places and of quota.
    pub fn starts(&self) -> Vec<Timestamp> {
        let hosts = 0..self.state.view.layout.hosts.len();
        let places = hosts.flat_map(|at| self.state.reservations(at)).map(|it| it.not_before);
        places.chain(self.quotas.starts()).collect()
    }

    /// The hosts that the pass has assigned to `job`, by rank.
    pub fn hosts_of(&self, job: JobId) -> Option<Vec<&HostName>> {
        let (own, _) = self.proposal.assignments.iter().find(|(it, _)| it.attempt.job == job)?;
        Some(own.places.iter().map(|place| &place.host).collect())
    }

    /// The indices of the hosts that `job` gets once others there are preempted.
    pub fn promised_to(&self, job: JobId) -> &[usize] {
        let own = self.promised.iter().find(|(claimant, _)| *claimant == job);
        own.map_or(&[], |(_, hosts)| hosts)
    }
}

/// The jobs to start next, wherever a place comes free. That is known only while one kind of job waits,
/// and only if it runs on one host.
pub fn prefetched(view: &View) -> Vec<AttemptId> {
    let only = view.queues.values().next().filter(|_| view.queues.len() == 1);
    let only = only.filter(|queue| !queue.demand.spans_hosts());
    let ranks = only.into_iter().flat_map(|queue| &queue.ranks);
    ranks.take(MOST_PREFETCHED).map(|(_, job)| view.jobs[job].id).collect()
}
