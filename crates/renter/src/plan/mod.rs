//! The renter's planner: a pure function from the ledger and the observations to the next steps.
//!
//! A job that is due goes to a machine that its user has, or will have, before another is rented. The
//! mapper is asked first whether the team's own cards would take it.

pub mod advice;
mod choice;
mod keeping;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use accelbus_protocol::{
    HostName, ProjectName, Timestamp,
    api::{
        mapper::Outlook,
        tracker::{JobOutline, RentedAssignment},
    },
    job::{AttemptId, JobId, Needs},
    money::MicroDollars,
    offer::Cards,
    rental::{Budget, RentalState},
};
pub use choice::Choice;
use choice::{Obstacle, OfferChooser, longest_stay};
pub use keeping::{Idleness, RAN_OUT, Step, keep, ready_timeout};

use crate::{
    broker_address::BrokerAddress,
    ledger::{Record, RentalLedger, Shortfall, WarningLevel},
    market::{Market, OfferFilter},
    queue::Queue,
};

/// The greatest age of the mapper's outlook for a job at which the renter still rents because of it.
const ACT_ON: Duration = Duration::from_secs(1);
/// The greatest age of an outlook at which the renter still lets the job wait because of it.
pub const WAIT_ON: Duration = Duration::from_secs(15);
const MOST_ASKS: usize = 1000;

/// What the renter knows, and does not store.
#[derive(Default)]
pub struct Observations {
    pub queue: Queue,
    pub market: Market,
    /// The mapper's outlook for each job, with the time at which it was given.
    pub outlooks: HashMap<JobId, (Outlook, Timestamp)>,
    /// The machines that are ready and have no job.
    pub idle: HashMap<HostName, Idleness>,
    /// When each machine's reservation first ran out, since it last took a job.
    pub overdue: HashMap<HostName, Timestamp>,
    /// When each machine was last seen online with results or logs that were still to be saved.
    pub saving: HashMap<HostName, Timestamp>,
    /// For each machine that needs an upgrade, when the renter stops waiting for it to fetch one.
    pub upgrade_by: HashMap<HostName, Timestamp>,
    /// After a step of the clock, no job is placed or rented for until then.
    pub paused_until: Option<Timestamp>,
    /// The machine that each waiting job counts on, from the last plan.
    pub bound: HashMap<JobId, HostName>,
}

impl Observations {
    /// Whether the machine has failed to upgrade its agent, and so will take no further job.
    fn is_outdated(&self, machine: &HostName, now: Timestamp) -> bool {
        self.upgrade_by.get(machine).is_some_and(|deadline| now >= *deadline)
    }
}

/// The result of one pass of the renter's planner.
#[derive(Default)]
pub struct Plan {
    /// The jobs about which the mapper must be asked first, each with whether its estimate matters.
    pub asks: Vec<(JobId, bool)>,
    pub rents: Vec<(JobId, Arc<JobOutline>, Choice)>,
    /// The jobs to place, each with the time until which the budget must cover its machine.
    pub places: Vec<(RentedAssignment, Timestamp)>,
    /// The machine that each of these waiting jobs counts on.
    pub bound: HashMap<JobId, HostName>,
    /// The projects whose budgets keep a job waiting.
    pub short: BTreeSet<ProjectName>,
}

/// A machine that is rented or about to be, with its remaining capacity.
struct Capacity {
    record: Arc<Record>,
    is_new: bool,
    until: Timestamp,
    cards: Cards,
    cpu: f64,
    memory_gb: f64,
}

impl Capacity {
    fn new(record: Arc<Record>, is_new: bool) -> Self {
        let (offer, until) = (&record.rental.offer, record.rental.reserved_until);
        let (cards, cpu, memory_gb) = (offer.gpu_count, offer.cpu, offer.memory_gb);
        Self { record, is_new, until, cards, cpu, memory_gb }
    }

    fn holds(&self, job: &JobOutline, filter: &OfferFilter) -> bool {
        let Record { rental, shape, .. } = &*self.record;
        (&rental.project, &rental.user) == (&job.project, &job.user)
            && filter.cards(&rental.offer) <= self.cards
            && job.resources.cpu <= Some(self.cpu)
            && job.resources.memory_gb <= Some(self.memory_gb)
            && filter.takes(&rental.offer, shape)
    }

