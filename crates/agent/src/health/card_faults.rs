//! The faults of cards that a search does not show by itself: those in the kernel's log, and rests. It also
//! knows which faults an admin has dismissed. It does no I/O.

use std::{collections::BTreeMap, time::Duration};

use accelbus_protocol::{
    Timestamp,
    api::{agent::Suspect, inventory::Probe},
    hardware::{AcceleratorStatus, Sighting},
};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::discovery::{
    CardFault, Found,
    kernel_log::{Message, Position, slot_of},
};

/// A rest lasts twice as long as the one before it, if that ended less than an hour ago.
const FIRST_REST: Duration = Duration::from_secs(60);
const LONGEST_REST: Duration = Duration::from_secs(600);
const RESTS_FORGOTTEN_AFTER: Duration = Duration::from_secs(3600);

/// What outlasts a restart of the agent. A reboot resets every card, and so voids it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Stored {
    pub boot: String,
    pub log_position: Position,
    /// The fatal errors in the kernel's log, by PCI slot.
    logged: BTreeMap<String, Logged>,
    /// The faults that a search still shows, and that an admin has dismissed, by `device_uuid`.
    dismissed: BTreeMap<String, String>,
    /// The faults that were there before any agent watched for them, by `device_uuid`. They may be older than
    /// the jobs that are running, and so stop none. It is `None` until the first search.
    preexisting: Option<BTreeMap<String, String>>,
    /// Why a card has failed its test computation, by `device_uuid`. It is out of use until it passes.
    pub failed_tests: BTreeMap<String, String>,
    /// The PCI slot of each card that has been seen, by `device_uuid`, for when it is no longer listed.
    slots: BTreeMap<String, String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Logged {
    reason: String,
    /// Whether the driver has reported the card as faulty since. A later healthy report then counts as a reset.
    was_seen_down: bool,
}

struct Rest {
    reason: String,
    length: Duration,
    until: Instant,
}

#[derive(Default)]
pub struct CardFaults {
    pub stored: Stored,
    rests: BTreeMap<Suspect, Rest>,
    /// The last error in each slot that has ended one program and spared the card, and when it was read.
    contained: BTreeMap<String, (String, Timestamp)>,
}

fn slot(sighting: &Sighting) -> Option<&str> {
    sighting.device.pci_address.as_deref().map(slot_of)
}

impl CardFaults {
    pub fn on_logged(&mut self, message: Message, now: Timestamp) {
        match message {
            Message::Fatal { slot, reason } => {
                let first = Logged { reason, was_seen_down: false };
                self.stored.logged.entry(slot).or_insert(first).was_seen_down = false;
            }
            Message::Contained { slot, reason } => _ = self.contained.insert(slot, (reason, now)),
            Message::DriverLoaded => self.stored.logged.clear(),
        }
    }

    /// Forgets the faults that a search, as `found`, shows to be over.
    pub fn on_searched(&mut self, found: &Found) {
        if found.has_failed(Probe::Nvidia) {
            return;
        }
        for sighting in found.all_offered() {
            let Some((card, slot)) = sighting.device.device_uuid.clone().zip(slot(sighting)) else {
                continue;
            };
            self.stored.slots.insert(card, slot.into());
            let Some(logged) = self.stored.logged.get_mut(slot) else { continue };
            match sighting.fault {
                Some(_) => logged.was_seen_down = true,
                None if logged.was_seen_down => _ = self.stored.logged.remove(slot),
                None => {}
            }
        }
        if let Some(old) = &mut self.stored.preexisting {
            old.retain(|card, _| {
                let is_logged = self
                    .stored
                    .slots
                    .get(card)
                    .is_some_and(|slot| self.stored.logged.contains_key(slot));
                is_logged || found.sighting(card).is_some_and(|it| it.fault.is_some())
            });
        }
        self.stored.dismissed.retain(|card, reason| {
            found.sighting(card).is_some_and(|it| it.fault.as_ref() == Some(reason))
        });
    }

    /// An admin has put the card back in use. Only a new fault takes it out again.
    pub fn dismiss(&mut self, card: &str, found: &Found) {
        let Some(sighting) = found.sighting(card) else { return };
        self.stored.logged.remove(slot(sighting).unwrap_or_default());
        self.stored.dismissed.extend(sighting.fault.clone().map(|fault| (card.into(), fault)));
        self.stored.failed_tests.remove(card);
        self.rests.remove(&Suspect::Card(card.into()));
    }

