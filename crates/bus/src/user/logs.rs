//! Reading one of a job's streams.

use std::time::Duration;

use accelbus_protocol::{
    Error,
    api::tracker::{LogChunk, Logs, LogsRequest},
    job::{JobId, Stream},
};
use tokio::time::{self, Instant};

use super::{Client, WAIT_SLICE};

/// How long a follower waits for an agent that may be restarting, before it settles for the tail.
const AGENT_PATIENCE: Duration = Duration::from_secs(10);
const AGENT_RETRY: Duration = Duration::from_millis(200);

impl Client {
    /// The stream from its start: as far as it is written, or with `follow` until the job is complete.
    pub fn logs(&self, id: JobId, stream: Stream, follow: bool) -> Log<'_> {
        let timeout_ms = Some(if follow { WAIT_SLICE.as_millis() as u64 } else { 0 });
        let request = LogsRequest { id, stream, offset: 0, timeout_ms };
        Log { client: self, request, follow, settle_at: None, has_ended: false }
    }
}

/// From [`Client::logs`].
pub struct Log<'a> {
    client: &'a Client,
    request: LogsRequest,
    follow: bool,
    settle_at: Option<Instant>,
    has_ended: bool,
}

impl Log<'_> {
    /// The next chunk with `data`, or with a count of `skipped` bytes that cannot be given. Safe to cancel.
    pub async fn next(&mut self) -> Result<Option<LogChunk>, Error> {
        while !self.has_ended {
            let chunk = self.client.call_or_persist::<Logs>(&self.request, self.follow).await?;
            let may_yet_come = self.follow && chunk.skipped > 0 && !chunk.deleted;
            if may_yet_come
                && Instant::now() < *self.settle_at.get_or_insert(Instant::now() + AGENT_PATIENCE)
            {
                time::sleep(AGENT_RETRY).await;
                continue;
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
