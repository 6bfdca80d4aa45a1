//! The mapper proposes a place. The tracker trusts none of it, since the mapper's view may be old.

use std::collections::HashSet;

use accelbus_placement::Demand;
use accelbus_protocol::{
    Caller, HostName,
    api::tracker::{Assignment, Assignments, NodePlace, PlacementRefusal, Refusals},
    hardware::Accelerator,
    job::GivenAccelerator,
    policy::QuotaKind,
    share::Share,
};
use nonempty::NonEmpty;

use super::{Tracker, host::Host};
use crate::job::{Attempt, Phase, Placement, PlacementState};

impl Tracker {
    pub(super) fn on_proposals(&mut self, proposals: &Assignments) -> Refusals {
        self.set_prefetched(proposals);
        let mut refused = Vec::new();
        for assignment in &proposals.assignments {
            if let Err(refusal) = self.assign_on_own_host(assignment) {
                if refusal == PlacementRefusal::HasPermit {
                    self.assign_substitute(assignment);
                }
                refused.push((assignment.attempt.job, refusal));
            }
        }
        for preemption in &proposals.preemptions {
            if let Err(refusal) = self.preempt(*preemption) {
                refused.push((preemption.attempt.job, refusal));
            }
        }
        Refusals { refused }
    }

    /// Only the renter may assign a job to a rented host, since each attempt there must be paid for.
    pub(super) fn assign_on_own_host(
        &mut self,
        assignment: &Assignment,
    ) -> Result<(), PlacementRefusal> {
        match assignment.places.iter().any(|place| self.rental_of(&place.host).is_some()) {
            true => Err(PlacementRefusal::HostRented),
            false => self.assign(assignment),
        }
    }

    /// Gives the job all of its places and orders its start, or changes nothing.
    pub(super) fn assign(&mut self, assignment: &Assignment) -> Result<(), PlacementRefusal> {
        let attempt = Attempt::new(self.check_assignment(assignment)?);
        let id = assignment.attempt.job;
        if self.permits.contains_key(&id) {
            return Err(PlacementRefusal::HasPermit);
        }
        self.update(id, "assigned", |job| job.phase = Phase::Placed(attempt.into()));
        self.start(id);
        Ok(())
    }

    pub(super) fn check_assignment(
        &self,
        Assignment { attempt, places }: &Assignment,
    ) -> Result<NonEmpty<Placement>, PlacementRefusal> {
        let job = self
            .job_or_template(attempt.job)
            .filter(|job| job.waiting().is_some() && job.attempt_id().attempt == attempt.attempt)
            .ok_or(PlacementRefusal::NotQueued)?;
        if !job.is_ready() || self.is_ending_with_its_array(attempt.job) {
            return Err(PlacementRefusal::NotReady);
        }
        if self.is_array_at_cap(job) {
            return Err(PlacementRefusal::ArrayAtCap);
        }
        let demand = job.demand();
        if places.len() != demand.nodes as usize || !are_apart(places) {
            return Err(PlacementRefusal::WrongNodes);
        }
        let placements = (0..).zip(places).map(|(rank, it)| self.check_place(&demand, rank, it));
        let placements: Vec<_> = placements.collect::<Result<_, _>>()?;
        let cards = placements.iter().map(Placement::gpus_held).sum();
        let is_rented = placements.iter().all(|it| it.is_rented);
        if !is_rented && self.quota_in_the_way(&job.owner, &demand, cards).is_some() {
            return Err(PlacementRefusal::ProjectAtQuota);
        }
        NonEmpty::from_vec(placements).ok_or(PlacementRefusal::WrongNodes)
    }