    /// Takes the result of [`Self::apply`]. Only the first call since the machine booted has an effect.
    pub fn note_preexisting(&mut self, found: &Found) {
        let faults = found
            .devices
            .iter()
            .filter_map(|it| it.device.device_uuid.clone().zip(it.fault.clone()));
        self.stored.preexisting.get_or_insert_with(|| faults.collect());
    }

    /// Says whether a rest begins. It does not while one is going on.
    pub fn rest(&mut self, suspect: Suspect, reason: String, now: Instant) -> bool {
        let last = self.rests.get(&suspect).filter(|last| now < last.until + RESTS_FORGOTTEN_AFTER);
        if last.is_some_and(|last| now < last.until) {
            return false;
        }
        let length = last.map_or(FIRST_REST, |last| LONGEST_REST.min(2 * last.length));
        self.rests.insert(suspect, Rest { reason, length, until: now + length });
        true
    }

    pub fn end_rest(&mut self, suspect: &Suspect) {
        self.rests.remove(suspect);
    }

    /// Says whether the card is out of use for failing its test, and so is to be tested again. A result is
    /// dropped if an admin has put the card back meanwhile.
    pub fn on_tested(&mut self, card: &str, failure: Option<String>) -> bool {
        let was_failing = self.stored.failed_tests.remove(card).is_some();
        let is_suspect = was_failing || self.rests.contains_key(&Suspect::Card(card.into()));
        let failure = failure.filter(|_| is_suspect);
        self.stored.failed_tests.extend(failure.map(|failure| (card.into(), failure)));
        self.stored.failed_tests.contains_key(card)
    }

    pub fn reason_to_rest(&self, suspect: &Suspect, now: Instant) -> Option<String> {
        if let Suspect::Card(card) = suspect
            && let Some(cause) = self.stored.failed_tests.get(card)
        {
            return Some(format!("it fails a test computation: {cause}"));
        }
        self.rests.get(suspect).filter(|rest| now < rest.until).map(|rest| rest.reason.clone())
    }

    /// The result of a search, with these faults added and the dismissed ones taken off.
    pub fn apply(&self, searched: &Found, now: Instant) -> Found {
        let mut found = self.apply_stored(searched);
        let cards = searched.devices.iter().filter_map(|it| it.device.device_uuid.clone());
        for card in cards {
            if let Some(reason) = self.reason_to_rest(&Suspect::Card(card.clone()), now) {
                found.add_fault(&card, &CardFault { reason, spoils_jobs: false });
            }
        }
        found
    }

    /// As [`Self::apply`], without the rests, which are only suspicions.
    fn apply_stored(&self, searched: &Found) -> Found {
        let mut found = searched.clone();
        for sighting in searched.all_offered() {
            let Some(card) = &sighting.device.device_uuid else { continue };
            if sighting.fault.is_some()
                && self.stored.dismissed.get(card) == sighting.fault.as_ref()
            {
                found.clear_fault(card);
            }
            if let Some(logged) = slot(sighting).and_then(|slot| self.stored.logged.get(slot)) {
                found.add_fault(
                    card,
                    &CardFault { reason: logged.reason.clone(), spoils_jobs: true },
                );
            }
        }
        let logged =
            self.stored.slots.iter().filter(|(_, slot)| self.stored.logged.contains_key(*slot));
        found.spoiled.extend(logged.map(|(card, _)| card.clone()));
        let is_preexisting = |card: &String| {
            let fault = found.sighting(card).and_then(|it| it.fault.as_ref());
            self.stored
                .preexisting
                .as_ref()
                .is_none_or(|old| fault.is_some() && old.get(card) == fault)
        };
        let spoiled = found.spoiled.iter().filter(|card| !is_preexisting(card)).cloned().collect();
        Found { spoiled, ..found }
    }

