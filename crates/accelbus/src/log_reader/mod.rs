//! Copies a job's logs to this process's standard output and error, for `logs` and `run`.

mod prefix;
mod stream_copy;
mod tail;

use std::{
    borrow::Cow,
    cell::Cell,
    convert::Infallible,
    io::{self, IsTerminal},
    ops::Range,
    time::Duration,
};

use accelbus_deployment::note;
use accelbus_protocol::{
    api::tracker::{AcknowledgeLogs, ByNode, GetLogOrder, LogChunk, LogOrder, LogPosition},
    job::{Job, JobId, Stream},
};
use futures_util::future::{join_all, try_join_all};
use prefix::RankPrefix;
use stream_copy::StreamCopy;
use tokio::{
    io::{AsyncWrite, AsyncWriteExt},
    sync::{Mutex, watch},
};

use crate::{
    bar::Bar,
    broker::{BRIEFLY, Broker},
};

/// How long `run` waits for the host of an ended attempt, which has output that it has not read yet.
const SUBMITTERS_HOST_TIMEOUT: Duration = Duration::from_secs(300);

/// The reader of the two logs of one job's nodes. If it reads several nodes, each line begins with its rank.
pub struct LogReader<'a> {
    broker: &'a Broker,
    id: JobId,
    follow: bool,
    is_the_submitter: bool,
    bar: Bar,
    /// The latest whose output has been shown.
    attempt: Cell<Option<u32>>,
    /// For each node that is read, how far its streams have been written out.
    positions: Vec<Position>,
    /// The bytes of all streams that could not be given.
    skipped: Cell<u64>,
    /// The last byte that was written is no line's end.
    is_in_a_line: Cell<bool>,
    stdout: Sink,
    stderr: Sink,
}

type Position = watch::Sender<LogPosition>;
/// The lock keeps one node's lines out of another's.
type Sink = Mutex<Box<dyn AsyncWrite + Unpin>>;

/// In the order of the offsets in a mark.
const STREAMS: [Stream; 2] = [Stream::Stdout, Stream::Stderr];

/// The ranks of the nodes that run the job's command.
pub fn printing_nodes(job: &Job) -> Range<u32> {
    0..if job.head_only { 1 } else { job.node_count() }
}

impl<'a> LogReader<'a> {
    pub fn new(broker: &'a Broker, id: JobId, nodes: Range<u32>, follow: bool) -> Self {
        let start =
            |node| watch::Sender::new(LogPosition { id, node, stdout: 0, stderr: 0, done: false });
        Self {
            broker,
            id,
            follow,
            is_the_submitter: false,
            bar: Bar::default(),
            attempt: Cell::new(None),
            positions: nodes.map(start).collect(),
            skipped: Cell::new(0),
            is_in_a_line: Cell::new(false),
            stdout: Mutex::new(Box::new(tokio::io::stdout())),
            stderr: Mutex::new(Box::new(tokio::io::stderr())),
        }
    }

    /// For a job that was submitted with `has_reader`, which waits for this reader once its log is full.
    pub fn of_submitter(broker: &'a Broker, id: JobId, nodes: Range<u32>) -> Self {
        Self { is_the_submitter: true, ..Self::new(broker, id, nodes, true) }
    }

    /// Tells the job's hosts how far the submitter has read.
    pub async fn keep_acknowledging(&self) -> Infallible {
        let each = self.positions.iter().map(|it| self.broker.keep_acknowledging(it.subscribe()));
        // None of them ever returns.
        join_all(each).await[0]
    }

    /// Tells the job's hosts to stop keeping its logs for this reader. Otherwise they notice its silence.
    pub async fn stop_reading(&self) {
        let tell = async |position: &Position| {
            let done = LogPosition { done: true, ..*position.borrow() };
            let _ = self.broker.call_within::<AcknowledgeLogs>(&done, BRIEFLY).await;
        };
        join_all(self.positions.iter().map(tell)).await;
    }

    /// The number of bytes that were left out.
    pub fn skipped(&self) -> u64 {
        self.skipped.get()
    }

    pub fn is_in_a_line(&self) -> bool {
        self.is_in_a_line.get()
    }

    /// How much of the first node's standard output has been written out.
    pub fn stdout_offset(&self) -> u64 {
        self.positions[0].borrow().stdout
    }

