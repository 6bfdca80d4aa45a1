//! The five services, and where each keeps its files in a home.

use std::path::PathBuf;

use accelbus_bus::credentials::{Credentials, Role};

use crate::{files::write_credentials, home::Home};

/// One of the five services.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Kind {
    Inventory,
    #[value(alias = "process-tracker")]
    Tracker,
    Mapper,
    Renter,
    Web,
}

impl Kind {
    /// All services, each after those whose feeds it follows.
    pub const ALL: [Self; 5] =
        [Self::Inventory, Self::Tracker, Self::Mapper, Self::Renter, Self::Web];

    pub fn name(self) -> &'static str {
        match self {
            Self::Inventory => "inventory",
            Self::Tracker => "tracker",
            Self::Mapper => "mapper",
            Self::Renter => "renter",
            Self::Web => "web",
        }
    }

    pub fn role(self) -> Role {
        Role::Service(self.name().into())
    }

    pub fn credentials(self, home: &Home) -> PathBuf {
        home.path().join(self.name()).join("service.creds")
    }
}

/// Writes each service's credential into that service's folder.
pub fn write_all_credentials(
    home: &Home,
    issue: impl Fn(&Role) -> anyhow::Result<Credentials>,
) -> anyhow::Result<()> {
    for kind in Kind::ALL {
        home.folder(kind.name())?;
        write_credentials(&kind.credentials(home), &issue(&kind.role())?)?;
    }
    Ok(())
}

pub fn keys(home: &Home) -> anyhow::Result<PathBuf> {
    home.folder(Kind::Inventory.name())?;
    Ok(keys_in(home))
}

pub fn keys_in(home: &Home) -> PathBuf {
    home.path().join(Kind::Inventory.name()).join("keys.json")
}

pub fn prices_in(home: &Home) -> PathBuf {
    home.path().join("mapper/prices")
}
