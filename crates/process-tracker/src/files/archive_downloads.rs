//! Gives a job's files as a gzipped tar, in the parts of `tracker.download`.
//!
//! The tar is packed as it is read, so one of any size takes a few parts of memory and no disk.

use std::{
    collections::HashMap,
    io::{self, Write},
    sync::{Arc, Mutex},
    time::Duration,
};

use accelbus_files::{
    archive::{Packer, TarSink},
    folder::Wanted,
    transfer::{self, Progress, Receiver, Source},
};
use accelbus_protocol::{
    Caller, Error,
    api::tracker::{DownloadRequest, Downloaded, OpenDownloadRequest},
    job::JobId,
    limits::{self, LOG_CHUNK_BYTES},
    stream::Peer,
};
use tokio::{
    sync::{mpsc, oneshot},
    task::spawn_blocking,
    time,
};
use uuid::Uuid;

use super::{
    Files, lock,
    transfers::{Opened, Slot},
};
use crate::job::JobRecord;

/// A transfer that is not read for this long is given up.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
/// A finished one waits this long, in case its last part is asked for again.
const RESEND_TIMEOUT: Duration = Duration::from_secs(15);

/// An offset, and where to send the part there.
type PartRequest = (u64, oneshot::Sender<Result<Downloaded, Error>>);
/// A part, and whether it is the last.
type Packed = Result<(Vec<u8>, bool), Error>;

/// The transfers that are under way, by their job and their id.
#[derive(Default)]
pub struct Open(Mutex<HashMap<(JobId, Uuid), mpsc::Sender<PartRequest>>>);

impl Files {
    pub async fn give_part(
        &self,
        caller: Caller,
        job: &JobRecord,
        request: DownloadRequest,
    ) -> Result<Downloaded, Error> {
        let over = || {
            Error::field(
                "transfer",
                "must be the last reply's. If it is, the transfer is over; start again",
            )
        };
        let known = request
            .transfer
            .and_then(|id| lock(&self.archive_downloads.0).get(&(job.id, id)).cloned());
        let transfer = match (known, request.offset) {
            (Some(transfer), _) => transfer,
            (None, 0) => self.begin_archive(caller, job, &request).await?,
            (None, _) => return Err(over()),
        };
        let (answer, answered) = oneshot::channel();
        transfer.send((request.offset, answer)).await.map_err(|_| over())?;
        answered.await.map_err(|_| over())?
    }

    async fn begin_archive(
        &self,
        caller: Caller,
        job: &JobRecord,
        request: &DownloadRequest,
    ) -> Result<mpsc::Sender<PartRequest>, Error> {
        limits::check_size("paths", &request.paths, limits::RESOURCES_BYTES)?;
        let slot = self.slots.take(&Peer::Member(caller))?;
        let DownloadRequest { id, attempt, source, .. } = *request;
        let (opened, about) = self
            .choose_download(job, &OpenDownloadRequest { id, attempt, source, tried: Vec::new() })
            .await?;
        let transfer = Uuid::new_v4();
        let ((asks, asked), (packed, parts)) = (mpsc::channel(1), mpsc::channel(1));
        self.spawn(pack(opened, Wanted::new(&request.paths), about.outdated, packed, slot));
        self.spawn(hand_out(transfer, asked, parts));

        let mut open = lock(&self.archive_downloads.0);
        open.retain(|_, transfer| !transfer.is_closed());
        open.insert((id, transfer), asks.clone());
        Ok(asks)
    }
}

/// A program that reads until `ended` must not take old files for the job's last ones. So a copy that is
/// `outdated` ends in an error, as one with missing files does.
async fn pack(
    opened: Opened,
    wanted: Wanted,
    outdated: Option<String>,
    packed: mpsc::Sender<Packed>,
    slot: Slot,
) {
    let rest = Arc::<Mutex<Vec<u8>>>::default();
    let writer = PartWriter { filling: rest.clone(), packed: packed.clone() };
    let sink = |writer| TarSink { packer: Packer::new(writer), wanted };
    let written = match opened {
        Opened::OnHost(stream) => {
            stream
                .run(move |it| {
                    Receiver::open(it)?.write_to(&mut sink(writer), &Progress::default()).map(drop)
                })
                .await
        }
        Opened::InStore(mut stored) => {
            let copy = move || match stored.1.listing().is_archive {
                true => copy_archive(&mut stored.1, writer),
                false => transfer::copy(&mut stored.1, &mut sink(writer)).map(drop),
            };
            spawn_blocking(copy).await.map_err(Error::internal).flatten()
        }
    };
    drop(slot);
    let last = written.and_then(|_| match outdated {
        Some(cause) => Err(Error::not_found(format!("the results are incomplete: {cause}"))),
        None => Ok((std::mem::take(&mut *lock(&rest)), true)),
    });
    let _ = packed.send(last).await;
}

/// An upload that came as a gzipped tar is given back as it came.
fn copy_archive(source: &mut impl Source, mut writer: PartWriter) -> Result<(), Error> {
    for block in 0..source.listing().block_count() {
        let content = source.read(block, &mut Default::default())?;
        let content =
            content.ok_or_else(|| Error::not_found("the file store has lost or damaged it"))?;
        writer.write_all(&content.bytes).map_err(Error::internal)?;
    }
    Ok(())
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
            let transfer = Some(transfer);
            last = Downloaded { next_offset: offset + data.len() as u64, data, ended, transfer };
            last_offset = Some(offset);
        }
        let _ = answer.send(Ok(last.clone()));
        // A transfer of one part is simply begun again.
        if last.ended && offset == 0 {
            return;
        }
    }
}

/// Cuts what is written into parts. The last one stays in `filling`.
struct PartWriter {
    filling: Arc<Mutex<Vec<u8>>>,
    packed: mpsc::Sender<Packed>,
}

impl Write for PartWriter {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        let mut filling = lock(&self.filling);
        if filling.len() == LOG_CHUNK_BYTES {
            let full = std::mem::take(&mut *filling);
            self.packed.blocking_send(Ok((full, false))).map_err(|_| io::ErrorKind::BrokenPipe)?;
        }
        let taken = data.len().min(LOG_CHUNK_BYTES - filling.len());
        filling.extend(&data[..taken]);
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
