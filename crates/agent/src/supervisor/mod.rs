//! The agent's one loop. It takes all the events that are waiting, and then journals, launches and
//! reports once for the lot.
//!
//! It does its I/O through an [`Outside`] and reads its clocks from a [`Runtime`], so the simulation
//! runs this very code.

mod keepers;
pub mod link;
mod outside;
mod pool;

use std::{
    collections::BTreeMap,
    io,
    time::{Duration, Instant},
};

use accelbus_protocol::{api::agent::Suspect, job::AttemptId};
use accelbus_service::Runtime;
pub use outside::Outside;
use tokio::sync::{mpsc, oneshot};
use uuid::Uuid;

use self::pool::{KeeperState, Pool};
use crate::{
    attempts::{
        Answer, Attempts, CardRequest, Effect, Entry, Refusal, Reports, activity::ActivityMonitor,
    },
    discovery::Found,
    error::Error,
    event::Event,
    folder::NodeFolder,
    keeper::wire::{KeeperId, Request},
};

/// How long a stopping agent waits for the tracker and for its idle keepers.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(2);

/// How far the fetching of an attempt's files has come.
enum Staging {
    UnderWay,
    /// They are there. The notice says which of its earlier results the job lacks.
    Done {
        notice: Option<String>,
    },
}

/// The state of the agent's loop.
pub struct Supervisor<R, O> {
    runtime: R,
    outside: O,
    attempts: Attempts,
    pool: Pool,
    reports: Reports,
    activity: ActivityMonitor,
    /// The waiting attempts whose files have had to be fetched.
    stagings: BTreeMap<AttemptId, Staging>,
    /// What was last found wrong with the host, until a check finds it well.
    fault: Option<String>,
    /// When an attempt was last handed to a keeper.
    last_launch: Instant,
}

impl<R: Runtime, O: Outside> Supervisor<R, O> {
    /// Begins with the journal's `entries`, and the keepers that were `adopted` from an earlier agent.
    pub fn new(
        runtime: R,
        outside: O,
        token: Uuid,
        entries: BTreeMap<AttemptId, Entry>,
        adopted: impl IntoIterator<Item = KeeperId>,
    ) -> Self {
        let mut pool = Pool::default();
        for keeper in adopted {
            pool.set(keeper, KeeperState::Busy);
        }
        Self {
            last_launch: runtime.instant(),
            runtime,
            outside,
            attempts: Attempts::new(entries),
            pool,
            reports: Reports::new(token),
            activity: ActivityMonitor::default(),
            stagings: BTreeMap::new(),
            fault: None,
        }
    }

    /// Runs until it is told to leave, and gives the number of jobs that are left running. It tells
    /// `online` when the tracker has the host's first list.
    pub async fn run(
        mut self,
        mut inbox: mpsc::UnboundedReceiver<Event>,
        online: oneshot::Sender<()>,
    ) -> Result<usize, Error> {
        let mut online = Some(online);
        let mut last_tick = self.runtime.instant();
        let mut events = Vec::new();
        while !self.reports.leaving {
            self.settle_permits();
            self.launch_waiting().await;
            if let Some(refusal) = self.attempts.take_refusal() {
                // The refusal and the sickness go in one report, so that the job is not sent straight back
                // here.
                self.fall_sick(refusal);
            }
            self.report_if_due();

            let next_tick = last_tick + self.attempts.list_every();
            self.receive(&mut inbox, &mut events, next_tick).await;
            for event in events.drain(..) {
                if let Event::Answer(report, Answer::Committed(..)) = &event
                    && let Some(online) = online.take_if(|_| report.holding.is_some())
                {
                    let _ = online.send(());
                }
                self.on_event(event)?;
            }
            if self.runtime.instant() >= next_tick {
                last_tick = self.runtime.instant();
                self.on_tick().await;
            }
        }
        Ok(self.leave(inbox).await)
    }

    /// Waits for events, until the deadline at the latest.
    async fn receive(
        &self,
        inbox: &mut mpsc::UnboundedReceiver<Event>,
        events: &mut Vec<Event>,
        deadline: Instant,
    ) {
        tokio::select! {
            biased;
            _ = inbox.recv_many(events, 1024) => {}
            () = self.runtime.sleep_until(deadline) => {}
        }
    }

