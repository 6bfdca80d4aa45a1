//! `accelbus logs`

use std::time::Duration;

use accelbus_protocol::{
    api::tracker::{Logs, LogsRequest},
    job::{JobId, Stream},
};
use tokio::{
    io::{AsyncWrite, AsyncWriteExt},
    time::{self, Instant},
};

use crate::{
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
    let stdout = copy_stream(broker, id, Stream::Stdout, follow, tokio::io::stdout());
    let stderr = copy_stream(broker, id, Stream::Stderr, follow, tokio::io::stderr());
    match follow {
        true => tokio::try_join!(stdout, stderr).map(drop),
        false => stdout.await.and(stderr.await),
    }
}

async fn copy_stream(
    broker: &Broker,
    id: JobId,
    stream: Stream,
    follow: bool,
    mut sink: impl AsyncWrite + Unpin,
) -> anyhow::Result<()> {
    let timeout_ms = Some(if follow { WAIT_SLICE.as_millis() as u64 } else { 0 });
    let mut request = LogsRequest { id, stream, offset: 0, timeout_ms };
    let mut settle_at = None;
    loop {
        let chunk = match follow {
            true => broker.persist::<Logs>(&request).await?,
            false => broker.call::<Logs>(&request).await?,
        };
        if chunk.skipped > 0 {
            if follow && Instant::now() < *settle_at.get_or_insert(Instant::now() + AGENT_PATIENCE)
            {
                time::sleep(Duration::from_millis(200)).await;
                continue;
            }
            note!(
                "warning: {} bytes of job {id}'s {stream} are left out, since its host cannot give them now",
                chunk.skipped
            );
        }
        if !chunk.data.is_empty() {
            sink.write_all(&chunk.data).await?;
            sink.flush().await?;
        }
        if chunk.ended || (chunk.timed_out && !follow) {
            return Ok(());
        }
        request.offset = chunk.next_offset;
    }
}
