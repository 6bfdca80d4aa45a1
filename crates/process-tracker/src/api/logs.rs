//! A job's output: for each node one stream of bytes, in which each attempt's share follows the last.
//!
//! Each share lives on its attempt's host and passes through in chunks. The tracker has only where
//! the shares end, the tail of the last, and copies from hosts that are rented or have been removed.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use accelbus_protocol::{
    Caller, Empty, Error, HostName,
    api::{
        agent::{LogBytes, LogRequest, NoteLogPosition, ReadLog, Tail},
        tracker::{LogChunk, LogPosition, LogsRequest},
    },
    job::{Job, State, Stream},
    limits,
};
use tokio::time::Instant;

use super::Api;
use crate::{
    job::{ClosedLog, JobRecord, NodeLog},
    waiters::News,
};

/// How long an agent is asked to wait at a time, and how much longer its answer may take.
const AGENT_WAIT: Duration = Duration::from_secs(20);
const AGENT_MARGIN: Duration = Duration::from_secs(3);

impl Api {
    pub(super) async fn logs(
        self: Arc<Self>,
        caller: Caller,
        mut request: LogsRequest,
    ) -> Result<LogChunk, Error> {
        let deadline = Instant::now() + limits::timeout(request.timeout_ms)?;
        let mut watch = self.waiters.watch(vec![request.id]);
        loop {
            let turn = watch.turn(&caller, deadline).await?;
            let record = self.controlled_record(&caller, request.id).await?;
            drop(turn);
            record.check_node(request.node)?;
            if let Some(chunk) = self.of_ended_attempts(&record, &mut request).await {
                return Ok(chunk);
            }
            let attempt = record.attempt_id().attempt;
            let is_started = record.attempt().is_some_and(|it| it.started_at().is_some());
            let placement = record.placements().nth(request.node as usize).filter(|_| is_started);
            let mut host = placement.map(|placement| placement.host.clone());
            drop(record);
            let is_over = |job: &Job| job.attempt != attempt || job.state == State::Completed;
            let mut news = None;
            if host.is_none() {
                let has_started = |job: &Job| job.started_at.is_some() || is_over(job);
                news = watch.until(deadline, |news| news.is_of_a_job_that(has_started)).await;
                if let Some(News::Changed(job)) = &news
                    && !is_over(job)
                {
                    let node =
                        job.placements.get(request.node as usize).map(|node| node.host.clone());
                    host = job.started_at.and(node.or(job.host.clone()));
                }
            }
            if let Some(host) = host {
                let wait = deadline.saturating_duration_since(Instant::now()).min(AGENT_WAIT);
                let answer_by = Instant::now() + wait + 2 * AGENT_MARGIN;
                news = tokio::select! {
                    read = self.read_from(&host, &request, wait) => match read? {
                        LogBytes { data, .. } if data.is_empty() => None,
                        LogBytes { data, skipped } => return Ok(chunk(request.offset, skipped, data, attempt)),
                    },
                    news = watch.until(answer_by, |news| news.is_of_a_job_that(is_over)) => news,
                };
            }
            if news.is_none() && Instant::now() >= deadline {
                return Ok(LogChunk {
                    next_offset: request.offset,
                    timed_out: true,
                    ..Default::default()
                });
            }
        }
    }

    /// Passes the reader's position on to every host that has a share of that node's logs.
    pub(super) async fn acknowledge_logs(
        self: Arc<Self>,
        caller: Caller,
        position: LogPosition,
    ) -> Result<Empty, Error> {
        let job = self.controlled_record(&caller, position.id).await?;
        if job.spec.process.unpack().has_reader {
            let (node, last) = (position.node as usize, job.final_log());
            let mut hosts = BTreeMap::new();
            // A host keeps one bookmark for a job. It is that of the node which it has run last.
            for log in job.history.logs.iter().chain(&last) {
                hosts.extend(log.nodes().map(|log| log.host).zip(0..));
            }
            hosts.extend(job.placements().map(|placement| placement.host.clone()).zip(0..));
            for (host, _) in hosts.into_iter().filter(|(_, rank)| *rank == node) {
                self.bus.tell::<NoteLogPosition>(&host, &position).await;
            }
        }
        Ok(Empty {})
    }

