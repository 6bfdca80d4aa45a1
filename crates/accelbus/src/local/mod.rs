//! A deployment on this machine: a private nats-server, the services and an agent.

#[cfg_attr(not(agent), path = "no_agent.rs")]
pub mod agent;
#[cfg_attr(not(agent), path = "no_agent_flags.rs")]
pub mod agent_flags;
pub mod nats;
pub mod service;
pub mod tracker_flags;

use std::{
    fs::{File, TryLockError},
    path::PathBuf,
};

use accelbus_bus::{
    Access, Service,
    credentials::{Credentials, Role},
};
use accelbus_inventory::Authority;
use accelbus_protocol::Caller;
use agent::{Agent, Started};
use agent_flags::AgentFlags;
use anyhow::{Context, anyhow, bail};
use futures_util::future::select_all;
use nats::NatsServer;
use service::Kind;
use tracker_flags::TrackerFlags;

use crate::{broker::DEFAULT_PORT, home::Home, print::note};

/// Whatever has been started is stopped by [`Deployment::stop`], so a start may be cut off.
pub struct Deployment {
    home: Home,
    server: NatsServer,
    services: Vec<(Kind, Service)>,
    agent: Option<Agent>,
    _lock: File,
}

impl Deployment {
    /// Starts the server and writes the credentials. With no `port`, it is the last one used.
    pub async fn open(
        home: Home,
        port: Option<u16>,
        tracker: &TrackerFlags,
    ) -> anyhow::Result<Self> {
        let binary = nats::find_binary()?;
        let lock = File::open(home.folder("")?)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => bail!(
                "another `accelbus up` is running in {}; use that one, stop it, or set ACCELBUS_HOME to another folder",
                home.path().display()
            ),
            locked => locked.with_context(|| format!("cannot lock {}", home.path().display()))?,
        }
        let keys = service::keys(&home)?;
        Authority::open_or_create(&keys)?;
        let last_port = || {
            let credentials = Credentials::read(&home.admin_credentials()).ok()?;
            credentials.server()?.rsplit(':').next()?.parse().ok()
        };
        let port = port.or_else(last_port).unwrap_or(DEFAULT_PORT);
        let server = NatsServer::start(binary, home.folder("nats")?, port, keys).await?;

        let deployment = Self { home, server, services: Vec::new(), agent: None, _lock: lock };
        deployment.save(Role::User(Caller::admin()), deployment.home.admin_credentials())?;
        for kind in Kind::ALL {
            deployment.home.folder(kind.name())?;
            deployment.save(kind.role(), kind.credentials(&deployment.home))?;
        }
        tracker.save(&deployment.home)?;
        Ok(deployment)
    }

    pub fn url(&self) -> String {
        self.server.url()
    }

    /// From the keys as they are now, since the inventory may have revoked some.
    fn issue(&self, role: &Role) -> anyhow::Result<Credentials> {
        Ok(Authority::open(&service::keys(&self.home)?)?.issue(role)?)
    }

    pub fn access(&self, role: &Role) -> anyhow::Result<Access> {
        Ok(Access { server: self.url(), credentials: Some(self.issue(role)?) })
    }

    fn save(&self, role: Role, path: PathBuf) -> anyhow::Result<()> {
        let credentials = self.issue(&role)?.with_server(&self.url());
        credentials.write(&path).with_context(|| format!("cannot write {}", path.display()))
    }

    pub async fn start_service(&mut self, kind: Kind) -> anyhow::Result<()> {
        let service = service::start(
            kind,
            &self.home,
            &self.access(&kind.role())?,
            None,
            &TrackerFlags::default(),
        )
        .await?;
        self.services.push((kind, service));
        Ok(())
    }

    /// Gives a description of the host.
    pub async fn start_agent(&mut self, flags: &AgentFlags) -> anyhow::Result<String> {
        let access = self.access(&Role::Agent(flags.host()?))?;
        let Started { agent, description } =
            agent::start(flags, &self.home, &access, false).await?;
        self.agent = Some(agent);
        Ok(description)
    }

    /// Starts the server again whenever it dies. Resolves if any part cannot go on.
    pub async fn broken(&mut self) -> anyhow::Error {
        let services = async {
            if self.services.is_empty() {
                std::future::pending::<()>().await;
            }
            let (_, index, _) =
                select_all(self.services.iter_mut().map(|(_, service)| Box::pin(service.broken())))
                    .await;
            index
        };
        let agent = async {
            if let Some(agent) = &mut self.agent {
                match agent.broken().await {
                    agent::Error::Removed => {}
                    error => return error,
                }
                note!(
                    "an admin has removed this host, so it runs no jobs until the next `accelbus up`"
                );
                if let Some(agent) = self.agent.take() {
                    let _ = agent.stop().await;
                }
            }
            std::future::pending().await
        };
        tokio::select! {
            error = self.server.supervise() => error,
            index = services => anyhow!("the {} failed", self.services[index].0.name()),
            error = agent => {
                self.agent = None;
                error.into()
            }
        }
    }

    /// Gives the number of jobs that the agent leaves running, if there is an agent.
    pub async fn stop(self) -> Option<usize> {
        let running = match self.agent {
            Some(agent) => agent.stop().await.ok(),
            None => None,
        };
        for (_, service) in self.services.into_iter().rev() {
            service.stop().await;
        }
        self.server.stop().await;
        running
    }
}
