//! Fetches jobs' uploads from the tracker into the agent's folder.

use std::{
    fs::File,
    io,
    time::{Duration, SystemTime},
};

use accelbus_bus::Bus;
use accelbus_protocol::{
    HostName,
    api::agent::{Ending, FetchUpload, UploadPart},
    digest::{Digest, Hasher},
    job::{AttemptId, StartError},
};
use tokio::{fs, io::AsyncWriteExt, sync::mpsc, time};

use crate::{event::Event, folder::Folder, system::shortage::bad_host};

const RETRY_INTERVAL: Duration = Duration::from_millis(500);

/// The uploads in the agent's folder, and the way to fetch more.
#[derive(Clone)]
pub struct Uploads {
    pub bus: Bus,
    pub host: HostName,
    pub folder: Folder,
    pub events: mpsc::UnboundedSender<Event>,
}

impl Uploads {
    /// Says whether an upload is here. If not, it is fetched, and [`Event::UploadFetched`] follows.
    pub fn provide(&self, digest: &Digest, attempt: AttemptId) -> bool {
        // The cleaner spares an upload that has just been used.
        let used = File::open(self.folder.upload(digest))
            .and_then(|file| file.set_modified(SystemTime::now()));
        if used.is_err() {
            let (uploads, digest) = (self.clone(), digest.clone());
            tokio::spawn(async move {
                let failure = uploads.fetch(&digest, attempt).await.err().map(|it| (attempt, it));
                let _ = uploads.events.send(Event::UploadFetched(digest, failure));
            });
        }
        used.is_ok()
    }

    async fn fetch(&self, digest: &Digest, attempt: AttemptId) -> Result<(), Ending> {
        let disk = bad_host("store the upload");
        let path = self.folder.upload(digest);
        let partial = path.with_added_extension("part");
        let mut file = fs::File::create(&partial).await.map_err(&disk)?;
        let (mut request, mut hasher) =
            (UploadPart { job: attempt.job, offset: 0 }, Hasher::default());
        loop {
            match self.bus.call::<FetchUpload>(&self.host, &request).await {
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
                    return Err(Ending::BadJob {
                        error: StartError::BadUpload,
                        message: error.message,
                    });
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
}
