//! The supervisor's [`Outside`] on a real host: the journal's file, keepers' processes and the bus.

mod keepers;
mod staging;
mod strays;

use std::{
    collections::{BTreeMap, HashMap},
    io,
    sync::Arc,
};

use accelbus_bus::Bus;
use accelbus_protocol::{
    api::agent::{Ending, Start},
    job::AttemptId,
};
pub use staging::Stager;
use tokio::{
    sync::{Notify, mpsc, watch},
    task::AbortHandle,
};

use crate::{
    attempts::{Effect, Entry, journal::Journal},
    event::Event,
    folder::Folder,
    health::HealthHandle,
    keeper::{
        lease::Lease,
        wire::{KeeperId, Launch, Request},
    },
    launch::Launcher,
    supervisor::{Outside, link::Link},
    system::{scope::JobScope, shortage},
};

/// The parts of a running agent that its supervisor acts through.
pub struct Live {
    pub folder: Folder,
    pub journal: Journal,
    /// `None` if keepers are to make no cgroups.
    pub scope: Option<JobScope>,
    /// The requests for each keeper. Dropping a sender closes the socket, on which an idle keeper exits.
    pub keepers: HashMap<KeeperId, mpsc::UnboundedSender<Request>>,
    pub launcher: Launcher,
    pub checks: HealthHandle,
    pub link: Arc<Link<Bus>>,
    pub cleaner: Arc<Notify>,
    pub stager: Arc<Stager>,
    /// The tasks that are fetching attempts' files.
    pub stagings: HashMap<AttemptId, AbortHandle>,
    /// For each attempt whose strays are watched, the switch that stops them.
    pub strays: HashMap<AttemptId, watch::Sender<bool>>,
    pub events: mpsc::UnboundedSender<Event>,
}

impl Outside for Live {
    type Launch = Box<Launch>;

    fn boot(&self) -> &str {
        self.folder.boot()
    }

    fn write_journal(
        &mut self,
        changed: &[AttemptId],
        entries: &BTreeMap<AttemptId, Entry>,
    ) -> io::Result<()> {
        self.journal.write(changed, entries)
    }

    async fn sync_journal(&mut self) -> io::Result<()> {
        self.journal.sync().await
    }

    fn is_usable(&self, card: &str) -> bool {
        self.checks.found().usable(card).is_some()
    }

    fn stage(&mut self, start: &Start) -> bool {
        if self.stager.is_staged(start) {
            return true;
        }
        let (id, stager, events, start) =
            (start.id, self.stager.clone(), self.events.clone(), start.clone());
        let task = tokio::spawn(async move {
            let _ = events.send(Event::Staged(id, stager.stage(&start).await));
        });
        self.stagings.retain(|_, task| !task.is_finished());
        self.stagings.insert(id, task.abort_handle());
        false
    }

    fn prepare(
        &mut self,
        start: Start,
        lease: Option<Lease>,
        notice: Option<String>,
    ) -> Result<(Box<Launch>, Option<String>), Ending> {
        let launch = self.launcher.prepare(
            start,
            lease,
            notice,
            &self.checks.found(),
            self.checks.engine(),
            || self.link.runtime.client().server_info().client_ip.parse().ok(),
        )?;
        let container = launch.container.as_ref().map(|container| container.name.clone());
        Ok((Box::new(launch), container))
    }

    fn start_keeper(&mut self) -> io::Result<KeeperId> {
        self.spawn_keeper()
    }

    fn launch(&mut self, keeper: KeeperId, launch: Box<Launch>) {
        self.tell(keeper, Request::Run(launch));
    }

    fn perform(&mut self, effect: Effect) {
        match effect {
            Effect::Report(report) => {
                let (link, events) = (self.link.clone(), self.events.clone());
                tokio::spawn(async move {
                    let answer = link.send(&report).await;
                    let _ = events.send(Event::Answer(report, answer));
                });
            }
            Effect::Tell(keeper, request) => self.tell(keeper, request),
            Effect::Dismiss(keeper) => drop(self.keepers.remove(&keeper)),
            Effect::RemoveKeeper(keeper) => self.remove_keeper(keeper),
            Effect::RemoveContainer(name) => {
                if let Some(engine) = self.checks.engine() {
                    tokio::spawn(async move { engine.remove(&name).await });
                }
            }
            Effect::WatchStrays { id, entry, keeper } => self.watch_strays(id, *entry, keeper),
            Effect::StopStrays(id) => {
                if let Some(stop) = self.strays.get(&id) {
                    stop.send_replace(true);
                }
            }
            Effect::StopStaging(id) => {
                if let Some(task) = self.stagings.remove(&id) {
                    task.abort();
                }
            }
            Effect::CheckHealth(refusal) => self.checks.request(refusal.is_shortage()),
            Effect::Cards(request) => self.checks.ask(request),
            Effect::Clean => self.cleaner.notify_one(),
        }
    }

    fn has_spare_descriptors(&self) -> bool {
        shortage::check_descriptors().is_ok()
    }

    fn has_headroom(&self) -> bool {
        shortage::check_headroom().is_ok()
    }

    /// A new deployment uses the old one's job ids, so it gets the host only once nothing is left of
    /// the old one's attempts.
    fn change_deployment(&mut self, has_attempts: bool) -> Result<(), String> {
        if !self.folder.is_of_another_deployment() {
            return Ok(());
        }
        if has_attempts {
            return Err("it still has jobs of the deployment that it served before".into());
        }
        tracing::warn!("this is another deployment; the files of the last one are kept apart");
        let changed = self.folder.change_deployment();
        changed.map_err(|error| format!("cannot move the last deployment's logs aside: {error}"))
    }
}
