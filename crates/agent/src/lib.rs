//! The agent: finds one Linux host's hardware, and runs its jobs.
//!
//! Each module imports only those that are listed before it.
//!
//! | Module | Its job |
//! |---|---|
//! | `error` | Why an agent cannot start, or cannot go on |
//! | `system` | Linux accounts, processes, cgroups, the fence and the container engine |
//! | [`card_test`] | A short real computation, which shows that a card works |
//! | `logs` | A job's log files |
//! | [`discovery`] | Finds the cards, and reads what runs on them |
//! | `environment` | A job's environment variables |
//! | [`keeper`] | The separate process that runs a job, so that jobs outlive the agent |
//! | `attempts` | Decides what becomes of each attempt, and keeps that in the journal |
//! | `event` | What the other parts tell the supervisor |
//! | `folder` | The agent's own folder: its layout, and its cap |
//! | `config` | The agent's settings |
//! | `health` | Reports the hardware, and checks that the host is fit for work |
//! | `launch` | Turns an order into what a keeper runs |
//! | `requests` | Serves logs, results and sessions, and relays jobs' own requests |
//! | `supervisor` | The loop that takes orders, hands attempts to keepers and reports to the tracker |
//! | `live` | The supervisor's I/O: keepers' processes, strays, and the files that attempts need |

mod attempts;
pub mod card_test;
mod config;
pub mod discovery;
mod environment;
mod error;
mod event;
mod folder;
mod health;
pub mod keeper;
mod launch;
mod live;
mod logs;
mod requests;
mod supervisor;
mod system;

use std::sync::Arc;

use accelbus_bus::Bus;
use accelbus_protocol::api::agent::{Ping, SendOrder};
use accelbus_service::{Service, serve_host};
pub use config::Config;
pub use error::Error;
pub use folder::{Folder, running::RunningJob};
pub use keeper::mounts::AllowedMount;
pub use system::{
    cgroup::CgroupSupport,
    engine::{Engine, EngineChoice},
    run_as::{AccountRule, RunAs},
};
use tokio::{
    sync::{Notify, mpsc, oneshot, watch},
    task::JoinHandle,
};

use crate::{
    attempts::journal::Journal,
    discovery::Found,
    event::Event,
    folder::cleaning::Cleaner,
    health::HealthHandle,
    launch::Launcher,
    live::{Live, Stager},
    supervisor::{Supervisor, link::Link},
    system::{scope::JobScope, shortage},
};

/// The supervisor and its types, for the simulation to run. It may change in any release.
#[doc(hidden)]
pub mod deciding {
    pub use crate::{
        attempts::{CardRequest, Effect, Entry, Refusal},
        event::Event,
        keeper::{
            lease::Lease,
            wire::{KeeperId, Request, Status, VERSION},
        },
        supervisor::{Outside, Supervisor, link::Link},
    };
}

/// A running agent.
pub struct Agent {
    bus: Bus,
    events: mpsc::UnboundedSender<Event>,
    supervisor: JoinHandle<Result<usize, Error>>,
    helpers: Service,
    checks: HealthHandle,
    other_protocol: watch::Receiver<Option<u32>>,
}

/// Whether the agent may take work from its server, which must ask for credentials unless the agent is `insecure`.
fn trusts_server(bus: &Bus, insecure: bool) -> bool {
    insecure || bus.server_authenticates()
}

