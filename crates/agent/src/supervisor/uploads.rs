//! Fetches each upload once, for all the jobs on this host that use it.

use std::{
    collections::HashSet,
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

pub struct Uploads {
    source: Source,
    fetching: HashSet<Digest>,
    events: mpsc::UnboundedSender<Event>,
}

#[derive(Clone)]
struct Source {
    bus: Bus,
    host: HostName,
    folder: Folder,
}

impl Uploads {
    pub fn new(
        bus: Bus,
        host: HostName,
        folder: Folder,
        events: mpsc::UnboundedSender<Event>,
    ) -> Self {
        Self { source: Source { bus, host, folder }, fetching: HashSet::new(), events }
    }

    /// If not, it is fetched on behalf of `attempt`, and [`Event::UploadFetched`] follows.
    pub fn is_here(&mut self, digest: &Digest, attempt: AttemptId) -> bool {
        if self.fetching.contains(digest) {
            return false;
        }
        // The cleaner spares what has just been used.
        let used = File::open(self.source.folder.upload(digest))
            .and_then(|file| file.set_modified(SystemTime::now()));
        if used.is_err() {
            self.fetching.insert(digest.clone());
            let (source, digest, events) =
                (self.source.clone(), digest.clone(), self.events.clone());
            tokio::spawn(async move {
                let failure = source.fetch(&digest, attempt).await.err();
                let _ = events
                    .send(Event::UploadFetched(digest, failure.map(|ending| (attempt, ending))));
            });
        }
        used.is_ok()
    }

    pub fn on_fetched(&mut self, digest: &Digest) {
        self.fetching.remove(digest);
    }
}

impl Source {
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
