//! Hands attempts to keepers, and makes sense of what keepers say and of their deaths.

use accelbus_protocol::{
    api::agent::{Ending, Progress, Start},
    job::AttemptId,
};

use super::{Event, Supervisor};
use crate::{
    keeper::wire::{self, KeeperId, Request, Status},
    lease::{Lease, since_boot},
    pool::News,
    strays::{self, Traces},
};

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
                    self.watcher.on_start(id, &self.attempts.entries()[&id], None);
                    tracing::info!(job = id.job.get(), attempt = id.attempt, "starting");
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
                        Ending::BadHost { message: format!("cannot write the journal: {error}") },
                    );
                    self.pool.mark_ready(keeper);
                }
            }
        }
        if let Err(error) = self.pool.provide(self.attempts.waiting()) {
            self.fail_one_waiting(format!("cannot start a keeper: {error}"));
        }
    }

    fn fail_one_waiting(&mut self, message: String) {
        if let Some((start, _)) = self.attempts.next_waiting(|_, _| true) {
            self.attempts.end(start.id, Ending::BadHost { message });
        }
    }

    pub(super) fn on_keeper(&mut self, keeper: KeeperId, news: News) {
        match news {
            News::Said(status) => self.on_status(keeper, status),
            News::Gone(last) => {
                if self.pool.remove(keeper) {
                    self.fail_one_waiting("a keeper died as it started".into());
                }
                self.on_death(keeper, last);
            }
        }
    }

    fn on_status(&mut self, keeper: KeeperId, status: Status) {
        match status.attempt {
            Some(progress @ Progress { ending: None, .. }) => {
                // Only if the journal was deleted under a running job.
                if !self.attempts.entries().contains_key(&progress.id) {
                    self.attempts.hand_over(progress.id, keeper, self.folder.boot(), None);
                }
                let entry = &self.attempts.entries()[&progress.id];
                self.watcher.on_start(progress.id, entry, Some(status.pid));
                self.attempts.on_progress(progress);
            }
            ended => {
                ended.into_iter().for_each(|progress| self.attempts.on_progress(progress));
                match status.version < wire::VERSION {
                    true => self.pool.dismiss(keeper),
                    false => self.pool.mark_ready(keeper),
                }
            }
        }
    }

    /// `last` is what the keeper's file says, if that can be read.
    fn on_death(&mut self, keeper: KeeperId, last: Option<Status>) {
        let Some((id, entry)) = self.attempts.kept_by(keeper) else { return };
        let entry = entry.clone();
        let same_boot = entry.boot == self.folder.boot();
        let progress = last
            .as_ref()
            .and_then(|last| last.attempt.clone())
            .filter(|progress| progress.id == id);
        match progress {
            Some(progress @ Progress { ending: Some(_), .. }) => {
                return self.attempts.on_progress(progress);
            }
            Some(progress) => self.attempts.on_progress(progress),
            // A keeper writes an attempt down before it starts it. That write is not synced, so its
            // absence is proof only within one boot.
            None if same_boot && last.is_some() => {
                self.reports.list();
                return self.attempts.forget(id);
            }
            None => {}
        }
        if !same_boot {
            if let Some((engine, name)) = self.checks.engine().zip(entry.container) {
                tokio::spawn(async move { engine.remove(&name).await });
            }
            let message = "the machine restarted under it".into();
            return self.attempts.end(id, Ending::Lost { message, lingering: false });
        }

        let message = "its keeper was killed, so nobody saw how it ended".into();
        self.attempts.end(id, Ending::Lost { message, lingering: true });
        let traces =
            Traces { keeper: last, output: self.folder.output(id.job), attempt: id.attempt, entry };
        let events = self.events.clone();
        let idle = move || drop(events.send(Event::Idle(id)));
        self.strays.insert(id, strays::Watch::start(traces, self.checks.clone(), idle));
    }

    pub(super) fn on_idle(&mut self, id: AttemptId) {
        self.strays.remove(&id);
        self.attempts.on_idle(id);
    }
}