/// Waits for the tracker, and returns once the host can be given work.
pub async fn start(bus: Bus, config: Config) -> Result<Agent, Error> {
    let (host, folder) = (config.host.clone(), config.folder.clone());
    if !trusts_server(&bus, config.insecure) {
        return Err(Error::Insecure);
    }
    shortage::raise_descriptor_limit();
    let journal_path = folder.journal();
    let (journal, entries) =
        Journal::open(&journal_path).map_err(|error| Error::File(journal_path, error))?;
    let claimant = folder.claimant(journal.identity());
    let marked = folder.clone();
    let link = Arc::new(Link {
        runtime: bus.clone(),
        host: host.clone(),
        claimant: claimant.clone(),
        on_granted: Box::new(move |deployment| {
            marked.on_granted(deployment).map_err(|error| {
                let path = marked.path().display();
                accelbus_protocol::Error::internal(format!(
                    "cannot mark {path} as this deployment's: {error}"
                ))
            })
        }),
        is_away: Default::default(),
        other_protocol: Default::default(),
    });
    // The claim comes first: an agent that is refused must not have touched the host's records.
    let token = link.claim().await?;
    let other_protocol = link.other_protocol.subscribe();

    let (events, inbox) = mpsc::unbounded_channel();
    let mut helpers = Service::default();
    let (orders, server, insecure) = (events.clone(), bus.clone(), config.insecure);
    let take_order = move |order| {
        // The server may have been started again, without its configuration.
        let is_trusted = trusts_server(&server, insecure);
        let _ = orders.send(if is_trusted { Event::Order(order) } else { Event::OpenServer });
        std::future::ready(Ok(Default::default()))
    };
    helpers.spawn(serve_host::<SendOrder, _, _>(&bus, &host, take_order).await?);
    helpers.spawn(
        serve_host::<Ping, _, _>(&bus, &host, move |_| std::future::ready(Ok(claimant.clone())))
            .await?,
    );
    requests::serve(&bus, &config, &events, &mut helpers).await?;
    let cleaner = Arc::new(Notify::new());
    helpers.spawn(folder::disk::report(bus.clone(), host.clone(), folder.clone(), cleaner.clone()));
    helpers.spawn(folder::overflow::guard(folder.clone(), events.clone()));
    let (cap, wakeup) = (config.disk_limit, cleaner.clone());
    let cleaning = Cleaner {
        bus: bus.clone(),
        host,
        folder: folder.clone(),
        cap,
        events: events.clone(),
        wakeup,
    };
    helpers.spawn(cleaning.run());

    let mut scope = config.use_cgroups.then(JobScope::default);
    let support = scope.as_mut().map(CgroupSupport::find_in).unwrap_or_default();
    scope.take_if(|_| support == CgroupSupport::default());
    let (launcher, stager) = (Launcher::new(&config, support), Stager::new(&bus, &config));
    let (checks, watching) = health::start(bus.clone(), config, support, events.clone()).await;
    helpers.spawn(watching);

    let (mut reconnections, reconnected, server) =
        (bus.reconnections(), events.clone(), bus.clone());
    helpers.spawn(async move {
        while reconnections.changed().await.is_ok() {
            // The client has what the new server says of itself once it has handled anything else.
            let _ = server.client().flush().await;
            let is_trusted = trusts_server(&server, insecure);
            let _ =
                reconnected.send(if is_trusted { Event::Reconnected } else { Event::OpenServer });
        }
    });

    let mut live = Live {
        folder: folder.clone(),
        journal,
        scope,
        keepers: Default::default(),
        launcher,
        checks: checks.clone(),
        link,
        cleaner,
        stager,
        stagings: Default::default(),
        strays: Default::default(),
        events: events.clone(),
    };
    let kept = entries.values().filter(|entry| !entry.is_over()).filter_map(|entry| entry.keeper);
    let adopted = live.adopt_keepers(kept).map_err(|error| Error::File(folder.keepers(), error))?;
    let mut supervisor = Supervisor::new(bus.clone(), live, token, entries, adopted);
    // The first list brings work, so it must already name the outsiders.
    supervisor.on_discovered(&checks.found());
    let (online, is_online) = oneshot::channel();
    let supervisor = tokio::spawn(supervisor.run(inbox, online));
    let mut agent = Agent { bus, events, supervisor, helpers, checks, other_protocol };
    match is_online.await {
        Ok(()) => Ok(agent),
        Err(_) => Err(agent.broken().await),
    }
}

impl Agent {
    pub fn bus(&self) -> &Bus {
        &self.bus
    }

    /// What the last search of the hardware found.
    pub fn found(&self) -> Arc<Found> {
        self.checks.found()
    }

    /// Watches the number of the broker's protocol. The value is `None` while it equals this agent's.
    pub fn other_protocol(&self) -> watch::Receiver<Option<u32>> {
        self.other_protocol.clone()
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