    fn take(&mut self, filter: &OfferFilter) {
        self.cards = Cards(self.cards.0.saturating_sub(filter.cards(&self.record.rental.offer).0));
        self.cpu = (self.cpu - filter.resources.cpu.unwrap_or(0.0)).max(0.0);
        self.memory_gb = (self.memory_gb - filter.resources.memory_gb.unwrap_or(0.0)).max(0.0);
    }
}

fn filter_of(job: &JobOutline) -> OfferFilter<'_> {
    OfferFilter::new(&job.resources, job.needs == Needs::Containers)
}

/// The time until which a job is willing to wait for the team's own cards.
fn rent_deadline(job: &JobOutline) -> Timestamp {
    let since = job.ready_at.or(job.submitted_at).unwrap_or_default();
    since + Duration::from_millis(job.rent_after_ms.unwrap_or_default())
}

struct Planner<'a> {
    ledger: &'a RentalLedger,
    observed: &'a Observations,
    chooser: OfferChooser<'a>,
    now: Timestamp,
    machines: Vec<Capacity>,
    /// Each project's budget, less what this plan takes of it.
    budgets: HashMap<ProjectName, Option<Budget>>,
    /// How many jobs of each array have a machine.
    running: HashMap<JobId, u32>,
    plan: Plan,
}

pub fn plan(
    ledger: &RentalLedger,
    observed: &Observations,
    broker: &BrokerAddress,
    now: Timestamp,
) -> Plan {
    if observed.queue.ready().next().is_none() {
        return Plan::default();
    }
    let machine = |record: &Arc<Record>| {
        let mut machine = Capacity::new(record.clone(), false);
        observed.queue.on(&record.rental.name).for_each(|job| machine.take(&filter_of(job)));
        machine
    };
    let is_usable =
        |record: &&Arc<Record>| record.is_live() && !observed.is_outdated(&record.rental.name, now);
    let mut planner = Planner {
        ledger,
        observed,
        chooser: OfferChooser::new(ledger, &observed.market, broker, now),
        now,
        machines: ledger.open().filter(is_usable).map(machine).collect(),
        budgets: HashMap::new(),
        running: HashMap::new(),
        plan: Plan::default(),
    };
    for array in observed.queue.placed().filter_map(|job| job.array) {
        *planner.running.entry(array.id).or_default() += 1;
    }
    // Capacity and money only shrink during a pass, so a job that is like a stuck one is stuck too.
    let mut stuck: HashMap<_, &Arc<JobOutline>> = HashMap::new();
    for (id, job) in observed.queue.ready() {
        let whose = (&job.project, &job.user);
        let is_like = |other: &&Arc<JobOutline>| {
            Arc::ptr_eq(other, job)
                || (&other.resources, other.needs, other.time_limit_ms, other.grace_ms)
                    == (&job.resources, job.needs, job.time_limit_ms, job.grace_ms)
        };
        if !stuck.get(&whose).is_some_and(is_like) && !planner.serve(id, job) {
            stuck.insert(whose, job);
        }
    }
    planner.plan
}

