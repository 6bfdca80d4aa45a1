//! Looks at the host again and again, off the path of the heartbeat: tells the inventory what it
//! has, and after a fault checks whether it is fit for work.

mod card_locks;
mod disk;

use std::{fs, io, sync::Arc, time::Duration};

use accelbus_bus::Bus;
use accelbus_protocol::{
    api::{
        inventory::{HardwareReport, Probe, ReportHardware},
        mapper::live::{Load, Readings, ReportLoad},
    },
    hardware::Abilities,
    phrase::shortened,
};
use tokio::{
    sync::{Notify, mpsc, watch},
    time::{self, Instant},
};

use self::card_locks::CardLocks;
use crate::{
    config::Config,
    discovery::Found,
    event::Event,
    system::{
        cgroup::CgroupSupport,
        engine::Engine,
        shortage::{self, Cooldown},
    },
};

/// An unchanged report is sent again this often, which repairs an inventory that has lost it.
const REPEAT_INTERVAL: Duration = Duration::from_secs(60);
/// While the inventory has not heard, or the host is sick.
const RETRY_INTERVAL: Duration = Duration::from_secs(2);

/// A handle through which the rest of the agent reads what [`Health`] has found, and asks for checks.
#[derive(Clone)]
pub struct HealthHandle {
    found: watch::Receiver<Arc<Found>>,
    engine: watch::Receiver<Option<Engine>>,
    wakeups: Arc<Wakeups>,
}

#[derive(Default)]
struct Wakeups {
    check: Notify,
    shortage: Notify,
    look: Notify,
}

impl HealthHandle {
    pub fn found(&self) -> Arc<Found> {
        self.found.borrow().clone()
    }

    pub fn engine(&self) -> Option<Engine> {
        self.engine.borrow().clone()
    }

    /// The verdict comes as [`Event::HealthChecked`].
    pub fn request(&self, is_shortage: bool) {
        let wakeup = if is_shortage { &self.wakeups.shortage } else { &self.wakeups.check };
        wakeup.notify_one();
    }

    /// Whether a fresh search shows no process on any of these cards.
    pub async fn are_idle(&mut self, cards: &[String]) -> bool {
        self.found.mark_unchanged();
        self.wakeups.look.notify_one();
        let is_fresh =
            matches!(time::timeout(REPEAT_INTERVAL, self.found.changed()).await, Ok(Ok(())));
        let found = self.found();
        let is_idle = |card| found.readings.get(card).is_none_or(|it| it.processes.is_empty());
        is_fresh && !found.has_failed(Probe::Nvidia) && cards.iter().all(is_idle)
    }
}

/// The task that searches the hardware and checks the host.
pub struct Health {
    bus: Bus,
    config: Config,
    pause: Duration,
    cooldown: Cooldown,
    card_locks: CardLocks,
    events: mpsc::UnboundedSender<Event>,
    found: watch::Sender<Arc<Found>>,
    cgroup_support: CgroupSupport,
    engine: watch::Sender<Option<Engine>>,
    /// When the engine was last looked for. `None` asks for that.
    engine_sought: Option<Instant>,
    wakeups: Arc<Wakeups>,
    /// What the inventory has, and since when. `None` while it lacks the latest.
    reported: Option<(HardwareReport, Instant)>,
}

impl Health {
    /// Takes the first look.
    pub async fn start(
        bus: Bus,
        config: Config,
        events: mpsc::UnboundedSender<Event>,
    ) -> (Self, HealthHandle) {
        let (engine, engine_seen) = watch::channel(None);
        let (found, seen) = watch::channel(Arc::default());
        let wakeups = Arc::<Wakeups>::default();
        let checks = HealthHandle { found: seen, engine: engine_seen, wakeups: wakeups.clone() };
        let cgroup_support =
            if config.use_cgroups { CgroupSupport::find() } else { Default::default() };
        let mut health = Self {
            bus,
            pause: config.discover_every.unwrap_or(config.discovery.usual_pause()),
            config,
            cooldown: Cooldown::default(),
            card_locks: CardLocks::default(),
            events,
            found,
            cgroup_support,
            engine,
            engine_sought: None,
            wakeups,
            reported: None,
        };
        health.look().await;
        (health, checks)
    }

    pub async fn run(mut self) {
        let mut checking = false;
        // It outlasts the turns of the loop, or each would leave a thread behind on a mount that hangs.
        let mut disk_fills = Box::pin(disk::fills(self.config.folder.clone()));
        loop {
            let hurry = checking || self.reported.is_none();
            tokio::select! {
                () = self.wakeups.check.notified() => (checking, self.reported, self.engine_sought) = (true, None, None),
                () = self.wakeups.shortage.notified() => {
                    self.cooldown.begin();
                    checking = true;
                    continue;
                }
                () = &mut disk_fills, if !checking => {
                    disk_fills.set(disk::fills(self.config.folder.clone()));
                    checking = true;
                }
                () = self.wakeups.look.notified() => {}
                () = time::sleep(if hurry { self.pause.min(RETRY_INTERVAL) } else { self.pause }) => {}
            }
            self.look().await;
            if checking && !self.cooldown.is_running() {
                let fault = self.fault().map(|fault| shortened(&fault, 500));
                checking = fault.is_some();
                let _ = self.events.send(Event::HealthChecked(fault));
            }
        }
    }

