//! `accelbus logs`

use std::{
    cell::Cell,
    io::{self, IsTerminal},
};

use accelbus_protocol::{
    api::tracker::LogChunk,
    job::{JobId, Stream},
};
use tokio::io::{AsyncWrite, AsyncWriteExt};

use crate::{
    bar::Bar,
    broker::Broker,
    exit::{DONE, Status},
    print::note,
    typed::Id,
};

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
        let mut log = self.broker.logs(self.id, stream, self.follow);
        while let Some(chunk) = log.next().await? {
            self.remark_on(&chunk, stream);
            if let Some(last) = chunk.data.last() {
                meets_the_bar.then(|| self.bar.give_way(true));
                sink.write_all(&chunk.data).await?;
                sink.flush().await?;
                meets_the_bar.then(|| self.bar.give_way(*last != b'\n'));
            }
        }
        Ok(())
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
        if let Some(gap) = chunk.gap(id, stream) {
            say(format!("warning: {gap}"));
        }
    }
}
