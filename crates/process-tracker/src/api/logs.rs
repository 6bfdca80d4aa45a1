//! A job's output. It lives on the job's host and passes through in chunks; the tracker has only the
//! tail, from when the job completed.

use std::{sync::Arc, time::Duration};

use accelbus_protocol::{
    Caller, Error, HostName,
    api::{
        agent::{LogRequest, ReadLog, Tail},
        tracker::{LogChunk, LogsRequest, Waited},
    },
    job::{State, Stream},
    limits,
};
use tokio::time::Instant;

use super::Api;

/// How long an agent is asked to wait at a time, and how much longer its answer may take.
const AGENT_WAIT: Duration = Duration::from_secs(20);
const AGENT_MARGIN: Duration = Duration::from_secs(3);

impl Api {
    pub(super) async fn logs(
        self: Arc<Self>,
        caller: Caller,
        request: LogsRequest,
    ) -> Result<LogChunk, Error> {
        let deadline = Instant::now() + limits::timeout(request.timeout_ms)?;
        let nothing_yet =
            LogChunk { next_offset: request.offset, timed_out: true, ..Default::default() };
        loop {
            let Waited { job, timed_out } =
                self.wait_until(&caller, request.id, State::Running, deadline).await?;
            let host = match job.host {
                _ if job.state == State::Completed => {
                    return self.finished_log(&caller, &request).await;
                }
                Some(host) if !timed_out => host,
                _ => return Ok(nothing_yet),
            };
            let wait = deadline.saturating_duration_since(Instant::now()).min(AGENT_WAIT);
            let patience = Instant::now() + wait + 2 * AGENT_MARGIN;
            tokio::select! {
                data = self.read_from(&host, &request, wait) => match data? {
                    data if !data.is_empty() => return Ok(chunk(request.offset, data)),
                    _ if Instant::now() >= deadline => return Ok(nothing_yet),
                    _ => {}
                },
                waited = self.wait_until(&caller, request.id, State::Completed, patience) => drop(waited?),
            }
        }
    }

    async fn finished_log(
        &self,
        caller: &Caller,
        request: &LogsRequest,
    ) -> Result<LogChunk, Error> {
        let record = self.record(caller, request.id).await?;
        let offset = request.offset;
        let Some(host) = record.job.host.filter(|_| record.job.started_at.is_some()) else {
            return Ok(LogChunk { ended: true, ..chunk(offset, Vec::new()) });
        };
        let Some(tails) = record.detail.tails else {
            // A lost job's log has no known length: it ends where the host's copy does, or here if the
            // host is gone.
            let data = self.read_from(&host, request, Duration::ZERO).await.unwrap_or_default();
            return Ok(LogChunk { ended: data.is_empty(), ..chunk(offset, data) });
        };
        let Tail { length, data: tail } = match request.stream {
            Stream::Stdout => tails.stdout,
            Stream::Stderr => tails.stderr,
        };
        let tail_offset = length.saturating_sub(tail.len() as u64);
        if offset < tail_offset
            && let Ok(data) = self.read_from(&host, request, Duration::ZERO).await
            && !data.is_empty()
        {
            let chunk = chunk(offset, data);
            return Ok(LogChunk { ended: chunk.next_offset >= length, ..chunk });
        }
        let from = offset.max(tail_offset);
        let data = tail.get((from - tail_offset) as usize..).unwrap_or_default().to_vec();
        Ok(LogChunk { ended: true, skipped: from - offset, ..chunk(from, data) })
    }

    async fn read_from(
        &self,
        host: &HostName,
        request: &LogsRequest,
        wait: Duration,
    ) -> Result<Vec<u8>, Error> {
        let LogsRequest { id: job, stream, offset, .. } = *request;
        let request = LogRequest { job, stream, offset, timeout_ms: wait.as_millis() as u64 };
        match self.bus.call_within::<ReadLog>(host, &request, wait + AGENT_MARGIN).await {
            Ok(log) => Ok(log.data),
            Err(error) if error.is_passing() => Err(Error::unavailable(format!(
                "the log of job {job} is on {host}, whose agent does not answer"
            ))),
            Err(error) => Err(error),
        }
    }
}

fn chunk(offset: u64, data: Vec<u8>) -> LogChunk {
    LogChunk { next_offset: offset + data.len() as u64, data, ..Default::default() }
}
