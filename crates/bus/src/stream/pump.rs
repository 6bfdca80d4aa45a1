//! Carries one stream's frames over NATS.
//!
//! A frame is a byte for its kind, two numbers of eight bytes, and then any data. The first number is how
//! many bytes its sender had sent before it, which shows a gap. The second is the sender's credit: how many
//! bytes it is willing to have received in all.

use std::{collections::VecDeque, sync::atomic::Ordering, time::Duration};

use async_nats::{Client, Message, StatusCode, Subject, Subscriber};
use bytes::{Buf, BufMut, Bytes, BytesMut};
use futures_util::StreamExt;
use tokio::{
    sync::mpsc,
    time::{self, Instant, MissedTickBehavior},
};

use super::{FRAME_BYTES, GIVEN_UP, Shared};

/// It carries data, or with none only the two numbers.
const DATA: u8 = b'D';
/// Its sender will write no more, and still reads.
const END: u8 = b'E';
/// Its sender has left the stream.
const CLOSE: u8 = b'C';
const HEAD_BYTES: usize = 17;
const SMALL_FRAME_BYTES: usize = 4096;

/// Each end sends a frame at least this often.
const TICK: Duration = Duration::from_secs(1);
const MOST_SILENT_TICKS: u32 = 20;
/// How long an end that is leaving waits for credit for its last frames.
const MOST_CLOSING_TICKS: u32 = 5;

/// NATS drops a client that has too much waiting for it, so the window follows the speed of the link.
const LEAST_WINDOW: u64 = 256 << 10;
const MOST_WINDOW: u64 = 8 << 20;

/// How many bytes the other end may have on their way to the reader.
struct Window {
    size: u64,
    /// The count of delivered bytes, and the time, at which the present measurement began.
    since: (u64, Instant),
}

impl Window {
    fn adapt(&mut self, delivered: u64) {
        let (start, began) = self.since;
        if delivered - start >= self.size {
            self.size = match began.elapsed().as_secs() {
                0 => MOST_WINDOW.min(self.size * 2),
                1..3 => self.size,
                _ => LEAST_WINDOW.max(self.size / 2),
            };
            self.since = (delivered, Instant::now());
        }
    }
}

/// One end of a stream, on its connection's thread.
pub(super) struct Pump {
    client: Client,
    own_subject: Subject,
    peer_subject: Subject,
    /// What has arrived and the reader has not taken yet. An empty entry is the end of the data.
    backlog: VecDeque<Bytes>,
    window: Window,
    received: u64,
    delivered: u64,
    /// The credit that was last given to the other end.
    credit_given: u64,
    sent: u64,
    /// The credit that the other end has given. It is 0 until that end has been heard.
    credit: u64,
    silent_ticks: u32,
    has_peer_ended: bool,
    has_peer_left: bool,
}

impl Pump {
    pub fn new(client: Client, own_subject: Subject, peer_subject: Subject) -> Self {
        Self {
            client,
            own_subject,
            peer_subject,
            backlog: VecDeque::new(),
            window: Window { size: LEAST_WINDOW, since: (0, Instant::now()) },
            received: 0,
            delivered: 0,
            credit_given: 0,
            sent: 0,
            credit: 0,
            silent_ticks: 0,
            has_peer_ended: false,
            has_peer_left: false,
        }
    }

    /// Runs until either end has left or the stream has broken.
    pub async fn run(
        mut self,
        mut frames: Subscriber,
        to_reader: mpsc::Sender<Bytes>,
        mut from_writer: mpsc::Receiver<Bytes>,
        shared: &Shared,
    ) {
        let exchange = self.exchange(&mut frames, &to_reader, &mut from_writer, shared);
        let fault = exchange.await.err().unwrap_or("the other end has closed it");
        shared.is_broken.store(fault != GIVEN_UP && !self.has_peer_ended, Ordering::SeqCst);
        let _ = shared.fault.set(fault);
        from_writer.close();
        let _ = self.send(CLOSE, &[]).await;
        drop(frames);
        // The other end's last words, such as why it gave up, are still to be read.
        for data in self.backlog {
            tokio::select! {
                biased;
                () = shared.closed() => break,
                _ = to_reader.send(data) => {}
            }
        }
    }

