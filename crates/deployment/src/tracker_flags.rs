//! The flags of a tracker, which `up` and `serve` share.
//!
//! The deployment remembers each one that it is given, because a restart that forgot a retention limit
//! would delete users' files. A tracker that is run alone beside `up` therefore needs no flags.

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use accelbus_input::typed;
use accelbus_process_tracker::{FileLocation, Settings, default_files};
use accelbus_protocol::{
    amount::Mebibytes,
    phrase::{counted, listed, span},
};
use accelbus_store::Location;
use serde::{Deserialize, Serialize};

use crate::{
    UsageError,
    files::{saved, write_secret},
    home::Home,
    services::Kind,
};

/// The value of `--shared-path` that forgets the remembered folders.
const NO_SHARED_PATH: &str = "none";
/// Agents report every 3 s, so a shorter timeout would take healthy hosts offline.
const SHORTEST_HOST_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Default, clap::Args)]
pub struct TrackerFlags {
    /// A folder that every host has, or `none`; a job submitted under it may run on any host [remembered]
    #[arg(long, env = "ACCELBUS_SHARED_PATH", value_name = "DIR", value_delimiter = ':')]
    shared_path: Vec<PathBuf>,
    /// How many completed jobs to keep [remembered; default: 1000000]
    #[arg(long, env = "ACCELBUS_KEEP_JOBS", value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    keep_jobs: Option<u64>,
    #[command(flatten)]
    files: FilesFlag,
    /// The most that spare copies of results, and uploads that no job needs, may take in the file store [remembered; default: 10G]
    #[arg(long, env = "ACCELBUS_KEEP_FILES", value_name = "SIZE", value_parser = typed::size)]
    keep_files: Option<Mebibytes>,
    /// Delete a job's results this long after it completes, last copies too; or `forever` [remembered; default: forever]
    #[arg(long, env = "ACCELBUS_KEEP_OUTPUTS", value_name = "DURATION", value_parser = retention)]
    keep_outputs: Option<Retention>,
    /// How often the results of a running job are saved, on a rented machine or with --rerun-when-lost [remembered; default: 2m]
    #[arg(long, env = "ACCELBUS_SAVE_EVERY", value_name = "DURATION", value_parser = interval)]
    save_every: Option<Duration>,
    /// How long a host may be silent before it counts as offline [remembered; default: 30s]
    #[arg(long, env = "ACCELBUS_HOST_TIMEOUT", value_name = "DURATION", value_parser = host_timeout)]
    host_timeout: Option<Duration>,
}

/// Where the tracker keeps uploads and results.
#[derive(Default, clap::Args)]
pub struct FilesFlag {
    /// The file store: a folder, or s3://BUCKET/PREFIX [remembered; default: a folder beside the tracker's database]
    #[arg(long, env = "ACCELBUS_FILES", value_name = "URL", hide_env_values = true)]
    files: Option<String>,
}

impl FilesFlag {
    /// Parsed here, since clap's own error would repeat a URL that may hold a password.
    fn named(&self) -> Result<Option<FileLocation>, UsageError> {
        let location = self.files.as_deref().map(str::parse).transpose();
        location.map_err(|complaint| UsageError(format!("--files {complaint}")))
    }

    /// The store that the flag names, or else the first that one of `remembering` remembers, or else the default.
    pub fn location(
        &self,
        remembering: &[&Home],
        home: &Home,
        database: &Location,
    ) -> anyhow::Result<FileLocation> {
        let mut location = self.named()?;
        for home in remembering {
            location = location.or(Remembered::read(home)?.files);
        }
        Ok(location.unwrap_or_else(|| default_store(home, database)))
    }

    /// Saves the flag's value, if it was given.
    pub fn remember(self, home: &Home) -> anyhow::Result<()> {
        TrackerFlags { files: self, ..TrackerFlags::default() }.remember(home).map(drop)
    }
}

/// A tracker on PostgreSQL has its store where its SQLite file would be.
pub fn default_store(home: &Home, database: &Location) -> FileLocation {
    let in_home = || FileLocation::Folder(home.path().join(Kind::Tracker.name()).join("files"));
    default_files(database).unwrap_or_else(in_home)
}

/// For how long results are kept. `None` is until they are cleaned.
#[derive(Clone, Copy)]
struct Retention(Option<Duration>);

fn retention(text: &str) -> Result<Retention, String> {
    if ["forever", "none"].iter().any(|word| text.eq_ignore_ascii_case(word)) {
        return Ok(Retention(None));
    }
    // Many programs take 0 to mean no limit, and here it would delete everything.
    let span = interval(text).map_err(|fault| {
        format!("{fault}. To keep results until they are cleaned, give `forever`")
    })?;
    Ok(Retention(Some(span)))
}

fn interval(text: &str) -> Result<Duration, String> {
    Some(typed::duration(text)?)
        .filter(|span| span.as_secs() > 0)
        .ok_or("it must be 1s or more".into())
}

