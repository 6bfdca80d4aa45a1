//! One end of a stream, for asynchronous code.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    sync::mpsc,
};
use tokio_util::sync::PollSender;

use super::{Closer, FRAME_BYTES, Stream};

/// Each write is sent at once. A read gives the end of the data only if the other end has shut its writing down,
/// and an error if the stream has ended in any other way.
pub struct Duplex {
    incoming: mpsc::Receiver<Bytes>,
    unread: Bytes,
    has_ended: bool,
    outgoing: PollSender<Bytes>,
    closer: Closer,
}

impl Stream {
    /// For a stream to which nothing has been written yet.
    pub fn into_duplex(self) -> Duplex {
        let Self { incoming, unread, has_ended, outgoing, closer, .. } = self;
        Duplex { incoming, unread, has_ended, outgoing: PollSender::new(outgoing), closer }
    }
}

impl Duplex {
    fn poll_send(&mut self, context: &mut Context, data: &[u8]) -> Poll<io::Result<()>> {
        let reserved = ready!(self.outgoing.poll_reserve(context));
        let sent = reserved.and_then(|()| self.outgoing.send_item(Bytes::copy_from_slice(data)));
        Poll::Ready(sent.map_err(|_| self.closer.0.fault()))
    }
}

impl AsyncRead for Duplex {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        if self.unread.is_empty() && !self.has_ended {
            let frame = ready!(self.incoming.poll_recv(context));
            self.unread = frame.ok_or_else(|| self.closer.0.fault())?;
            self.has_ended = self.unread.is_empty();
        }
        let count = buffer.remaining().min(self.unread.len());
        buffer.put_slice(&self.unread.split_to(count));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Duplex {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        // An empty frame would mean the end of the data.
        if data.is_empty() {
            return Poll::Ready(Ok(0));
        }
        let count = data.len().min(FRAME_BYTES);
        self.poll_send(context, &data[..count]).map_ok(|()| count)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.poll_send(context, &[])
    }
}
