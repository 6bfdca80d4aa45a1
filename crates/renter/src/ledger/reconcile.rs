//! What a provider's list of machines proves.
//!
//! A list may lag, so a machine that it lacks is gone only if it was deleted, or has been lacking for
//! longer than that lag. Only a list that began after the request for a machine ended says anything of it.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use accelbus_protocol::{
    Error, HostName, ProjectName, Timestamp,
    event::Draft,
    offer::ProviderName,
    rental::{RentalEnd, RentalState, Stray},
};

use super::{Record, RentalLedger, conflict};
use crate::providers::{Machine, Status};

/// A provider's list of its machines at one moment.
#[derive(Clone)]
pub struct MachineList {
    pub provider: ProviderName,
    /// When the list was asked for.
    pub at: Timestamp,
    /// The machines that bear this deployment's name, or a rental's id.
    pub machines: Vec<Machine>,
    /// The rentals whose requests were under way then.
    pub creating: BTreeSet<HostName>,
}

impl MachineList {
    fn find(&self, record: &Record) -> Option<&Machine> {
        let by_id =
            self.machines.iter().find(|it| Some(&it.id) == record.rental.machine_id.as_ref());
        let by_name = || self.machines.iter().filter(|it| it.name == record.rental.name.as_str());
        by_id.or_else(|| by_name().min_by_key(|it| it.status == Status::Gone))
    }
}

impl RentalLedger {
    pub(super) fn on_listed(&mut self, list: &MachineList) {
        let Ok(account) = self.account(&list.provider) else { return };
        let lag = account.settings.timings().list_lag;
        let is_in_question = |record: &&Arc<Record>| {
            record.rental.ended_at.is_none()
                && record.rental.started_at.is_some_and(|at| at < list.at)
        };
        for record in self.at(&list.provider).filter(is_in_question).cloned().collect::<Vec<_>>() {
            let mut record = (*record).clone();
            match list.find(&record) {
                Some(machine) => self.on_seen(&mut record, machine, list.at),
                None if list.creating.contains(&record.rental.name) => {}
                None => self.on_missed(&mut record, list.at, lag),
            }
            self.put(record);
        }
    }

    fn on_seen(&mut self, record: &mut Record, machine: &Machine, at: Timestamp) {
        let missed_since = record.missed_since;
        record.made(&machine.id);
        if machine.status == Status::Gone {
            record.missed_since = missed_since;
            return self.on_missed(record, at, Duration::ZERO);
        }
        record.deleted_at.take_if(|deleted| *deleted < at);
        if machine.status == Status::Stopped {
            let message = format!("{} has stopped it", record.rental.offer.provider);
            self.give_back(record, RentalEnd::TakenAway, &message);
        }
    }

    fn on_missed(&mut self, record: &mut Record, at: Timestamp, lag: Duration) {
        let since = *record.missed_since.get_or_insert(at);
        let deleted_at = record.deleted_at.filter(|deleted| *deleted <= at);
        if deleted_at.is_none() && since + lag > at {
            return;
        }
        let provider = &record.rental.offer.provider;
        match record.rental.state {
            RentalState::Returning => {
                record.rental.ended_at = Some(deleted_at.unwrap_or(since).min(since))
            }
            // The machine is still deleted, and the rental ends with the next list.
            _ if record.was_made() => {
                let message = format!("{provider} has taken it away");
                self.give_back(record, RentalEnd::TakenAway, &message);
            }
            _ => {
                let cause = record.rental.message.as_deref().unwrap_or("the request was cut off");
                let message = format!("{cause}, and {provider} has made no machine");
                record.decline(message, at);
            }
        }
    }

    /// Those of `list` whose names start with `prefix`, and that no rental accounts for.
    pub fn strays(&self, list: &MachineList, prefix: &str) -> Vec<Stray> {
        let is_stray = |machine: &&Machine| {
            let record = machine.name.parse().ok().and_then(|name| self.rentals.get(&name));
            match record.filter(|record| record.rental.ended_at.is_none()) {
                // Two providers here may be one account.
                Some(record) if record.rental.offer.provider != list.provider => false,
                Some(record) => list.find(record).is_some_and(|own| own.id != machine.id),
                None => true,
            }
        };
        let ours = list
            .machines
            .iter()
            .filter(|it| it.name.starts_with(prefix) && it.status != Status::Gone);
        let stray = |Machine { id, name, .. }: &Machine| Stray {
            provider: list.provider.clone(),
            machine_id: id.clone(),
            name: name.clone(),
        };
        ours.filter(is_stray).map(stray).collect()
    }

    /// A leader that has been replaced knows nothing of its successor's rentals. It cannot commit this.
    pub(super) fn on_found(&mut self, stray: &Stray) -> Result<(), Error> {
        let is_its = |record: &&Arc<Record>| {
            record.rental.ended_at.is_none()
                && record.rental.machine_id.as_ref() == Some(&stray.machine_id)
        };
        if self.at(&stray.provider).any(|record| is_its(&record)) {
            return Err(conflict("a rental accounts for it"));
        }
        let subject = ("stray", &stray.provider, "found");
        self.changes.events.push(Draft::new(ProjectName::admin(), subject, self.now, stray));
        Ok(())
    }
}
