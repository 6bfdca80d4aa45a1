//! Opens the tracker's ends of streams, and bounds their number.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use accelbus_bus::stream::Stream;
use accelbus_files::{
    store::StoreSource,
    transfer::{self, Progress},
};
use accelbus_protocol::{
    Error, ErrorCode, HostName,
    api::host_files::{FileKind, SendFiles, SendRequest},
    limits::TRANSFERS_PER_USER,
    results::NodeId,
    stream::{Peer, StreamId, Subjects},
};

use super::{Files, copies::KnownCopy, lock};
use crate::db::file_sets::FileSet;

/// For all members together, and again for all hosts. Each transfer takes up to 30 MB of memory.
const MOST_TRANSFERS: usize = 32;
const HOST_TIMEOUT: Duration = Duration::from_secs(4);

/// How many transfers each member and each host has asked for that are still under way.
#[derive(Default)]
pub struct Slots(Arc<Mutex<HashMap<Peer, usize>>>);

/// One transfer's place among the [`Slots`].
pub struct Slot(Arc<Mutex<HashMap<Peer, usize>>>, Peer);

impl Slots {
    pub fn take(&self, peer: &Peer) -> Result<Slot, Error> {
        let mut counts = lock(&self.0);
        let is_alike = |other: &Peer| std::mem::discriminant(other) == std::mem::discriminant(peer);
        let total: usize =
            counts.iter().filter(|(other, _)| is_alike(other)).map(|(_, count)| count).sum();
        if total >= MOST_TRANSFERS || counts.get(peer) >= Some(&TRANSFERS_PER_USER) {
            let message = format!(
                "too many transfers are under way; the limit is {TRANSFERS_PER_USER} for each user, and {MOST_TRANSFERS} for all"
            );
            return Err(Error::new(ErrorCode::Busy, message));
        }
        *counts.entry(peer.clone()).or_default() += 1;
        Ok(Slot(self.0.clone(), peer.clone()))
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut counts = lock(&self.0);
        match counts.get_mut(&self.1) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = counts.remove(&self.1),
        }
    }
}

/// A set of files that is ready to be sent.
pub enum Opened {
    InStore(Box<(FileSet, StoreSource)>),
    /// Its host is sending it on this stream.
    OnHost(Stream),
}

impl Files {
    pub(super) async fn open_stream(&self, peer: &Peer) -> Result<(StreamId, Stream), Error> {
        let id = StreamId::new_v4();
        Ok((id, self.bus.open_stream(Subjects::of_tracker(peer, id)).await?))
    }

    /// Has a host send a node's files. `not_found` means that it has none.
    pub(super) async fn open_on_host(
        &self,
        host: &HostName,
        NodeId { job, node }: NodeId,
        kind: FileKind,
    ) -> Result<Stream, Error> {
        let (id, stream) = self.open_stream(&Peer::Host(host.clone())).await?;
        let request = SendRequest { job, node, kind, stream: id };
        match self.bus.call_within::<SendFiles>(host, &request, HOST_TIMEOUT).await {
            Ok(_) => Ok(stream),
            Err(error) if error.code == ErrorCode::Unavailable => {
                Err(Error::unavailable(format!("{host} is offline, or its agent needs an upgrade")))
            }
            Err(error) => Err(error),
        }
    }

    pub(super) async fn open_stored(&self, set: &FileSet) -> Result<Opened, Error> {
        Ok(Opened::InStore(Box::new((set.clone(), self.open_set(set).await?))))
    }

    pub(super) async fn open_copy(&self, node: NodeId, copy: &KnownCopy) -> Result<Opened, Error> {
        match copy {
            KnownCopy::OnHost(host, _) => {
                self.open_on_host(host, node, FileKind::Results).await.map(Opened::OnHost)
            }
            KnownCopy::InStore(set) => self.open_stored(set).await,
        }
    }

    /// Begins to send the files to the peer that has the slot, and gives the stream's id.
    pub(super) async fn send(
        self: &Arc<Self>,
        opened: Opened,
        slot: Slot,
    ) -> Result<StreamId, Error> {
        let (id, stream) = self.open_stream(&slot.1).await?;
        let files = self.clone();
        self.spawn(async move {
            match opened {
                Opened::OnHost(from_host) => stream.splice(from_host).await,
                Opened::InStore(stored) => {
                    let (set, mut source) = *stored;
                    let send = move |stream| {
                        // The receiver is told of any failure, and tries again.
                        let _ = transfer::send(&mut source, stream, &Progress::default());
                        Ok(source.is_damaged)
                    };
                    if stream.run(send).await == Ok(true) {
                        files.note_damage(&set).await;
                    }
                }
            }
            drop(slot);
        });
        Ok(id)
    }
}
