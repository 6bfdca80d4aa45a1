//! Keeps track of the `run` commands that are reading their jobs' logs.
//!
//! Each such job has a *bookmark*: a file that says how far its reader has got. While the file exists,
//! the keeper deletes no unread part of the logs, and the cleaner leaves them alone. The keeper makes
//! the file, and the agent updates it, and deletes it once the reader is done or has fallen silent.
//! It is a file so that it outlasts a restart of the agent, and the job's end.

use std::{
    collections::HashMap,
    fs::{self, File},
    io,
    os::unix::fs::FileExt,
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use accelbus_bus::Bus;
use accelbus_protocol::{
    HostName,
    api::{
        agent::{Offsets, Survey, SurveyRequest},
        tracker::LogPosition,
    },
    job::JobId,
};
use serde::{Deserialize, Serialize};

use crate::Folder;

/// How many times within the timeout the readers' silence is checked.
const CHECKS_PER_TIMEOUT: u32 = 10;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bookmark(pub PathBuf);

impl Bookmark {
    /// Makes the file if there is none. An empty one means that nothing has been read.
    pub fn create(&self) -> io::Result<File> {
        File::options().write(true).create(true).truncate(false).open(&self.0)
    }

    /// Returns `None` if the job has no reader any more.
    pub fn read(&self) -> Option<Offsets> {
        let content = match fs::read(&self.0) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return None,
            content => content.unwrap_or_default(),
        };
        // The offsets are stored twice, since a read that overlaps a write may see half of each.
        match content.as_chunks().0 {
            [stdout, stderr, again @ ..] if again == [*stdout, *stderr] => Some(Offsets {
                stdout: u64::from_le_bytes(*stdout),
                stderr: u64::from_le_bytes(*stderr),
            }),
            _ => Some(Offsets::default()),
        }
    }

    pub fn write(&self, Offsets { stdout, stderr }: Offsets) -> io::Result<()> {
        let content = [stdout, stderr, stdout, stderr].map(u64::to_le_bytes);
        self.create()?.write_all_at(content.as_flattened(), 0)
    }

    fn remove(&self) {
        let _ = fs::remove_file(&self.0);
    }
}

/// The jobs that have a reader.
pub fn jobs(folder: &Folder) -> Vec<JobId> {
    let files = fs::read_dir(folder.bookmarks()).into_iter().flatten().flatten();
    let ids = files.filter_map(|file| file.file_name().to_str()?.parse::<u64>().ok());
    ids.filter_map(|id| id.try_into().ok()).collect()
}

#[derive(Clone)]
pub struct Readers {
    folder: Folder,
    /// For each job, how many checks have passed since its reader was last heard.
    silent_checks: Arc<Mutex<HashMap<JobId, u32>>>,
}

impl Readers {
    pub fn new(folder: Folder) -> Self {
        Self { folder, silent_checks: Arc::default() }
    }

    fn silent_checks(&self) -> MutexGuard<'_, HashMap<JobId, u32>> {
        self.silent_checks.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A reader that had counted as gone gets its bookmark back.
    pub fn hear(&self, LogPosition { id, stdout, stderr, done }: LogPosition) {
        self.silent_checks().remove(&id);
        let bookmark = self.folder.bookmark(id);
        if done {
            bookmark.remove();
        } else if let Err(error) = bookmark.write(Offsets { stdout, stderr }) {
            // With a bookmark that cannot move, the job would wait for ever.
            tracing::warn!(job = id.get(), "cannot note how far its log has been read: {error}");
            bookmark.remove();
        }
    }

    /// Lets the jobs go on whose readers have been silent for `timeout`.
    pub async fn expire(self, bus: Bus, host: HostName, timeout: Duration) {
        loop {
            tokio::time::sleep(timeout / CHECKS_PER_TIMEOUT).await;
            let jobs = jobs(&self.folder);
            // Readers are heard through the tracker, so their silence counts only while it answers.
            let nothing = SurveyRequest { jobs: Vec::new() };
            let is_away = !jobs.is_empty() && bus.call::<Survey>(&host, &nothing).await.is_err();
            let mut silent_checks = self.silent_checks();
            let before = std::mem::take(&mut *silent_checks);
            for job in jobs.into_iter().filter(|_| !is_away) {
                match before.get(&job).copied().unwrap_or(0) {
                    CHECKS_PER_TIMEOUT.. => self.folder.bookmark(job).remove(),
                    count => _ = silent_checks.insert(job, count + 1),
                }
            }
        }
    }
}
