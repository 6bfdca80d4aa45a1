//! Reading one of a job's streams.

use std::{convert::Infallible, time::Duration};

use accelbus_protocol::{
    Error,
    api::tracker::{AcknowledgeLogs, LogChunk, LogPosition, Logs, LogsRequest},
    job::{JobId, Stream},
};
use tokio::{
    sync::watch,
    time::{self, Instant},
};

use super::{Client, WAIT_SLICE};

/// How long a follower waits for an agent that may be restarting, before it settles for the tail.
const AGENT_TIMEOUT: Duration = Duration::from_secs(10);
const AGENT_RETRY: Duration = Duration::from_millis(200);
/// A reader acknowledges this often, and sooner once it has read this many bytes, which is a quarter
/// of the smallest log that a host can be told to keep.
const ACKNOWLEDGE_INTERVAL: Duration = Duration::from_secs(1);
const ACKNOWLEDGE_BYTES: u64 = 256 * 1024;

impl Client {
    /// Reads a stream from its start: as far as it is written, or with `follow` until the job is complete.
    pub fn logs(&self, id: JobId, stream: Stream, follow: bool) -> Log<'_> {
        let timeout_ms = Some(if follow { WAIT_SLICE.as_millis() as u64 } else { 0 });
        let request = LogsRequest { id, node: 0, stream, offset: 0, timeout_ms };
        Log {
            client: self,
            request,
            follow,
            patience: AGENT_TIMEOUT,
            settle_at: None,
            has_ended: false,
        }
    }

    /// For the reader of a job that was submitted with `has_reader`. It tells the job's hosts each new
    /// `position`, and repeats it so that they know that the reader is still there. It never resolves.
    pub async fn keep_acknowledging(
        &self,
        mut position: watch::Receiver<LogPosition>,
    ) -> Infallible {
        let mut told = *position.borrow();
        loop {
            let moved_on = position.wait_for(|now| {
                now.stdout.abs_diff(told.stdout).max(now.stderr.abs_diff(told.stderr))
                    >= ACKNOWLEDGE_BYTES
            });
            let moved_on = async {
                if moved_on.await.is_err() {
                    std::future::pending::<()>().await;
                }
            };
            let _ = time::timeout(ACKNOWLEDGE_INTERVAL, moved_on).await;
            told = *position.borrow();
            // If an acknowledgement is lost, the next one makes up for it.
            let _ = self.call_within::<AcknowledgeLogs>(&told, ACKNOWLEDGE_INTERVAL).await;
        }
    }
}

/// A reader of one of a job's streams, from [`Client::logs`].
pub struct Log<'a> {
    client: &'a Client,
    request: LogsRequest,
    follow: bool,
    patience: Duration,
    settle_at: Option<Instant>,
    has_ended: bool,
}

impl Log<'_> {
    /// Sets how long a follower waits for the host of an ended attempt to answer. The default is 10 s.
    pub fn with_patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// Reads the stream of this node, and not that of node 0.
    pub fn of_node(mut self, rank: u32) -> Self {
        self.request.node = rank;
        self
    }

    /// Begins at this offset, and not at the log's start.
    pub fn starting_at(mut self, offset: u64) -> Self {
        self.request.offset = offset;
        self
    }

    /// The next chunk with `data`, or with a count of `skipped` bytes that cannot be given. Safe to cancel.
    pub async fn next(&mut self) -> Result<Option<LogChunk>, Error> {
        while !self.has_ended {
            let chunk = self.client.call_or_persist::<Logs>(&self.request, self.follow).await?;
            let may_yet_come = self.follow && chunk.skipped > 0 && !chunk.deleted;
            if may_yet_come
                && Instant::now() < *self.settle_at.get_or_insert(Instant::now() + self.patience)
            {
                time::sleep(AGENT_RETRY).await;
                continue;
            }
            if !may_yet_come {
                self.settle_at = None;
            }
            self.has_ended = chunk.ended || (chunk.timed_out && !self.follow);
            self.request.offset = chunk.next_offset;
            if chunk.skipped > 0 || !chunk.data.is_empty() {
                return Ok(Some(chunk));
            }
        }
        Ok(None)
    }
}
