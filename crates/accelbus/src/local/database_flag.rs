//! Where the services keep their records.
//!
//! A local deployment remembers its PostgreSQL, since a start on its old SQLite files, for want of a flag,
//! would give out old ids again.

use std::{fs, io, path::PathBuf};

use accelbus_bus::credentials::write_secret;
use accelbus_store::Location;
use anyhow::Context;

use super::service::Kind;
use crate::{
    exit::{Exit, USAGE},
    home::Home,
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
        let url = match (&self.database, fs::read_to_string(saved_in(home))) {
            (Some(url), _) => url.clone(),
            (None, Err(error)) if error.kind() == io::ErrorKind::NotFound => LOCAL.into(),
            (None, saved) => {
                saved.with_context(|| format!("cannot read {}", saved_in(home).display()))?
            }
        };
        let location = Some(url.trim()).filter(|url| *url != LOCAL).map(str::parse).transpose();
        Ok(location.map_err(|complaint| Exit(USAGE, format!("--database {complaint}")))?)
    }

    pub fn location(&self, home: &Home, kind: Kind) -> anyhow::Result<Location> {
        let local =
            || Ok(Location::Sqlite(home.folder(kind.name())?.join(format!("{}.db", kind.name()))));
        self.named(home)?.map_or_else(local, Ok)
    }

    /// For a command about all services, which one file cannot serve. Gives PostgreSQL's URL, if it is that.
    pub fn for_all(&self, home: &Home) -> anyhow::Result<Option<String>> {
        match self.named(home)? {
            Some(Location::Sqlite(_)) => {
                let message = format!(
                    "--database must be postgres://... or `{LOCAL}` here, since each service has a file of its own"
                );
                Err(Exit(USAGE, message).into())
            }
            Some(Location::Postgres(url)) => Ok(Some(url)),
            None => Ok(None),
        }
    }

    pub fn remember(&self, home: &Home) -> anyhow::Result<()> {
        let url = self.for_all(home)?;
        if url.is_some() || saved_in(home).exists() {
            write_secret(&saved_in(home), url.as_deref().unwrap_or(LOCAL).as_bytes())?;
        }
        Ok(())
    }
}