    /// What explains the failure of a job that has had these cards since `started_at`, if any of them does.
    pub fn blame(
        &self,
        cards: &[String],
        started_at: Option<Timestamp>,
        searched: &Found,
    ) -> Option<String> {
        let found = self.apply_stored(searched);
        cards.iter().find_map(|card| {
            let Some(sighting) =
                found.sighting(card).filter(|it| it.status != AcceleratorStatus::NoDriver)
            else {
                return Some("it has gone missing".into());
            };
            let contained = slot(sighting).and_then(|slot| self.contained.get(slot));
            let contained = contained.filter(|(_, at)| Some(*at) >= started_at);
            sighting.fault.clone().or(contained.map(|(reason, _)| reason.clone()))
        })
    }
}

#[cfg(test)]
mod tests {
    use accelbus_protocol::{gpu::Vendor, hardware::Device};

    use super::*;

    fn searched(fault: Option<&str>) -> Found {
        let card = Device::gpu(Vendor::Nvidia, "T4", None, "GPU-0".into(), 0);
        let card = Device { pci_address: Some("0000:05:00.0".into()), ..card };
        let mut found = Found { devices: vec![Sighting::available(card)], ..Found::default() };
        if let Some(reason) = fault {
            found.add_fault("GPU-0", &CardFault { reason: reason.into(), spoils_jobs: true });
        }
        found
    }

    fn after(faults: &mut CardFaults, fault: Option<&str>) -> Option<String> {
        faults.on_searched(&searched(fault));
        faults.apply(&searched(fault), Instant::now()).devices[0].fault.clone()
    }

    #[test]
    fn a_logged_fault_lasts_until_a_reset_is_seen() {
        let mut faults = CardFaults::default();
        let xid = Message::Fatal { slot: "0000:05:00".into(), reason: "Xid".into() };
        faults.on_logged(xid, Timestamp::UNIX_EPOCH);

        assert_eq!(after(&mut faults, None).unwrap(), "Xid");
        faults.on_searched(&Found::default());
        assert_eq!(after(&mut faults, None).unwrap(), "Xid");
        assert_eq!(after(&mut faults, Some("reset it")).unwrap(), "reset it; Xid");
        assert_eq!(after(&mut faults, None), None);
    }

    #[test]
    fn only_a_fault_that_arises_under_watch_stops_jobs_even_on_a_card_that_is_gone() {
        let mut faults = CardFaults::default();
        let stops_jobs =
            |faults: &CardFaults, found| !faults.apply(&found, Instant::now()).spoiled.is_empty();
        faults.on_searched(&searched(Some("1 error")));
        assert!(!stops_jobs(&faults, searched(Some("1 error"))));
        faults.note_preexisting(&searched(Some("1 error")));

        assert!(!stops_jobs(&faults, searched(Some("1 error"))));
        assert!(stops_jobs(&faults, searched(Some("2 errors"))));
        assert!(!stops_jobs(&faults, Found::default()));
        let xid = Message::Fatal { slot: "0000:05:00".into(), reason: "Xid".into() };
        faults.on_logged(xid, Timestamp::UNIX_EPOCH);
        assert!(stops_jobs(&faults, Found::default()));
    }

    #[test]
    fn a_dismissed_fault_stays_away_until_it_changes() {
        let mut faults = CardFaults::default();
        faults.dismiss("GPU-0", &searched(Some("1 error")));

        assert_eq!(after(&mut faults, Some("1 error")), None);
        assert_eq!(after(&mut faults, Some("2 errors")).unwrap(), "2 errors");
    }

    #[test]
    fn rests_grow_longer_and_a_failed_test_outlasts_them() {
        let (mut faults, card) = (CardFaults::default(), Suspect::Card("GPU-0".into()));
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let rests_at =
            |faults: &CardFaults, seconds| faults.reason_to_rest(&card, at(seconds)).is_some();

        assert!(faults.rest(card.clone(), "why".into(), start));
        assert!(!faults.rest(card.clone(), "why".into(), at(30)));
        assert_eq!([59, 60].map(|seconds| rests_at(&faults, seconds)), [true, false]);
        assert!(faults.rest(card.clone(), "why".into(), at(100)));
        assert_eq!([219, 220].map(|seconds| rests_at(&faults, seconds)), [true, false]);
        assert!(faults.on_tested("GPU-0", Some("wrong".into())));
        faults.end_rest(&card);
        assert!(rests_at(&faults, 100_000));
        assert!(!faults.on_tested("GPU-0", None) && !rests_at(&faults, 100_000));
    }
}