    /// For a job on a terminal. Its output comes from `session` through [`Self::show`], and only the rest from
    /// its log. Its standard error has nothing but Accelbus's own lines.
    pub async fn copy_terminal(
        &self,
        session: impl Future<Output = anyhow::Result<()>>,
    ) -> anyhow::Result<()> {
        let screen = async {
            session.await?;
            self.finish_copy(self.begin_copy(&self.positions[0], Stream::Stdout, true)).await
        };
        let notices = async {
            let mut log = self.broker.logs(self.id, Stream::Stderr, true);
            while let Some(chunk) = log.next().await? {
                for line in String::from_utf8_lossy(&chunk.data).lines() {
                    note!("{line}");
                }
            }
            Ok(())
        };
        tokio::try_join!(screen, notices).map(drop)
    }

    /// Writes standard output that a session has brought. An earlier attempt's last bytes may have to come first.
    pub async fn show(&self, offset: u64, data: &[u8]) -> anyhow::Result<()> {
        let position = &self.positions[0];
        let mut log =
            self.broker.logs(self.id, Stream::Stdout, true).starting_at(self.stdout_offset());
        while self.stdout_offset() < offset
            && let Some(chunk) = log.next().await?
        {
            self.write_chunk(&chunk, &chunk.data, position, Stream::Stdout).await?;
        }
        let shown = self.stdout_offset().saturating_sub(offset) as usize;
        if let Some(news) = data.get(shown..) {
            self.write(news, Stream::Stdout).await?;
            position.send_modify(|position| position.stdout = offset + data.len() as u64);
        }
        Ok(())
    }

    /// Copies what the job has written so far in the order in which it wrote it, or only its last `lines`. A follower then goes on.
    pub async fn copy_in_order(&self, lines: Option<usize>) -> anyhow::Result<()> {
        // A host that does not answer is no reason to leave out the other nodes.
        let (mut outcome, mut rest) = (Ok(()), Vec::new());
        for position in &self.positions {
            match self.copy_node_in_order(position, lines).await {
                Ok(copies) => rest.extend(copies),
                Err(error) => outcome = outcome.and(Err(error)),
            }
        }
        outcome?;
        self.follow_all(rest).await
    }

