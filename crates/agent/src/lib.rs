//! The agent: finds one Linux host's hardware, and runs its jobs.
//!
//! `attempts` decides, without I/O. `supervisor` is the loop around it, which writes the `journal`,
//! hands work to the `pool` of keepers and reports to the tracker. A [`keeper`] is a process of its
//! own, so jobs outlive the agent, and the next agent adopts them. Beside the loop, `logs`, `readers`,
//! `outputs` and `relay` serve requests, and `cleaning` keeps the disk within its cap.

mod account;
mod attempts;
mod card_claims;
mod cleaning;
pub mod discovery;
mod disk;
mod engine;
mod folder;
mod health;
mod job_folder;
mod journal;
pub mod keeper;
mod launch;
mod lease;
mod link;
mod logs;
mod outputs;
mod pool;
mod readers;
mod relay;
mod run_as;
mod running;
mod shortage;
mod strays;
mod supervisor;
mod uploads;
mod visibility;
mod watch;

use std::{io, path::PathBuf, sync::Arc, time::Duration};

use accelbus_bus::{Bus, Service};
use accelbus_protocol::{
    HostName,
    amount::Mebibytes,
    api::agent::{IdentifyFolder, NoteLogPosition, Ping, ReadLog, ReadOutput, SendOrder},
};
pub use engine::{Engine, EngineChoice};
pub use folder::Folder;
pub use keeper::{cgroup::Powers, mounts::AllowedMount};
pub use run_as::{AccountRule, RunAs};
pub use running::RunningJob;
use tokio::{
    sync::{Notify, mpsc, oneshot},
    task::JoinHandle,
};

use crate::{
    cleaning::Cleaner,
    discovery::{Discovery, Found, Offer},
    health::{Checks, Health},
    journal::Journal,
    launch::Launcher,
    outputs::Outputs,
    pool::Pool,
    readers::Readers,
    supervisor::{Event, Parts, Supervisor},
    uploads::Uploads,
};

/// What decides without I/O, for the simulation to drive. It may change in any release.
#[doc(hidden)]
pub mod deciding {
    pub use crate::{
        attempts::{Attempts, Deed, Entry, Remains, Reports},
        keeper::wire::{KeeperId, Request},
        lease::Lease,
        link::Answer,
    };
}

