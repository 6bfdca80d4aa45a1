//! Keeps track of the `run` commands that are reading their jobs' logs.
//!
//! It moves each job's [`Bookmark`](crate::logs::Bookmark) as its reader reports, and deletes the bookmark
//! once the reader is done or has fallen silent.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use accelbus_bus::Bus;
use accelbus_protocol::{
    HostName,
    api::{
        agent::Offsets,
        host_files::{Jobs, Survey},
        tracker::LogPosition,
    },
    job::JobId,
};

use crate::folder::Folder;

/// How many times within the timeout the readers' silence is checked.
const CHECKS_PER_TIMEOUT: u32 = 10;

/// The readers of jobs' logs, and how long each has been silent.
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
    pub fn hear(&self, LogPosition { id, stdout, stderr, done, node: _ }: LogPosition) {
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
            let jobs = self.folder.bookmarked_jobs();
            // Readers are heard through the tracker, so their silence counts only while it answers.
            let nothing = Jobs::default();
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
