//! One host in the form that the planner works on: its cards by number, and what is on each.

use std::{hash::BuildHasher, sync::Arc};

use accelbus_placement::{Demand, Fleet};
use accelbus_protocol::{
    HostName, Timestamp,
    amount::Amounts,
    api::tracker::Availability,
    hardware::{Accelerator, Host},
    share::Share,
};
use foldhash::quality::FixedState;

use super::allocations::{Allocations, TimedAllocation};

/// A host's hardware, which changes only with the inventory.
pub struct Machine {
    pub host: Host,
    pub capacity: Amounts,
    /// Its GPUs, and then its other accelerators.
    pub cards: Vec<Arc<Accelerator>>,
    pub gpu_count: usize,
    /// A hash that is equal for machines whose cards serve the same jobs in the same way.
    pub build: u64,
}

impl Machine {
    pub fn new(host: &Host, fleet: &Fleet) -> Self {
        let own = fleet.gpus(&host.name).chain(fleet.others(&host.name));
        let cards: Vec<_> = own.filter_map(|card| fleet.accelerator(card.uuid).cloned()).collect();
        let gpu_count = fleet.gpus(&host.name).count();
        let traits = |card: &Arc<Accelerator>| {
            let (it, terms) = (&card.device, fleet.terms(card.uuid).iter().map(|term| &term.name));
            FixedState::default().hash_one((
                (&it.name, &it.vendor_id, &it.product_id, &it.partition, it.index),
                (it.memory_mib, it.gpu_memory_gb, it.compute_capability, it.form_factor),
                (card.project_id, card.user_id, &card.labels, terms.collect::<Vec<_>>()),
            ))
        };
        let (facts, gpus) =
            (&host.facts, cards[..gpu_count].iter().map(traits).collect::<Vec<_>>());
        let layout = (&facts.linked_gpus, &facts.numa_gpus);
        let build =
            (gpus, layout, &host.labels, &facts.abilities, &facts.only_user, &host.maintenance);
        let build = FixedState::default().hash_one(build);
        Self { host: host.clone(), capacity: host.capacity(), cards, gpu_count, build }
    }

    pub fn gpus(&self) -> &[Arc<Accelerator>] {
        &self.cards[..self.gpu_count]
    }
}

/// What one attempt takes of a host.
#[derive(Clone, Debug, Default)]
pub struct Footprint {
    pub amounts: Amounts,
    /// Each card's index in [`Machine::cards`], with the share that is taken of it.
    pub cards: Vec<(usize, Share)>,
}

/// What is taken of a host, now or at some future time.
#[derive(Clone, Debug, Default, Hash)]
pub struct Load {
    pub amounts: Amounts,
    /// The share that is taken of each card. It may exceed the whole card.
    pub shares: Vec<Share>,
}

impl Load {
    pub fn none(machine: &Machine) -> Self {
        Self { amounts: Amounts::default(), shares: vec![Share::NONE; machine.cards.len()] }
    }

    pub fn add(&mut self, footprint: &Footprint) {
        self.amounts = self.amounts + footprint.amounts;
        for &(card, share) in &footprint.cards {
            self.shares[card] = self.shares[card] + share;
        }
    }

    pub fn remove(&mut self, footprint: &Footprint) {
        self.amounts = self.amounts - footprint.amounts;
        for &(card, share) in &footprint.cards {
            self.shares[card] = self.shares[card] - share;
        }
    }

    /// Raises each amount to at least that of `other`, so that whatever fits here also fits there.
    pub fn raise_to(&mut self, other: &Self) {
        self.amounts = self.amounts + (other.amounts - self.amounts);
        for (own, other) in self.shares.iter_mut().zip(&other.shares) {
            *own = (*own).max(*other);
        }
    }

    /// What is free of each of the machine's GPUs.
    fn free_shares(&self, machine: &Machine) -> impl Iterator<Item = Share> + Clone {
        self.shares[..machine.gpu_count].iter().map(|&held| Share::WHOLE - held)
    }

    /// The cores and RAM that a job of this demand must leave for the GPUs that are free.
    pub fn kept_from(&self, demand: &Demand, machine: &Machine) -> Amounts {
        if demand.gpu_count > 0 {
            return Amounts::default();
        }
        demand.leaves_for_cards(&machine.host, self.free_shares(machine).sum(), machine.gpu_count)
    }

    pub fn headroom(&self, machine: &Machine) -> Headroom {
        let free = self.free_shares(machine);
        let whole = Share::cards(free.clone().filter(|&free| free == Share::WHOLE).count());
        Headroom {
            cards: whole.max(free.max().unwrap_or_default()),
            amounts: machine.capacity - self.amounts,
        }
    }
}

/// The most that one job could get on a host. It lets a search skip most hosts.
#[derive(Clone, Copy, Debug, Default)]
pub struct Headroom {
    pub cards: Share,
    pub amounts: Amounts,
}

