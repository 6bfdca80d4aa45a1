//! The sites as a pass changes them: what it has placed, promised and reserved so far.

use std::{borrow::Cow, sync::Arc};

use accelbus_placement::Demand;
use accelbus_protocol::{
    Timestamp, allocation::Allocation, hardware::Accelerator, job::JobId, share::Share,
};
use foldhash::{HashMap, HashSet};
use uuid::Uuid;

use super::headroom::HeadroomIndex;
use crate::view::{
    Job, View,
    allocations::{TimedAllocation, UNKNOWN},
    host::{Footprint, Holder, HostState, Load, likeness},
};

/// Whether a job that starts now is certain to have let go by `then`.
pub fn is_gone_by(demand: &Demand, now: Timestamp, then: Timestamp) -> bool {
    then != UNKNOWN && demand.gone_by(now).is_some_and(|gone| gone <= then)
}

#[derive(Clone, Debug)]
pub struct Place {
    pub host: usize,
    /// The job's GPUs come first.
    pub footprint: Footprint,
    /// Accelerators that are not the site's own.
    pub remote: Vec<Uuid>,
}

impl Place {
    pub fn cards(&self, demand: &Demand) -> Share {
        self.footprint.cards.iter().take(demand.gpu_count).map(|(_, share)| *share).sum()
    }
}

/// A reservation, as it bears on its site.
pub struct Reservation {
    pub job: JobId,
    /// Any of these three may be [`UNKNOWN`].
    pub start: Timestamp,
    /// Its start or, where that is unknown, the start of a reservation that it comes after.
    pub not_before: Timestamp,
    pub gone_by: Timestamp,
    pub footprint: Footprint,
    /// The site's load at `start`, with the job in it.
    pub load: Load,
    /// The job can have preemptible ones stopped.
    pub is_firm: bool,
}

impl Reservation {
    /// Whether a job that starts now could delay it, and so may only take what it leaves over.
    pub fn binds(&self, demand: &Demand, now: Timestamp) -> bool {
        let gives_way = self.is_firm && demand.preemptible;
        !gives_way && !is_gone_by(demand, now, self.not_before)
    }
}

/// A site's future, where the pass has made plans for it.
#[derive(Default)]
pub struct HostPlan {
    /// Once those who give way are gone, and the first job that they make room for.
    pub soon: Option<(JobId, Load)>,
    pub reservations: Vec<Reservation>,
}

pub struct PlanState<'a> {
    pub view: &'a View,
    /// Those that the pass has changed.
    drafts: Vec<Option<Box<(HostState, HostPlan)>>>,
    /// As they were before the pass, which only makes them smaller.
    pub headroom: HeadroomIndex,
    /// Likewise, of those where some give way.
    pub preemptive_headroom: HeadroomIndex,
    /// Accelerators of no site.
    taken: HashSet<Uuid>,
    /// By array, for those with a cap.
    placed: HashMap<JobId, u32>,
}

impl<'a> PlanState<'a> {
    pub fn new(view: &'a View) -> Self {
        let hosts = &view.layout.hosts;
        Self {
            view,
            drafts: std::iter::repeat_with(|| None).take(hosts.len()).collect(),
            headroom: HeadroomIndex::new(hosts, |host| Some(host.headroom)),
            preemptive_headroom: HeadroomIndex::new(hosts, |host| host.preemptive_headroom),
            taken: HashSet::default(),
            placed: view.placed.clone(),
        }
    }

    pub fn host(&self, at: usize) -> &HostState {
        self.drafts[at].as_ref().map_or(&self.view.layout.hosts[at], |draft| &draft.0)
    }

    /// What is held on all sites, by jobs of this pass too.
    pub fn allocations(&self) -> impl Iterator<Item = &Arc<TimedAllocation>> {
        (0..self.drafts.len()).map(|at| self.host(at)).flat_map(|host| {
            host.holders
                .iter()
                .map(|holder| &holder.allocation)
                .filter(|allocation| allocation.host == *host.name())
        })
    }

    pub fn plan_for(&self, at: usize) -> Option<&HostPlan> {
        let host_plan = &self.drafts[at].as_ref()?.1;
        (host_plan.soon.is_some() || !host_plan.reservations.is_empty()).then_some(host_plan)
    }

    fn draft(&mut self, at: usize) -> &mut (HostState, HostPlan) {
        let hosts = &self.view.layout.hosts;
        self.drafts[at].get_or_insert_with(|| Box::new((hosts[at].clone(), HostPlan::default())))
    }

    pub fn soon(&self, at: usize) -> &Load {
        let soon = self.plan_for(at).and_then(|host_plan| host_plan.soon.as_ref());
        soon.map_or(&self.host(at).load, |(_, load)| load)
    }

