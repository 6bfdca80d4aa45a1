//! One host in the form that the planner works on: its cards by number, and what is on each.

use std::{hash::BuildHasher, sync::Arc};

use accelbus_placement::Fleet;
use accelbus_protocol::{
    Timestamp,
    amount::Amounts,
    api::tracker::Availability,
    hardware::{Accelerator, Host},
    share::Share,
};
use foldhash::quality::FixedState;

use super::holds::{Hold, Holds};

/// What changes only with the inventory.
pub struct Machine {
    pub host: Host,
    pub capacity: Amounts,
    /// Its GPUs, and then its other accelerators.
    pub cards: Vec<Arc<Accelerator>>,
    pub gpu_count: usize,
    /// The same for two machines whose cards serve the same jobs in the same way.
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
        let build = (gpus, &host.labels, &facts.abilities, &facts.linked_gpus, &facts.numa_gpus);
        let build = FixedState::default().hash_one(build);
        Self { host: host.clone(), capacity: host.capacity(), cards, gpu_count, build }
    }

    pub fn gpus(&self) -> &[Arc<Accelerator>] {
        &self.cards[..self.gpu_count]
    }
}

/// What one attempt takes of a site.
#[derive(Clone, Debug, Default)]
pub struct Need {
    pub amounts: Amounts,
    /// By their number in [`Machine::cards`].
    pub cards: Vec<(usize, Share)>,
}

/// What is taken of a site, now or at some time to come.
#[derive(Clone, Debug, Default, Hash)]
pub struct Load {
    pub amounts: Amounts,
    /// Of each card. It may be more than the whole.
    pub shares: Vec<Share>,
}

impl Load {
    pub fn none(machine: &Machine) -> Self {
        Self { amounts: Amounts::default(), shares: vec![Share::NONE; machine.cards.len()] }
    }

    pub fn add(&mut self, need: &Need) {
        self.amounts = self.amounts + need.amounts;
        need.cards.iter().for_each(|&(card, share)| self.shares[card] = self.shares[card] + share);
    }

    pub fn remove(&mut self, need: &Need) {
        self.amounts = self.amounts - need.amounts;
        need.cards.iter().for_each(|&(card, share)| self.shares[card] = self.shares[card] - share);
    }

    /// Then whatever fits beside it also fits beside `other`.
    pub fn raise_to(&mut self, other: &Self) {
        self.amounts = self.amounts + (other.amounts - self.amounts);
        self.shares
            .iter_mut()
            .zip(&other.shares)
            .for_each(|(own, other)| *own = (*own).max(*other));
    }

    pub fn gap(&self, machine: &Machine) -> Gap {
        let free = self.shares[..machine.gpu_count].iter().map(|&held| Share::WHOLE - held);
        let whole = Share::cards(free.clone().filter(|&free| free == Share::WHOLE).count());
        Gap {
            cards: whole.max(free.max().unwrap_or_default()),
            amounts: machine.capacity - self.amounts,
        }
    }
}

/// The most that one job could have of a site. It rules most sites out at a glance.
#[derive(Clone, Copy, Debug, Default)]
pub struct Gap {
    pub cards: Share,
    pub amounts: Amounts,
}

#[derive(Clone)]
pub struct Holder {
    pub hold: Arc<Hold>,
    pub gone_by: Timestamp,
    pub need: Need,
}

#[derive(Clone)]
pub struct Site {
    pub machine: Arc<Machine>,
    pub takes_work: bool,
    /// The first to be gone first.
    pub holders: Vec<Holder>,
    /// The cards that outsiders are on.
    pub outside: Need,
    /// Of holders and outsiders.
    pub load: Load,
    pub gap: Gap,
    /// Once all have given way that do, if there are any.
    pub lent_gap: Option<Gap>,
    /// The same for two sites that are as good for any job that may use both.
    pub likeness: u64,
}

impl Site {
    pub fn new(
        machine: Arc<Machine>,
        fleet: &Fleet,
        holds: &Holds,
        state: Option<&Availability>,
    ) -> Self {
        let own = |hold: &Arc<Hold>| {
            let need = Need { amounts: hold.booking.amounts, cards: Vec::new() };
            Holder { hold: hold.clone(), gone_by: hold.gone_by, need }
        };
        let mut holders: Vec<_> = holds.on_host(&machine.host.name).iter().map(own).collect();
        let mut outside = Need::default();
        for (number, card) in machine.cards.iter().enumerate() {
            for hold in fleet.silicon_of(card).flat_map(|uuid| holds.on_card(uuid)) {
                // Whoever holds part of what its slot was before holds all of it.
                let share = hold.booking.shares().find(|(uuid, _)| *uuid == card.uuid);
                let part = (number, share.map_or(Share::WHOLE, |(_, share)| share));
                match holders.iter_mut().find(|holder| Arc::ptr_eq(&holder.hold, hold)) {
                    Some(holder) => holder.need.cards.push(part),
                    None => holders.push(Holder {
                        need: Need { cards: vec![part], ..Need::default() },
                        ..own(hold)
                    }),
                }
            }
            let outsider = state.and_then(|state| state.outsider_on(&card.device));
            outside.cards.extend(outsider.map(|_| (number, Share::WHOLE)));
        }
        holders.sort_by_key(|holder| (holder.gone_by, holder.hold.attempt));

        let mut load = Load::none(&machine);
        load.add(&outside);
        let (lent, firm): (Vec<_>, Vec<_>) = holders.iter().partition(|it| it.hold.gives_way());
        firm.iter().for_each(|holder| load.add(&holder.need));
        let lent_gap = (!lent.is_empty()).then(|| load.gap(&machine));
        lent.iter().for_each(|holder| load.add(&holder.need));
        let is_well = state.is_some_and(|state| state.online && state.sick.is_none());
        Self {
            takes_work: is_well && machine.host.is_open(),
            gap: load.gap(&machine),
            likeness: likeness(&machine, &load),
            machine,
            holders,
            outside,
            load,
            lent_gap,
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
    ))
}
