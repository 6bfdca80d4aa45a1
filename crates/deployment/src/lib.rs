//! A deployment on this machine: a private nats-server, the services and an agent.

#[cfg_attr(not(all(feature = "agent", target_os = "linux")), path = "no_agent.rs")]
pub mod agent;
#[cfg_attr(not(all(feature = "agent", target_os = "linux")), path = "no_agent_flags.rs")]
pub mod agent_flags;
#[cfg(all(feature = "agent", target_os = "linux"))]
pub mod agent_settings;
pub mod bundle;
pub mod daily_backups;
pub mod database_flag;
pub mod files;
pub mod heartbeat;
pub mod home;
#[cfg(all(feature = "agent", target_os = "linux"))]
pub mod host_service;
pub mod listen;
pub mod logging;
pub mod logins;
pub mod machine;
pub mod monitor;
pub mod nats;
mod network_disk;
pub mod queues;
pub mod replica;
pub mod services;
mod supervisor;
pub mod tls;
pub mod tracker_flags;
#[cfg(all(feature = "agent", target_os = "linux"))]
pub mod upgrade;
mod watchdog;
pub mod web_flags;

use std::fs::{File, TryLockError};

use accelbus_bus::{
    Access,
    credentials::{Credentials, Role},
    user::DEFAULT_PORT,
};
use accelbus_inventory::Authority;
use accelbus_protocol::{Caller, phrase::counted};
use accelbus_service::published::StartupBuffer;
use agent::{Agent, Started};
use agent_flags::AgentFlags;
use anyhow::{Context, bail};
use database_flag::DatabaseFlag;
use futures_util::future::select_all;
use listen::ListenFlags;
use monitor::Part;
use nats::NatsServer;
use replica::Replica;
use services::Kind;
use tls::Tls;
use tracker_flags::TrackerFlags;
use web_flags::WebFlags;

use crate::{files::write_credentials, home::Home};

/// Flags that cannot work as they were given. The command line exits with its status for bad usage.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UsageError(String);

/// The command with which whoever holds the keys lets the first admin back in.
pub const ADD_FIRST_ADMIN: &str =
    "accelbus user add admin --project admin --with-keys --out admin.creds";

/// For the commands that write the first admin's credential.
pub fn note_if_admin_is_revoked(authority: &Authority) {
    if authority.first_admin_is_revoked() {
        note!(
            "the user `admin` is revoked, so its credential does not work. Another admin can add it again, and so can you, here: `{ADD_FIRST_ADMIN}`"
        );
    }
}

/// A running local deployment. [`Deployment::stop`] stops whatever was started, so a start may be cut off.
pub struct Deployment {
    home: Home,
    server: NatsServer,
    services: Vec<Replica>,
    /// For each service that is yet to start, what holds the requests that are published to it.
    buffers: Vec<(Kind, StartupBuffer)>,
    agent: Option<Agent>,
    _lock: File,
}

impl Deployment {
    /// Starts the server and writes the credentials. With no `port`, it is the last one used. The caller is
    /// to start each of `services` next.
    pub async fn open(
        home: Home,
        port: Option<u16>,
        listen: &ListenFlags,
        tracker: &TrackerFlags,
        services: &[Kind],
    ) -> anyhow::Result<Self> {
        let binary = nats::find_binary()?;
        let lock = lock(&home, "use that one, stop it, or set ACCELBUS_HOME to another folder")?;
        let keys = services::keys(&home)?;
        note_if_admin_is_revoked(&Authority::open_or_create(&keys)?);
        let last = Credentials::read(&home.admin_credentials()).ok();
        let last_port = || last.as_ref()?.server()?.rsplit(':').next()?.parse().ok();
        // Any port will do, but clients that wait for a restart know only the last.
        let is_free = |port: &u16| std::net::TcpListener::bind(("127.0.0.1", *port)).is_ok();
        let port = port.filter(|&port| port > 0 || last_port().filter(is_free).is_none());
        let port = listen.port().or(port).or_else(last_port).unwrap_or(DEFAULT_PORT);
        let tls = listen
            .public_address()
            .map(|public_address| Tls::open(&home, public_address))
            .transpose()?;
        let server = NatsServer::start(binary, home.folder("nats")?, port, keys, tls).await?;
        let authority = Authority::open(&services::keys(&home)?)?;
        let names = services.iter().map(|kind| kind.name());
        let buffers = supervisor::let_users_in(&server, names).await?;
        let buffers = services.iter().copied().zip(buffers).collect();
        match (last.map(|last| last.ca().is_some()), server.ca()) {
            (Some(false), Some(_)) => note!(
                "TLS is now on. Users and hosts whose files were made without it need new ones: run `accelbus user add` and `accelbus host add` again"
            ),
            (Some(true), None) => note!(
                "warning: the last start had --listen and this one has not, so files made with TLS cannot connect"
            ),
            _ => {}
        }
        if let Some(url) = server.public_url() {
            note!("other machines reach this one at {url}; --advertise changes that");
        }

        let issue = |role: &Role| {
            let mut credentials = authority.issue(role)?.with_ca(server.ca());
            if let Some(url) = server.public_url() {
                credentials = credentials.with_public_server(&url);
            }
            anyhow::Ok(credentials.with_server(&server.url()))
        };
        write_credentials(&home.admin_credentials(), &issue(&Role::User(Caller::admin()))?)?;
        services::write_all_credentials(&home, issue)?;
        tracker.remember(&home)?;
        Ok(Self { home, server, services: Vec::new(), buffers, agent: None, _lock: lock })
    }

