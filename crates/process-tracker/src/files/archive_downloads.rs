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
    archive::TarSink,
    listing::Listing,
    nodes::{DownloadedNode, Search},
    transfer::{self, Progress, Receiver, Source},
};
use accelbus_protocol::{
    Caller, Error, ErrorCode,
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

use super::{Files, lock, transfers::Opened};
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
        self: &Arc<Self>,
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
            (None, 0) => self.begin_archive(caller, job, &request)?,
            (None, _) => return Err(over()),
        };
        let (answer, answered) = oneshot::channel();
        transfer.send((request.offset, answer)).await.map_err(|_| over())?;
        answered.await.map_err(|_| over())?
    }

    fn begin_archive(
        self: &Arc<Self>,
        caller: Caller,
        job: &JobRecord,
        request: &DownloadRequest,
    ) -> Result<mpsc::Sender<PartRequest>, Error> {
        limits::check_size("paths", &request.paths, limits::RESOURCES_BYTES)?;
        let slot = self.slots.take(&Peer::Member(caller))?;
        let transfer = Uuid::new_v4();
        let ((asks, asked), (packed, parts)) = (mpsc::channel(1), mpsc::channel(1));
        let (files, record, request) = (self.clone(), job.clone(), request.clone());
        self.spawn(async move {
            let rest = Arc::<Mutex<Vec<u8>>>::default();
            let writer = PartWriter { filling: rest.clone(), packed: packed.clone() };
            let written = files.pack(&record, &request, writer).await;
            drop(slot);
            let _ = packed.send(written.map(|()| (std::mem::take(&mut *lock(&rest)), true))).await;
        });
        self.spawn(hand_out(transfer, asked, parts));

        let mut open = lock(&self.archive_downloads.0);
        open.retain(|_, transfer| !transfer.is_closed());
        open.insert((job.id, transfer), asks.clone());
        Ok(asks)
    }

    /// Writes one node's files after another. A program that reads until `ended` must not take old files for the
    /// job's last ones. So a copy that is outdated ends in an error, as one with missing files does.
    async fn pack(
        &self,
        job: &JobRecord,
        request: &DownloadRequest,
        writer: PartWriter,
    ) -> Result<(), Error> {
        let DownloadRequest { id, attempt, source, .. } = *request;
        let nodes = if source { 1 } else { job.spec.scheduling.node_count() };
        let (mut search, mut outdated, mut tar) = (Search::new(&request.paths), None, None);
        for place in (0..nodes).map(|node| DownloadedNode { node, nodes }) {
            if !search.concerns(place) {
                continue;
            }
            let request =
                OpenDownloadRequest { id, node: place.node, attempt, source, tried: Vec::new() };
            let (opened, about) = match self.choose_download(job, &request).await {
                Ok((Some(opened), about)) => (opened, about),
                Ok((None, _)) => continue,
                Err(error) if error.code == ErrorCode::Invalid => return Err(error),
                Err(error) => {
                    search.give_up(place, error);
                    continue;
                }
            };
            outdated = outdated.or(about.outdated);
            let opened = match opened {
                Opened::InStore(mut stored) if stored.1.listing().is_archive => {
                    return on_a_thread(move || copy_archive(&mut stored.1, writer)).await;
                }
                opened => opened,
            };
            let sink = tar.take().unwrap_or_else(|| TarSink::new(writer.clone()));
            let (sink, searched) = pack_node(opened, place, sink, search).await?;
            (tar, search) = (Some(sink), searched);
        }
        let lacking = search.conclude(id, nodes)?;
        let mut sink = tar.ok_or_else(|| Search::nothing_left(id))?;
        sink.missing.0.extend(lacking.0);
        on_a_thread(move || sink.close()).await?;
        outdated.map_or(Ok(()), |cause| {
            Err(Error::not_found(format!("the results are incomplete: {cause}")))
        })
    }
}

/// Adds the wanted files of one node to the tar.
async fn pack_node(
    opened: Opened,
    place: DownloadedNode,
    mut sink: TarSink<PartWriter>,
    mut search: Search,
) -> Result<(TarSink<PartWriter>, Search), Error> {
    let look = move |search: &mut Search, listing: &Listing| {
        search.look_in(place, &place.listing(listing))
    };
    match opened {
        Opened::OnHost(stream) => {
            let receive = move |stream| {
                let receiver = Receiver::open(stream)?;
                sink.wanted = look(&mut search, &receiver.listing)?;
                receiver.write_to(&mut place.sink(&mut sink), &Progress::default())?;
                Ok((sink, search))
            };
            stream.run(receive).await
        }
        Opened::InStore(mut stored) => {
            let copy = move || {
                sink.wanted = look(&mut search, stored.1.listing())?;
                transfer::copy(&mut stored.1, &mut place.sink(&mut sink))?;
                Ok((sink, search))
            };
            on_a_thread(copy).await
        }
    }
}

async fn on_a_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    spawn_blocking(work).await.map_err(Error::internal).flatten()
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
#[derive(Clone)]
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
