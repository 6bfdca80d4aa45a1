//! `accelbus logs`

use std::{
    cell::Cell,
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
    typed::Id,
};

/// How long `run` waits for the host of an ended attempt, which has output that it has not read yet.
const SUBMITTERS_HOST_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(clap::Args)]
pub struct Args {
    /// A number, or `last`
    id: Id,
    /// Go on until the job is complete
    #[arg(short, long)]
    follow: bool,
}

pub async fn run(args: Args, broker: &Broker) -> anyhow::Result<()> {
    Reader::new(broker, broker.resolve(args.id).await?, args.follow).copy_both().await
}

/// Follows a job that was submitted with `has_reader`, which waits for this reader once its log is
/// full. Returns the number of bytes that were left out all the same.
pub async fn copy_every_byte(broker: &Broker, id: JobId) -> anyhow::Result<u64> {
    let reader = Reader { is_the_submitter: true, ..Reader::new(broker, id, true) };
    tokio::select! {
        copied = reader.copy_both() => copied?,
        never = broker.keep_acknowledging(reader.position.subscribe()) => match never {},
    }
    Ok(reader.skipped.get())
}

/// Tells the job's hosts to stop keeping its logs for this reader. Otherwise they notice its silence.
pub async fn stop_reading(broker: &Broker, id: JobId) {
    let done = LogPosition { id, stdout: 0, stderr: 0, done: true };
    let _ = broker.call_within::<AcknowledgeLogs>(&done, BRIEFLY).await;
}

struct Reader<'a> {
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

impl<'a> Reader<'a> {
    fn new(broker: &'a Broker, id: JobId, follow: bool) -> Self {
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

    /// Copies each of the job's streams to this process's own.
    async fn copy_both(&self) -> anyhow::Result<()> {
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
        let mut log = self.broker.logs(self.id, stream, self.follow);
        if self.is_the_submitter {
            log = log.with_patience(SUBMITTERS_HOST_TIMEOUT);
        }
        while let Some(chunk) = log.next().await? {
            self.remark_on(&chunk, stream).await;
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
        }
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