    async fn exchange(
        &mut self,
        frames: &mut Subscriber,
        to_reader: &mpsc::Sender<Bytes>,
        from_writer: &mut mpsc::Receiver<Bytes>,
        shared: &Shared,
    ) -> Result<(), &'static str> {
        // Ticks are counted, so that a pause of this process is not taken for the other end's silence.
        let mut ticks = time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut closing_ticks = None;
        while !self.has_peer_left {
            let has_credit = self.sent + FRAME_BYTES as u64 <= self.credit;
            if closing_ticks
                .is_some_and(|count| from_writer.is_empty() || count > MOST_CLOSING_TICKS)
            {
                return Err(GIVEN_UP);
            }
            tokio::select! {
                () = shared.closed(), if closing_ticks.is_none() => {
                    from_writer.close();
                    closing_ticks = Some(0);
                }
                frame = frames.next() => self.receive(frame.ok_or("the connection has ended")?).await?,
                Ok(room) = to_reader.reserve(), if !self.backlog.is_empty() => self.deliver(room).await?,
                Some(data) = from_writer.recv(), if has_credit => {
                    self.send(if data.is_empty() { END } else { DATA }, &data).await?;
                }
                _ = ticks.tick() => {
                    closing_ticks = closing_ticks.map(|count| count + 1);
                    self.keep_alive().await?;
                }
            }
        }
        Ok(())
    }

    async fn receive(&mut self, message: Message) -> Result<(), &'static str> {
        if message.status == Some(StatusCode::NO_RESPONDERS) {
            return if self.credit == 0 { Ok(()) } else { Err("the other end has gone") };
        }
        if crate::is_echo(&message) {
            return Ok(());
        }
        let mut frame = message.payload;
        if frame.len() < HEAD_BYTES {
            return Err("a frame is garbled");
        }
        let (kind, offset, credit) = (frame.get_u8(), frame.get_u64(), frame.get_u64());
        if offset != self.received {
            return Err("the network has lost a part of it");
        }
        self.received += frame.len() as u64;
        if self.received > self.credit_given || self.has_peer_ended && !frame.is_empty() {
            return Err("the other end has sent more than it may");
        }
        let is_first = self.credit == 0;
        self.credit = self.credit.max(credit);
        self.silent_ticks = 0;
        match kind {
            CLOSE => self.has_peer_left = true,
            END if !self.has_peer_ended => {
                self.has_peer_ended = true;
                self.backlog.push_back(Bytes::new())
            }
            _ => self.keep(frame),
        }
        // The other end was not listening yet when this one first gave its credit.
        if is_first { self.send(DATA, &[]).await } else { Ok(()) }
    }

    /// Credit counts only bytes, so small frames that wait are joined. Otherwise each would hold on to an entry,
    /// and to the connection's buffer that it is a part of.
    fn keep(&mut self, data: Bytes) {
        match self.backlog.back_mut() {
            _ if data.is_empty() => {}
            Some(last) if last.len() + data.len() <= SMALL_FRAME_BYTES => {
                *last = [&last[..], &data[..]].concat().into();
            }
            _ => self.backlog.push_back(data),
        }
    }

    async fn deliver(&mut self, room: mpsc::Permit<'_, Bytes>) -> Result<(), &'static str> {
        let data = self.backlog.pop_front().unwrap_or_default();
        self.delivered += data.len() as u64;
        room.send(data);
        self.window.adapt(self.delivered);
        let is_due = self.delivered + self.window.size >= self.credit_given + self.window.size / 4;
        if is_due { self.send(DATA, &[]).await } else { Ok(()) }
    }

    /// The frame names a reply subject, on which the server says at once if nobody is listening.
    async fn keep_alive(&mut self) -> Result<(), &'static str> {
        self.silent_ticks += 1;
        if self.silent_ticks > MOST_SILENT_TICKS {
            return Err("the other end has gone silent");
        }
        let (frame, reply) = (self.frame(DATA, &[]), self.own_subject.clone());
        let sent = self.client.publish_with_reply(self.peer_subject.clone(), reply, frame);
        sent.await.or(Err("the connection has ended"))
    }

    async fn send(&mut self, kind: u8, data: &[u8]) -> Result<(), &'static str> {
        let frame = self.frame(kind, data);
        self.client
            .publish(self.peer_subject.clone(), frame)
            .await
            .or(Err("the connection has ended"))
    }

    fn frame(&mut self, kind: u8, data: &[u8]) -> Bytes {
        self.credit_given = self.credit_given.max(self.delivered + self.window.size);
        let mut frame = BytesMut::with_capacity(HEAD_BYTES + data.len());
        frame.put_u8(kind);
        frame.put_u64(self.sent);
        frame.put_u64(self.credit_given);
        frame.put_slice(data);
        self.sent += data.len() as u64;
        frame.freeze()
    }
}