    pub fn url(&self) -> String {
        self.server.url()
    }

    /// For this process's own use. It can act as the first admin even while that user is revoked.
    pub fn access(&self, role: &Role) -> anyhow::Result<Access> {
        // From the keys as they are now, since the inventory may have revoked some.
        let authority = Authority::open(&services::keys(&self.home)?)?;
        let credentials = match role {
            Role::User(_) => authority.issue_for_key_holder(role)?,
            _ => authority.issue(role)?,
        };
        Ok(Access { server: self.url(), credentials: Some(credentials.with_ca(self.server.ca())) })
    }

    pub async fn start_service(
        &mut self,
        kind: Kind,
        database: &DatabaseFlag,
    ) -> anyhow::Result<()> {
        let access = self.access(&kind.role())?;
        let (tracker, web) = (TrackerFlags::default(), WebFlags::default());
        let replica = Replica::start(kind, &self.home, &access, database, &tracker, &web).await?;
        let leads = *replica.leads().borrow();
        for (_, buffer) in self.buffers.extract_if(.., |(of, _)| *of == kind) {
            buffer.hand_over(leads).await;
        }
        if !leads {
            note!("{}", replica.greeting());
        }
        if let Some(site) = &replica.site {
            note!("the dashboard is at {site}; `accelbus web` prints a link that signs you in");
        }
        self.services.push(replica);
        Ok(())
    }

    /// Starts the agent, and returns a description of its host.
    pub async fn start_agent(&mut self, flags: &AgentFlags) -> anyhow::Result<String> {
        let access = self.access(&Role::Agent(agent::host_name_for_up(flags, &self.home)?))?;
        let Started { agent, description } =
            agent::start(flags, &self.home, &access, false).await?;
        self.agent = Some(agent);
        Ok(description)
    }

    /// The parts that have been started.
    pub fn parts(&self) -> Vec<Part> {
        let agent = self.agent.iter().map(|agent| Part::agent(agent.bus()));
        self.services.iter().map(Replica::part).chain(agent).collect()
    }

    /// Starts the server again whenever it dies. Resolves if any part cannot go on.
    pub async fn broken(&mut self) -> anyhow::Error {
        let parts: Vec<_> = self.services.iter().map(Replica::part).collect();
        let services = async {
            if self.services.is_empty() {
                std::future::pending::<()>().await;
            }
            select_all(self.services.iter_mut().map(|replica| Box::pin(replica.run()))).await.0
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
            Err(error) = supervisor::supervise(&mut self.server, &parts) => error,
            error = services => error,
            error = agent => {
                self.agent = None;
                error.into()
            }
        }
    }

    /// Gives the number of jobs that the agent leaves running, if there is an agent.
    pub async fn stop(mut self) -> Option<usize> {
        let running = match self.agent {
            Some(agent) => agent.stop().await.ok(),
            None => None,
        };
        // The server stops first, so that it accepts no request that the services will not carry out.
        let parts: Vec<_> = self.services.iter().map(Replica::part).collect();
        supervisor::stop(&mut self.server, &parts).await;
        for mut replica in self.services.into_iter().rev() {
            replica.stop().await;
        }
        running
    }
}

/// Locks the home. `up` holds this lock for as long as it runs, and `advice` says what to do if it does.
pub fn lock(home: &Home, advice: &str) -> anyhow::Result<File> {
    let lock = File::open(home.folder("")?)?;
    match lock.try_lock() {
        Err(TryLockError::WouldBlock) => {
            bail!("another `accelbus up` is running in {}; {advice}", home.path().display())
        }
        locked => locked.with_context(|| format!("cannot lock {}", home.path().display()))?,
    }
    Ok(lock)
}

/// The message that says which jobs a stopping agent leaves running.
pub fn farewell(running: Option<usize>, command: &str) -> String {
    match running {
        Some(0) => "stopped; no job was running on this host".into(),
        Some(1) => {
            format!("stopped; 1 running job goes on, and the next `accelbus {command}` adopts it")
        }
        Some(jobs) => format!(
            "stopped; {} go on, and the next `accelbus {command}` adopts them",
            counted(jobs, "running job")
        ),
        None => "stopped; running jobs go on".into(),
    }
}
