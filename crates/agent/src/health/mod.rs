//! Looks at the host again and again, off the path of the heartbeat: tells the inventory what it
//! has, and after a fault checks whether it is fit for work.

mod card_faults;
mod card_locks;
mod cards;
mod disk;

use std::{fs, io, pin::pin, sync::Arc, time::Duration};

use accelbus_bus::Bus;
use accelbus_protocol::{
    Caller, HostName,
    api::{
        agent::Suspect,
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

use self::{
    card_locks::CardLocks,
    cards::{CardWatch, FollowUp},
};
use crate::{
    attempts::CardRequest,
    config::Config,
    discovery::{Discovery, Found, Offer, Reading},
    event::Event,
    folder::Folder,
    system::{
        cgroup::CgroupSupport,
        engine::{Engine, EngineChoice},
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
    /// With every fault that is known.
    found: watch::Receiver<Arc<Found>>,
    /// As the last search left it.
    searched: watch::Receiver<Arc<Found>>,
    requests: mpsc::UnboundedSender<CardRequest>,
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

    pub fn ask(&self, request: CardRequest) {
        let _ = self.requests.send(request);
    }

    /// Whether a fresh search shows no process on any of these cards, other than a desktop's.
    pub async fn are_idle(&mut self, cards: &[String]) -> bool {
        self.searched.mark_unchanged();
        self.wakeups.look.notify_one();
        let is_fresh =
            matches!(time::timeout(REPEAT_INTERVAL, self.searched.changed()).await, Ok(Ok(())));
        let found = self.searched.borrow().clone();
        let is_unused =
            |it: &Reading| it.processes.iter().all(|process| it.is_of_a_desktop(process));
        let is_idle = |card| found.readings.get(card).is_none_or(is_unused);
        is_fresh && !found.has_failed(Probe::Nvidia) && cards.iter().all(is_idle)
    }
}

/// The task that searches the hardware and checks the host.
struct Health {
    bus: Bus,
    host: HostName,
    folder: Folder,
    offer: Offer,
    only_user: Option<Caller>,
    changes_accounts: bool,
    pause: Duration,
    cooldown: Cooldown,
    card_locks: CardLocks,
    cards: CardWatch,
    events: mpsc::UnboundedSender<Event>,
    found: watch::Sender<Arc<Found>>,
    searched: watch::Sender<Arc<Found>>,
    /// When the search that gave `searched` began.
    searched_at: Instant,
    cgroup_support: CgroupSupport,
    engine_choice: EngineChoice,
    engine: watch::Sender<Option<Engine>>,
    /// When the engine was last looked for. `None` asks for that.
    engine_sought: Option<Instant>,
    wakeups: Arc<Wakeups>,
    /// What the inventory has, and since when. `None` while it lacks the latest.
    reported: Option<(HardwareReport, Instant)>,
}

/// Takes the first look. The future goes on looking, for as long as it is polled.
pub async fn start(
    bus: Bus,
    config: Config,
    cgroup_support: CgroupSupport,
    events: mpsc::UnboundedSender<Event>,
) -> (HealthHandle, impl Future<Output = ()>) {
    let (mut discovery, (requests, inbox)) = (config.discovery, mpsc::unbounded_channel());
    let is_real = discovery.is_of_this_machine();
    let kernel_log = config.kernel_log.or(is_real.then(|| "/dev/kmsg".into()));
    let mut health = Health {
        bus,
        host: config.host,
        offer: config.offer,
        only_user: config.accounts.only_user().cloned(),
        changes_accounts: config.accounts.changes_accounts(),
        pause: config.discover_every.unwrap_or(discovery.usual_pause()),
        cooldown: Cooldown::default(),
        card_locks: CardLocks::default(),
        cards: CardWatch::new(&config.folder, kernel_log, is_real, inbox),
        folder: config.folder,
        events,
        found: watch::Sender::default(),
        searched: watch::Sender::default(),
        searched_at: Instant::now(),
        cgroup_support,
        engine_choice: config.engine,
        engine: watch::Sender::default(),
        engine_sought: None,
        wakeups: Arc::default(),
        reported: None,
    };
    let checks = HealthHandle {
        found: health.found.subscribe(),
        searched: health.searched.subscribe(),
        requests,
        engine: health.engine.subscribe(),
        wakeups: health.wakeups.clone(),
    };
    health.seek_engine().await;
    let found = discovery.search().await;
    health.on_searched(found, is_real, Instant::now()).await;
    (checks, health.run(discovery))
}

impl Health {
    async fn run(mut self, mut discovery: Discovery) {
        let (mut checking, mut last_look) = (false, Instant::now());
        // It outlasts the turns of the loop, or each would leave a thread behind on a mount that hangs.
        let mut disk_fills = Box::pin(disk::fills(self.folder.clone()));
        loop {
            let hurry = checking
                || self.reported.is_none()
                || self.searched.borrow().has_failed(Probe::Nvidia);
            let pause = if hurry { self.pause.min(RETRY_INTERVAL) } else { self.pause };
            tokio::select! {
                () = self.wakeups.check.notified() => (checking, self.reported, self.engine_sought) = (true, None, None),
                () = self.wakeups.shortage.notified() => {
                    self.cooldown.begin();
                    (checking, last_look) = (true, Instant::now());
                    continue;
                }
                () = &mut disk_fills, if !checking => {
                    disk_fills.set(disk::fills(self.folder.clone()));
                    checking = true;
                }
                follow_up = self.cards.next() => {
                    self.follow_up(follow_up).await;
                    continue;
                }
                () = self.wakeups.look.notified() => {}
                () = time::sleep(pause.saturating_sub(last_look.elapsed())) => {}
            }
            self.look(&mut discovery).await;
            last_look = Instant::now();
            if checking && !self.cooldown.is_running() {
                let fault = self.fault().map(|fault| shortened(&fault, 500));
                checking = fault.is_some();
                let _ = self.events.send(Event::HealthChecked(fault));
            }
        }
    }

    async fn follow_up(&mut self, follow_up: FollowUp) {
        match follow_up {
            FollowUp::Search => self.wakeups.look.notify_one(),
            FollowUp::CheckHost => self.wakeups.check.notify_one(),
            FollowUp::Publish => {
                // While a card is faulty, the inventory is asked often whether an admin has dismissed that.
                let found = self.apply_faults();
                let is_news =
                    self.reported.as_ref().is_some_and(|(known, _)| known.devices != found.devices);
                if is_news || found.devices.iter().any(|it| it.fault.is_some()) {
                    self.report().await;
                }
                self.answer_examinations();
            }
        }
    }

    /// An engine that has answered is doubted only after a fault.
    async fn seek_engine(&mut self) {
        let is_missing = self.engine.borrow().is_none();
        if self.engine_sought.is_none_or(|at| is_missing && at.elapsed() > REPEAT_INTERVAL) {
            let found = Engine::find(self.engine_choice).await;
            self.engine.send_replace(
                found.inspect_err(|cause| tracing::info!("no containers: {cause}")).ok(),
            );
            self.engine_sought = Some(Instant::now());
        }
    }

    /// A driver in trouble can take a minute to answer, so the kernel's log is followed meanwhile.
    async fn look(&mut self, discovery: &mut Discovery) {
        self.seek_engine().await;
        let (began, is_real) = (Instant::now(), discovery.is_of_this_machine());
        let mut search = pin!(discovery.search());
        let found = loop {
            tokio::select! {
                found = &mut search => break found,
                follow_up = self.cards.next() => self.follow_up(follow_up).await,
            }
        };
        self.on_searched(found, is_real, began).await;
    }

    async fn on_searched(&mut self, mut found: Found, is_real: bool, began: Instant) {
        if is_real {
            self.card_locks.keep_own(&mut found, self.folder.deployment_id());
        }
        self.cards.faults.on_searched(&found);
        let earlier = self.searched.send_replace(Arc::new(found));
        self.searched_at = began;
        let found = self.apply_faults();
        let _ = self.events.send(Event::Discovered(found.clone()));
        self.tell_of_the_load(&found).await;
        for note in found.notes.iter().filter(|note| !earlier.notes.contains(note)) {
            tracing::warn!("{note}");
        }
        for (_, cause) in
            found.failures.iter().filter(|failure| !earlier.failures.contains(failure))
        {
            tracing::warn!("{cause}");
        }
        self.report().await;
        self.answer_examinations();
    }

    /// Brings [`HealthHandle::found`] up to date, and gives it.
    fn apply_faults(&mut self) -> Arc<Found> {
        let searched = self.searched.borrow().clone();
        let found = Arc::new(self.cards.apply(&searched));
        let earlier = self.found.send_replace(found.clone());
        for sighting in found.devices.iter().filter(|it| !earlier.devices.contains(it)) {
            if let Some((card, fault)) =
                sighting.device.device_uuid.as_ref().zip(sighting.fault.as_ref())
            {
                tracing::warn!("card {card} is out of use: {fault}");
            }
        }
        if found.spoiled != earlier.spoiled {
            let _ = self.events.send(Event::FaultsChanged(found.clone()));
        }
        found
    }

    /// It comes after the report, so that the tracker hears of a faulty card before that card is free.
    fn answer_examinations(&mut self) {
        for finding in self.cards.take_findings(&self.searched.borrow(), self.searched_at) {
            let _ = self.events.send(finding);
        }
    }

    /// Tells the inventory, unless it has all this already and no card is faulty.
    async fn report(&mut self) {
        loop {
            let found = self.found.borrow().clone();
            let report = HardwareReport {
                facts: self.offer.facts(&found, self.abilities(&found), self.only_user.as_ref()),
                devices: found.devices.clone(),
                unsure: found.failures.iter().map(|(probe, _)| *probe).collect(),
            };
            let is_known =
                |(known, at): &(_, Instant)| *known == report && at.elapsed() < REPEAT_INTERVAL;
            if self.reported.as_ref().is_some_and(is_known)
                && found.devices.iter().all(|it| it.fault.is_none())
            {
                return;
            }
            let sent = self.bus.call::<ReportHardware>(&self.host, &report).await;
            let sent =
                sent.inspect_err(|error| tracing::warn!("cannot tell the inventory: {error}"));
            self.reported = sent.is_ok().then(|| (report, Instant::now()));
            let dismissed = sent.unwrap_or_default().dismissed;
            if dismissed.is_empty() {
                return;
            }
            for card in dismissed {
                self.cards.faults.dismiss(&card, &self.searched.borrow());
            }
            if self.apply_faults().devices == found.devices {
                return;
            }
        }
    }

    fn abilities(&self, found: &Found) -> Abilities {
        let mut gpus =
            found.all_offered().map(|it| &it.device).filter(|it| it.is_gpu() && it.index.is_some());
        Abilities {
            has_modules: crate::environment::slurm::has_modules(),
            container_engine: self.engine.borrow().as_ref().map(|engine| engine.name().into()),
            limits_memory: self.cgroup_support.limits_memory,
            weighs_cores: self.cgroup_support.weighs_cores,
            shares_cards: true,
            fences_cards: self.cgroup_support.can_fence
                && gpus.all(|gpu| found.device_numbers.isolates(gpu)),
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
        self.bus.tell::<ReportLoad>(&self.host, &readings).await;
    }

    fn fault(&self) -> Option<String> {
        if let Some(reason) = self.cards.faults.reason_to_rest(&Suspect::Host, Instant::now()) {
            return Some(reason);
        }
        if let Err(error) = shortage::check_headroom() {
            return Some(format!("it is short of processes or descriptors: {error}"));
        }
        if let Err(error) = self.try_disk() {
            return Some(format!("cannot write its files: {error}"));
        }
        if let Some(fault) = disk::fault(&self.folder) {
            return Some(fault);
        }
        // The inventory keeps a failed probe's cards, and an agent that never saw them cannot use them.
        let found = self.found.borrow();
        let is_blind = |probe: Probe| !found.all_offered().any(|it| Probe::of(&it.device) == probe);
        if let Some((_, cause)) = found.failures.iter().find(|(probe, _)| is_blind(*probe)) {
            return Some(cause.clone());
        }
        // Until then, jobs might be sent to a card that is gone.
        self.reported.is_none().then(|| "the inventory has not heard what cards there are".into())
    }

    fn try_disk(&self) -> io::Result<()> {
        let place = self.folder.place(self.changes_accounts)?;
        for folder in [place, self.folder.keepers()] {
            let trial = folder.join("check");
            fs::create_dir_all(&trial)?;
            let written =
                accelbus_bus::credentials::write_secret(&trial.join("file"), &[0; 64 * 1024]);
            fs::remove_dir_all(&trial).and(written)?;
        }
        Ok(())
    }
}
