//! Copies a job's logs to this process's standard output and error, for `logs` and `run`.

use std::{
    cell::Cell,
    convert::Infallible,
    io::{self, IsTerminal},
    time::Duration,
};

use accelbus_deployment::note;
use accelbus_protocol::{
    api::tracker::{AcknowledgeLogs, LogChunk, LogPosition},
    job::{JobId, Stream},
};
use tokio::{
    io::{AsyncWrite, AsyncWriteExt},
    sync::watch,
};

use crate::{
    bar::Bar,
    broker::{BRIEFLY, Broker},
};

/// How long `run` waits for the host of an ended attempt, which has output that it has not read yet.
const SUBMITTERS_HOST_TIMEOUT: Duration = Duration::from_secs(300);

/// The reader of one job's two logs.
pub struct LogReader<'a> {
    broker: &'a Broker,
    id: JobId,
    follow: bool,
    is_the_submitter: bool,
    bar: Bar,
    /// The latest whose output has been shown.
    attempt: Cell<Option<u32>>,
    /// How far each stream has been written out.
    position: watch::Sender<LogPosition>,
    /// The bytes of both streams that could not be given.
    skipped: Cell<u64>,
}

impl<'a> LogReader<'a> {
    pub fn new(broker: &'a Broker, id: JobId, follow: bool) -> Self {
        Self {
            broker,
            id,
            follow,
            is_the_submitter: false,
            bar: Bar::default(),
            attempt: Cell::new(None),
            position: watch::Sender::new(LogPosition { id, stdout: 0, stderr: 0, done: false }),
            skipped: Cell::new(0),
        }
    }

    /// For a job that was submitted with `has_reader`, which waits for this reader once its log is full.
    pub fn of_submitter(broker: &'a Broker, id: JobId) -> Self {
        Self { is_the_submitter: true, ..Self::new(broker, id, true) }
    }

    /// Tells the job's hosts how far the submitter has read.
    pub async fn keep_acknowledging(&self) -> Infallible {
        self.broker.keep_acknowledging(self.position.subscribe()).await
    }

    /// Tells the job's hosts to stop keeping its logs for this reader. Otherwise they notice its silence.
    pub async fn stop_reading(&self) {
        let done = LogPosition { id: self.id, stdout: 0, stderr: 0, done: true };
        let _ = self.broker.call_within::<AcknowledgeLogs>(&done, BRIEFLY).await;
    }

    /// The number of bytes that were left out.
    pub fn skipped(&self) -> u64 {
        self.skipped.get()
    }

    /// How much of the job's standard output has been written out.
    pub fn stdout_offset(&self) -> u64 {
        self.position.borrow().stdout
    }

    /// For a job on a terminal. Its output comes from `session` through [`Self::show`], and only the rest from
    /// its log. Its standard error has nothing but Accelbus's own lines.
    pub async fn copy_terminal(
        &self,
        session: impl Future<Output = anyhow::Result<()>>,
    ) -> anyhow::Result<()> {
        let screen = async {
            session.await?;
            self.copy(Stream::Stdout, false, tokio::io::stdout()).await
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
        let mut stdout = tokio::io::stdout();
        let mut log =
            self.broker.logs(self.id, Stream::Stdout, true).starting_at(self.stdout_offset());
        while self.stdout_offset() < offset
            && let Some(chunk) = log.next().await?
        {
            self.write(&chunk, Stream::Stdout, false, &mut stdout).await?;
        }
        let shown = self.stdout_offset().saturating_sub(offset) as usize;
        if let Some(news) = data.get(shown..) {
            stdout.write_all(news).await?;
            stdout.flush().await?;
            self.position.send_modify(|position| position.stdout = offset + data.len() as u64);
        }
        Ok(())
    }

    /// Copies each of the job's streams to this process's own.
    pub async fn copy_both(&self) -> anyhow::Result<()> {
        let stdout = self.copy(Stream::Stdout, io::stdout().is_terminal(), tokio::io::stdout());
        let stderr = self.copy(Stream::Stderr, true, tokio::io::stderr());
        if !self.follow {
            return stdout.await.and(stderr.await);
        }
        tokio::select! {
            copied = async { tokio::try_join!(stdout, stderr) } => copied.map(drop),
            never = self.bar.follow_job(self.broker, self.id) => never,
        }
    }

    async fn copy(
        &self,
        stream: Stream,
        meets_the_bar: bool,
        mut sink: impl AsyncWrite + Unpin,
    ) -> anyhow::Result<()> {
        let offset = if stream == Stream::Stdout { self.stdout_offset() } else { 0 };
        let mut log = self.broker.logs(self.id, stream, self.follow).starting_at(offset);
        if self.is_the_submitter {
            log = log.with_patience(SUBMITTERS_HOST_TIMEOUT);
        }
        while let Some(chunk) = log.next().await? {
            self.write(&chunk, stream, meets_the_bar, &mut sink).await?;
        }
        Ok(())
    }

    async fn write(
        &self,
        chunk: &LogChunk,
        stream: Stream,
        meets_the_bar: bool,
        sink: &mut (impl AsyncWrite + Unpin),
    ) -> io::Result<()> {
        self.remark_on(chunk, stream).await;
        if let Some(last) = chunk.data.last() {
            meets_the_bar.then(|| self.bar.give_way(true));
            sink.write_all(&chunk.data).await?;
            sink.flush().await?;
            meets_the_bar.then(|| self.bar.give_way(*last != b'\n'));
        }
        self.skipped.set(self.skipped.get().saturating_add(chunk.skipped));
        self.position.send_modify(|position| match stream {
            Stream::Stdout => position.stdout = chunk.next_offset,
            Stream::Stderr => position.stderr = chunk.next_offset,
        });
        Ok(())
    }

    async fn remark_on(&self, chunk: &LogChunk, stream: Stream) {
        let (id, shown) = (self.id, self.attempt.get());
        let say = async |remark: String| {
            self.bar.give_way(true);
            // Standard error may be a full pipe, which must not hold up the acknowledgements.
            let _ = tokio::task::spawn_blocking(move || note!("{remark}")).await;
            self.bar.give_way(false);
        };
        if let Some(attempt) =
            chunk.attempt.filter(|_| chunk.attempt > shown && !chunk.data.is_empty())
        {
            self.attempt.set(Some(attempt));
            if shown.is_some() {
                say(format!("job {id}: attempt {attempt}")).await;
            }
        }
        if let Some(gap) = chunk.gap(id, stream) {
            say(format!("warning: {gap}")).await;
        }
    }
}