impl Headroom {
    /// An upper bound on the headroom once `footprint` is gone. Other jobs may be left on its cards.
    pub fn at_most_without(self, footprint: &Footprint) -> Self {
        Self {
            cards: self.cards + Share::cards(footprint.cards.len()),
            amounts: self.amounts + footprint.amounts,
        }
    }

    pub fn covers(self, other: Self) -> bool {
        self.cards >= other.cards && self.amounts.covers(other.amounts)
    }
}

/// An allocation that takes something of a host, with its footprint there.
#[derive(Clone)]
pub struct Holder {
    pub allocation: Arc<TimedAllocation>,
    pub gone_by: Timestamp,
    pub footprint: Footprint,
}

/// A host's hardware, and what is on it now.
#[derive(Clone)]
pub struct HostState {
    pub machine: Arc<Machine>,
    pub takes_work: bool,
    /// Sorted by the time at which they are gone.
    pub holders: Vec<Holder>,
    /// The cards that processes outside Accelbus use, or whose rest is just beginning.
    pub outside: Footprint,
    /// The cards on which jobs have been failing. A job takes them only if no others are free.
    pub suspects: Vec<usize>,
    /// The sum of `holders` and `outside`.
    pub load: Load,
    pub headroom: Headroom,
    /// The headroom with preemptible jobs left out. `None` if there are none.
    pub preemptive_headroom: Option<Headroom>,
    /// A hash that is equal for hosts that are equally good for any job that may use both.
    pub likeness: u64,
}

impl HostState {
    pub fn name(&self) -> &HostName {
        &self.machine.host.name
    }

    pub fn new(
        machine: Arc<Machine>,
        fleet: &Fleet,
        allocations: &Allocations,
        availability: Option<&Availability>,
    ) -> Self {
        let own = |allocation: &Arc<TimedAllocation>| {
            let footprint = Footprint { amounts: allocation.resources.amounts, cards: Vec::new() };
            Holder { allocation: allocation.clone(), gone_by: allocation.gone_by, footprint }
        };
        let mut holders: Vec<_> = allocations.on_host(&machine.host.name).iter().map(own).collect();
        let (mut outside, mut suspects) = (Footprint::default(), Vec::new());
        for (number, card) in machine.cards.iter().enumerate() {
            for allocation in fleet.silicon_of(card).flat_map(|uuid| allocations.on_card(uuid)) {
                // An allocation from before the card was repartitioned takes the whole card.
                let share = allocation.resources.shares().find(|(uuid, _)| *uuid == card.uuid);
                let part = (number, share.map_or(Share::WHOLE, |(_, share)| share));
                match holders.iter_mut().find(|holder| Arc::ptr_eq(&holder.allocation, allocation))
                {
                    Some(holder) => holder.footprint.cards.push(part),
                    None => holders.push(Holder {
                        footprint: Footprint { cards: vec![part], ..Footprint::default() },
                        ..own(allocation)
                    }),
                }
            }
            let outsider =
                availability.and_then(|availability| availability.outsider_on(&card.device));
            let suspect = availability.and_then(|availability| availability.suspect(card.uuid));
            if outsider.is_some() || suspect.is_some_and(|suspect| suspect.is_resting) {
                outside.cards.push((number, Share::WHOLE));
            } else if suspect.is_some() {
                suspects.push(number);
            }
        }
        holders.sort_by_key(|holder| (holder.gone_by, holder.allocation.attempt));

        let mut load = Load::none(&machine);
        load.add(&outside);
        let (preemptible, firm): (Vec<_>, Vec<_>) =
            holders.iter().partition(|it| it.allocation.is_preemptible());
        firm.iter().for_each(|holder| load.add(&holder.footprint));
        let preemptive_headroom = (!preemptible.is_empty()).then(|| load.headroom(&machine));
        preemptible.iter().for_each(|holder| load.add(&holder.footprint));
        let is_well = availability
            .is_some_and(|availability| availability.online && availability.sick.is_none());
        Self {
            takes_work: is_well && machine.host.is_open(),
            headroom: load.headroom(&machine),
            likeness: likeness(&machine, &load),
            machine,
            holders,
            outside,
            suspects,
            load,
            preemptive_headroom,
        }
    }
}

pub fn likeness(machine: &Machine, load: &Load) -> u64 {
    let free = machine.capacity - load.amounts;
    FixedState::default().hash_one((
        machine.build,
        free.cpu,
        free.memory,
        free.jobs > 0,
        &load.shares,
        // What is kept for free cards depends on the host's size.
        (machine.host.facts.cores_per_gpu > 0.0)
            .then_some((machine.host.facts.cores_per_gpu.to_bits(), machine.capacity)),
    ))
}