    fn check_place(
        &self,
        demand: &Demand,
        rank: u32,
        NodePlace { host: name, accelerators }: &NodePlace,
    ) -> Result<Placement, PlacementRefusal> {
        let (Some(host), Some(hardware)) = (self.hosts.get(name), self.fleet.host(name)) else {
            return Err(PlacementRefusal::HostUnknown);
        };
        if !self.takes_work(name) || demand.runs_into(hardware, self.now).is_some() {
            return Err(PlacementRefusal::HostUnavailable);
        }
        let allowed = self.fleet.bounds(demand);
        if allowed.is_some_and(|allowed| allowed.iter().all(|host| host.name != *name)) {
            return Err(PlacementRefusal::HostNotAllowed);
        }
        if !hardware.capacity().covers(host.allocated() + demand.amounts) {
            return Err(PlacementRefusal::HostFull);
        }

        let is_offered = |card: &Accelerator| {
            accelerators.contains(&card.uuid) && self.has_room_on(card, demand)
        };
        let cards = self
            .fleet
            .choose(hardware, demand, is_offered)
            .filter(|cards| cards.len() == accelerators.len())
            .ok_or(PlacementRefusal::CardsUnavailable)?;
        let (gpus, others) = cards.split_at(demand.gpu_count);
        if others.iter().any(|card| self.allocated_share(card) != Share::NONE) {
            return Err(PlacementRefusal::CardsUnavailable);
        }
        let part = |card: &&Accelerator| {
            GivenAccelerator::part_of(card, name, demand.share_of(&card.device))
        };
        Ok(Placement {
            rank,
            host: name.clone(),
            is_rented: hardware.rented.is_some(),
            incarnation: host.record.incarnation,
            gpus: gpus.iter().map(part).collect(),
            others: others.iter().map(|card| GivenAccelerator::new(card, name)).collect(),
            state: PlacementState::Ordered,
            is_unreachable: false,
            overrun: None,
            unheld_gpu_time: None,
            is_quiet: false,
        })
    }

    /// The first quota that would be passed if a job of `owner` took these cards.
    pub(super) fn quota_in_the_way(
        &self,
        owner: &Caller,
        demand: &Demand,
        cards: Share,
    ) -> Option<QuotaKind> {
        let policy = self.fleet.policy(&owner.project);
        QuotaKind::ALL.into_iter().find(|&kind| {
            let needed = demand.against(kind, cards);
            let is_passed = |limit| self.totals.quota_use(kind, owner) + needed > limit;
            needed > Share::NONE && policy.limit(kind).is_some_and(is_passed)
        })
    }

    /// Whether a job of this demand leaves the host's free cards the cores and RAM that are kept for them. The mapper
    /// sees to that in its own proposals.
    pub(super) fn leaves_room_for_cards(&self, name: &HostName, demand: &Demand) -> bool {
        let (Some(host), Some(hardware)) = (self.hosts.get(name), self.fleet.host(name)) else {
            return false;
        };
        let free = self.fleet.gpus(name).map(|card| Share::WHOLE - self.allocated_share(card));
        let kept = demand.leaves_for_cards(hardware, free.sum(), self.fleet.gpus(name).count());
        hardware.capacity().covers(host.allocated() + demand.amounts + kept)
    }

    pub(super) fn has_room_on(&self, card: &Accelerator, demand: &Demand) -> bool {
        let home = self.fleet.home_of(card);
        let state = home.and_then(|home| self.hosts.get(home)).map(|it| &it.record.availability);
        self.allocated_share(card) + demand.share_of(&card.device) <= Share::WHOLE
            && home.is_none_or(|home| self.takes_work(home))
            && home.and_then(|home| demand.runs_into(self.fleet.host(home)?, self.now)).is_none()
            && state.is_none_or(|state| state.outsider_on(&card.device).is_none())
            && state.and_then(|state| state.suspect(card.uuid)).is_none_or(|it| !it.is_resting)
            && self.fleet.lets(card.uuid, demand, self.now)
    }

    /// The share of `card` that unfinished and lost jobs hold. The card may have had another record, such
    /// as before it was partitioned. A job that holds any part of that record blocks the whole card.
    pub(super) fn allocated_share(&self, card: &Accelerator) -> Share {
        let allocated = |uuid| {
            let withheld = self.hosts.values().map(|host| host.withheld_of(uuid));
            let sum = self.totals.jobs_on_card(uuid).map(|(_, share)| share).chain(withheld).sum();
            if uuid == card.uuid || sum == Share::NONE { sum } else { Share::WHOLE }
        };
        self.fleet.silicon_of(card).map(allocated).sum()
    }

    pub(super) fn takes_work(&self, name: &HostName) -> bool {
        let is_well = |host: &Host| {
            host.is_online(self.host_timeout) && host.record.availability.sick.is_none()
        };
        self.hosts.get(name).is_some_and(is_well)
            && self.fleet.host(name).is_some_and(|host| host.is_open())
    }
}

/// Whether no two nodes have the same host, or the same remote accelerator.
fn are_apart(places: &[NodePlace]) -> bool {
    let (mut hosts, mut cards) = (HashSet::new(), HashSet::new());
    places.len() == 1
        || places.iter().all(|place| {
            hosts.insert(&place.host) && place.accelerators.iter().all(|card| cards.insert(card))
        })
}
