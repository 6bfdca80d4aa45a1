//! Where the services keep their records.
//!
//! A local deployment remembers its PostgreSQL, since a start on its old SQLite files, for want of a flag,
//! would give out old ids again.

use std::path::PathBuf;

use accelbus_store::{Location, outbox};
use anyhow::ensure;

use crate::{
    UsageError,
    files::{text_if_any, write_secret},
    home::Home,
    network_disk,
    services::Kind,
};

/// As the flag's value, it stands for the local deployment's files.
const LOCAL: &str = "sqlite";

#[derive(Default, clap::Args)]
pub struct DatabaseFlag {
    /// postgres://USER@HOST/NAME; `sqlite` for the files in ACCELBUS_HOME; or for one service, sqlite://PATH [default: the last that `up` used]
    #[arg(long, env = "ACCELBUS_DATABASE", value_name = "URL", hide_env_values = true)]
    database: Option<String>,
}

fn saved_in(home: &Home) -> PathBuf {
    home.path().join("database-url")
}

impl DatabaseFlag {
    /// `None` for the local files.
    fn named(&self, home: &Home) -> anyhow::Result<Option<Location>> {
        let url = match &self.database {
            Some(url) => url.clone(),
            None => text_if_any(&saved_in(home))?.unwrap_or(LOCAL.into()),
        };
        let location = Some(url.trim()).filter(|url| *url != LOCAL).map(str::parse).transpose();
        Ok(location.map_err(|complaint| UsageError(format!("--database {complaint}")))?)
    }

    pub fn location(&self, home: &Home, kind: Kind) -> anyhow::Result<Location> {
        let local =
            || Ok(Location::Sqlite(home.folder(kind.name())?.join(format!("{}.db", kind.name()))));
        self.named(home)?.map_or_else(local, Ok)
    }

    /// Refuses SQLite files on a network file system.
    pub fn check_is_on_a_local_disk(&self, home: &Home) -> anyhow::Result<()> {
        match self.named(home)? {
            None => network_disk::refuse(home.path()),
            Some(Location::Sqlite(file)) => network_disk::refuse(&std::path::absolute(file)?),
            Some(Location::Postgres(_)) => Ok(()),
        }
    }

    /// Refuses a database other than the one with this deployment's records. A tracker there would stop
    /// every running job, and give out old ids again.
    pub async fn check_is_no_switch(&self, home: &Home, kind: Kind) -> anyhow::Result<()> {
        let (old, new) = (Self::default().location(home, kind)?, self.location(home, kind)?);
        let is_one_services_file = matches!(self.named(home)?, Some(Location::Sqlite(_)));
        if old == new || is_one_services_file {
            return Ok(());
        }
        let generation = async |location| {
            anyhow::Ok(outbox::head_at(location, kind.name()).await?.map(|head| head.generation))
        };
        let is_the_same = match generation(&old).await {
            Ok(None) => true,
            Ok(known) => generation(&new).await? == known,
            // The server may have a new address or password.
            Err(_) => matches!(new, Location::Postgres(_)) && generation(&new).await?.is_some(),
        };
        ensure!(
            is_the_same,
            "the {}'s records are in {old}, not in {new}; move them with `accelbus backup` and \
             `accelbus restore --database`, or start afresh in another ACCELBUS_HOME",
            kind.name()
        );
        Ok(())
    }

    /// For a command about all services, which one file cannot serve. Gives PostgreSQL's URL, if it is that.
    pub fn for_all(&self, home: &Home) -> anyhow::Result<Option<String>> {
        match self.named(home)? {
            Some(Location::Sqlite(_)) => {
                let message = format!(
                    "--database must be postgres://... or `{LOCAL}` here, since each service has a file of its own"
                );
                Err(UsageError(message).into())
            }
            Some(Location::Postgres(url)) => Ok(Some(url)),
            None => Ok(None),
        }
    }

    pub fn describe(&self, home: &Home) -> anyhow::Result<String> {
        let local = || format!("the SQLite files in {}", home.path().display());
        Ok(self.named(home)?.map_or_else(local, |location| location.to_string()))
    }

    pub fn remember(&self, home: &Home) -> anyhow::Result<()> {
        let url = self.for_all(home)?;
        if url.is_some() || saved_in(home).exists() {
            write_secret(&saved_in(home), url.as_deref().unwrap_or(LOCAL))?;
        }
        Ok(())
    }
}
