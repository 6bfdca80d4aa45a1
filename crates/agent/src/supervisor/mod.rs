//! The agent's one loop. It takes all the events that are waiting, and then journals, launches and
//! reports once for the lot.

mod keepers;
mod reports;

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use accelbus_protocol::{
    api::agent::{Action, Order, Report},
    job::AttemptId,
};
use reports::Reports;
use tokio::{
    sync::{mpsc, oneshot},
    time::{self, MissedTickBehavior},
};

use crate::{
    Error, Folder,
    attempts::{Attempts, Entry, Stop},
    health::Checks,
    journal::Journal,
    keeper::wire::{KeeperId, Request},
    launch::Launcher,
    link::{Answer, Link},
    pool::{News, Pool},
    strays,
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
    /// An order came through a server that lets anyone give them.
    OpenServer,
    Leave,
}

pub struct Supervisor {
    folder: Folder,
    attempts: Attempts,
    journal: Journal,
    pool: Pool,
    launcher: Launcher,
    checks: Checks,
    reports: Reports,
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
}

impl Supervisor {
    pub fn new(
        Parts { folder, journal, mut pool, launcher, checks, link }: Parts,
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
            strays: HashMap::new(),
            folder,
            journal,
            pool,
            checks,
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
        let mut ticks = time::interval(LIST_EVERY);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut events = Vec::new();
        loop {
            tokio::select! {
                _ = inbox.recv_many(&mut events, 1024) => {}
                _ = reconnections.changed() => self.reports.list(),
                _ = ticks.tick() => self.on_tick().await,
            }
            for event in events.drain(..) {
                if let Event::Answer(Report { holding: Some(_), .. }, Answer::Committed) = &event {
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
                self.reports.on_answer(&mut self.attempts, &report, answer)?
            }
            Event::Idle(id) => self.on_idle(id),
            Event::Checked(fault) => self.reports.set_sick(fault),
            Event::OpenServer => return Err(Error::Insecure),
            Event::Leave => self.reports.leaving = true,
        }
        Ok(())
    }

    fn on_order(&mut self, Order { token, after_report, action }: Order) {
        if token != self.reports.link.token {
            return;
        }
        match action {
            Action::Start(start) => self.attempts.on_start(*start, after_report),
            Action::Stop(id) => match self.attempts.on_stop(id) {
                Some(Stop::Keeper(keeper)) => self.pool.send(keeper, Request::Stop(id)),
                Some(Stop::Strays) => {
                    self.strays.get(&id).into_iter().for_each(strays::Watch::stop)
                }
                None => {}
            },
            Action::Account(id) => self.attempts.on_account(id),
            Action::Tell(id, text) => {
                let keeper = self.attempts.entries().get(&id).and_then(|entry| entry.keeper);
                keeper
                    .into_iter()
                    .for_each(|keeper| self.pool.send(keeper, Request::Tell(id, text.clone())));
            }
            Action::List => self.reports.list(),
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