impl Planner<'_> {
    /// Whether the job should get a rented machine now. `None` if the mapper must be asked first.
    fn is_due(&self, id: JobId, job: &JobOutline) -> Option<bool> {
        let (outlook, at) = *self.observed.outlooks.get(&id)?;
        let is_due = match outlook {
            Outlook::Now => false,
            Outlook::Never => true,
            Outlook::At(start) if start > rent_deadline(job) => true,
            // An estimate that wavers must not have a machine rented, given back and rented again.
            Outlook::At(_) | Outlook::Unknown => {
                self.now >= rent_deadline(job) || self.has_a_machine(id)
            }
        };
        let lasts = if is_due || outlook == Outlook::Now { ACT_ON } else { WAIT_ON };
        (at + lasts > self.now).then_some(is_due)
    }

    fn has_a_machine(&self, id: JobId) -> bool {
        self.machines.iter().any(|machine| machine.record.rental.job == id)
    }

    fn budget(&mut self, project: &ProjectName) -> &mut Option<Budget> {
        self.budgets.entry(project.clone()).or_insert_with(|| self.ledger.budget(project, self.now))
    }

    fn ask(&mut self, id: JobId, job: &JobOutline) {
        if self.plan.asks.len() < MOST_ASKS {
            self.plan.asks.push((id, self.now < rent_deadline(job)));
        }
    }

    /// Plans for one job. Returns false if no job like it can be served in this pass.
    fn serve(&mut self, id: JobId, job: &Arc<JobOutline>) -> bool {
        let is_due = self.is_due(id, job);
        let running = job.array.and_then(|array| self.running.get(&array.id)).copied();
        let is_at_cap = job
            .array
            .and_then(|array| array.most_at_once)
            .is_some_and(|most| running >= Some(most));
        let is_past_asking = is_due.is_none() && self.plan.asks.len() >= MOST_ASKS;
        if is_due == Some(false) || is_at_cap || (is_past_asking && !self.has_a_machine(id)) {
            return true;
        }
        let (filter, budget) = (filter_of(job), self.budget(&job.project).clone());
        let Some(budget) = budget else { return false };
        let (index, until, price) = match self.find_machine(id, job, &filter, budget.left) {
            Some(found) => found,
            None => match self.chooser.choose(&filter, longest_stay(job), Some(&budget)) {
                Ok(_) if is_due.is_none() => {
                    self.ask(id, job);
                    return true;
                }
                Ok(choice) => self.rent(id, job, choice),
                Err((_, obstacle)) => {
                    return self.note_obstacle(id, job, &budget, &obstacle, is_due);
                }
            },
        };
        if let Some(budget) = self.budget(&job.project) {
            budget.left = budget.left - price;
        }
        if let Some(array) = &job.array {
            *self.running.entry(array.id).or_default() += 1;
        }
        let machine = &mut self.machines[index];
        machine.take(&filter);
        machine.until = machine.until.max(until);
        let (rental, is_new) = (&machine.record.rental, machine.is_new);
        let (host, is_ready) = (rental.name.clone(), rental.state == RentalState::Ready);
        self.plan.bound.extend((!is_new).then(|| (id, host.clone())));
        match is_due {
            None => self.ask(id, job),
            Some(_) if is_ready => {
                let attempt = AttemptId { job: id, attempt: job.attempt };
                let time_limit_ms = job.time_limit_ms.unwrap_or_default();
                self.plan.places.push((RentedAssignment { attempt, host, time_limit_ms }, until));
            }
            Some(_) => {}
        }
        true
    }

    /// Finds a rented machine for the job. Returns its index, until when it is needed, and the added cost.
    fn find_machine(
        &self,
        id: JobId,
        job: &JobOutline,
        filter: &OfferFilter,
        left: MicroDollars,
    ) -> Option<(usize, Timestamp, MicroDollars)> {
        let machines =
            self.machines.iter().enumerate().filter(|(_, machine)| machine.holds(job, filter));
        let priced = machines.filter_map(|(index, Capacity { record, until: covered, .. })| {
            let rental = &record.rental;
            let idle = self.ledger.account(&rental.offer.provider).ok()?.settings.idle;
            let is_ready = rental.state == RentalState::Ready;
            let until = if is_ready { self.now } else { record.join_by } + longest_stay(job) + idle;
            let price = record.extension(until) - record.extension(*covered);
            let rank = (!is_ready, rental.job != id, rental.offer.hourly_cost, index);
            (price <= left).then_some((rank, (index, until, price)))
        });
        priced.min_by_key(|(rank, _)| *rank).map(|(_, found)| found)
    }

    fn rent(
        &mut self,
        id: JobId,
        job: &Arc<JobOutline>,
        choice: Choice,
    ) -> (usize, Timestamp, MicroDollars) {
        // The name is given when the plan is carried out.
        let record =
            choice.record(HostName::of_machine("new").expect("it is a name"), id, job, self.now);
        let found = (self.machines.len(), record.rental.reserved_until, choice.worst);
        self.machines.push(Capacity::new(record.into(), true));
        if let Some(budget) = self.budget(&job.project) {
            budget.machines += 1;
        }
        self.plan.rents.push((id, job.clone(), choice));
        found
    }

    /// Notes an exhausted budget, unless even the whole budget would not cover the job.
    fn note_obstacle(
        &mut self,
        id: JobId,
        job: &JobOutline,
        budget: &Budget,
        obstacle: &Obstacle,
        is_due: Option<bool>,
    ) -> bool {
        if matches!(obstacle, Obstacle::Budget(Shortfall::Money(worst)) if *worst <= budget.amount)
            && !self.ledger.has_warned(&budget.project, WarningLevel::Exhausted, self.now)
        {
            match is_due {
                None => self.ask(id, job),
                Some(_) => _ = self.plan.short.insert(budget.project.clone()),
            }
        }
        false
    }
}
