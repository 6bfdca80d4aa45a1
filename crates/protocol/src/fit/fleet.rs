//! A follower's copy of the inventory.

use std::collections::BTreeMap;

use super::Demand;
use crate::{
    Error, HostName,
    hardware::{Accelerator, AcceleratorStatus, Hardware, Host},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fleet {
    hosts: BTreeMap<HostName, Host>,
    /// Those that can take work, in PCI order.
    cards: BTreeMap<HostName, Vec<Accelerator>>,
}

impl FromIterator<Hardware> for Fleet {
    fn from_iter<I: IntoIterator<Item = Hardware>>(records: I) -> Self {
        let mut fleet = Self::default();
        records.into_iter().for_each(|record| fleet.apply(record));
        fleet
    }
}

impl Fleet {
    pub fn apply(&mut self, record: Hardware) {
        match record {
            Hardware::Host(host) => drop(self.hosts.insert(host.name.clone(), host)),
            Hardware::Accelerator(card) => {
                let Some(host) = card.host.clone() else { return };
                let cards = self.cards.entry(host).or_default();
                cards.retain(|known| known.uuid != card.uuid);
                if card.status == AcceleratorStatus::Available {
                    cards.push(card);
                    cards.sort_by_key(|card| card.device.index);
                }
            }
        }
    }

    pub fn host(&self, name: &HostName) -> Option<&Host> {
        self.hosts.get(name)
    }

    pub fn hosts(&self) -> impl Iterator<Item = &Host> {
        self.hosts.values()
    }

    pub fn cards(&self, host: &HostName) -> &[Accelerator] {
        self.cards.get(host).map_or(&[], Vec::as_slice)
    }

    /// The hosts that run on `machine`: the one of that name or, failing that, those whose agents
    /// were given other names. A laptop has none.
    pub fn hosts_on(&self, machine: &HostName) -> Vec<&Host> {
        match self.hosts.get(machine) {
            Some(host) => vec![host],
            None => {
                self.hosts().filter(|host| host.facts.machine.as_ref() == Some(machine)).collect()
            }
        }
    }

    /// The hosts to which a job is limited, by name or because its files are there. `None` means
    /// that it may go anywhere.
    pub fn bounds(&self, demand: &Demand) -> Option<Vec<&Host>> {
        if !demand.hosts.is_empty() {
            return Some(self.hosts().filter(|host| demand.hosts.contains(&host.name)).collect());
        }
        Some(self.hosts_on(demand.stays_on.as_ref()?)).filter(|hosts| !hosts.is_empty())
    }

    pub fn allowed_hosts(&self, demand: &Demand) -> Vec<&Host> {
        self.bounds(demand).unwrap_or_else(|| self.hosts().collect())
    }

    pub fn accepted_cards(
        &self,
        host: &HostName,
        demand: &Demand,
    ) -> impl Iterator<Item = &Accelerator> {
        self.cards(host).iter().filter(|card| demand.accepts(&card.device))
    }

    /// Whether the job would fit `host` if that were idle.
    pub fn could_hold(&self, host: &Host, demand: &Demand) -> bool {
        host.capacity().covers(demand.amounts)
            && self.accepted_cards(&host.name, demand).count() >= demand.gpu_count
    }

    /// Refuses a model that is neither in the table nor in any host.
    pub fn check_models(&self, demand: &Demand) -> Result<(), Error> {
        let cards = || self.cards.values().flatten().map(|card| &card.device);
        for (field, models) in [("gpu_models", &demand.models), ("prefer", &demand.prefer)] {
            for model in models {
                model.check(cards()).map_err(|error| error.at(&format!("resources.{field}")))?;
            }
        }
        Ok(())
    }
}
