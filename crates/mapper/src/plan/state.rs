//! The hosts as one pass changes them: what it has placed, promised and reserved so far.

use std::{borrow::Cow, cell::OnceCell, sync::Arc};

use accelbus_placement::Demand;
use accelbus_protocol::{
    Timestamp,
    allocation::Allocation,
    hardware::Accelerator,
    job::{AttemptId, JobId},
    share::Share,
};
use foldhash::{HashMap, HashSet};
use uuid::Uuid;

use super::{headroom::HeadroomIndex, preempt::Eviction, spare::Spare};
use crate::view::{
    Job, View,
    allocations::{Tenure, TimedAllocation, UNKNOWN},
    host::{Footprint, Headroom, Holder, HostState, Load, likeness},
};

/// Whether a job that starts now is certain to have released its place by `then`.
pub fn is_gone_by(demand: &Demand, now: Timestamp, then: Timestamp) -> bool {
    then != UNKNOWN && demand.gone_by(now).is_some_and(|gone| gone <= then)
}

/// Where one node of a job would run: the index of a host, and what the job takes there.
#[derive(Clone, Debug)]
pub struct Place {
    pub host: usize,
    /// What the job takes of the host. Its GPUs come first.
    pub footprint: Footprint,
    /// Accelerators that belong to another host, or to none.
    pub remote: Vec<Uuid>,
}

impl Place {
    pub fn cards(&self, demand: &Demand) -> Share {
        self.footprint.cards.iter().take(demand.gpu_count).map(|(_, share)| *share).sum()
    }
}

/// A place on a host that is kept for a waiting job.
pub struct Reservation {
    pub job: JobId,
    /// The expected start. This and the next two times may be [`UNKNOWN`].
    pub start: Timestamp,
    /// Equal to `start` or, if that is unknown, to the start of a reservation that this one follows.
    pub not_before: Timestamp,
    pub gone_by: Timestamp,
    pub footprint: Footprint,
    /// The host's load at `start`, including the job.
    pub load: Load,
    /// The job is not preemptible, and so can preempt others.
    pub is_firm: bool,
}

impl Reservation {
    /// `load` is the host's load at `start`, without the job.
    pub fn new(
        job: JobId,
        demand: &Demand,
        place: &Place,
        mut load: Load,
        start: Timestamp,
        not_before: Timestamp,
    ) -> Self {
        load.add(&place.footprint);
        Self {
            job,
            start,
            not_before,
            gone_by: demand.gone_by(start).unwrap_or(UNKNOWN),
            footprint: place.footprint.clone(),
            load,
            is_firm: !demand.preemptible,
        }
    }

    /// Whether a job that starts now could delay this reservation, and so must fit beside it.
    pub fn binds(&self, demand: &Demand, now: Timestamp) -> bool {
        let can_preempt_it = self.is_firm && demand.preemptible;
        !can_preempt_it && !is_gone_by(demand, now, self.not_before)
    }
}

/// What a pass has planned for one host's future.
#[derive(Default)]
pub struct HostPlan {
    /// The first job that preempts others here, and the host's load once those are gone.
    pub soon: Option<(JobId, Load)>,
    pub reservations: Vec<Reservation>,
}

