//! Looks at the host again and again, off the path of the heartbeat: tells the inventory what it
//! has, and after a fault checks whether it is fit for work.

use std::{fs, io, sync::Arc, time::Duration};

use accelbus_bus::Bus;
use accelbus_protocol::{
    HostName,
    api::inventory::{HardwareReport, ReportHardware},
    hardware::Device,
    phrase::shortened,
};
use tokio::{
    sync::{Notify, mpsc, watch},
    time,
};

use crate::{
    Folder,
    discovery::{Discovery, Found, Offer},
    supervisor::Event,
};

const LOOK_EVERY: Duration = Duration::from_secs(60);
/// While the inventory has not heard, or the host is sick.
const HURRY: Duration = Duration::from_secs(2);

/// The rest of the agent's hold on [`Health`].
#[derive(Clone)]
pub struct Checks {
    /// From the last search that succeeded.
    found: watch::Receiver<Option<Arc<Found>>>,
    nudges: Arc<Nudges>,
}

#[derive(Default)]
struct Nudges {
    check: Notify,
    look: Notify,
}

impl Checks {
    pub fn cards(&self) -> Arc<[Device]> {
        self.found.borrow().as_ref().map_or_else(Arc::default, |found| found.devices.clone())
    }

    /// The verdict comes as [`Event::Checked`].
    pub fn request(&self) {
        self.nudges.check.notify_one();
    }

    /// Whether a fresh search shows no process on any of these cards.
    pub async fn are_idle(&mut self, cards: &[String]) -> bool {
        self.found.mark_unchanged();
        self.nudges.look.notify_one();
        let is_fresh = matches!(time::timeout(LOOK_EVERY, self.found.changed()).await, Ok(Ok(())));
        is_fresh
            && self
                .found
                .borrow()
                .as_ref()
                .is_some_and(|found| cards.iter().all(|card| !found.in_use.contains(card)))
    }
}

pub struct Health {
    bus: Bus,
    host: HostName,
    folder: Folder,
    discovery: Discovery,
    offer: Offer,
    events: mpsc::UnboundedSender<Event>,
    found: watch::Sender<Option<Arc<Found>>>,
    nudges: Arc<Nudges>,
    report: HardwareReport,
    /// The inventory has `report`.
    reported: bool,
}

impl Health {
    /// Takes the first look.
    pub async fn start(
        bus: Bus,
        host: HostName,
        folder: Folder,
        discovery: Discovery,
        offer: Offer,
        events: mpsc::UnboundedSender<Event>,
    ) -> (Self, Checks) {
        let (found, seen) = watch::channel(None);
        let nudges = Arc::<Nudges>::default();
        let checks = Checks { found: seen, nudges: nudges.clone() };
        let report = HardwareReport { facts: offer.facts(None), devices: None };
        let mut health = Self {
            bus,
            host,
            folder,
            discovery,
            offer,
            events,
            found,
            nudges,
            report,
            reported: false,
        };
        health.look().await;
        (health, checks)
    }

    pub async fn run(mut self) {
        let mut checking = false;
        loop {
            let pause = if checking || !self.reported { HURRY } else { LOOK_EVERY };
            tokio::select! {
                () = self.nudges.check.notified() => checking = true,
                () = self.nudges.look.notified() => {}
                () = time::sleep(pause) => {}
            }
            self.look().await;
            if checking {
                let fault = self.fault().map(|fault| shortened(&fault, 500));
                checking = fault.is_some();
                let _ = self.events.send(Event::Checked(fault));
            }
        }
    }

    async fn look(&mut self) {
        let found = self.discovery.search().await.map(Arc::new);
        let error = found.as_ref().err().map(|error| shortened(&error.to_string(), 500));
        if let Some(error) = error.as_ref().filter(|_| error != self.report.facts.discovery_error) {
            tracing::warn!("{error}; keeping the cards that were known");
        }
        let devices = found.as_ref().ok().map(|found| found.devices.to_vec());
        self.report = HardwareReport { facts: self.offer.facts(error), devices };
        if let Ok(found) = found {
            let earlier = self.found.send_replace(Some(found.clone()));
            let is_new = |note: &&String| {
                earlier.as_ref().is_none_or(|earlier| !earlier.notes.contains(note))
            };
            found.notes.iter().filter(is_new).for_each(|note| tracing::warn!("{note}"));
        }
        // Sent even if unchanged, which repairs an inventory that has lost it.
        let sent = self.bus.call::<ReportHardware>(&self.host, &self.report).await;
        self.reported =
            sent.inspect_err(|error| tracing::warn!("cannot tell the inventory: {error}")).is_ok();
    }

    fn fault(&self) -> Option<String> {
        if let Err(error) = self.try_disk() {
            return Some(format!("cannot write in {}: {error}", self.folder.path().display()));
        }
        if self.found.borrow().is_none() {
            return self.report.facts.discovery_error.clone();
        }
        // Until then, jobs might be sent to a card that is gone.
        (!self.reported).then(|| "the inventory has not heard what cards there are".into())
    }

    fn try_disk(&self) -> io::Result<()> {
        let trial = self.folder.outputs().join("check");
        fs::create_dir_all(&trial)?;
        let written = accelbus_bus::credentials::write_secret(&trial.join("file"), &[0; 64 * 1024]);
        fs::remove_dir_all(&trial).and(written)
    }
}
