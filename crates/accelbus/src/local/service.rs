//! Starts one service, under `up` or alone.

use std::path::PathBuf;

use accelbus_bus::{Access, Bus, Service, credentials::Role};
use accelbus_inventory::Authority;

use super::tracker_flags::TrackerFlags;
use crate::home::Home;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Kind {
    Inventory,
    #[value(alias = "process-tracker")]
    Tracker,
    Mapper,
}

impl Kind {
    /// Each after those that it follows.
    pub const ALL: [Self; 3] = [Self::Inventory, Self::Tracker, Self::Mapper];

    pub fn name(self) -> &'static str {
        match self {
            Self::Inventory => "inventory",
            Self::Tracker => "tracker",
            Self::Mapper => "mapper",
        }
    }

    pub fn role(self) -> Role {
        Role::Service(self.name().into())
    }

    pub fn credentials(self, home: &Home) -> PathBuf {
        home.path().join(self.name()).join("service.creds")
    }
}

pub fn keys(home: &Home) -> anyhow::Result<PathBuf> {
    Ok(home.folder(Kind::Inventory.name())?.join("keys.json"))
}

/// What is not given comes from the local deployment.
pub async fn start(
    kind: Kind,
    home: &Home,
    access: &Access,
    database: Option<PathBuf>,
    tracker: &TrackerFlags,
) -> anyhow::Result<Service> {
    let bus = Bus::connect_patiently(access, &kind.role()).await?;
    let local = || anyhow::Ok(home.folder(kind.name())?.join(format!("{}.db", kind.name())));
    Ok(match kind {
        Kind::Inventory => {
            let keys = Some(keys(home)?).filter(|keys| keys.exists());
            let authority = keys.map(|keys| Authority::open(&keys)).transpose()?;
            accelbus_inventory::start(bus, &database.map_or_else(local, Ok)?, authority).await?
        }
        Kind::Tracker => {
            accelbus_process_tracker::start(
                bus,
                &database.map_or_else(local, Ok)?,
                tracker.settings(home)?,
            )
            .await?
        }
        Kind::Mapper => accelbus_mapper::start(bus, home.path().join("mapper/prices")).await?,
    })
}