    /// `load`, with what is reserved against a job of this demand.
    pub fn with_reservations<'l>(
        &self,
        at: usize,
        load: &'l Load,
        demand: &Demand,
    ) -> Cow<'l, Load> {
        let mut load = Cow::Borrowed(load);
        let reservations =
            self.plan_for(at).into_iter().flat_map(|host_plan| &host_plan.reservations);
        let binding = reservations.filter(|reservation| reservation.binds(demand, self.view.now));
        binding.for_each(|reservation| load.to_mut().raise_to(&reservation.load));
        load
    }

    /// All beside which a job must fit to start now.
    pub fn load_for(&self, at: usize, demand: &Demand) -> Cow<'_, Load> {
        let mut load = self.with_reservations(at, &self.host(at).load, demand);
        if let Some((_, soon)) = self.plan_for(at).and_then(|host_plan| host_plan.soon.as_ref()) {
            load.to_mut().raise_to(soon);
        }
        load
    }

    pub fn is_at_cap(&self, demand: &Demand) -> bool {
        demand.cap.is_some_and(|(array, most)| self.placed.get(&array) >= Some(&most))
    }

    /// For an accelerator that is not of the job's own site.
    pub fn is_remote_free(&self, card: &Accelerator, demand: &Demand) -> bool {
        match self.view.layout.place_of(card.uuid) {
            Some((at, number)) => {
                self.host(at).takes_work && self.load_for(at, demand).shares[number] == Share::NONE
            }
            None => {
                self.view.allocations.on_card(card.uuid).is_empty()
                    && !self.taken.contains(&card.uuid)
            }
        }
    }

    /// The job starts now. Gives what it holds.
    pub fn take(&mut self, job: &Job, place: &Place) -> Arc<TimedAllocation> {
        let (host, _) = self.draft(place.host);
        host.load.add(&place.footprint);
        host.likeness = likeness(&host.machine, &host.load);
        self.admit(job, place)
    }

    /// The job starts once these holders of the site, by their number, have given way.
    pub fn promise(&mut self, job: &Job, place: &Place, leaving: &[usize]) {
        let (host, host_plan) = self.draft(place.host);
        let (_, soon) = host_plan.soon.get_or_insert_with(|| (job.id.job, host.load.clone()));
        leaving.iter().for_each(|&holder| soon.remove(&host.holders[holder].footprint));
        let mut numbers = 0..;
        host.holders.retain(|_| numbers.next().is_some_and(|number| !leaving.contains(&number)));
        self.admit(job, place);
    }

    pub fn reserve(&mut self, at: usize, reservation: Reservation) {
        self.draft(at).1.reservations.push(reservation);
    }

    fn admit(&mut self, job: &Job, place: &Place) -> Arc<TimedAllocation> {
        let (machine, now) = (&self.host(place.host).machine, self.view.now);
        let own = place.footprint.cards.iter().map(|&(number, _)| machine.cards[number].uuid);
        let resources = Allocation {
            amounts: place.footprint.amounts,
            accelerators: own.chain(place.remote.iter().copied()).collect(),
            share: place.footprint.cards.first().map(|card| card.1).filter(|&it| it < Share::WHOLE),
        };
        let allocation =
            Arc::new(TimedAllocation::new(job, machine.host.name.clone(), resources, now));
        self.add_holder(place.host, &job.demand, &allocation, place.footprint.clone());
        for &uuid in &place.remote {
            let Some((at, number)) = self.view.layout.place_of(uuid) else {
                self.taken.insert(uuid);
                continue;
            };
            let footprint =
                Footprint { cards: vec![(number, Share::WHOLE)], ..Footprint::default() };
            let (host, _) = self.draft(at);
            host.load.add(&footprint);
            host.likeness = likeness(&host.machine, &host.load);
            self.add_holder(at, &job.demand, &allocation, footprint);
        }
        if let Some((array, _)) = job.demand.cap {
            *self.placed.entry(array).or_default() += 1;
        }
        allocation
    }

    fn add_holder(
        &mut self,
        at: usize,
        demand: &Demand,
        allocation: &Arc<TimedAllocation>,
        footprint: Footprint,
    ) {
        let now = self.view.now;
        let (host, host_plan) = self.draft(at);
        host_plan.soon.iter_mut().for_each(|(_, load)| load.add(&footprint));
        let binding =
            host_plan.reservations.iter_mut().filter(|reservation| reservation.binds(demand, now));
        binding.for_each(|reservation| reservation.load.add(&footprint));
        let number = host.holders.partition_point(|other| other.gone_by <= allocation.gone_by);
        host.holders.insert(
            number,
            Holder { allocation: allocation.clone(), gone_by: allocation.gone_by, footprint },
        );
    }
}