    /// Gives the copies that a follower is to go on with.
    async fn copy_node_in_order<'b>(
        &'b self,
        position: &'b Position,
        lines: Option<usize>,
    ) -> anyhow::Result<Vec<StreamCopy<'b>>> {
        let node = ByNode { id: self.id, node: position.borrow().node };
        let LogOrder { marks, is_incomplete } =
            self.broker.call_or_persist::<GetLogOrder>(&node, self.follow).await?;
        if is_incomplete {
            note!(
                "warning: a host of job {} does not answer, so its output comes before its errors, whatever their order",
                self.id
            );
        }
        if let Some(lines) = lines {
            let [stdout, stderr] = tail::start_of_last(lines, node, &marks, self.broker).await?;
            position.send_modify(|position| (position.stdout, position.stderr) = (stdout, stderr));
        }
        let mut copies = STREAMS.map(|stream| self.begin_copy(position, stream, false));
        for mark in marks {
            for (copy, end) in copies.iter_mut().zip(mark) {
                self.copy_until(copy, end).await?;
            }
        }
        if self.follow {
            return Ok(Vec::from(copies.map(|copy| StreamCopy {
                prefix: copy.prefix,
                attempt: copy.attempt,
                ..self.begin_copy(position, copy.stream, true)
            })));
        }
        for copy in copies {
            self.finish_copy(copy).await?;
        }
        Ok(Vec::new())
    }

    /// Copies each of the job's streams to this process's own as it is written, until the job is complete.
    pub async fn copy_both(&self) -> anyhow::Result<()> {
        let of_node = |position| STREAMS.map(|stream| self.begin_copy(position, stream, true));
        self.follow_all(self.positions.iter().flat_map(of_node).collect()).await
    }

    async fn follow_all(&self, copies: Vec<StreamCopy<'_>>) -> anyhow::Result<()> {
        tokio::select! {
            biased;
            copied = try_join_all(copies.into_iter().map(|copy| self.finish_copy(copy))) => copied.map(drop),
            never = self.bar.follow_job(self.broker, self.id) => never,
        }
    }

    fn begin_copy<'b>(
        &'b self,
        position: &'b Position,
        stream: Stream,
        follow: bool,
    ) -> StreamCopy<'b> {
        let LogPosition { node, stdout, stderr, .. } = *position.borrow();
        let offset = if stream == Stream::Stdout { stdout } else { stderr };
        let mut log = self.broker.logs(self.id, stream, follow).of_node(node).starting_at(offset);
        if self.is_the_submitter {
            log = log.with_patience(SUBMITTERS_HOST_TIMEOUT);
        }
        let prefix = (self.positions.len() > 1).then(|| RankPrefix::new(node));
        StreamCopy { position, stream, log, offset, unwritten: None, prefix, attempt: None }
    }

    /// Copies the stream up to the offset `end`, or as far as it goes.
    async fn copy_until(&self, copy: &mut StreamCopy<'_>, end: u64) -> anyhow::Result<()> {
        while copy.offset < end
            && let Some(chunk) = copy.take_until(end).await?
        {
            let shown = match &mut copy.prefix {
                None => Cow::Borrowed(&chunk.data),
                Some(prefix) => {
                    // The last line of an attempt, or the one before a gap, does not go on in this chunk.
                    if std::mem::replace(&mut copy.attempt, chunk.attempt) != chunk.attempt
                        || chunk.skipped > 0
                    {
                        self.write(&prefix.rest(), copy.stream).await?;
                    }
                    Cow::Owned(prefix.lines(&chunk.data))
                }
            };
            self.write_chunk(&chunk, &shown, copy.position, copy.stream).await?;
        }
        Ok(())
    }

    async fn finish_copy(&self, mut copy: StreamCopy<'_>) -> anyhow::Result<()> {
        self.copy_until(&mut copy, u64::MAX).await?;
        Ok(self
            .write(&copy.prefix.map(|mut prefix| prefix.rest()).unwrap_or_default(), copy.stream)
            .await?)
    }

    /// Writes `shown` for a chunk, and moves the position past that.
    async fn write_chunk(
        &self,
        chunk: &LogChunk,
        shown: &[u8],
        position: &Position,
        stream: Stream,
    ) -> io::Result<()> {
        let node = position.borrow().node;
        self.remark_on(chunk, node, stream).await;
        self.write(shown, stream).await?;
        self.skipped.set(self.skipped.get().saturating_add(chunk.skipped));
        position.send_modify(|position| match stream {
            Stream::Stdout => position.stdout = chunk.next_offset,
            Stream::Stderr => position.stderr = chunk.next_offset,
        });
        Ok(())
    }

    async fn write(&self, data: &[u8], stream: Stream) -> io::Result<()> {
        let Some(last) = data.last() else { return Ok(()) };
        let (sink, meets_the_bar) = match stream {
            Stream::Stdout => (&self.stdout, io::stdout().is_terminal()),
            Stream::Stderr => (&self.stderr, true),
        };
        let mut sink = sink.lock().await;
        meets_the_bar.then(|| self.bar.give_way(true));
        sink.write_all(data).await?;
        sink.flush().await?;
        self.is_in_a_line.set(*last != b'\n');
        meets_the_bar.then(|| self.bar.give_way(self.is_in_a_line.get()));
        Ok(())
    }

    async fn remark_on(&self, chunk: &LogChunk, node: u32, stream: Stream) {
        let (id, shown) = (self.id, self.attempt.get());
        let say = async |remark: String| {
            self.bar.give_way(true);
            // Standard error may be a full pipe, which must not hold up the acknowledgements.
            let _ = tokio::task::spawn_blocking(move || note!("{remark}")).await;
            self.bar.give_way(false);
        };
        // Without `follow`, each node's logs begin at the first attempt again.
        let is_next = if self.follow || self.positions.len() == 1 {
            chunk.attempt > shown
        } else {
            chunk.attempt != shown
        };
        if let Some(attempt) = chunk.attempt.filter(|_| is_next && !chunk.data.is_empty()) {
            self.attempt.set(Some(attempt));
            if shown.is_some() {
                say(format!("job {id}: attempt {attempt}")).await;
            }
        }
        if let Some(gap) = chunk.gap(id, stream) {
            let whose =
                if self.positions.len() > 1 { format!("on node {node}, ") } else { String::new() };
            say(format!("warning: {whose}{gap}")).await;
        }
    }
}
