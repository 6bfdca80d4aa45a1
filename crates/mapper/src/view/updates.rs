//! How the records of the two feeds change the view.

use std::{cmp::Reverse, sync::Arc};

use accelbus_placement::{Demand, Fleet};
use accelbus_protocol::{
    HostName, Timestamp,
    allocation::Allocation,
    api::tracker::{Availability, JobOutline, Work},
    hardware::Host,
    item::{Change, Item},
    job::{AttemptId, HeldCard, JobId, State},
    people::Owner,
    share::Share,
};

use super::{
    Job, View,
    allocations::{Tenure, TimedAllocation},
};

impl View {
    /// `whole` says that the records are a snapshot.
    pub fn apply_hardware(&mut self, records: Vec<Change>, whole: bool) {
        if whole {
            (self.fleet, self.has_hardware) = (Fleet::default(), true);
        }
        self.layout.is_current &= !whole && records.is_empty();
        for record in records {
            if let Change::Put(Item::Host(Host { name, rented: Some(_), .. })) = &record {
                self.recount_as_rented(name);
            }
            self.fleet.apply(record);
        }
    }

    /// The two feeds are not ordered, so the mapper may hear of a host's jobs before it hears that the host
    /// is rented.
    fn recount_as_rented(&mut self, host: &HostName) {
        for held in self.allocations.on_host(host).to_vec() {
            if held.cards + held.cores > Share::NONE
                && let Some(job) = self.remove(held.attempt.job)
            {
                self.insert(job.with_allocations(TimedAllocation::rented));
            }
        }
    }

    pub fn apply_work(&mut self, records: Vec<Work>, whole: bool, now: Timestamp) {
        if whole {
            let Self { fleet, has_hardware, kept, .. } = std::mem::take(self);
            *self = Self { fleet, has_hardware, kept, has_work: true, ..Self::default() };
        }
        self.now = now;
        for record in records {
            match record {
                Work::Job(job) => self.apply_job(&job),
                Work::NewArray(each) => self.apply_array(&each, true),
                Work::ChangedArray(each) => self.apply_array(&each, false),
                Work::Availability(latest) => self.apply_availability(latest),
            }
        }
    }

    pub fn apply_job(&mut self, outline: &JobOutline) {
        let before = self.remove(outline.id);
        self.newest = self.newest.max(Some(outline.id));
        if outline.state == State::Completed {
            return self.packing.age();
        }
        let mut job = self.known(outline);
        match &before {
            None => self.packing.learn(&job.demand, 1),
            // This event dates from before the tracker read the proposal.
            Some(before) if before.is_assumed_to_leave && outline.state != State::Stopping => {
                job.is_assumed_to_leave = before.id == job.id;
            }
            Some(_) => {}
        }
        if before.is_none_or(|before| before.rank != job.rank || before.is_held_back) {
            self.make_way_for(&job);
        }
        let allocate = |host: &HostName, cards: &[HeldCard]| {
            let resources = Allocation {
                amounts: job.demand.amounts,
                accelerators: cards.iter().map(|card| card.uuid).collect(),
                share: cards.first().and_then(|card| card.share),
            };
            let (since, is_rented) =
                (outline.started_at.unwrap_or(self.now), self.fleet.is_rented(host));
            let mut allocation = TimedAllocation::new(&job, host.clone(), resources, since);
            if is_rented {
                allocation = allocation.rented();
            }
            if outline.state == State::Stopping || job.is_assumed_to_leave {
                allocation = allocation.stopping(self.now, job.demand.grace);
            }
            Arc::new(allocation)
        };
        let placement = outline.host.as_ref().map(|host| {
            if outline.placements.is_empty() {
                return vec![allocate(host, &outline.accelerators)];
            }
            let holding = outline.placements.iter().filter(|node| node.ended_at.is_none());
            holding.map(|node| allocate(&node.host, &node.accelerators)).collect()
        });
        self.insert(Job { placement, ..job });
    }

    /// Applies an event about a whole array. A job that differs from its array gets its own event right
    /// afterwards, so it does no harm that a snapshot does not tell new arrays from changed ones.
    fn apply_array(&mut self, each: &JobOutline, is_new: bool) {
        let Some(array) = each.array else { return };
        let (like, ids) = (self.known(each), array.ids());
        self.newest = self.newest.max(Some(*ids.end()));
        if is_new {
            self.packing.learn(&like.demand, array.count);
        }
        self.make_way_for(&like);
        for job in (ids.start().get()..=ids.end().get()).flat_map(JobId::try_from) {
            let is_waiting = |job: &Job| !job.is_placed() && job.id.attempt == 1;
            if is_new || self.jobs.get(&job).is_some_and(is_waiting) {
                self.remove(job);
                let (id, rank) = (AttemptId { job, attempt: 1 }, (like.rank.0, job));
                self.insert(Job { id, rank, ..like.clone() });
            }
        }
    }

    fn apply_availability(&mut self, latest: Availability) {
        let own = self.allocations.on_host(&latest.host).iter();
        for lost in
            own.filter(|allocation| allocation.tenure == Tenure::Lost).cloned().collect::<Vec<_>>()
        {
            self.layout.touch(&lost);
            self.allocations.remove(&lost);
        }
        for withheld in &latest.withheld {
            let lost = Arc::new(TimedAllocation::lost(withheld.clone(), latest.host.clone()));
            self.layout.touch(&lost);
            self.allocations.add(&lost);
        }
        self.layout.touch_host(&latest.host);
        let is_well = |state: &Availability| state.online && state.sick.is_none();
        self.hosts_have_changed |=
            self.availability.get(&latest.host).is_some_and(is_well) != is_well(&latest);
        self.availability.insert(latest.host.clone(), latest);
    }

    /// Takes away the kept turn of any competing job of the same user that has a lower priority.
    fn make_way_for(&mut self, job: &Job) {
        let class = |job: &Job| (job.owner, job.demand.preemptible, job.demand.gpu_count > 0);
        let is_outranked = |other: &Job| {
            !job.is_held_back && class(other) == class(job) && other.rank.0 > job.rank.0
        };
        self.kept.retain(|id| !self.jobs.get(id).is_some_and(is_outranked));
    }

    fn known(&self, job: &JobOutline) -> Job {
        let demand = Demand::of_outline(job);
        let (demand, project) = match self.queues.get(&demand) {
            Some(queue) => (queue.demand.clone(), queue.project.clone()),
            None => (Arc::new(demand), Arc::new(job.project.clone())),
        };
        Job {
            id: AttemptId { job: job.id, attempt: job.attempt },
            project,
            owner: demand.owner.unwrap_or_else(|| Owner::new(&job.project, &job.user)),
            rank: (Reverse(job.priority), job.id),
            array: job.array.map(|array| array.id),
            demand,
            placement: None,
            is_held_back: job.waits_for.is_some() || job.state != State::Queued,
            waits_for: job.waits_for,
            is_assumed: false,
            is_assumed_to_leave: false,
        }
    }
}
