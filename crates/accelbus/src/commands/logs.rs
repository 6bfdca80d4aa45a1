//! `accelbus logs`

use std::{
    cell::Cell,
    io::{self, IsTerminal},
    time::Duration,
};

use accelbus_protocol::{
    api::tracker::{LogChunk, Logs, LogsRequest},
    job::{JobId, Stream},
};
use tokio::{
    io::{AsyncWrite, AsyncWriteExt},
    time::{self, Instant},
};

use crate::{
    bar::Bar,
    broker::{Broker, WAIT_SLICE},
    exit::{DONE, Status},
    print::note,
    typed::Id,
};

/// How long a follower waits for an agent that may be restarting, before it settles for the tail.
const AGENT_PATIENCE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Args {
    /// A number, or `last`
    id: Id,
    /// Go on until the job is complete
    #[arg(short, long)]
    follow: bool,
}

pub async fn run(args: Args, broker: &Broker) -> Status {
    copy(broker, broker.resolve(args.id).await?, args.follow).await?;
    Ok(DONE)
}

/// Copies each of the job's streams to this process's own.
pub async fn copy(broker: &Broker, id: JobId, follow: bool) -> anyhow::Result<()> {
    let reader = Reader { broker, id, follow, bar: Bar::default(), attempt: Cell::new(None) };
    let stdout = reader.copy(Stream::Stdout, io::stdout().is_terminal(), tokio::io::stdout());
    let stderr = reader.copy(Stream::Stderr, true, tokio::io::stderr());
    if !follow {
        return stdout.await.and(stderr.await);
    }
    tokio::select! {
        copied = async { tokio::try_join!(stdout, stderr) } => copied.map(drop),
        never = reader.bar.follow_job(broker, id) => never,
    }
}

struct Reader<'a> {
    broker: &'a Broker,
    id: JobId,
    follow: bool,
    bar: Bar,
    /// The latest whose output has been shown.
    attempt: Cell<Option<u32>>,
}

impl Reader<'_> {
    async fn copy(
        &self,
        stream: Stream,
        meets_the_bar: bool,
        mut sink: impl AsyncWrite + Unpin,
    ) -> anyhow::Result<()> {
        let Self { broker, id, follow, .. } = *self;
        let timeout_ms = Some(if follow { WAIT_SLICE.as_millis() as u64 } else { 0 });
        let mut request = LogsRequest { id, stream, offset: 0, timeout_ms };
        let mut settle_at = None;
        loop {
            let chunk = match follow {
                true => broker.persist::<Logs>(&request).await?,
                false => broker.call::<Logs>(&request).await?,
            };
            let may_yet_come = follow && chunk.skipped > 0 && !chunk.deleted;
            if may_yet_come
                && Instant::now() < *settle_at.get_or_insert(Instant::now() + AGENT_PATIENCE)
            {
                time::sleep(Duration::from_millis(200)).await;
                continue;
            }
            self.remark_on(&chunk, stream);
            if let Some(last) = chunk.data.last() {
                meets_the_bar.then(|| self.bar.give_way(true));
                sink.write_all(&chunk.data).await?;
                sink.flush().await?;
                meets_the_bar.then(|| self.bar.give_way(*last != b'\n'));
            }
            if chunk.ended || (chunk.timed_out && !follow) {
                return Ok(());
            }
            request.offset = chunk.next_offset;
        }
    }

    fn remark_on(&self, chunk: &LogChunk, stream: Stream) {
        let (id, shown) = (self.id, self.attempt.get());
        let say = |remark: String| {
            self.bar.give_way(true);
            note!("{remark}");
            self.bar.give_way(false);
        };
        if let Some(attempt) =
            chunk.attempt.filter(|_| chunk.attempt > shown && !chunk.data.is_empty())
        {
            self.attempt.set(Some(attempt));
            shown.is_some().then(|| say(format!("job {id}: attempt {attempt}")));
        }
        if chunk.skipped > 0 {
            let cause = match chunk.deleted {
                true => "they were over its host's --log-limit or --disk-limit",
                false => "its host cannot give them now",
            };
            say(format!(
                "warning: {} bytes of job {id}'s {stream} are left out, since {cause}",
                chunk.skipped
            ));
        }
    }
}
