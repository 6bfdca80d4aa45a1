//! Keeps a [`HostState`] for each host. A change marks hosts as stale, and only those are rebuilt.

use std::sync::Arc;

use accelbus_placement::Fleet;
use accelbus_protocol::{HostName, api::tracker::Availability};
use foldhash::{HashMap, HashSet};
use uuid::Uuid;

use super::{
    allocations::{Allocations, TimedAllocation},
    host::{HostState, Machine},
};

/// The team's own hosts. The planner refers to a host by its index here.
#[derive(Clone, Default)]
pub struct Layout {
    /// Sorted by name.
    pub hosts: Vec<HostState>,
    by_name: HashMap<HostName, usize>,
    /// The host index and card index of each card, also under the UUIDs from before a repartition.
    by_card: HashMap<Uuid, (usize, usize)>,
    stale: HashSet<usize>,
    /// Whether the hardware is up to date with the fleet. If not, every host is rebuilt.
    pub is_current: bool,
}

impl Layout {
    pub fn index_of(&self, host: &HostName) -> Option<usize> {
        self.by_name.get(host).copied()
    }

    pub fn place_of(&self, card: Uuid) -> Option<(usize, usize)> {
        self.by_card.get(&card).copied()
    }

    pub fn touch_host(&mut self, host: &HostName) {
        self.stale.extend(self.by_name.get(host));
    }

    pub fn touch(&mut self, allocation: &TimedAllocation) {
        self.touch_host(&allocation.host);
        let homes =
            allocation.resources.accelerators.iter().filter_map(|card| self.by_card.get(card));
        self.stale.extend(homes.map(|(host, _)| host));
    }

    pub fn refresh(
        &mut self,
        fleet: &Fleet,
        allocations: &Allocations,
        availability: &HashMap<HostName, Availability>,
    ) {
        let state_of = |machine: Arc<Machine>| {
            let availability = availability.get(&machine.host.name);
            HostState::new(machine, fleet, allocations, availability)
        };
        if self.is_current {
            for at in self.stale.drain() {
                self.hosts[at] = state_of(self.hosts[at].machine.clone());
            }
            return;
        }
        let hosts =
            fleet.hosts().map(|host| state_of(Arc::new(Machine::new(host, fleet)))).collect();
        *self = Self { hosts, is_current: true, ..Self::default() };
        for (at, HostState { machine, .. }) in self.hosts.iter().enumerate() {
            self.by_name.insert(machine.host.name.clone(), at);
            for (number, card) in machine.cards.iter().enumerate() {
                self.by_card.extend(fleet.silicon_of(card).map(|uuid| (uuid, (at, number))));
            }
        }
    }
}
