//! The backups that `up` takes by itself.
//!
//! Each is made by a process of its own, so that neither its time nor its memory is the broker's.

use std::{
    convert::Infallible,
    fs,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use accelbus_input::typed;
use anyhow::{Context, ensure};
use jiff::Timestamp;
use tokio::{process::Command, time};

use crate::home::{HOME_VARIABLE, Home};

const FOLDER: &str = "backups";
const PREFIX: &str = "records-";
/// How long after a start the first backup is made, if one is due, and how often the clock is looked at.
const CHECK_INTERVAL: Duration = Duration::from_secs(60);
const RETRY_AFTER: Duration = Duration::from_secs(3600);
/// A backup must not be what fills the broker's disk.
const LEAST_FREE_BYTES: u64 = 1 << 30;

#[derive(clap::Args)]
pub struct BackupFlags {
    /// How often to back up the records, into backups/ in ACCELBUS_HOME
    #[arg(long, env = "ACCELBUS_BACKUP_EVERY", value_name = "DURATION", default_value = "1d", value_parser = interval)]
    backup_every: Duration,
    /// How many of those backups to keep; 0 takes none
    #[arg(long, env = "ACCELBUS_KEEP_BACKUPS", value_name = "N", default_value_t = 5)]
    keep_backups: usize,
}

fn interval(text: &str) -> Result<Duration, String> {
    match typed::duration(text)? {
        every if every >= Duration::from_secs(1) => Ok(every),
        _ => Err("must be 1s or more; --keep-backups 0 takes none".into()),
    }
}

/// The backups in `folder`, the oldest first.
fn backups_in(folder: &Path) -> Vec<PathBuf> {
    let files = fs::read_dir(folder).into_iter().flatten().flatten();
    let own =
        files.filter(|file| file.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes()));
    let mut backups = Vec::from_iter(own.map(|file| file.path()));
    backups.sort();
    backups
}

impl BackupFlags {
    /// Takes a backup whenever the last one is old enough.
    pub async fn keep_backing_up(&self, home: &Home) -> Infallible {
        let check_interval = CHECK_INTERVAL.min(self.backup_every / 4);
        loop {
            time::sleep(check_interval).await;
            // A backup has no age if the clock has been set back since.
            let age = |file: PathBuf| file.metadata().ok()?.modified().ok()?.elapsed().ok();
            let age = backups_in(&home.path().join(FOLDER)).into_iter().filter_map(age).min();
            if self.keep_backups > 0
                && age.is_none_or(|age| age >= self.backup_every)
                && let Err(error) = self.back_up(home).await
            {
                tracing::warn!("cannot take the daily backup: {error:#}");
                time::sleep(RETRY_AFTER.min(self.backup_every)).await;
            }
        }
    }

    async fn back_up(&self, home: &Home) -> anyhow::Result<()> {
        let folder = home.folder(FOLDER)?;
        // A backup that was cut off leaves its working folder.
        for entry in fs::read_dir(&folder)?.flatten() {
            if entry.file_name().as_encoded_bytes().starts_with(b".backup-") {
                fs::remove_dir_all(entry.path())?;
            }
        }
        let databases = walkdir::WalkDir::new(home.path()).max_depth(2).into_iter().flatten();
        let databases =
            databases.filter(|file| file.path().extension().is_some_and(|it| it == "db"));
        let size: u64 = databases.filter_map(|file| Some(file.metadata().ok()?.len())).sum();
        let free = accelbus_files::disk_space(&folder).map_or(u64::MAX, |disk| disk.free_bytes);
        ensure!(free > LEAST_FREE_BYTES + 2 * size, "the disk of {} is too full", folder.display());

        let file = folder.join(format!("{PREFIX}{}.tgz", Timestamp::now().strftime("%F-%H%M%S")));
        // After an upgrade the program's path leads to the next release, which must not touch these records.
        let program = if cfg!(target_os = "linux") {
            "/proc/self/exe".into()
        } else {
            std::env::current_exe()?
        };
        let mut command = Command::new::<PathBuf>(program);
        command
            .args(["backup", "--records-only", "--force"])
            .arg(&file)
            .env(HOME_VARIABLE, home.path());
        let ran = command.stdin(Stdio::null()).kill_on_drop(true).output().await;
        let ran = ran.context("cannot start `accelbus backup`")?;
        ensure!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr).trim());
        tracing::info!("backed up the records to {}", file.display());

        // The new one stays even if the clock has been set back.
        let mut older = backups_in(&folder);
        older.retain(|other| *other != file);
        for surplus in older.iter().rev().skip(self.keep_backups - 1) {
            fs::remove_file(surplus)?;
        }
        Ok(())
    }
}
