//! What admins do to a host, short of removing it.

use accelbus_protocol::{
    Error, HostName,
    api::inventory::{HostUpdate, RentedHost},
    hardware::Host,
    item::{Item, Key},
    limits::TEXT_BYTES,
};

use super::{
    Inventory, check_revision, conflict,
    edit::{check_text, set},
    not_found,
};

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

    pub(super) fn on_add_rented(&mut self, new: &RentedHost) -> Result<Item, Error> {
        if self.host(&new.name).is_ok_and(|host| host.rented.is_none()) {
            return Err(conflict(format!("{} is a host of the team's", new.name)));
        }
        let host = Host { rented: Some(new.rented.clone().into()), ..self.host_or_new(&new.name) };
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
