//! What is free, and the best place in it for one job.

use std::collections::{HashMap, HashSet};

use accelbus_protocol::{
    HostName,
    amount::Amounts,
    fit::{Demand, Misfit},
    hardware::{Accelerator, Host},
    job::JobId,
};
use uuid::Uuid;

use crate::view::View;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    NeverFits(Misfit),
    /// Every host that could hold it is offline, sick or cordoned, or the home of a remote card is.
    HostsDown,
    /// Other jobs hold what it needs.
    Busy,
    /// As many of its array's jobs have a host as the array allows.
    AtCap,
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
    /// By array, for those with a cap.
    placed: HashMap<JobId, u32>,
}

impl<'a> Room<'a> {
    pub fn new(view: &'a View) -> Self {
        let mut room =
            Self { view, free: HashMap::new(), held: HashSet::new(), placed: view.placed.clone() };
        // Every host's, since a job on one that is down may hold a remotable card of another.
        for name in view.availability.keys().chain(view.bookings.keys()) {
            room.held.extend(view.holders(name).flat_map(|(_, booking)| &booking.accelerators));
        }
        for host in view.fleet.hosts().filter(|host| view.takes_work(&host.name)) {
            let booked = view.holders(&host.name).map(|(_, booking)| booking.amounts);
            room.free
                .insert(&host.name, booked.fold(host.capacity(), |free, booked| free - booked));
        }
        room
    }

    /// The best place is where a retry ran before. Otherwise it has the most preferred cards, then the
    /// smallest that serve, then the fewest remote ones, and is then on the fullest host, which keeps
    /// large cards and whole hosts for the jobs that need them.
    pub fn find(&self, demand: &Demand) -> Result<Place<'a>, Reason> {
        if demand.cap.is_some_and(|(array, most)| self.placed.get(&array) >= Some(&most)) {
            return Err(Reason::AtCap);
        }
        let fleet = &self.view.fleet;
        let hosts = fleet.allowed_hosts(demand);
        let places = hosts.iter().filter_map(|&host| {
            let free = self.free_amounts(&host.name).filter(|free| free.covers(demand.amounts))?;
            let cards = fleet.choose(host, demand, |card| self.is_free(card))?;
            let dearest = cards[..demand.gpu_count].last().map(|card| demand.cost(&card.device));
            let remote = cards.iter().filter(|card| card.host.as_ref() != Some(&host.name));
            let idle = fleet.gpus(&host.name).filter(|card| !self.held.contains(&card.uuid));
            let accelerators = cards.iter().map(|card| card.uuid).collect();
            let is_elsewhere = demand.returns_to.as_ref() != Some(&host.name);
            let score = (is_elsewhere, dearest, remote.count(), idle.count(), free.cpu);
            Some((score, Place { host: &host.name, accelerators }))
        });
        if let Some((_, place)) = places.min_by_key(|(score, _)| *score) {
            return Ok(place);
        }
        let is_up = |host: &&Host| {
            self.view.takes_work(&host.name)
                && host.capacity().covers(demand.amounts)
                && fleet.choose(host, demand, |card| self.is_up(card)).is_some()
        };
        Err(match hosts.iter().any(is_up) {
            true => Reason::Busy,
            false => Misfit::find(fleet, demand).map_or(Reason::HostsDown, Reason::NeverFits),
        })
    }

    pub fn take(&mut self, place: &Place<'a>, demand: &Demand) {
        self.free.entry(place.host).and_modify(|free| *free = *free - demand.amounts);
        self.held.extend(&place.accelerators);
        if let Some((array, _)) = demand.cap {
            *self.placed.entry(array).or_default() += 1;
        }
    }

    pub fn free_amounts(&self, host: &HostName) -> Option<Amounts> {
        self.free.get(host).copied()
    }

    pub fn is_free(&self, card: &Accelerator) -> bool {
        !self.view.fleet.silicon_of(card).any(|uuid| self.held.contains(&uuid)) && self.is_up(card)
    }

    pub fn is_up(&self, card: &Accelerator) -> bool {
        self.view.fleet.home_of(card).is_none_or(|home| self.free.contains_key(home))
    }
}
