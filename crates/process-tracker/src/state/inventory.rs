//! The tracker's copy of the inventory changes, and what that means for running jobs.

use accelbus_protocol::{
    HostName,
    api::agent::Action,
    hardware::{Accelerator, AcceleratorStatus},
    item::{Change, Item, Key},
    job::JobId,
};

use super::{Tracker, verdict::Seen};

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
        self.heirs.clear();
        for change in changes {
            self.fleet.apply(change.clone());
            match change {
                Change::Put(item) => {
                    _ = self.changes.inventory.insert(item.key(), Some(item.clone()))
                }
                Change::Deleted(key) => _ = self.changes.inventory.insert(key.clone(), None),
            }
            match change {
                Change::Put(Item::Accelerator(card)) => {
                    let holders: Vec<_> = self.held.of_card(card.uuid).collect();
                    holders.into_iter().for_each(|(id, _)| self.mind_card(card, id));
                }
                Change::Deleted(Key::Host(name)) => self.forget_host(name),
                _ => {}
            }
        }
        if changes.iter().any(|it| matches!(it, Change::Put(Item::User(user)) if user.revoked)) {
            self.hold_jobs_of_revoked_users();
        }
        retiring.retain(|name| self.fleet.host(name).is_none());
        retiring.iter().for_each(|name| self.forget_host(name));
    }

    /// The job goes on: it may have other cards, or work to save.
    fn mind_card(&mut self, card: &Accelerator, holder: JobId) {
        let job = &self.jobs[&holder].job;
        let is_news =
            job.accelerators.iter().any(|given| given.uuid == card.uuid && !given.missing);
        let Some(host) =
            job.host.clone().filter(|_| is_news && card.status != AcceleratorStatus::Available)
        else {
            return;
        };
        let (attempt, uuid) =
            (job.attempt_id(), card.device.device_uuid.as_deref().unwrap_or_default());
        let message = format!("its {} ({uuid}) has gone missing", card.device.label());
        self.order(&host, Action::Tell(attempt, format!("job {}: {message}", attempt.job)));
        self.update(attempt.job, "degraded", |record| {
            let given = record.job.accelerators.iter_mut().filter(|given| given.uuid == card.uuid);
            given.for_each(|given| given.missing = true);
            record.job.message = Some(message);
        });
    }

    fn forget_host(&mut self, name: &HostName) {
        let Some(host) = self.hosts.get(name) else { return };
        for id in host.ledger.keys().copied().collect::<Vec<_>>() {
            self.order(name, Action::Stop(self.jobs[&id].job.attempt_id()));
            self.conclude(id, Seen::Loss(format!("an admin removed {name}")));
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
