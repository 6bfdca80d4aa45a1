//! What admins do to a host, short of removing it.

use accelbus_protocol::{
    Error, HostName,
    api::inventory::{HostUpdate, MaintenancePlan, RentedHost},
    hardware::Host,
    item::{Item, Key},
    limits::{NAME_BYTES, TEXT_BYTES},
    maintenance::Maintenance,
};

use super::{
    Inventory, check_revision, conflict,
    edit::{check_text, set},
    not_found,
};

const MOST_WINDOWS: usize = 16;

impl Inventory {
    pub(super) fn host(&self, name: &HostName) -> Result<Host, Error> {
        let key = Key::Host(name.clone());
        match self.items.get(&key) {
            Some(Item::Host(host)) => Ok(host.clone()),
            _ => Err(not_found(&key)),
        }
    }

    pub(super) fn host_or_new(&self, name: &HostName) -> Host {
        self.host(name).unwrap_or_else(|_| Host::new(name.clone(), self.now))
    }

    pub(super) fn on_add_host(&mut self, name: &HostName) -> Item {
        self.put(Item::Host(self.host_or_new(name)), "updated")
    }

    pub(super) fn set_host_key(&mut self, name: &HostName, key: Option<&String>) -> Item {
        self.put(Item::Host(Host { public_key: key.cloned(), ..self.host_or_new(name) }), "updated")
    }

    pub(super) fn on_add_rented(&mut self, new: &RentedHost) -> Result<Item, Error> {
        if self.host(&new.name).is_ok_and(|host| host.rented.is_none()) {
            return Err(conflict(format!("{} is a host of the team's", new.name)));
        }
        let host = Host { rented: Some(new.rented.clone().into()), ..self.host_or_new(&new.name) };
        Ok(self.put(Item::Host(host), "updated"))
    }

    pub(super) fn on_maintain_host(&mut self, plan: &MaintenancePlan) -> Result<Item, Error> {
        let mut host = self.host(&plan.name)?;
        host.maintenance.retain(|window| window.ends_at > self.now);
        if plan.cancel {
            let before = host.maintenance.len();
            let is_spared = |window: &Maintenance| {
                plan.starts_at
                    .is_some_and(|time| !(window.starts_at..window.ends_at).contains(&time))
            };
            host.maintenance.retain(is_spared);
            if host.maintenance.len() == before && plan.starts_at.is_some() {
                let message = format!("{} has no maintenance at that time", plan.name);
                return Err(Error::not_found(message).at("starts_at"));
            }
            return Ok(self.put(Item::Host(host), "updated"));
        }
        let starts_at = plan.starts_at.unwrap_or(self.now);
        let ends_at = plan.ends_at.ok_or_else(|| Error::field("ends_at", "is required"))?;
        if ends_at <= starts_at.max(self.now) {
            let other = if ends_at <= self.now { "now" } else { "its start" };
            return Err(
                Error::invalid(format!("maintenance must end later than {other}")).at("ends_at")
            );
        }
        check_text("reason", plan.reason.as_ref(), NAME_BYTES)?;
        host.maintenance.retain(|window| !window.overlaps(starts_at, Some(ends_at)));
        if host.maintenance.len() >= MOST_WINDOWS {
            return Err(conflict(format!("a host can have {MOST_WINDOWS} windows of maintenance")));
        }
        host.maintenance.push(Maintenance { starts_at, ends_at, reason: plan.reason.clone() });
        host.maintenance.sort_by_key(|window| window.starts_at);
        Ok(self.put(Item::Host(host), "updated"))
    }

    pub(super) fn on_update_host(&mut self, update: &HostUpdate) -> Result<Item, Error> {
        let (mut host, changes) = (self.host(&update.name)?, update.changes.clone());
        check_revision(update.revision, host.revision)?;
        set(&mut host.labels, changes.labels.map(Option::unwrap_or_default));
        set(&mut host.cordoned, changes.cordoned.map(Option::unwrap_or_default));
        set(&mut host.reason, changes.reason);
        check_text("changes.reason", host.reason.as_ref(), TEXT_BYTES)?;
        Ok(self.put(Item::Host(host), "updated"))
    }
}
