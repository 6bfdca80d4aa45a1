//! The tracker's copy of the inventory changes, and what that means for running jobs.

use accelbus_protocol::{
    Caller, HostName,
    api::agent::Action,
    hardware::{Accelerator, AcceleratorStatus},
    item::{Change, Item, Key},
    job::{GivenAccelerator, JobId},
};

use super::Tracker;

impl Tracker {
    pub(super) fn on_inventory(&mut self, changes: &[Change], whole: bool) {
        // A host that a snapshot lacks was removed only if it was on its way out. Otherwise the
        // inventory has lost its database, and the host's agent will report again.
        let mut retiring = Vec::new();
        if whole {
            let before = std::mem::take(&mut self.fleet);
            let was_retiring =
                |name: &&HostName| before.host(name).is_some_and(|host| host.retiring);
            retiring.extend(self.hosts.keys().filter(was_retiring).cloned());
            self.changes.inventory.clear();
            self.changes.replaces_inventory = true;
        }
        self.void_prefetched();
        for change in changes {
            self.fleet.apply(change.clone());
            match change {
                Change::Put(item) => {
                    _ = self.changes.inventory.insert(item.key(), Some(item.clone()))
                }
                Change::Deleted(key) => _ = self.changes.inventory.insert(key.clone(), None),
            }
            match change {
                Change::Put(Item::Accelerator(card))
                    if card.status != AcceleratorStatus::Available =>
                {
                    let jobs: Vec<_> = self.totals.jobs_on_card(card.uuid).collect();
                    for (id, _) in jobs {
                        match &card.fault {
                            Some(fault) => self.tell_of_fault(card, fault, id),
                            None => self.flag_missing_card(card, id),
                        }
                    }
                }
                Change::Deleted(Key::Host(name)) => self.forget_host(name),
                _ => {}
            }
        }
        if changes.iter().any(|it| matches!(it, Change::Put(Item::User(user)) if user.revoked)) {
            self.hold_jobs_of_revoked_users();
        }
        for change in changes {
            if let Change::Put(Item::User(user)) = change
                && user.removed
            {
                self.cancel_all_of(&Caller {
                    project: user.project.clone(),
                    user: user.name.clone(),
                });
            }
        }
        retiring.retain(|name| self.fleet.host(name).is_none());
        for name in &retiring {
            self.forget_host(name);
        }
    }

    /// Tells a job that one of its cards is missing. It goes on, since it may have other cards, or work to
    /// save.
    fn flag_missing_card(&mut self, card: &Accelerator, id: JobId) {
        let is_news = |given: &GivenAccelerator| given.uuid == card.uuid && !given.missing;
        if !self.jobs[&id].placements().any(|placement| placement.accelerators().any(is_news)) {
            return;
        }
        let uuid = card.device.device_uuid.as_deref().unwrap_or_default();
        let notice = format!("its {} ({uuid}) has gone missing", card.device.label());
        self.tell(id, &notice);
        self.update(id, "degraded", |job| {
            job.notice = Some(notice);
            job.change_attempt(|attempt| {
                for placement in attempt.placements.iter_mut() {
                    for given in placement.gpus.iter_mut().chain(&mut placement.others) {
                        given.missing |= given.uuid == card.uuid;
                    }
                }
            });
        });
    }

    /// Tells a job that one of its cards is faulty. Its agent stops it if the fault is one that spoils its work.
    fn tell_of_fault(&mut self, card: &Accelerator, fault: &str, id: JobId) {
        let uuid = card.device.device_uuid.as_deref().unwrap_or_default();
        let notice = format!("its {} ({uuid}) is faulty: {fault}", card.device.label());
        if self.jobs[&id].notice.as_ref() != Some(&notice) && self.jobs[&id].stopping().is_none() {
            self.tell(id, &notice);
            self.update(id, "degraded", |job| job.notice = Some(notice));
        }
    }

    fn forget_host(&mut self, name: &HostName) {
        self.take_up_permits(name);
        let Some(host) = self.hosts.get(name) else { return };
        for id in host.allocations.keys().copied().collect::<Vec<_>>() {
            self.order(name, Action::Stop(self.jobs[&id].attempt_id()));
            self.give_up(id, name, format!("an admin removed {name}"));
        }
        self.update_host(name, |host| {
            host.in_touch = false;
            host.record.availability.withheld.clear();
            host.record.availability.outsiders.clear();
        });
        self.hosts.remove(name);
        self.changes.hosts.insert(name.clone(), None);
    }
}
