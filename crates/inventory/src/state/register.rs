//! Folds an agent's report into the records of its host.

use std::collections::HashSet;

use accelbus_protocol::{
    Error, HostName,
    api::inventory::{HardwareReceipt, HardwareReport, Probe},
    hardware::{Accelerator, AcceleratorStatus, Device, Host, Sighting},
    item::Item,
    limits,
    people::Owner,
};

use super::{Card, Inventory, Output};

const DEVICE_BYTES: usize = 2048;

pub fn check_report(report: &HardwareReport) -> Result<(), Error> {
    if !(0.0..=1e6).contains(&report.facts.cpu) {
        return Err(Error::field("facts.cpu", "must be from 0 to 1000000"));
    }
    limits::check_size("facts", &report.facts, limits::TEXT_BYTES)?;
    if report.devices.len() > limits::ACCELERATORS_PER_HOST {
        let most = limits::ACCELERATORS_PER_HOST;
        return Err(Error::field("devices", format!("are at most {most}")));
    }
    let mut seen = HashSet::new();
    for Sighting { device, fault, .. } in &report.devices {
        limits::check_size("devices", fault, DEVICE_BYTES)?;
        limits::check_size("devices", device, DEVICE_BYTES)?;
        if device.device_uuid.as_ref().is_none_or(|uuid| !seen.insert(uuid)) {
            return Err(Error::field("devices", "must each have a `device_uuid` of their own"));
        }
    }
    Ok(())
}

impl Inventory {
    pub(super) fn on_report(&mut self, name: &HostName, report: &HardwareReport) -> Output {
        let mut unseen: Vec<Card> = self.cards_of(name).cloned().collect();
        let mut take = |is_it: &dyn Fn(&Card) -> bool| {
            unseen.iter().position(is_it).map(|at| unseen.remove(at))
        };
        let by_uuid = |sighting: &Sighting| {
            take(&|card| card.record.device.device_uuid == sighting.device.device_uuid)
        };
        let known: Vec<_> = report.devices.iter().map(by_uuid).collect();
        let mut receipt = HardwareReceipt::default();

        for (Sighting { device, status, fault }, known) in report.devices.iter().zip(known) {
            let is_by_bus_alone = *status == AcceleratorStatus::NoDriver;
            let in_the_slot = |card: &Card| {
                card.found.as_ref().is_some_and(|found| found.pci_address == device.pci_address)
            };
            if is_by_bus_alone
                && report.unsure.contains(&Probe::of(device))
                && known.is_none()
                && self.cards_of(name).any(in_the_slot)
            {
                continue;
            }
            // A card is one record, whether its driver names it or only the bus shows it.
            let known = known.or_else(|| {
                take(&|card| {
                    in_the_slot(card)
                        && card.found.as_ref().is_some_and(|found| is_one_card(found, device))
                })
            });
            let (record, found) = match known {
                None => (self.new_record(name, device, report), device.clone()),
                Some(Card { record, found: Some(found), .. })
                    if is_by_bus_alone && !is_by_address(&found) =>
                {
                    (record, found)
                }
                Some(Card { record, found, .. }) => {
                    let merged = merge(record.device, found.as_ref(), device);
                    (Accelerator { device: merged, ..record }, device.clone())
                }
            };
            let (host, status) = (Some(name.clone()), *status);
            // A dismissal is for the very fault that the admin saw.
            let fault_dismissed = record.fault_dismissed && record.fault == *fault;
            if fault_dismissed {
                receipt.dismissed.extend(device.device_uuid.clone());
            }
            let fault = fault.clone();
            let record =
                Accelerator { host, status, fault, fault_dismissed, discovered: true, ..record };
            self.put_card(record, Some(found), "updated");
        }

        for Card { record, found, .. } in unseen {
            if found.is_some_and(|found| !report.unsure.contains(&Probe::of(&found))) {
                self.put_card(as_missing(record, report), None, "updated");
            }
        }
        // Last, so that a follower never sees a new host without its cards.
        let host = Host { facts: report.facts.clone(), joined: true, ..self.host_or_new(name) };
        self.put(Item::Host(host), "updated");
        Output::Receipt(receipt)
    }

    /// Repartitioning must not end a cordon, or move an owned card into the shared pool. A rented card is its user's.
    fn new_record(&self, host: &HostName, device: &Device, report: &HardwareReport) -> Accelerator {
        let is_replaced = |old: &&Accelerator| {
            old.discovered
                && old.device.pci_address.is_some()
                && old.device.pci_address == device.pci_address
                && (old.device.partition.is_some() || device.partition.is_some())
                && report
                    .devices
                    .iter()
                    .all(|seen| seen.device.device_uuid != old.device.device_uuid)
        };
        let replaced = self.cards_of(host).map(|card| &card.record).filter(is_replaced);
        let latest = replaced
            .max_by_key(|old| (old.status == AcceleratorStatus::Available, old.updated_at, old.id));
        let Accelerator { project_id, user_id, labels, cordoned, reason, .. } =
            latest.cloned().unwrap_or_default();
        let renter = self.host(host).ok().and_then(|host| host.rented);
        let (project_id, user_id) = match renter.map(|it| Owner::new(&it.project, &it.user)) {
            Some(owner) => (Some(owner.project_id), Some(owner.user_id)),
            None => (project_id, user_id),
        };
        let device = device.clone();
        Accelerator { device, project_id, user_id, labels, cordoned, reason, ..Default::default() }
    }
}

/// The record of a card that `report` lacks. It loses its index if the driver has given that to another card.
fn as_missing(record: Accelerator, report: &HardwareReport) -> Accelerator {
    let own = &record.device;
    let is_renumbered = report.devices.iter().any(|Sighting { device, .. }| {
        (&device.vendor_id, device.index) == (&own.vendor_id, own.index)
            && device.pci_address != own.pci_address
    });
    Accelerator {
        device: Device { index: own.index.filter(|_| !is_renumbered), ..record.device },
        status: AcceleratorStatus::Missing,
        fault: None,
        fault_dismissed: false,
        ..record
    }
}

fn is_by_address(device: &Device) -> bool {
    device.device_uuid.as_ref().is_some_and(|uuid| uuid.starts_with(Device::BY_ADDRESS))
}

/// Whether two sightings in one slot are one card. If their real UUIDs differ, it was replaced.
fn is_one_card(a: &Device, b: &Device) -> bool {
    (is_by_address(a) || is_by_address(b))
        && a.vendor_id == b.vendor_id
        && a.partition.is_none()
        && b.partition.is_none()
}

/// Takes from `now` each field that no person has set: one that is as discovery left it or, in a
/// record that discovery has not seen `before`, empty.
fn merge(record: Device, before: Option<&Device>, now: &Device) -> Device {
    let (mut merged, blank) = (now.clone(), Device::default());
    let before = before.unwrap_or(&blank);
    macro_rules! keep_edits {
        ($($field:ident),*) => {$(
            if record.$field != before.$field {
                merged.$field = record.$field;
            }
        )*};
    }
    keep_edits!(name, device_type, acc_type, acc_capability, vendor_id, product_id, remotable);
    keep_edits!(pci_address, memory_mib, gpu_memory_gb, compute_capability, form_factor);
    merged
}