    /// `None` if all of that is read and the job is not complete. It moves `request` past the room
    /// that was left after lost attempts.
    async fn of_ended_attempts(
        &self,
        record: &JobRecord,
        request: &mut LogsRequest,
    ) -> Option<LogChunk> {
        let is_complete = record.completion().is_some();
        let last = record.final_log();
        let logs: Vec<_> = record.history.logs.iter().chain(&last).collect();
        let mut offset = request.offset;
        for (number, closed) in (1..).zip(&logs) {
            let Some(log) = closed.nodes().nth(request.node as usize) else { continue };
            let start = closed.starts.unwrap_or_default().of(request.stream);
            if number == 1 && offset < start {
                // The job's record has no room left for where its oldest logs are.
                return Some(chunk(offset, start - offset, Vec::new(), closed.attempt));
            }
            offset = offset.max(start);
            let end = log.ends.of(request.stream);
            if offset >= end {
                continue;
            }
            let tails = record
                .history
                .tails
                .as_ref()
                .filter(|_| number == logs.len() && !log.is_guess && request.node == 0);
            let tail = tails.map(|tails| match request.stream {
                Stream::Stdout => &tails.stdout,
                Stream::Stderr => &tails.stderr,
            });
            if let Some(chunk) =
                self.of_attempt(closed, &log, tail, &LogsRequest { offset, ..*request }).await
            {
                let ended = is_complete && number == logs.len() && chunk.next_offset >= end;
                return Some(LogChunk { ended, ..chunk });
            }
            offset = end;
        }
        if is_complete {
            return Some(LogChunk {
                next_offset: request.offset,
                ended: true,
                ..Default::default()
            });
        }
        request.offset =
            offset.max(record.history.log_offsets().unwrap_or_default().of(request.stream));
        None
    }

    /// `None` once a lost attempt has nothing more, or its host does not say.
    async fn of_attempt(
        &self,
        closed: &ClosedLog,
        log: &NodeLog,
        tail: Option<&Tail>,
        request: &LogsRequest,
    ) -> Option<LogChunk> {
        let (offset, end) = (request.offset, log.ends.of(request.stream));
        // The nodes of an attempt use the same offsets, so only this host's saved log is this node's.
        let (attempt, only_from) = (closed.attempt, closed.starts.map(|_| &log.host));
        let tail = tail.map_or(&[][..], |tail| &tail.data);
        let tail_offset = end.saturating_sub(tail.len() as u64);
        let (mut has_answered, mut cleaned) = (true, false);
        if offset < tail_offset {
            let saved = self.files.saved_log(request.id, request.stream, offset, only_from).await;
            let read = match saved {
                Ok(Some(saved)) if saved.skipped == 0 => Ok(saved),
                saved => match self.read_from(&log.host, request, Duration::ZERO).await {
                    Ok(read) if !read.data.is_empty() => Ok(read),
                    read => saved.and_then(|saved| saved.map_or(read, Ok)),
                },
            };
            match read {
                // What lies past the end is a later attempt's.
                Ok(LogBytes { mut data, skipped })
                    if !data.is_empty() && skipped < tail_offset - offset =>
                {
                    data.truncate((end - offset - skipped).try_into().unwrap_or(usize::MAX));
                    return Some(chunk(offset, skipped, data, attempt));
                }
                read => {
                    (has_answered, cleaned) =
                        (read.is_ok(), read.is_ok_and(|it| it.data.is_empty()))
                }
            }
        }
        let from = offset.max(tail_offset);
        let data = tail[(from - tail_offset) as usize..].to_vec();
        let chunk = chunk(offset, from - offset, data, attempt);
        (!log.is_guess).then_some(LogChunk {
            deleted: chunk.deleted && has_answered,
            cleaned,
            ..chunk
        })
    }

    async fn read_from(
        &self,
        host: &HostName,
        request: &LogsRequest,
        wait: Duration,
    ) -> Result<LogBytes, Error> {
        let LogsRequest { id: job, stream, offset, .. } = *request;
        let request = LogRequest { job, stream, offset, timeout_ms: wait.as_millis() as u64 };
        match self.bus.call_within::<ReadLog>(host, &request, wait + AGENT_MARGIN).await {
            Err(error) if error.is_transient() => Err(Error::unavailable(format!(
                "the log of job {job} is on {host}, whose agent does not answer"
            ))),
            result => result,
        }
    }
}

fn chunk(offset: u64, skipped: u64, data: Vec<u8>, attempt: u32) -> LogChunk {
    LogChunk {
        next_offset: offset.saturating_add(skipped).saturating_add(data.len() as u64),
        data,
        skipped,
        deleted: skipped > 0,
        attempt: Some(attempt),
        ..Default::default()
    }
}
