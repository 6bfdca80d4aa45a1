//! The agent's one loop. It takes all the events that are waiting, and then journals, launches and
//! reports once for the lot.

mod keepers;
pub mod link;
pub mod pool;
mod reports;
mod strays;
pub mod uploads;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use accelbus_protocol::{
    api::agent::{Order, Report},
    job::AttemptId,
};
use tokio::{
    sync::{Notify, mpsc, oneshot},
    time::{self, Instant},
};

use self::{link::Link, pool::Pool, uploads::Uploads};
use crate::{
    attempts::{
        Answer, Attempts, Effect, Entry, Reports, activity::ActivityMonitor, journal::Journal,
    },
    discovery::Found,
    error::Error,
    event::Event,
    folder::Folder,
    health::HealthHandle,
    keeper::{lease::since_boot, wire::KeeperId},
    launch::Launcher,
};

/// How long a stopping agent waits for the tracker and for its idle keepers.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Supervisor {
    folder: Folder,
    attempts: Attempts,
    journal: Journal,
    pool: Pool,
    launcher: Launcher,
    checks: HealthHandle,
    uploads: Uploads,
    cleaner: Arc<Notify>,
    link: Link,
    reports: Reports,
    /// What was last found wrong with the host, until a check finds it well.
    fault: Option<String>,
    /// When an attempt was last handed to a keeper.
    last_launch: Instant,
    activity: ActivityMonitor,
    strays: HashMap<AttemptId, strays::StrayMonitor>,
    events: mpsc::UnboundedSender<Event>,
}

/// What the loop drives.
pub struct Parts {
    pub folder: Folder,
    pub journal: Journal,
    pub pool: Pool,
    pub launcher: Launcher,
    pub checks: HealthHandle,
    pub link: Link,
    pub token: uuid::Uuid,
    pub uploads: Uploads,
    pub cleaner: Arc<Notify>,
}

impl Supervisor {
    pub fn new(
        Parts { folder, journal, mut pool, launcher, checks, link, token, uploads, cleaner }: Parts,
        entries: BTreeMap<AttemptId, Entry>,
        events: mpsc::UnboundedSender<Event>,
    ) -> Result<Self, Error> {
        let kept = entries.values().filter(|entry| !entry.is_over());
        pool.adopt(kept.filter_map(|entry| entry.keeper))
            .map_err(|error| Error::File(folder.keepers(), error))?;
        Ok(Self {
            launcher,
            reports: Reports::new(token),
            link,
            attempts: Attempts::new(entries),
            fault: None,
            last_launch: Instant::now(),
            activity: ActivityMonitor::default(),
            strays: HashMap::new(),
            folder,
            journal,
            pool,
            checks,
            uploads,
            cleaner,
            events,
        })
    }

    /// Tells `online` when the tracker has the host's first list. Gives the number of jobs that are
    /// left running.
    pub async fn run(
        mut self,
        mut inbox: mpsc::UnboundedReceiver<Event>,
        online: oneshot::Sender<()>,
    ) -> Result<usize, Error> {
        let mut online = Some(online);
        let mut reconnections = self.link.reconnections();
        let mut last_tick = Instant::now();
        let mut events = Vec::new();
        // The first list brings work, so it must already name the outsiders.
        self.on_look(&self.checks.found());
        self.launch_waiting().await;
        self.report_if_due();
        loop {
            let pause = self.attempts.list_every();
            tokio::select! {
                _ = inbox.recv_many(&mut events, 1024) => {}
                _ = reconnections.changed() => self.reports.list(),
                () = time::sleep_until(last_tick + pause) => {
                    last_tick = Instant::now();
                    self.on_tick().await;
                }
            }
            for event in events.drain(..) {
                if let Event::Answer(Report { holding: Some(_), .. }, Answer::Committed(..)) =
                    &event
                {
                    online.take().map(|online| online.send(()));
                }
                self.on_event(event)?;
            }
            if self.reports.leaving {
                return self.leave(inbox).await;
            }
            self.launch_waiting().await;
            if let Some(fault) = self.attempts.take_fault() {
                // In the same report as the fault, so that the job is not sent straight back here.
                self.checks.request(fault.is_shortage);
                self.fault = Some(fault.message);
            }
            self.report_if_due();
        }
    }

    fn on_event(&mut self, event: Event) -> Result<(), Error> {
        match event {
            Event::Order(order) => self.on_order(order),
            Event::Keeper(keeper, news) => self.on_keeper(keeper, news),
            Event::Answer(report, answer) => self.on_answer(&report, answer)?,
            Event::StraysGone(id) => self.on_idle(id),
            Event::HealthChecked(fault) => self.fault = fault,
            Event::Discovered(found) => self.on_look(&found),
            Event::OpenServer => return Err(Error::Insecure),
            Event::UploadFetched(digest, failure) => {
                self.uploads.on_fetched(&digest);
                failure.into_iter().for_each(|(id, ending)| self.attempts.fail_waiting(id, ending));
            }
            Event::ListJobs(answer) => {
                _ = answer.send(self.attempts.entries().keys().map(|id| id.job).collect())
            }
            Event::Leave => self.reports.leaving = true,
        }
        Ok(())
    }

    fn on_look(&mut self, found: &Found) {
        let (entries, before) = (self.attempts.entries(), self.reports.watch());
        let watch = self.activity.on_look(found, entries, before, since_boot());
        self.reports.set_watch(watch);
    }

    fn on_order(&mut self, order: Order) {
        match self.attempts.on_order(order, &mut self.reports) {
            Some(Effect::Tell(keeper, request)) => self.pool.send(keeper, request),
            Some(Effect::StopStrays(id)) => {
                self.strays.get(&id).into_iter().for_each(strays::StrayMonitor::stop)
            }
            None => {}
        }
    }

    async fn on_tick(&mut self) {
        self.reports.list();
        self.pool.tidy();
        // Results need not wait for the next start to reach the disk.
        if let Err(error) = self.journal.sync().await {
            tracing::error!("cannot sync the journal: {error}");
        }
    }

    /// Tells the tracker, so that the host gets no more work, and sees the idle keepers out.
    async fn leave(mut self, mut inbox: mpsc::UnboundedReceiver<Event>) -> Result<usize, Error> {
        let _ = time::timeout(SHUTDOWN_TIMEOUT, async {
            loop {
                self.pool.dismiss_idle();
                self.report_if_due();
                if self.reports.has_left() && !self.pool.has_idle() {
                    break;
                }
                let Some(event) = inbox.recv().await else { break };
                if self.on_event(event).is_err() {
                    break;
                }
            }
        })
        .await;
        if let Err(error) = self.write_journal(true).await {
            tracing::error!("cannot write the journal: {error}");
        }
        Ok(self.attempts.running())
    }

    async fn write_journal(&mut self, sync: bool) -> std::io::Result<()> {
        self.journal.write(&self.attempts.take_unwritten(), self.attempts.entries())?;
        if sync {
            self.journal.sync().await?;
        }
        self.pool.sweep(&self.attempts);
        Ok(())
    }
}