    /// An engine that has answered is doubted only after a fault.
    async fn abilities(&mut self) -> Abilities {
        let is_missing = self.engine.borrow().is_none();
        if self.engine_sought.is_none_or(|at| is_missing && at.elapsed() > REPEAT_INTERVAL) {
            let found = Engine::find(self.config.engine).await;
            self.engine.send_replace(
                found.inspect_err(|cause| tracing::info!("no containers: {cause}")).ok(),
            );
            self.engine_sought = Some(Instant::now());
        }
        Abilities {
            container_engine: self.engine.borrow().as_ref().map(|engine| engine.name().into()),
            limits_memory: self.cgroup_support.limits_memory,
            weighs_cores: self.cgroup_support.weighs_cores,
            shares_cards: true,
        }
    }

    async fn look(&mut self) {
        let abilities = self.abilities().await;
        let mut found = self.config.discovery.search().await;
        if self.config.discovery.is_of_this_machine() {
            self.card_locks.keep_own(&mut found, self.config.folder.deployment_id());
        }
        let found = Arc::new(found);
        let earlier = self.found.send_replace(found.clone());
        let _ = self.events.send(Event::Discovered(found.clone()));
        self.tell_of_the_load(&found).await;
        for note in found.notes.iter().filter(|note| !earlier.notes.contains(note)) {
            tracing::warn!("{note}");
        }
        for (_, cause) in
            found.failures.iter().filter(|failure| !earlier.failures.contains(failure))
        {
            tracing::warn!("{cause}; keeping the cards that were known");
        }
        let report = HardwareReport {
            facts: self.config.offer.facts(&found, abilities, self.config.accounts.only_user()),
            devices: found.devices.clone(),
            unsure: found.failures.iter().map(|(probe, _)| *probe).collect(),
        };
        let known = self.reported.as_ref();
        if known.is_none_or(|(known, at)| *known != report || at.elapsed() > REPEAT_INTERVAL) {
            let sent = self.bus.call::<ReportHardware>(&self.config.host, &report).await;
            let sent =
                sent.inspect_err(|error| tracing::warn!("cannot tell the inventory: {error}"));
            self.reported = sent.ok().map(|_| (report, Instant::now()));
        }
    }

    /// A look that failed has only the readings of an earlier one.
    async fn tell_of_the_load(&self, found: &Found) {
        if found.readings.is_empty() || found.has_failed(Probe::Nvidia) {
            return;
        }
        let cards = found.readings.iter().map(|(uuid, reading)| {
            let busy_percent = reading.load.map(|load| load.min(100));
            (uuid.clone(), Load { busy_percent, used_memory_mib: reading.used_memory })
        });
        let lasts = self.pause.saturating_mul(3).max(REPEAT_INTERVAL / 2);
        let readings = Readings { cards: cards.collect(), lasts };
        self.bus.tell::<ReportLoad>(&self.config.host, &readings).await;
    }

    fn fault(&self) -> Option<String> {
        if let Err(error) = shortage::check_headroom() {
            return Some(format!("it is short of processes or descriptors: {error}"));
        }
        if let Err(error) = self.try_disk() {
            return Some(format!("cannot write its files: {error}"));
        }
        if let Some(fault) = disk::fault(&self.config.folder) {
            return Some(fault);
        }
        // The inventory keeps a failed probe's cards, and an agent that never saw them cannot use them.
        let found = self.found.borrow();
        let is_blind = |probe: Probe| !found.all_usable().any(|device| Probe::of(device) == probe);
        if let Some((_, cause)) = found.failures.iter().find(|(probe, _)| is_blind(*probe)) {
            return Some(cause.clone());
        }
        // Until then, jobs might be sent to a card that is gone.
        self.reported.is_none().then(|| "the inventory has not heard what cards there are".into())
    }

    fn try_disk(&self) -> io::Result<()> {
        let place = self.config.folder.place(self.config.accounts.changes_accounts())?;
        for folder in [place, self.config.folder.keepers()] {
            let trial = folder.join("check");
            fs::create_dir_all(&trial)?;
            let written =
                accelbus_bus::credentials::write_secret(&trial.join("file"), &[0; 64 * 1024]);
            fs::remove_dir_all(&trial).and(written)?;
        }
        Ok(())
    }
}
