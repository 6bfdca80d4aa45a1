//! Folds an agent's report into the records of its host. No I/O.

use std::collections::HashSet;

use accelbus_protocol::{
    Error, HostName, Timestamp,
    api::inventory::HardwareReport,
    hardware::{Accelerator, AcceleratorStatus, Device, Hardware, Host},
    limits,
};
use uuid::Uuid;

const DEVICE_BYTES: usize = 2048;

/// What is on record for one host.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Records {
    pub host: Option<Host>,
    pub accelerators: Vec<Accelerator>,
}

pub fn check(report: &HardwareReport) -> Result<(), Error> {
    if !(0.0..=1e6).contains(&report.facts.cpu) {
        return Err(Error::field("facts.cpu", "must be from 0 to 1000000"));
    }
    limits::check_size("facts", &report.facts, limits::TEXT_BYTES)?;
    let devices = report.devices.as_deref().unwrap_or_default();
    if devices.len() > limits::ACCELERATORS_PER_HOST {
        return Err(Error::field(
            "devices",
            format!("are at most {}", limits::ACCELERATORS_PER_HOST),
        ));
    }
    let mut seen = HashSet::new();
    for device in devices {
        limits::check_size("devices", device, DEVICE_BYTES)?;
        if !seen.insert(&device.device_uuid) {
            return Err(Error::field("devices", format!("has {} twice", device.device_uuid)));
        }
    }
    Ok(())
}

impl Records {
    /// Gives the records that changed. The host comes last, so that a follower never sees a new host
    /// without its cards.
    pub fn absorb(
        &mut self,
        name: &HostName,
        report: &HardwareReport,
        mut new_identity: impl FnMut() -> (u64, Uuid),
        now: Timestamp,
    ) -> Vec<Hardware> {
        let mut changed = Vec::new();
        if let Some(devices) = &report.devices {
            let same =
                |card: &Accelerator, device: &Device| card.device.device_uuid == device.device_uuid;
            for card in &mut self.accelerators {
                let (device, status) = match devices.iter().find(|device| same(card, device)) {
                    Some(device) => (device.clone(), AcceleratorStatus::Available),
                    None => (card.device.clone(), AcceleratorStatus::Missing),
                };
                if (&device, status) != (&card.device, card.status) {
                    let revision = card.revision + 1;
                    *card =
                        Accelerator { device, status, revision, updated_at: now, ..card.clone() };
                    changed.push(Hardware::Accelerator(card.clone()));
                }
            }
            for device in devices {
                if !self.accelerators.iter().any(|card| same(card, device)) {
                    let (id, uuid) = new_identity();
                    let card = Accelerator {
                        id,
                        uuid,
                        host: Some(name.clone()),
                        device: device.clone(),
                        status: AcceleratorStatus::Available,
                        revision: 1,
                        created_at: now,
                        updated_at: now,
                    };
                    changed.push(Hardware::Accelerator(card.clone()));
                    self.accelerators.push(card);
                }
            }
        }

        let known = self.host.as_ref();
        if known.is_none_or(|host| host.facts != report.facts) {
            let host = Host {
                name: name.clone(),
                facts: report.facts.clone(),
                revision: known.map_or(1, |host| host.revision + 1),
                created_at: known.map_or(now, |host| host.created_at),
                updated_at: now,
            };
            changed.push(Hardware::Host(host.clone()));
            self.host = Some(host);
        }
        changed
    }
}

#[cfg(test)]
mod tests {
    use accelbus_protocol::{amount::Mebibytes, gpu::Vendor, hardware::HostFacts};

    use super::*;

    fn report(cards: Option<&[&str]>) -> HardwareReport {
        let device = |(index, uuid): (u32, &&str)| {
            Device::gpu(Vendor::Nvidia, "Tesla T4", Some(Mebibytes(15360)), uuid.to_string(), index)
        };
        HardwareReport {
            facts: HostFacts {
                machine: None,
                cpu: 8.0,
                memory_mib: Mebibytes(1024),
                discovery_error: None,
            },
            devices: cards.map(|cards| (0..).zip(cards).map(device).collect()),
        }
    }

    fn absorb(records: &mut Records, cards: Option<&[&str]>) -> Vec<String> {
        let mut id = records.accelerators.len() as u64;
        let new_identity = || {
            id += 1;
            (id, Uuid::new_v4())
        };
        let describe = |record| match record {
            Hardware::Host(host) => format!("{} r{}", host.name, host.revision),
            Hardware::Accelerator(card) => {
                let Device { device_uuid, index, .. } = card.device;
                format!("{} {device_uuid}@{index} {:?} r{}", card.id, card.status, card.revision)
            }
        };
        let host = "gpu-1".parse().unwrap();
        let changed = records.absorb(&host, &report(cards), new_identity, Timestamp::UNIX_EPOCH);
        changed.into_iter().map(describe).collect()
    }

    #[test]
    fn a_card_keeps_its_record_while_it_goes_and_returns() {
        let records = &mut Records::default();
        assert_eq!(
            absorb(records, Some(&["a", "b"])),
            ["1 a@0 Available r1", "2 b@1 Available r1", "gpu-1 r1"]
        );
        assert_eq!(absorb(records, Some(&["b"])), ["1 a@0 Missing r2", "2 b@0 Available r2"]);
        assert_eq!(
            absorb(records, Some(&["a", "b"])),
            ["1 a@0 Available r3", "2 b@1 Available r3"]
        );
    }

    #[test]
    fn a_repeated_report_or_a_failed_search_changes_nothing() {
        let records = &mut Records::default();
        absorb(records, Some(&["a"]));
        assert_eq!(absorb(records, Some(&["a"])), [""; 0]);
        assert_eq!(absorb(records, None), [""; 0]);
    }

    #[test]
    fn one_card_reported_twice_is_refused() {
        assert_eq!(check(&report(Some(&["a", "a"]))).unwrap_err().message, "`devices` has a twice");
    }
}
