//! What is free, and the best place in it for one job.

use std::collections::{HashMap, HashSet};

use accelbus_protocol::{
    HostName,
    amount::Amounts,
    fit::{Demand, Misfit},
    hardware::{Accelerator, Host},
};
use uuid::Uuid;

use crate::view::View;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    NeverFits(Misfit),
    /// Every host that could hold it is offline or sick.
    HostsDown,
    /// Other jobs hold what it needs.
    Busy,
}

pub struct Place<'a> {
    pub host: &'a HostName,
    pub accelerators: Vec<Uuid>,
}

pub struct Room<'a> {
    view: &'a View,
    /// For the hosts that take work.
    free: HashMap<&'a HostName, Amounts>,
    held: HashSet<Uuid>,
}

impl<'a> Room<'a> {
    pub fn new(view: &'a View) -> Self {
        let mut room = Self { view, free: HashMap::new(), held: HashSet::new() };
        for host in view.fleet.hosts().filter(|host| view.takes_work(&host.name)) {
            let mut free = host.capacity();
            for (_, booking) in view.holders(&host.name) {
                free = free - booking.amounts;
                room.held.extend(&booking.accelerators);
            }
            room.free.insert(&host.name, free);
        }
        room
    }

    /// The best place has the most preferred cards, then the smallest that serve, and is then on the
    /// fullest host, which keeps large cards and whole hosts for the jobs that need them.
    pub fn find(&self, demand: &Demand) -> Result<Place<'a>, Reason> {
        let fleet = &self.view.fleet;
        let hosts = fleet.allowed_hosts(demand);
        let places = hosts.iter().filter_map(|&host| {
            let free = self.free_amounts(&host.name).filter(|free| free.covers(demand.amounts))?;
            let mut cards: Vec<_> = self.free_cards(host, demand).collect();
            cards.sort_by_key(|card| cost(card, demand));
            let cards = cards.get(..demand.gpu_count)?;
            let dearest = cards.last().map(|card| cost(card, demand));
            let idle_cards =
                fleet.cards(&host.name).iter().filter(|card| !self.held.contains(&card.uuid));
            let accelerators = cards.iter().map(|card| card.uuid).collect();
            Some((
                (dearest, idle_cards.count(), free.cpu),
                Place { host: &host.name, accelerators },
            ))
        });
        if let Some((_, place)) = places.min_by_key(|(score, _)| *score) {
            return Ok(place);
        }
        let is_up =
            |host: &&Host| self.view.takes_work(&host.name) && fleet.could_hold(host, demand);
        Err(match hosts.iter().any(is_up) {
            true => Reason::Busy,
            false => Misfit::find(fleet, demand).map_or(Reason::HostsDown, Reason::NeverFits),
        })
    }

    pub fn take(&mut self, place: &Place<'a>, demand: &Demand) {
        self.free.entry(place.host).and_modify(|free| *free = *free - demand.amounts);
        self.held.extend(&place.accelerators);
    }

    pub fn free_amounts(&self, host: &HostName) -> Option<Amounts> {
        self.free.get(host).copied()
    }

    pub fn free_cards(
        &self,
        host: &Host,
        demand: &Demand,
    ) -> impl Iterator<Item = &'a Accelerator> {
        let cards = self.view.fleet.cards(&host.name).iter();
        cards.filter(|card| !self.held.contains(&card.uuid) && demand.accepts(&card.device))
    }
}

fn cost(card: &Accelerator, demand: &Demand) -> (usize, Option<u32>) {
    let preferred = demand.prefer.iter().position(|model| model.matches(&card.device));
    (preferred.unwrap_or(usize::MAX), card.device.gpu_memory_gb)
}
