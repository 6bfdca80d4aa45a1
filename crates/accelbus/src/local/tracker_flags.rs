//! The flags of a tracker, which `up` and `serve` share. `up` saves its own, so that a tracker run alone
//! beside it needs none.

use std::{fs, io, path::PathBuf};

use accelbus_process_tracker::Settings;
use accelbus_protocol::amount::Mebibytes;

use super::service::Kind;
use crate::{
    files::{saved, write_secret},
    home::Home,
    typed,
};

const SHARED_PATHS: &str = "shared-paths.json";
const CAPS: &str = "caps.json";

#[derive(Default, clap::Args)]
pub struct TrackerFlags {
    /// A folder that every host has; a job submitted under it may run on any of them
    #[arg(long, env = "ACCELBUS_SHARED_PATH", value_name = "DIR", value_delimiter = ':')]
    shared_path: Vec<PathBuf>,
    /// How many completed jobs to remember [default: 1000000]
    #[arg(long, env = "ACCELBUS_KEEP_JOBS", value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    keep_jobs: Option<u64>,
    /// The most that uploads and copies of outputs may take in the tracker's database [default: 10G]
    #[arg(long, env = "ACCELBUS_KEEP_FILES", value_name = "SIZE", value_parser = typed::size)]
    keep_files: Option<Mebibytes>,
}

impl TrackerFlags {
    /// Each as typed and with its links resolved, which is how a job's folder is usually named.
    fn shared_paths(&self) -> io::Result<Vec<PathBuf>> {
        let typed: Vec<_> =
            self.shared_path.iter().map(std::path::absolute).collect::<Result<_, _>>()?;
        Ok(typed.iter().flat_map(fs::canonicalize).chain(typed.clone()).collect())
    }

    pub fn save(&self, home: &Home) -> anyhow::Result<()> {
        write_secret(&file(home, SHARED_PATHS), &serde_json::to_string(&self.shared_paths()?)?)?;
        write_secret(&file(home, CAPS), &serde_json::to_string(&(self.keep_jobs, self.keep_files))?)
    }

    /// What is not given is as it was saved, or else the default.
    pub fn settings(&self, home: &Home) -> anyhow::Result<Settings> {
        let (keep_jobs, keep_files) = saved(&file(home, CAPS))?;
        let usual = Settings::default();
        Ok(Settings {
            shared_paths: match self.shared_path.is_empty() {
                true => saved(&file(home, SHARED_PATHS))?,
                false => self.shared_paths()?,
            },
            keep_jobs: self.keep_jobs.or(keep_jobs).unwrap_or(usual.keep_jobs),
            keep_files: self.keep_files.or(keep_files).unwrap_or(usual.keep_files),
        })
    }
}

fn file(home: &Home, name: &str) -> PathBuf {
    home.path().join(Kind::Tracker.name()).join(name)
}