    fn on_event(&mut self, event: Event) -> Result<(), Error> {
        match event {
            Event::Order(order) => {
                let effect =
                    self.attempts.on_order(order, &mut self.reports, self.runtime.instant());
                if let Some(Effect::Cards(CardRequest::Rest(Suspect::Host, reason))) = &effect {
                    self.fault = Some(reason.clone());
                }
                self.perform(effect);
            }
            Event::KeeperStatus(keeper, status) => self.on_status(keeper, status),
            Event::KeeperExited(keeper, status) => self.on_exit(keeper, status),
            Event::Answer(report, answer) => {
                let effects = self.reports.on_answer(&mut self.attempts, &report, answer)?;
                self.perform(effects);
            }
            Event::Reconnected => self.reports.list(),
            Event::StraysGone(id) => self.attempts.on_strays_gone(id),
            Event::HealthChecked(fault) => self.fault = fault,
            Event::Discovered(found) => self.on_discovered(&found),
            Event::FaultsChanged(found) => self.stop_spoiled_attempts(&found),
            Event::Examined(id, fault) => self.attempts.on_examined(id, fault),
            Event::OpenServer => return Err(Error::Insecure),
            Event::Staged(id, Ok(notice)) => _ = self.stagings.insert(id, Staging::Done { notice }),
            Event::Staged(id, Err(ending)) => self.attempts.fail_waiting(id, ending),
            Event::ListNodes(reply) => {
                let mut nodes = BTreeMap::new();
                for (id, entry) in self.attempts.entries() {
                    let node = NodeFolder { job: id.job, rank: entry.rank };
                    *nodes.entry(node).or_default() |= entry.keeper.is_some() && !entry.is_over();
                }
                let _ = reply.send(nodes);
            }
            Event::FindKeeper(id, reply) => {
                let running = self.attempts.entries().get(&id).filter(|entry| !entry.is_over());
                let _ = reply.send(running.and_then(|entry| entry.keeper));
            }
            Event::FillingTheDisk(job, cause) => {
                let effect = self.attempts.on_filling_the_disk(job, cause);
                self.perform(effect);
            }
            Event::Leave => self.reports.leaving = true,
        }
        Ok(())
    }

    /// Works out, for the next list, whose processes are on the cards.
    pub(crate) fn on_discovered(&mut self, found: &Found) {
        let (entries, before) = (self.attempts.entries(), self.reports.watch());
        let watch = self.activity.on_discovered(found, entries, before, self.runtime.since_boot());
        self.reports.set_watch(watch);
        for (id, sample) in self.activity.take_samples() {
            let keeper = self.attempts.keeper_of(id);
            self.perform(keeper.map(|keeper| Effect::Tell(keeper, Request::Sample(id, sample))));
        }
        self.stop_spoiled_attempts(found);
    }

    fn stop_spoiled_attempts(&mut self, found: &Found) {
        let effects = self.attempts.on_discovered(found);
        self.perform(effects);
    }

    async fn on_tick(&mut self) {
        self.reports.list();
        self.pool.is_failing = false;
        self.dismiss_surplus();
        // Most launches do not sync the journal, so it is synced at each tick.
        if let Err(error) = self.outside.sync_journal().await {
            tracing::error!("cannot sync the journal: {error}");
        }
    }

    /// The tracker's checks of a permit are up to two seconds old, so the host checks its latest discovery too.
    fn settle_permits(&mut self) {
        let outsiders = &self.reports.watch().outsiders;
        let is_free = |card: &str| outsiders.iter().all(|it| it.device_uuid != card);
        self.attempts.settle_permits(self.runtime.instant(), |start| {
            let mut cards = start.accelerators().filter_map(|given| given.found_here());
            self.fault.is_none() && cards.all(|card| is_free(card) && self.outside.is_usable(card))
        });
    }

    /// Takes no more work until the host has checked itself.
    fn fall_sick(&mut self, refusal: Refusal) {
        self.fault = Some(refusal.to_string());
        self.outside.perform(Effect::CheckHealth(refusal));
    }

    fn report_if_due(&mut self) {
        let examinations = self.attempts.take_examinations();
        self.perform(examinations);
        let changed = self.outside.change_deployment(!self.attempts.entries().is_empty());
        self.reports.set_sick(changed.err().or_else(|| self.fault.clone()));
        let report = self.reports.due(&mut self.attempts);
        self.perform(report.map(Effect::Report));
    }

    /// Tells the tracker, so that the host gets no more work, and waits for the idle keepers to exit.
    async fn leave(mut self, mut inbox: mpsc::UnboundedReceiver<Event>) -> usize {
        let deadline = self.runtime.instant() + SHUTDOWN_TIMEOUT;
        let mut events = Vec::new();
        while self.runtime.instant() < deadline {
            let idle = self.pool.take_idle();
            self.attempts.return_all_permits();
            self.report_if_due();
            if idle.is_empty() && self.reports.has_left() {
                break;
            }
            self.dismiss(idle);
            self.receive(&mut inbox, &mut events, deadline).await;
            if events.drain(..).any(|event| self.on_event(event).is_err()) {
                break;
            }
        }
        if let Err(error) = self.write_journal(true).await {
            tracing::error!("cannot write the journal: {error}");
        }
        self.attempts.running()
    }

    async fn write_journal(&mut self, sync: bool) -> io::Result<()> {
        self.outside.write_journal(&self.attempts.take_unwritten(), self.attempts.entries())?;
        if sync {
            self.outside.sync_journal().await?;
        }
        // A dead keeper's file may go only now that the journal has what it said.
        for keeper in self.pool.take_dead(&self.attempts) {
            self.outside.perform(Effect::RemoveKeeper(keeper));
        }
        Ok(())
    }

    fn perform(&mut self, effects: impl IntoIterator<Item = Effect>) {
        for effect in effects {
            self.outside.perform(effect);
        }
    }
}
