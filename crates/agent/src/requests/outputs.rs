//! Gives out jobs' output folders. Each is packed as it is read, under the account that owns it, so
//! one of any size takes a few chunks of memory and no disk.

use std::{
    collections::HashMap,
    fs,
    io::{self, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use accelbus_archive::Listing;
use accelbus_protocol::{
    Error, ErrorCode,
    api::{agent::OutputRequest, tracker::Downloaded},
    limits::LOG_CHUNK_BYTES,
    phrase::bytes,
};
use tokio::{
    sync::{mpsc, oneshot},
    time,
};
use uuid::Uuid;

use crate::{folder::Folder, system::account::Account};

const MOST_TRANSFERS: usize = 32;
/// A transfer that is not read for this long is given up.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
/// A finished one waits this long, in case its last part is asked for again.
const RESEND_TIMEOUT: Duration = Duration::from_secs(1);

/// An offset, and where to send the part there.
type PartRequest = (u64, oneshot::Sender<Result<Downloaded, Error>>);
/// A part, and whether it is the last.
type Packed = Result<(Vec<u8>, bool), Error>;

/// The transfers of output folders that are under way.
#[derive(Clone)]
pub struct Outputs {
    folder: Folder,
    transfers: Arc<Mutex<HashMap<Uuid, mpsc::Sender<PartRequest>>>>,
}

impl Outputs {
    pub fn new(folder: Folder) -> Self {
        Self { folder, transfers: Arc::default() }
    }

    pub async fn read(self, request: OutputRequest) -> Result<Downloaded, Error> {
        let broken = || Error::unavailable("the transfer was cut off; start it again");
        let (answer, answered) = oneshot::channel();
        let transfer = self.find_or_begin(&request)?.ok_or_else(broken)?;
        transfer.send((request.offset, answer)).await.map_err(|_| broken())?;
        answered.await.map_err(|_| broken())?
    }

    fn transfers(&self) -> MutexGuard<'_, HashMap<Uuid, mpsc::Sender<PartRequest>>> {
        self.transfers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn find_or_begin(
        &self,
        request: &OutputRequest,
    ) -> Result<Option<mpsc::Sender<PartRequest>>, Error> {
        let mut transfers = self.transfers();
        transfers.retain(|_, transfer| !transfer.is_closed());
        if request.offset == 0 && !transfers.contains_key(&request.transfer) {
            if transfers.len() >= MOST_TRANSFERS {
                return Err(Error::new(ErrorCode::Busy, "too many outputs are being read"));
            }
            let ((asks, asked), (packed, parts)) = (mpsc::channel(1), mpsc::channel(1));
            let (path, request_copy) =
                (self.folder.find_output(request.job).unwrap_or_default(), request.clone());
            tokio::task::spawn_blocking(move || {
                if let Err(error) = pack(path, &request_copy, &packed) {
                    let _ = packed.blocking_send(Err(error));
                }
            });
            tokio::spawn(hand_out(request.transfer, asked, parts));
            transfers.insert(request.transfer, asks);
        }
        Ok(transfers.get(&request.transfer).cloned())
    }
}

async fn hand_out(
    transfer: Uuid,
    mut asked: mpsc::Receiver<PartRequest>,
    mut parts: mpsc::Receiver<Packed>,
) {
    let (mut last_offset, mut last) = (None, Downloaded::default());
    while let Ok(Some((offset, answer))) =
        time::timeout(if last.ended { RESEND_TIMEOUT } else { IDLE_TIMEOUT }, asked.recv()).await
    {
        if last_offset != Some(offset) {
            let next = match offset == last.next_offset && !last.ended {
                true => parts
                    .recv()
                    .await
                    .unwrap_or_else(|| Err(Error::internal("the packing ended early"))),
                false => Err(Error::field("offset", "must be the last reply's `next_offset`")),
            };
            let Ok((data, ended)) = next else { return drop(answer.send(next.map(|_| last))) };
            let next_offset = offset + data.len() as u64;
            (last_offset, last) =
                (Some(offset), Downloaded { data, next_offset, ended, transfer: Some(transfer) });
        }
        let _ = answer.send(Ok(last.clone()));
        // One that fits one part is simply begun again.
        if last.ended && offset == 0 {
            return;
        }
    }
}

fn pack(
    path: PathBuf,
    request: &OutputRequest,
    packed: &mpsc::Sender<Packed>,
) -> Result<(), Error> {
    let unreadable = |error: io::Error| {
        Error::internal(format!("cannot read the output of job {}: {error}", request.job))
    };
    let is_filled =
        |path: &Path| fs::read_dir(path).is_ok_and(|mut entries| entries.next().is_some());
    let about = fs::symlink_metadata(&path).ok().filter(|about| about.is_dir() && is_filled(&path));
    let about = about.ok_or_else(|| {
        Error::not_found(format!(
            "job {} has left nothing in its ACCELBUS_OUTPUT, or that has been cleaned up",
            request.job
        ))
    })?;
    let work = || {
        let listing = Listing::of(&path).map_err(unreadable)?;
        if request.most_bytes.is_some_and(|most| listing.bytes() > most) {
            return Err(Error::new(
                ErrorCode::TooLarge,
                format!("it takes {}", bytes(listing.bytes())),
            ));
        }
        let mut parts = PartWriter { filling: Vec::new(), packed };
        listing.pack(&mut parts).map_err(unreadable)?;
        let _ = packed.blocking_send(Ok((parts.filling, true)));
        Ok(())
    };
    match rustix::process::geteuid().is_root() && about.uid() != 0 {
        true => Account::bare(about.uid(), about.gid()).act(work).map_err(unreadable)?,
        false => work(),
    }
}

struct PartWriter<'a> {
    filling: Vec<u8>,
    packed: &'a mpsc::Sender<Packed>,
}

impl Write for PartWriter<'_> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        if self.filling.len() == LOG_CHUNK_BYTES {
            let full = std::mem::take(&mut self.filling);
            self.packed.blocking_send(Ok((full, false))).map_err(|_| io::ErrorKind::BrokenPipe)?;
        }
        let taken = data.len().min(LOG_CHUNK_BYTES - self.filling.len());
        self.filling.extend(&data[..taken]);
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
