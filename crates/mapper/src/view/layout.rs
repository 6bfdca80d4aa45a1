//! Every host as a [`Site`]. A change marks the sites that it bears on, and only those are made anew.

use std::sync::Arc;

use accelbus_placement::Fleet;
use accelbus_protocol::{HostName, api::tracker::Availability};
use foldhash::{HashMap, HashSet};
use uuid::Uuid;

use super::{
    holds::{Hold, Holds},
    site::{Machine, Site},
};

#[derive(Clone, Default)]
pub struct Layout {
    /// By name.
    pub sites: Vec<Site>,
    by_name: HashMap<HostName, usize>,
    /// The site and the number of each card, and of what its slot was before.
    by_card: HashMap<Uuid, (usize, usize)>,
    stale: HashSet<usize>,
    /// It has the hardware as the fleet does.
    pub is_current: bool,
}

impl Layout {
    pub fn site_of(&self, host: &HostName) -> Option<usize> {
        self.by_name.get(host).copied()
    }

    pub fn place_of(&self, card: Uuid) -> Option<(usize, usize)> {
        self.by_card.get(&card).copied()
    }

    pub fn touch_host(&mut self, host: &HostName) {
        self.stale.extend(self.by_name.get(host));
    }

    pub fn touch(&mut self, hold: &Hold) {
        self.touch_host(&hold.host);
        let homes = hold.booking.accelerators.iter().filter_map(|card| self.by_card.get(card));
        self.stale.extend(homes.map(|(site, _)| site));
    }

    pub fn refresh(
        &mut self,
        fleet: &Fleet,
        holds: &Holds,
        states: &HashMap<HostName, Availability>,
    ) {
        let site = |machine: Arc<Machine>| {
            let state = states.get(&machine.host.name);
            Site::new(machine, fleet, holds, state)
        };
        if self.is_current {
            for at in self.stale.drain() {
                self.sites[at] = site(self.sites[at].machine.clone());
            }
            return;
        }
        let sites = fleet.hosts().map(|host| site(Arc::new(Machine::new(host, fleet)))).collect();
        *self = Self { sites, is_current: true, ..Self::default() };
        for (at, Site { machine, .. }) in self.sites.iter().enumerate() {
            self.by_name.insert(machine.host.name.clone(), at);
            for (number, card) in machine.cards.iter().enumerate() {
                self.by_card.extend(fleet.silicon_of(card).map(|uuid| (uuid, (at, number))));
            }
        }
    }
}