/// The view, overlaid with the changes of one pass.
pub struct PlanState<'a> {
    pub view: &'a View,
    /// Copies of the hosts that the pass has changed, by index.
    drafts: Vec<Option<Box<(HostState, HostPlan)>>>,
    /// The headroom before the pass. A pass only reduces it, so this stays an upper bound.
    pub headroom: HeadroomIndex,
    /// The same with preemptible jobs left out, for the hosts that have any.
    pub preemptive_headroom: HeadroomIndex,
    /// Accelerators without a host that this pass has given out.
    taken: HashSet<Uuid>,
    /// How many jobs of each array with a cap have a host.
    placed: HashMap<JobId, u32>,
    /// The jobs that this pass preempts.
    preempted: HashSet<JobId>,
    /// A cache by host index, which only jobs on several hosts use.
    spares: OnceCell<Vec<OnceCell<Spare>>>,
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
            preempted: HashSet::default(),
            spares: OnceCell::new(),
        }
    }

    pub fn host(&self, at: usize) -> &HostState {
        self.drafts[at].as_ref().map_or(&self.view.layout.hosts[at], |draft| &draft.0)
    }

    /// All allocations, including those of this pass.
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

    pub fn reservations(&self, at: usize) -> &[Reservation] {
        self.drafts[at].as_ref().map_or(&[], |draft| &draft.1.reservations)
    }

    pub fn spare(&self, at: usize) -> &Spare {
        let spares = self.spares.get_or_init(|| vec![OnceCell::new(); self.drafts.len()]);
        spares[at].get_or_init(|| Spare::of(self, at))
    }

    fn draft(&mut self, at: usize) -> &mut (HostState, HostPlan) {
        if let Some(spares) = self.spares.get_mut() {
            spares[at].take();
        }
        let hosts = &self.view.layout.hosts;
        self.drafts[at].get_or_insert_with(|| Box::new((hosts[at].clone(), HostPlan::default())))
    }

    pub fn soon(&self, at: usize) -> &Load {
        let soon = self.plan_for(at).and_then(|host_plan| host_plan.soon.as_ref());
        soon.map_or(&self.host(at).load, |(_, load)| load)
    }

    /// `load`, raised by the reservations that a job of this demand must respect.
    pub fn with_reservations<'l>(
        &self,
        at: usize,
        load: &'l Load,
        demand: &Demand,
    ) -> Cow<'l, Load> {
        let mut load = Cow::Borrowed(load);
        let binding = self.reservations(at).iter().filter(|it| it.binds(demand, self.view.now));
        binding.for_each(|reservation| load.to_mut().raise_to(&reservation.load));
        load
    }

    /// The load beside which a job must fit in order to start now.
    pub fn load_for(&self, at: usize, demand: &Demand) -> Cow<'_, Load> {
        let mut load = self.with_reservations(at, &self.host(at).load, demand);
        if let Some((_, soon)) = self.plan_for(at).and_then(|host_plan| host_plan.soon.as_ref()) {
            load.to_mut().raise_to(soon);
        }
        load
    }

    /// An upper bound on the headroom under [`Self::load_for`], which is cheap to compute.
    pub fn headroom_for(&self, at: usize, demand: &Demand) -> Headroom {
        let host = self.host(at);
        let binding = self.reservations(at).iter().find(|it| it.binds(demand, self.view.now));
        binding.map_or(self.soon(at), |reservation| &reservation.load).headroom(&host.machine)
    }

    pub fn is_at_cap(&self, demand: &Demand) -> bool {
        demand.cap.is_some_and(|(array, most)| self.placed.get(&array) >= Some(&most))
    }

    /// Whether an accelerator that is not on the job's own host is free.
    pub fn is_remote_free(&self, card: &Accelerator, demand: &Demand) -> bool {
        match self.view.layout.place_of(card.uuid) {
            Some((at, number)) => {
                self.host(at).takes_work
                    && demand.runs_into(&self.host(at).machine.host, self.view.now).is_none()
                    && self.load_for(at, demand).shares[number] == Share::NONE
            }
            None => {
                self.view.allocations.on_card(card.uuid).is_empty()
                    && !self.taken.contains(&card.uuid)
            }
        }
    }

    /// Starts the job now, and returns the allocation of each node.
    pub fn take(&mut self, job: &Job, places: &[Place]) -> Vec<Arc<TimedAllocation>> {
        for place in places {
            let (host, _) = self.draft(place.host);
            host.load.add(&place.footprint);
            host.likeness = likeness(&host.machine, &host.load);
        }
        self.count_against_cap(job);
        places.iter().map(|place| self.admit(job, place)).collect()
    }

    /// Gives the job places that it takes once others are preempted. Returns the attempts that must be
    /// told to stop for that, each only once in a pass.
    pub fn promise(&mut self, job: &Job, evictions: &[Eviction]) -> Vec<AttemptId> {
        let mut asked = Vec::new();
        for Eviction { place, leaving } in evictions {
            for &number in leaving {
                let allocation = self.host(place.host).holders[number].allocation.clone();
                if !self.is_leaving(&allocation) {
                    self.preempted.insert(allocation.attempt.job);
                    asked.push(allocation.attempt);
                    if allocation.nodes > 1 {
                        // Its other hosts now have room to give at no loss.
                        self.spares.take();
                    }
                }
            }
            let (host, host_plan) = self.draft(place.host);
            let (_, soon) = host_plan.soon.get_or_insert_with(|| (job.id.job, host.load.clone()));
            leaving.iter().for_each(|&holder| soon.remove(&host.holders[holder].footprint));
            let mut numbers = 0..;
            host.holders
                .retain(|_| numbers.next().is_some_and(|number| !leaving.contains(&number)));
        }
        // This comes last, since a node that uses another host's accelerator renumbers the holders there.
        for eviction in evictions {
            self.admit(job, &eviction.place);
        }
        self.count_against_cap(job);
        asked
    }

    /// Whether a preemptible job is being stopped already, perhaps for the sake of another of its hosts.
    pub fn is_leaving(&self, allocation: &TimedAllocation) -> bool {
        allocation.tenure == Tenure::Leaving || self.preempted.contains(&allocation.attempt.job)
    }

    fn count_against_cap(&mut self, job: &Job) {
        if let Some((array, _)) = job.demand.cap {
            *self.placed.entry(array).or_default() += 1;
        }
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
        if let Some((_, load)) = &mut host_plan.soon {
            load.add(&footprint);
        }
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
