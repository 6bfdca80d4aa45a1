//! Runs one copy of a service, under `up` or alone.

use std::time::Duration;

use accelbus_bus::{Access, Bus};
use accelbus_inventory::Authority;
use accelbus_process_tracker::Settings;
use accelbus_protocol::Error;
use accelbus_service::{End, Probe, Service, Term, probe, vacancy};
use accelbus_store::{Location, ServiceError, outbox};
use anyhow::anyhow;
use tokio::{
    sync::watch,
    time::{self, Instant},
};

use crate::{
    database_flag::DatabaseFlag,
    home::Home,
    monitor::Part,
    note,
    services::{Kind, keys_in, prices_in},
    tracker_flags::{self, TrackerFlags},
    web_flags::{self, WebFlags},
};

/// How long a leader may be silent before a standby takes over.
const TAKEOVER_TIMEOUT: Duration = Duration::from_secs(4);
const RETRY: Duration = Duration::from_millis(500);

/// One copy of a service: its leader, or a standby that waits to be.
pub struct Replica {
    pub kind: Kind,
    pub bus: Bus,
    home: Home,
    /// The mapper has none.
    database: Option<Location>,
    settings: Settings,
    web: accelbus_web::Settings,
    /// The dashboard's address, once this copy has served it.
    pub site: Option<accelbus_web::BaseUrl>,
    service: Option<Service>,
    leads: watch::Sender<bool>,
}

impl Replica {
    /// Waits for the server and the database, and returns once it leads or has found a leader. What is
    /// not given comes from the local deployment.
    pub async fn start(
        kind: Kind,
        home: &Home,
        access: &Access,
        database: &DatabaseFlag,
        tracker: &TrackerFlags,
        web: &WebFlags,
    ) -> anyhow::Result<Self> {
        let database = if kind == Kind::Mapper {
            None
        } else {
            database.check_is_on_a_local_disk(home)?;
            database.check_is_no_switch(home, kind).await?;
            Some(database.location(home, kind)?)
        };
        let settings =
            if kind == Kind::Tracker { tracker.remember(home)? } else { Settings::default() };
        if let Some(description) = tracker_flags::describe(&settings) {
            note!("{description}");
        }
        let web = if kind == Kind::Web { web.settings(home)? } else { Default::default() };
        let bus = Bus::connect_patiently(access, &kind.role()).await?;
        let mut replica = Self {
            kind,
            bus,
            home: home.clone(),
            database,
            settings,
            web,
            site: None,
            service: None,
            leads: watch::Sender::new(false),
        };
        replica.decide().await?;
        Ok(replica)
    }

    /// Whether it leads, from now on.
    pub fn leads(&self) -> watch::Receiver<bool> {
        self.leads.subscribe()
    }

    /// Says that it is ready, or that it is a standby.
    pub fn greeting(&self) -> String {
        match (*self.leads.borrow(), &self.site) {
            (true, Some(site)) => format!("the dashboard is ready at {site}"),
            (true, None) => format!("the {} is ready", self.kind.name()),
            (false, _) => {
                format!("another {} leads, and this one is its standby", self.kind.name())
            }
        }
    }

    pub fn part(&self) -> Part {
        Part { name: self.kind.name(), bus: self.bus.clone(), leads: Some(self.leads()) }
    }

    /// Takes over and steps down as often as it comes to that. Resolves if it cannot go on.
    pub async fn run(&mut self) -> anyhow::Error {
        let (name, mut timeout) = (self.kind.name(), TAKEOVER_TIMEOUT);
        loop {
            if let Some(service) = &mut self.service {
                let since = Instant::now();
                if service.ended().await == End::Failed {
                    return anyhow!("the {name} failed");
                }
                note!("another {name} has taken over, and this one is a standby again");
                self.stop().await;
                // Two that each take long to load must not take over from each other for ever.
                timeout =
                    if since.elapsed() < TAKEOVER_TIMEOUT { 2 * timeout } else { TAKEOVER_TIMEOUT };
            }
            vacancy(&self.bus, name, timeout).await;
            match self.decide().await {
                Ok(()) if self.service.is_some() => {
                    note!("the {name} has taken over, and is ready")
                }
                Ok(()) => {}
                Err(error) => return error,
            }
        }
    }

    pub async fn stop(&mut self) {
        self.leads.send_replace(false);
        if let Some(service) = self.service.take() {
            service.stop().await;
        }
    }

    async fn decide(&mut self) -> anyhow::Result<()> {
        let mut has_said = false;
        loop {
            let decided = match probe(&self.bus, self.kind.name()).await {
                Probe::Leader(leader) => self.check_database(leader.term).await,
                Probe::Silent => self.succeed().await,
                Probe::Absent => self.lead().await,
                Probe::Unknown => {
                    Err(Error::unavailable("the connection to the broker is down").into())
                }
            };
            match decided {
                Err(error) if error.is_transient() => {
                    if !std::mem::replace(&mut has_said, true) {
                        note!("the {} waits: {error}", self.kind.name());
                    }
                    time::sleep(RETRY).await;
                }
                decided => return Ok(decided?),
            }
        }
    }

    /// Refuses a standby on another database than its leader's. It would know no job, and stop them all.
    async fn check_database(&self, leader: Term) -> Result<(), ServiceError> {
        let (Some(location), name) = (&self.database, self.kind.name()) else { return Ok(()) };
        if outbox::head_at(location, name).await?.map(|head| head.generation) == leader.generation {
            return Ok(());
        }
        let message = format!(
            "another {name} is running, and not on {location}; a standby needs its leader's --database"
        );
        Err(Error::invalid(message).into())
    }

    /// Takes over from a silent leader, unless this copy's database is empty and so cannot be the leader's.
    async fn succeed(&mut self) -> Result<(), ServiceError> {
        let name = self.kind.name();
        if let Some(location) = &self.database
            && outbox::head_at(location, name).await?.is_none()
        {
            let message = format!("another {name} seems to be running, and {location} is empty");
            return Err(Error::unavailable(message).into());
        }
        self.lead().await
    }

    async fn lead(&mut self) -> Result<(), ServiceError> {
        let bus = self.bus.clone();
        let service = match (self.kind, self.database.clone()) {
            (Kind::Inventory, Some(database)) => {
                // Read now, since the last leader may have revoked some.
                let keys = Some(keys_in(&self.home)).filter(|keys| keys.exists());
                let authority = keys.map(|keys| Authority::open(&keys)).transpose();
                accelbus_inventory::start(bus, database, authority.map_err(Error::internal)?)
                    .await?
            }
            (Kind::Tracker, Some(database)) => {
                let mut settings = self.settings.clone();
                settings
                    .files
                    .get_or_insert_with(|| tracker_flags::default_store(&self.home, &database));
                accelbus_process_tracker::start(bus, database, settings).await?
            }
            (Kind::Renter, Some(database)) => {
                accelbus_renter::start(bus, database, self.home.path().join(self.kind.name()))
                    .await?
            }
            (Kind::Web, Some(database)) => {
                let started = accelbus_web::start(bus, database, &self.web).await?;
                web_flags::remember_port(&self.home, started.port);
                self.site = Some(started.site);
                started.service
            }
            _ => accelbus_mapper::start(bus, prices_in(&self.home)).await?,
        };
        self.service = Some(service);
        self.leads.send_replace(true);
        Ok(())
    }
}