pub struct Config {
    pub host: HostName,
    pub folder: Folder,
    pub discovery: Discovery,
    /// `None` leaves it to the kind of discovery.
    pub discover_every: Option<Duration>,
    pub offer: Offer,
    pub accounts: AccountRule,
    /// Whether to take orders from a server that lets anyone give them.
    pub insecure: bool,
    pub use_cgroups: bool,
    pub engine: EngineChoice,
    pub allowed_mounts: Vec<AllowedMount>,
    /// For each of a job's two streams.
    pub log_limit: Mebibytes,
    /// How long the reader of a job's logs may be silent before it counts as gone.
    pub reader_timeout: Duration,
    /// The cap on what finished jobs leave here. `None` is a tenth of the disk.
    pub disk_limit: Option<Mebibytes>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("another agent is running in {0}; stop it, or give this one another --name")]
    InUse(PathBuf),
    #[error("cannot use {0}: {1}")]
    File(PathBuf, io::Error),
    #[error(
        "the server asks for no credentials, so anyone could run commands here; to accept that, add --insecure"
    )]
    Insecure,
    #[error("an admin has removed this host; to bring it back, use `accelbus host add`")]
    Removed,
    #[error(transparent)]
    Refused(#[from] accelbus_protocol::Error),
    #[error("the agent failed: {0}")]
    Broken(#[from] tokio::task::JoinError),
}

pub struct Agent {
    bus: Bus,
    events: mpsc::UnboundedSender<Event>,
    supervisor: JoinHandle<Result<usize, Error>>,
    helpers: Service,
    checks: Checks,
}

/// Waits for the tracker, and returns once the host can be given work.
pub async fn start(bus: Bus, config: Config) -> Result<Agent, Error> {
    let (host, folder, use_cgroups) =
        (config.host.clone(), config.folder.clone(), config.use_cgroups);
    if !config.insecure && !bus.server_authenticates() {
        return Err(Error::Insecure);
    }
    shortage::raise_descriptor_limit();
    let journal_path = folder.journal();
    let (journal, entries) =
        Journal::open(&journal_path).map_err(|error| Error::File(journal_path, error))?;
    let claimant = folder.claimant(journal.identity());
    // The claim comes first: an agent that is refused must not have touched the host's records.
    let (link, token) =
        link::Link::claim(bus.clone(), host.clone(), claimant.clone(), folder.clone()).await?;

    let (events, inbox) = mpsc::unbounded_channel();
    let mut helpers = Service::default();
    let (orders, server, insecure) = (events.clone(), bus.clone(), config.insecure);
    let take_order = move |order| {
        // The server may have been started again, without its configuration.
        let is_trusted = insecure || server.server_authenticates();
        let _ = orders.send(if is_trusted { Event::Order(order) } else { Event::OpenServer });
        std::future::ready(Ok(Default::default()))
    };
    helpers.spawn(bus.serve_host::<SendOrder, _, _>(&host, take_order).await?);
    helpers.spawn(
        bus.serve_host::<Ping, _, _>(&host, move |_| std::future::ready(Ok(claimant.clone())))
            .await?,
    );
    let logs = folder.clone();
    helpers.spawn(
        bus.serve_host::<ReadLog, _, _>(&host, move |request| logs::read(logs.clone(), request))
            .await?,
    );
    let readers = Readers::new(folder.clone());
    helpers.spawn(readers.clone().expire(bus.clone(), host.clone(), config.reader_timeout));
    let note_position = move |position| {
        readers.hear(position);
        std::future::ready(Ok(Default::default()))
    };
    helpers.spawn(bus.serve_host::<NoteLogPosition, _, _>(&host, note_position).await?);
    let outputs = Outputs::new(folder.clone());
    helpers.spawn(
        bus.serve_host::<ReadOutput, _, _>(&host, move |request| outputs.clone().read(request))
            .await?,
    );
    let accounts = config.accounts.clone();
    let identify = move |request| job_folder::identify(accounts.clone(), request);
    helpers.spawn(bus.serve_host::<IdentifyFolder, _, _>(&host, identify).await?);
    let relay = relay::listen(bus.clone(), host.clone(), &folder);
    helpers.spawn(relay.map_err(|error| Error::File(folder.keepers(), error))?);
    let cleaner = Arc::new(Notify::new());
    let (cap, nudge) = (config.disk_limit, cleaner.clone());
    helpers.spawn(
        Cleaner {
            bus: bus.clone(),
            host: host.clone(),
            folder: folder.clone(),
            cap,
            events: events.clone(),
            nudge,
        }
        .run(),
    );

    let launcher = Launcher::new(&config);
    let (health, checks) = Health::start(bus.clone(), config, events.clone()).await;
    helpers.spawn(health.run());

    let (online, is_online) = oneshot::channel();
    let pool = Pool::new(folder.clone(), use_cgroups, events.clone());
    let uploads = Uploads::new(bus.clone(), host, folder.clone(), events.clone());
    let parts = Parts {
        folder,
        journal,
        pool,
        launcher,
        checks: checks.clone(),
        link,
        token,
        uploads,
        cleaner,
    };
    let supervisor =
        tokio::spawn(Supervisor::new(parts, entries, events.clone())?.run(inbox, online));
    let mut agent = Agent { bus, events, supervisor, helpers, checks };
    match is_online.await {
        Ok(()) => Ok(agent),
        Err(_) => Err(agent.broken().await),
    }
}

impl Agent {
    pub fn bus(&self) -> &Bus {
        &self.bus
    }

    /// What the last search found.
    pub fn found(&self) -> Arc<Found> {
        self.checks.found()
    }

    /// Resolves if the agent cannot go on. It can then only be dropped or, once `Removed`, stopped.
    pub async fn broken(&mut self) -> Error {
        let ended = tokio::select! {
            ended = &mut self.supervisor => ended,
            _ = self.bus.revoked() => return Error::Removed,
            () = self.helpers.broken() => Ok(Ok(0)),
        };
        match ended {
            Ok(Ok(_)) => accelbus_protocol::Error::internal("a part of the agent ended").into(),
            Ok(Err(error)) => error,
            Err(panic) => panic.into(),
        }
    }

    /// Leaves the running jobs to their keepers, and says how many there are.
    pub async fn stop(self) -> Result<usize, Error> {
        let _ = self.events.send(Event::Leave);
        let running = self.supervisor.await;
        self.helpers.stop().await;
        running?
    }
}
