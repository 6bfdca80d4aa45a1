//! Starts one service, under `up` or alone.

use std::{fs, io, path::PathBuf};

use accelbus_bus::{
    Access, Bus, Service,
    credentials::{Role, write_secret},
};
use accelbus_inventory::Authority;
use anyhow::Context;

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

#[derive(clap::Args)]
pub struct SharedPaths {
    /// A folder that every host has; a job submitted under it may run on any of them
    #[arg(
        long = "shared-path",
        env = "ACCELBUS_SHARED_PATH",
        value_name = "DIR",
        value_delimiter = ':'
    )]
    paths: Vec<PathBuf>,
}

impl SharedPaths {
    /// Each as typed and with its links resolved, which is how a job's folder is usually named.
    pub fn absolute(&self) -> io::Result<Vec<PathBuf>> {
        let typed: Vec<_> = self.paths.iter().map(std::path::absolute).collect::<Result<_, _>>()?;
        Ok(typed.iter().flat_map(fs::canonicalize).chain(typed.clone()).collect())
    }
}

pub fn keys(home: &Home) -> anyhow::Result<PathBuf> {
    Ok(home.folder(Kind::Inventory.name())?.join("keys.json"))
}

fn shared_paths_file(home: &Home) -> PathBuf {
    home.path().join(Kind::Tracker.name()).join("shared-paths.json")
}

/// So that a tracker run alone beside `up` needs no flags.
pub fn save_shared_paths(home: &Home, paths: &[PathBuf]) -> anyhow::Result<()> {
    Ok(write_secret(&shared_paths_file(home), &serde_json::to_vec(paths)?)?)
}

/// What is not given comes from the local deployment.
pub async fn start(
    kind: Kind,
    home: &Home,
    access: &Access,
    database: Option<PathBuf>,
    mut shared_paths: Vec<PathBuf>,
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
            let file = shared_paths_file(home);
            if shared_paths.is_empty() && file.exists() {
                let saved = serde_json::from_slice(&fs::read(&file)?);
                shared_paths = saved.with_context(|| format!("cannot read {}", file.display()))?;
            }
            accelbus_process_tracker::start(bus, &database.map_or_else(local, Ok)?, shared_paths)
                .await?
        }
        Kind::Mapper => accelbus_mapper::start(bus, home.path().join("mapper/prices")).await?,
    })
}