fn host_timeout(text: &str) -> Result<Duration, String> {
    let timeout = typed::duration(text)?;
    if timeout < SHORTEST_HOST_TIMEOUT {
        return Err(format!("it must be {} or more", span(SHORTEST_HOST_TIMEOUT)));
    }
    Ok(timeout)
}

/// The content of the settings file. A setting that was never given is absent, and follows the default.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Remembered {
    shared_paths: Vec<PathBuf>,
    keep_jobs: Option<u64>,
    keep_files_mib: Option<Mebibytes>,
    host_timeout_ms: Option<u64>,
    files: Option<FileLocation>,
    keep_outputs_ms: Option<u64>,
    save_every_ms: Option<u64>,
}

impl Remembered {
    fn read(home: &Home) -> anyhow::Result<Self> {
        let file = settings_file(home);
        if file.exists() {
            return saved(&file);
        }
        // Version 0.1.0 stored these settings in two files.
        let shared_paths = saved(&file.with_file_name("shared-paths.json"))?;
        let (keep_jobs, keep_files_mib) = saved(&file.with_file_name("caps.json"))?;
        Ok(Self { shared_paths, keep_jobs, keep_files_mib, ..Self::default() })
    }

    fn write(&self, home: &Home) -> anyhow::Result<()> {
        home.folder(Kind::Tracker.name())?;
        write_secret(&settings_file(home), &serde_json::to_string_pretty(self)?)
    }
}

impl TrackerFlags {
    /// Saves the flags that were given over the remembered ones, and gives the result.
    pub fn remember(&self, home: &Home) -> anyhow::Result<Settings> {
        let before = Remembered::read(home)?;
        let ms = |span: Duration| span.as_millis() as u64;
        let now = Remembered {
            shared_paths: self.shared_paths()?.unwrap_or_else(|| before.shared_paths.clone()),
            keep_jobs: self.keep_jobs.or(before.keep_jobs),
            keep_files_mib: self.keep_files.or(before.keep_files_mib),
            host_timeout_ms: self.host_timeout.map(ms).or(before.host_timeout_ms),
            files: self.files.named()?.or_else(|| before.files.clone()),
            keep_outputs_ms: self.keep_outputs.map_or(before.keep_outputs_ms, |it| it.0.map(ms)),
            save_every_ms: self.save_every.map(ms).or(before.save_every_ms),
        };
        if now != before || (now != Remembered::default() && !settings_file(home).exists()) {
            now.write(home)?;
        }
        let default = Settings::default();
        Ok(Settings {
            shared_paths: now.shared_paths,
            keep_jobs: now.keep_jobs.unwrap_or(default.keep_jobs),
            keep_files: now.keep_files_mib.unwrap_or(default.keep_files),
            files: now.files,
            keep_outputs: now.keep_outputs_ms.map(Duration::from_millis),
            save_every: now.save_every_ms.map_or(default.save_every, Duration::from_millis),
            host_timeout: now.host_timeout_ms.map_or(default.host_timeout, Duration::from_millis),
        })
    }

    /// Gives each folder as it was typed and with its links resolved, which is how a job's folder is
    /// usually named. `None` means that the flag was not given.
    fn shared_paths(&self) -> io::Result<Option<Vec<PathBuf>>> {
        if self.shared_path.is_empty() {
            return Ok(None);
        }
        let mut paths = Vec::new();
        for typed in self.shared_path.iter().filter(|path| *path != Path::new(NO_SHARED_PATH)) {
            let absolute = std::path::absolute(typed)?;
            let resolved = fs::canonicalize(&absolute).ok().filter(|path| *path != absolute);
            paths.push(absolute);
            paths.extend(resolved);
        }
        Ok(Some(paths))
    }
}

/// For a backup or a restore. If `from` remembers nothing, `to` keeps what it has.
pub fn copy_settings(from: &Home, to: &Home) -> anyhow::Result<()> {
    let mut settings = Remembered::read(from)?;
    if settings == Remembered::default() {
        return Ok(());
    }
    settings.files = settings.files.or(Remembered::read(to)?.files);
    settings.write(to)
}

fn settings_file(home: &Home) -> PathBuf {
    home.path().join(Kind::Tracker.name()).join("settings.json")
}

/// Says which settings the tracker uses, or nothing if all are the defaults.
pub fn describe(settings: &Settings) -> Option<String> {
    if *settings == Settings::default() {
        return None;
    }
    let shared = match settings.shared_paths.as_slice() {
        [] => "no folder is shared".into(),
        paths => format!("every host has {}", listed(paths.iter().map(|it| it.display()), "and")),
    };
    let place = settings.files.as_ref().map(|files| format!(" in {files}")).unwrap_or_default();
    let results =
        settings.keep_outputs.map(|keep| format!("; results are deleted after {}", span(keep)));
    Some(format!(
        "the tracker keeps {} and {} of spare files{place}{}; a host is offline after {} of silence; {shared}",
        counted(settings.keep_jobs, "completed job"),
        settings.keep_files,
        results.unwrap_or_default(),
        span(settings.host_timeout),
    ))
}
