//! The uploads, outputs and logs that the tracker keeps, within a cap.
//!
//! One lock covers every change, so a file cannot go between a submit's look at it and that submit's
//! commit: the look counts as a use, and nothing that was used in the last minutes is deleted.

mod copy;
mod logs;
mod upload;

use std::{collections::HashSet, time::Duration};

use accelbus_protocol::{Error, job::JobId};
use accelbus_store::{Database, commit::Writer, unavailable};
pub use copy::copy_outputs;
use tokio::sync::Mutex;

use crate::{
    db::{
        self,
        files::{self, File},
    },
    state::{NeededUploads, Question},
};

/// Time enough from the end of an upload to its submit.
const FRESH: Duration = Duration::from_secs(600);
/// An upload is someone's source code, so it goes this long after its last use even if there is room.
const STALE: Duration = Duration::from_secs(7 * 24 * 3600);

pub struct Files {
    database: Database,
    writer: Writer<db::Stored>,
    most_bytes: u64,
    /// The size of all files, once it has been summed.
    total: Mutex<Option<u64>>,
}

/// The right to change files.
struct Held<'a> {
    files: &'a Files,
    total: tokio::sync::MutexGuard<'a, Option<u64>>,
}

impl Files {
    pub fn new(database: Database, writer: Writer<db::Stored>, most_bytes: u64) -> Self {
        Self { database, writer, most_bytes, total: Mutex::default() }
    }

    async fn hold(&self) -> Held<'_> {
        Held { files: self, total: self.total.lock().await }
    }

    /// The part of a whole file at `offset`, and whether it is the last.
    pub async fn read(&self, name: &str, offset: u64) -> Result<Option<(Vec<u8>, bool)>, Error> {
        let reader = self.database.reader();
        let data = files::read(reader, name, offset).await.map_err(unavailable)?;
        // Second, since a file stops being whole before any part of it goes.
        let file =
            files::find(reader, name).await.map_err(unavailable)?.filter(|file| file.is_whole);
        let next = offset.saturating_add(data.len() as u64);
        Ok(file
            .filter(|file| !data.is_empty() || next >= file.size as u64)
            .map(|file| (data, next >= file.size as u64)))
    }

    pub async fn delete_outputs(&self, jobs: &[JobId]) -> Result<(), Error> {
        let mut held = self.hold().await;
        let outputs = files::outputs(self.database.reader(), jobs).await.map_err(unavailable)?;
        let logs = files::logs(self.database.reader(), jobs).await.map_err(unavailable)?;
        for file in outputs.into_iter().chain(logs) {
            held.delete(File { awaited_from: None, ..file }).await?;
        }
        Ok(())
    }

    /// Deletes stale uploads, and whatever is over the cap.
    pub async fn tidy(&self) -> Result<(), Error> {
        let mut held = self.hold().await;
        let mut stale = files::uploads(self.database.reader()).await.map_err(unavailable)?;
        stale.retain(|file| is_older_than(file, STALE));
        if !stale.is_empty() {
            let needed = self.needed().await?;
            for file in stale.into_iter().filter(|file| !needed.contains(&file.name)) {
                held.delete(file).await?;
            }
        }
        held.make_room(0).await.map(drop)
    }

    /// The names of the uploads of unfinished jobs.
    async fn needed(&self) -> Result<HashSet<String>, Error> {
        let uploads = NeededUploads::answer(self.writer.apply(NeededUploads.into()).await??);
        Ok(uploads.iter().flat_map(|(owner, digest)| files::upload_names(owner, digest)).collect())
    }
}

fn is_older_than(file: &File, age: Duration) -> bool {
    accelbus_bus::now().as_millisecond() - file.used_ms > age.as_millis() as i64
}

impl Held<'_> {
    async fn find(&self, name: &str) -> Result<Option<File>, Error> {
        files::find(self.files.database.reader(), name).await.map_err(unavailable)
    }

    async fn append(&mut self, file: &mut File, data: Vec<u8>) -> Result<(), Error> {
        // If the write fails or is cut off, the sum is taken anew.
        let total = self.total.take().map(|total| total + data.len() as u64);
        files::append(&self.files.database, file, data).await.map_err(unavailable)?;
        *self.total = total;
        Ok(())
    }

    /// One that is awaited stays, empty.
    async fn delete(&mut self, mut file: File) -> Result<(), Error> {
        let total = self.total.take().map(|total| total.saturating_sub(file.size as u64));
        loop {
            files::shorten(&self.files.database, &mut file).await.map_err(unavailable)?;
            if file.size == 0 {
                *self.total = total;
                return Ok(());
            }
        }
    }

    async fn has_room(&mut self, bytes: u64) -> Result<bool, Error> {
        let total = match *self.total {
            Some(total) => total,
            None => files::total_size(self.files.database.reader()).await.map_err(unavailable)?,
        };
        *self.total = Some(total);
        Ok(total + bytes <= self.files.most_bytes)
    }

    /// Deletes the least recently used files until `bytes` more would fit, and says whether they do.
    async fn make_room(&mut self, bytes: u64) -> Result<bool, Error> {
        if bytes > self.files.most_bytes || self.has_room(bytes).await? {
            return Ok(bytes <= self.files.most_bytes);
        }
        let (needed, mut last) = (self.files.needed().await?, None);
        loop {
            let page = files::by_use(self.files.database.reader(), last.as_ref())
                .await
                .map_err(unavailable)?;
            let Some(end) = page.last().cloned() else { return Ok(false) };
            for file in page {
                if file.job().is_some()
                    || (is_older_than(&file, FRESH) && !needed.contains(&file.name))
                {
                    self.delete(file).await?;
                    if self.has_room(bytes).await? {
                        return Ok(true);
                    }
                }
            }
            last = Some(end);
        }
    }
}
