//! Copies a job's logs to this process's standard output and error, for `logs` and `run`.

mod prefix;

use std::{
    cell::Cell,
    convert::Infallible,
    io::{self, IsTerminal},
    ops::Range,
    time::Duration,
};

use accelbus_deployment::note;
use accelbus_protocol::{
    api::tracker::{AcknowledgeLogs, LogChunk, LogPosition},
    job::{Job, JobId, Stream},
};
use futures_util::future::{join_all, try_join_all};
use prefix::RankPrefix;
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
    stdout: Sink,
    stderr: Sink,
}

type Position = watch::Sender<LogPosition>;
/// The lock keeps one node's lines out of another's.
type Sink = Mutex<Box<dyn AsyncWrite + Unpin>>;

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
            self.copy(&self.positions[0], Stream::Stdout).await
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

    /// Copies each of the job's streams to this process's own.
    pub async fn copy_both(&self) -> anyhow::Result<()> {
        let streams =
            self.positions.iter().flat_map(|it| [(it, Stream::Stdout), (it, Stream::Stderr)]);
        let copies = streams.map(|(position, stream)| self.copy(position, stream));
        if !self.follow {
            // A host that does not answer is no reason to leave out the other nodes.
            let mut outcome = Ok(());
            for copy in copies {
                outcome = outcome.and(copy.await);
            }
            return outcome;
        }
        tokio::select! {
            copied = try_join_all(copies) => copied.map(drop),
            never = self.bar.follow_job(self.broker, self.id) => never,
        }
    }

    async fn copy(&self, position: &Position, stream: Stream) -> anyhow::Result<()> {
        let LogPosition { node, stdout, .. } = *position.borrow();
        let offset = if stream == Stream::Stdout { stdout } else { 0 };
        let mut log =
            self.broker.logs(self.id, stream, self.follow).of_node(node).starting_at(offset);
        if self.is_the_submitter {
            log = log.with_patience(SUBMITTERS_HOST_TIMEOUT);
        }
        if self.positions.len() == 1 {
            while let Some(chunk) = log.next().await? {
                self.write_chunk(&chunk, &chunk.data, position, stream).await?;
            }
            return Ok(());
        }
        let (mut prefix, mut attempt) = (RankPrefix::new(node), None);
        while let Some(chunk) = log.next().await? {
            // The last line of an attempt, or the one before a gap, does not go on in this chunk.
            if std::mem::replace(&mut attempt, chunk.attempt) != chunk.attempt || chunk.skipped > 0
            {
                self.write(&prefix.rest(), stream).await?;
            }
            self.write_chunk(&chunk, &prefix.lines(&chunk.data), position, stream).await?;
        }
        Ok(self.write(&prefix.rest(), stream).await?)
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
        meets_the_bar.then(|| self.bar.give_way(*last != b'\n'));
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
