//! The agent's one loop. It takes all the events that are waiting, and then journals, launches and
//! reports once for the lot.

mod keepers;
mod reports;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use accelbus_protocol::{
    api::agent::{Action, Ending, Order, Report},
    digest::Digest,
    job::{AttemptId, JobId},
};
use reports::Reports;
use tokio::{
    sync::{Notify, mpsc, oneshot},
    time::{self, Instant},
};

use crate::{
    Error, Folder,
    attempts::{Attempts, Entry, Stop},
    discovery::Found,
    health::Checks,
    journal::Journal,
    keeper::wire::{KeeperId, Request},
    launch::Launcher,
    lease::since_boot,
    link::{Answer, Link},
    pool::{News, Pool},
    strays,
    uploads::Uploads,
    watch::Watcher,
};

/// How often the agent lists what it holds, which is also its heartbeat.
const LIST_EVERY: Duration = Duration::from_secs(3);
/// How long a stopping agent waits for the tracker and for its idle keepers.
const LEAVE_PATIENCE: Duration = Duration::from_secs(2);

pub enum Event {
    Order(Order),
    Keeper(KeeperId, News),
    Answer(Report, Answer),
    /// No process of this lost attempt is left.
    Idle(AttemptId),
    /// What the host's check of itself found wrong.
    Checked(Option<String>),
    /// What a search has found.
    Looked(Arc<Found>),
    /// An order came through a server that lets anyone give them.
    OpenServer,
    /// If it failed: for which attempt it was tried, and how that ends.
    Fetched(Digest, Option<(AttemptId, Ending)>),
    /// The cleaner asks which jobs have an attempt here.
    WhichJobs(oneshot::Sender<Vec<JobId>>),
    Leave,
}

pub struct Supervisor {
    folder: Folder,
    attempts: Attempts,
    journal: Journal,
    pool: Pool,
    launcher: Launcher,
    checks: Checks,
    uploads: Uploads,
    cleaner: Arc<Notify>,
    reports: Reports,
    watcher: Watcher,
    strays: HashMap<AttemptId, strays::Watch>,
    events: mpsc::UnboundedSender<Event>,
}

/// What the loop drives.
pub struct Parts {
    pub folder: Folder,
    pub journal: Journal,
    pub pool: Pool,
    pub launcher: Launcher,
    pub checks: Checks,
    pub link: Link,
    pub uploads: Uploads,
    pub cleaner: Arc<Notify>,
}

impl Supervisor {
    pub fn new(
        Parts { folder, journal, mut pool, launcher, checks, link, uploads, cleaner }: Parts,
        entries: BTreeMap<AttemptId, Entry>,
        events: mpsc::UnboundedSender<Event>,
    ) -> Result<Self, Error> {
        let kept = entries.values().filter(|entry| !entry.is_over());
        pool.adopt(kept.filter_map(|entry| entry.keeper))
            .map_err(|error| Error::File(folder.keepers(), error))?;
        Ok(Self {
            launcher,
            reports: Reports::new(link, events.clone()),
            attempts: Attempts::new(entries),
            watcher: Watcher::default(),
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
        let mut reconnections = self.reports.link.reconnections();
        let mut last_tick = Instant::now();
        let mut events = Vec::new();
        // The first list brings work, so it must already name the outsiders.
        self.on_look(&self.checks.found());
        self.launch_waiting().await;
        self.reports.send_if_due(&mut self.attempts);
        loop {
            let pause =
                self.attempts.renew_every().map_or(LIST_EVERY, |pause| pause.min(LIST_EVERY));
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
                self.reports.set_sick(Some(fault));
                self.checks.request();
            }
            self.reports.send_if_due(&mut self.attempts);
        }
    }

    fn on_event(&mut self, event: Event) -> Result<(), Error> {
        match event {
            Event::Order(order) => self.on_order(order),
            Event::Keeper(keeper, news) => self.on_keeper(keeper, news),
            Event::Answer(report, answer) => {
                if let Answer::Committed(receipt, sent) = &answer {
                    for &id in &receipt.renewed {
                        let keeper = self.attempts.on_renewed(id, *sent);
                        self.tell(keeper, Request::Renew(id, *sent));
                    }
                    if report.attempts.iter().any(|progress| progress.ending.is_some()) {
                        self.cleaner.notify_one();
                    }
                }
                self.reports.on_answer(&mut self.attempts, &report, answer)?
            }
            Event::Idle(id) => self.on_idle(id),
            Event::Checked(fault) => self.reports.set_sick(fault),
            Event::Looked(found) => self.on_look(&found),
            Event::OpenServer => return Err(Error::Insecure),
            Event::Fetched(digest, failure) => {
                self.uploads.on_fetched(&digest);
                failure.into_iter().for_each(|(id, ending)| self.attempts.fail_waiting(id, ending));
            }
            Event::WhichJobs(answer) => {
                _ = answer.send(self.attempts.entries().keys().map(|id| id.job).collect())
            }
            Event::Leave => self.reports.leaving = true,
        }
        Ok(())
    }

    fn on_look(&mut self, found: &Found) {
        let (entries, before) = (self.attempts.entries(), self.reports.watch());
        let watch = self.watcher.on_look(found, entries, before, since_boot());
        self.reports.set_watch(watch);
    }

    fn on_order(&mut self, Order { token, after_report, action }: Order) {
        if token != self.reports.link.token {
            return;
        }
        match action {
            Action::Start(start) => {
                // It starts only once a list has brought its lease.
                if start.setup.lease_ms.is_some() {
                    self.reports.list();
                }
                self.attempts.on_start(*start, after_report);
            }
            Action::Stop(id) => match self.attempts.on_stop(id) {
                Some(Stop::Keeper(keeper)) => self.pool.send(keeper, Request::Stop(id)),
                Some(Stop::Strays) => {
                    self.strays.get(&id).into_iter().for_each(strays::Watch::stop)
                }
                None => {}
            },
            Action::Account(id) => self.attempts.on_account(id),
            Action::Tell(id, text) => {
                self.tell(self.attempts.keeper_of(id), Request::Tell(id, text))
            }
            Action::Limit(id, limit) => {
                let keeper = self.attempts.on_limit(id, limit);
                self.tell(keeper, Request::Limit(id, limit));
            }
            Action::List => self.reports.list(),
        }
    }

    fn tell(&self, keeper: Option<KeeperId>, request: Request) {
        if let Some(keeper) = keeper {
            self.pool.send(keeper, request);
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
        let _ = time::timeout(LEAVE_PATIENCE, async {
            loop {
                self.pool.dismiss_idle();
                self.reports.send_if_due(&mut self.attempts);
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
