//! Fetches jobs' uploads from the tracker into the agent's folder.

use std::{
    fs::File,
    io,
    path::Path,
    time::{Duration, SystemTime},
};

use accelbus_bus::Bus;
use accelbus_protocol::{
    api::agent::{Ending, FetchUpload, UploadPart},
    digest::{Digest, Hasher},
    job::{AttemptId, StartError},
};
use tokio::{fs, io::AsyncWriteExt, time};

use super::Live;
use crate::{event::Event, supervisor::link::Link, system::shortage::bad_host};

const RETRY_INTERVAL: Duration = Duration::from_millis(500);

impl Live {
    /// Says whether an upload is here. If not, it is fetched, and [`Event::UploadFetched`] follows.
    pub(super) fn use_or_fetch(&self, digest: &Digest, attempt: AttemptId) -> bool {
        let path = self.folder.upload(digest);
        // The cleaner spares an upload that has just been used.
        let used = File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
        if used.is_err() {
            let (link, events, digest) = (self.link.clone(), self.events.clone(), digest.clone());
            tokio::spawn(async move {
                let failure = fetch(&link, &digest, attempt, &path).await.err();
                let _ = events.send(Event::UploadFetched(digest, failure.map(|it| (attempt, it))));
            });
        }
        used.is_ok()
    }
}

async fn fetch(
    link: &Link<Bus>,
    digest: &Digest,
    attempt: AttemptId,
    path: &Path,
) -> Result<(), Ending> {
    let disk = bad_host("store the upload");
    let partial = path.with_added_extension("part");
    let mut file = fs::File::create(&partial).await.map_err(&disk)?;
    let (mut request, mut hasher) = (UploadPart { job: attempt.job, offset: 0 }, Hasher::default());
    loop {
        match link.runtime.call::<FetchUpload>(&link.host, &request).await {
            Ok(part) => {
                hasher.add(&part.data);
                file.write_all(&part.data).await.map_err(&disk)?;
                request.offset = part.next_offset;
                if part.ended {
                    break;
                }
            }
            Err(error) if error.is_transient() => time::sleep(RETRY_INTERVAL).await,
            Err(error) => {
                return Err(Ending::bad_job(StartError::BadUpload, error.message));
            }
        }
    }
    if hasher.finish() != *digest {
        return Err(disk(io::Error::other("it arrived damaged")));
    }
    file.flush().await.map_err(&disk)?;
    file.sync_data().await.map_err(&disk)?;
    fs::rename(partial, path).await.map_err(&disk)
}
