//! A byte stream in both directions over core NATS, with flow control.
//!
//! Core NATS drops messages for a slow consumer and across a reconnect. So frames are numbered and are sent
//! only against credit, and a stream breaks at its first gap: no byte after a gap is passed on. Whoever
//! uses a stream opens a new one and resumes.

mod connection;
mod duplex;
mod pump;

use std::{
    io::{self, Read, Write},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
};

use accelbus_files::transfer::lower_thread_priority;
use accelbus_protocol::{Error, stream::Subjects};
use bytes::{Buf, Bytes};
use connection::Connection;
pub(crate) use connection::IdleConnections;
pub use duplex::Duplex;
use pump::Pump;
use tokio::{
    runtime::Handle,
    sync::{mpsc, oneshot, watch},
};

use crate::Bus;

/// The fault of a stream that its own user has closed.
const GIVEN_UP: &str = "it was given up";
const FRAME_BYTES: usize = 64 << 10;
/// How many frames wait between the pump and the reader, and between the writer and the pump.
const QUEUED_FRAMES: usize = 16;

/// What a stream's user and its pump share.
#[derive(Default)]
struct Shared {
    is_closed: watch::Sender<bool>,
    /// The other end has been told that this one has left.
    has_left: watch::Sender<bool>,
    /// Why the stream is over.
    fault: OnceLock<&'static str>,
    /// It is over although this end has not closed it, and the other end's data has not come to its end.
    is_broken: AtomicBool,
}

impl Shared {
    async fn closed(&self) {
        // This holds the sender.
        let _ = self.is_closed.subscribe().wait_for(|is_closed| *is_closed).await;
    }

    fn fault(&self) -> io::Error {
        let fault = self.fault.get().copied().unwrap_or(GIVEN_UP);
        io::Error::new(io::ErrorKind::ConnectionAborted, fault)
    }
}

/// Closes a stream when it is dropped. What has been flushed is still sent, and a thread that is blocked on
/// the stream gets an error.
pub struct Closer(Arc<Shared>);

impl Closer {
    /// Why the stream has broken, if it has. One that this end has closed, or whose data has all come, has not.
    pub fn fault(&self) -> Option<&'static str> {
        self.0.fault.get().copied().filter(|_| self.0.is_broken.load(Ordering::SeqCst))
    }

    pub fn is_over(&self) -> bool {
        self.0.fault.get().is_some()
    }

    /// Closes the stream, and waits until that has been sent to the other end. For a process that is about to exit.
    pub async fn close(self) {
        self.0.is_closed.send_replace(true);
        let _ = self.0.has_left.subscribe().wait_for(|has_left| *has_left).await;
    }
}

impl Drop for Closer {
    fn drop(&mut self) {
        self.0.is_closed.send_replace(true);
    }
}

/// One end of a stream. Reading and writing block, so they belong on a thread: see [`Stream::run`].
/// [`Stream::into_duplex`] gives the form for asynchronous code.
pub struct Stream {
    incoming: mpsc::Receiver<Bytes>,
    unread: Bytes,
    has_ended: bool,
    outgoing: mpsc::Sender<Bytes>,
    unsent: Vec<u8>,
    closer: Closer,
    /// The runtime of its connection's thread.
    runtime: Handle,
}

impl Bus {
    /// Opens one end of a stream. The other end has 20 s to open its own.
    pub async fn open_stream(
        &self,
        Subjects { incoming, outgoing }: Subjects,
    ) -> Result<Stream, Error> {
        let connection = Connection::for_stream(self).await?;
        let client = connection.bus.client().clone();
        let frames = client.subscribe(incoming.clone()).await;
        let frames = frames.map_err(|error| Error::unavailable(error.to_string()))?;
        let pump = Pump::new(client, incoming.into(), outgoing.into());

        let (to_reader, incoming) = mpsc::channel(QUEUED_FRAMES);
        let (outgoing, from_writer) = mpsc::channel(QUEUED_FRAMES);
        let (shared, idle_connections) = (Arc::<Shared>::default(), self.idle_connections.clone());
        let closer = Closer(shared.clone());
        let runtime = connection.runtime.clone();
        runtime.spawn(async move {
            pump.run(frames, to_reader, from_writer, &shared).await;
            let flushed =
                tokio::time::timeout(crate::CALL_TIMEOUT, connection.bus.client().flush());
            if let Ok(Ok(())) = flushed.await {
                idle_connections.keep(connection);
            }
            shared.has_left.send_replace(true);
        });
        Ok(Stream {
            incoming,
            unread: Bytes::new(),
            has_ended: false,
            outgoing,
            unsent: Vec::new(),
            closer,
            runtime,
        })
    }
}

impl Stream {
    /// Gives a second means of closing the stream, for the task that hands it to a thread.
    pub fn closer(&self) -> Closer {
        Closer(self.closer.0.clone())
    }

    /// Hands the stream to `work` on a thread that may block. Dropping the future closes the stream.
    pub async fn run<T: Send + 'static>(
        self,
        work: impl FnOnce(Self) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let _closer = self.closer();
        let (done, outcome) = oneshot::channel();
        // The thread is not from a pool, since its priority cannot be raised again.
        let thread = std::thread::Builder::new().name("transfer".into()).spawn(move || {
            lower_thread_priority();
            let _ = done.send(work(self));
        });
        thread.map_err(|error| Error::unavailable(format!("cannot start a transfer: {error}")))?;
        outcome.await.map_err(Error::internal)?
    }

    /// Runs `work` on the stream's own thread, where its bytes cannot delay the rest of this process.
    pub fn spawn<F: Future<Output = ()> + Send + 'static>(self, work: impl FnOnce(Duplex) -> F) {
        let runtime = self.runtime.clone();
        runtime.spawn(work(self.into_duplex()));
    }

    /// Says that nothing more will be written. The other end then reads the end of the data.
    pub fn finish(&mut self) -> io::Result<()> {
        self.flush()?;
        self.outgoing.blocking_send(Bytes::new()).map_err(|_| self.fault())
    }

    /// Passes all that each of the two streams brings on to the other, until one of them is over.
    pub async fn splice(mut self, mut other: Self) {
        let pass = async |from: &mut mpsc::Receiver<Bytes>, to: &mpsc::Sender<Bytes>| {
            while let Some(data) = from.recv().await {
                // If that end has left, its last words are still to be passed the other way.
                let _ = to.send(data).await;
            }
        };
        tokio::select! {
            () = pass(&mut self.incoming, &other.outgoing) => {}
            () = pass(&mut other.incoming, &self.outgoing) => {}
        }
    }

    fn fault(&self) -> io::Error {
        self.closer.0.fault()
    }
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.unread.is_empty() && !self.has_ended {
            self.unread = self.incoming.blocking_recv().ok_or_else(|| self.fault())?;
            self.has_ended = self.unread.is_empty();
        }
        let count = buffer.len().min(self.unread.len());
        self.unread.copy_to_slice(&mut buffer[..count]);
        Ok(count)
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.unsent.len() == FRAME_BYTES {
            self.flush()?;
        }
        let count = bytes.len().min(FRAME_BYTES - self.unsent.len());
        self.unsent.extend_from_slice(&bytes[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        if self.unsent.is_empty() {
            return Ok(());
        }
        let frame = std::mem::take(&mut self.unsent);
        self.outgoing.blocking_send(frame.into()).map_err(|_| self.fault())
    }
}
