//! Hands attempts to keepers, and acts on what keepers say and on their deaths.

use std::{io, time::Duration};

use accelbus_protocol::{
    api::agent::{Ending, Start},
    job::AttemptId,
};

use tokio::time::Instant;

use super::{
    Supervisor,
    strays::{self, Traces},
};
use crate::{
    attempts::Leftovers,
    event::{Event, KeeperEvent},
    keeper::{
        lease::{Lease, since_boot},
        wire::{self, KeeperId, Request, Status},
    },
    system::shortage,
};

/// How long jobs wait for a busy keeper, on a host that cannot start another.
const KEEPER_TIMEOUT: Duration = Duration::from_secs(2);

impl Supervisor {
    pub(super) async fn launch_waiting(&mut self) {
        let mut launches = Vec::new();
        let mut is_ready = |start: &Start, lease: Option<Lease>| {
            start.setup.upload.as_ref().is_none_or(|digest| self.uploads.is_here(digest, start.id))
                && lease.is_none_or(|lease| lease.is_worth_a_start(since_boot()))
        };
        while self.pool.has_ready()
            && let Some((start, lease)) = self.attempts.next_waiting(&mut is_ready)
        {
            let id = start.id;
            match self.launcher.prepare(start, lease, &self.checks.found(), self.checks.engine()) {
                Ok(launch) => {
                    let keeper = self.pool.take_ready();
                    let container =
                        launch.container.as_ref().map(|container| container.name.clone());
                    self.attempts.hand_over(id, keeper, self.folder.boot(), container);
                    self.activity.on_start(id, &self.attempts.entries()[&id], None);
                    tracing::info!(job = id.job.get(), attempt = id.attempt, "starting");
                    self.last_launch = Instant::now();
                    launches.push((keeper, launch));
                }
                Err(ending) => self.attempts.end(id, ending),
            }
        }

        // Nothing starts before its record is on disk. One sync serves them all.
        let written = self.write_journal(!launches.is_empty()).await;
        for (keeper, launch) in launches {
            match &written {
                Ok(()) => self.pool.send(keeper, Request::Run(Box::new(launch))),
                Err(error) => {
                    self.attempts.end(
                        launch.id,
                        Ending::BadHost {
                            message: format!("cannot write the journal: {error}"),
                            is_shortage: shortage::is_cause_of(error),
                        },
                    );
                    self.pool.mark_ready(keeper);
                }
            }
        }
        if let Err(error) = self.pool.provide(self.attempts.waiting()) {
            self.on_no_keeper(error);
        }
    }

    /// While other jobs keep ending, the waiting ones take over their keepers. Otherwise they go back to
    /// the queue, from which another host may take them.
    fn on_no_keeper(&mut self, error: io::Error) {
        let unserved = self.attempts.waiting().saturating_sub(self.pool.unused());
        if shortage::is_cause_of(&error) && self.last_launch.elapsed() < KEEPER_TIMEOUT {
            if unserved > 0 && self.fault.is_none() {
                self.checks.request(true);
                self.fault = Some(format!("cannot start a keeper: {error}"));
            }
            return;
        }
        let ending = shortage::bad_host("start a keeper")(error);
        for _ in 0..unserved {
            self.fail_one_waiting(ending.clone());
        }
    }

    fn fail_one_waiting(&mut self, ending: Ending) {
        if let Some((start, _)) = self.attempts.next_waiting(|_, _| true) {
            self.attempts.end(start.id, ending);
        }
    }

    pub(super) fn on_keeper(&mut self, keeper: KeeperId, news: KeeperEvent) {
        match news {
            KeeperEvent::Status(status) => self.on_status(keeper, status),
            KeeperEvent::Exited(last) => {
                if self.pool.remove(keeper) {
                    let message = "a keeper died as it started".into();
                    let is_shortage = shortage::check_headroom().is_err();
                    self.fail_one_waiting(Ending::BadHost { message, is_shortage });
                }
                self.on_death(keeper, last);
            }
        }
    }

    fn on_status(&mut self, keeper: KeeperId, status: Status) {
        match self.attempts.on_status(keeper, status.attempt, self.folder.boot()) {
            Some(id) => self.activity.on_start(id, &self.attempts.entries()[&id], Some(status.pid)),
            None if status.version < wire::VERSION => self.pool.dismiss(keeper),
            None => self.pool.mark_ready(keeper),
        }
    }

    /// `last` is what the keeper's file says, if that can be read.
    fn on_death(&mut self, keeper: KeeperId, last: Option<Status>) {
        let record = last.as_ref().map(|last| last.attempt.clone());
        match self.attempts.on_death(keeper, record, self.folder.boot(), &mut self.reports) {
            Some(Leftovers::Container(name)) => {
                if let Some(engine) = self.checks.engine() {
                    tokio::spawn(async move { engine.remove(&name).await });
                }
            }
            Some(Leftovers::Strays(id)) => {
                let (entry, output) = (
                    self.attempts.entries()[&id].clone(),
                    self.folder.find_output(id.job).unwrap_or_default(),
                );
                let traces = Traces { keeper: last, output, attempt: id.attempt, entry };
                let events = self.events.clone();
                let idle = move || drop(events.send(Event::StraysGone(id)));
                self.strays
                    .insert(id, strays::StrayMonitor::start(traces, self.checks.clone(), idle));
            }
            None => {}
        }
    }

    pub(super) fn on_idle(&mut self, id: AttemptId) {
        self.strays.remove(&id);
        self.attempts.on_idle(id);
    }
}
