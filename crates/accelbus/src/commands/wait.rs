//! `accelbus wait`

use std::time::Duration;

use accelbus_protocol::{
    Error,
    api::tracker::{ById, Get, Until, WaitMany, WaitManyRequest, WaitedMany},
    job::{Job, JobId, Outcome},
    phrase::listed,
};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::{self, Instant};

use super::show::summary;
use crate::{
    broker::{Broker, WAIT_SLICE},
    exit::{DONE, Exit, REFUSED, Status, TIMED_OUT},
    print::{self, Format},
    typed::{self, Ids},
};

/// More jobs than this are counted, not listed.
const MOST_LISTED: usize = 20;
/// How long after the timeout a broker that does not answer is given up on.
const LAST_WORD: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Args {
    /// Numbers, ranges such as 7-12, or `last`
    #[arg(required = true, value_delimiter = ',')]
    ids: Vec<Ids>,
    /// Return as soon as one of them is complete
    #[arg(long)]
    any: bool,
    /// Give up after this long, with status 124
    #[arg(long, value_name = "DURATION", value_parser = typed::duration)]
    timeout: Option<Duration>,
    #[command(flatten)]
    format: Format,
}

pub async fn run(args: Args, broker: &Broker) -> Status {
    let mut ids = broker.resolve_all(args.ids).await?;
    let until = if args.any { Until::Any } else { Until::All };
    let waiting =
        wait(broker, ids.clone(), until, args.timeout.map(|timeout| Instant::now() + timeout));
    let waited = match args.timeout {
        Some(timeout) => time::timeout(timeout + LAST_WORD, waiting)
            .await
            .map_err(|_| Exit(TIMED_OUT, "timed out, and the broker does not answer".into()))??,
        None => waiting.await?,
    };

    ids.retain(|id| waited.pending.binary_search(id).is_err());
    if args.format.json || ids.len() <= MOST_LISTED {
        let get = async |id| broker.call::<Get>(&ById { id }).await;
        let jobs: Vec<Job> = stream::iter(ids).map(get).buffered(32).try_collect().await?;
        match args.format.json {
            true => print::json(&jobs)?,
            false => jobs.iter().try_for_each(|job| print::line(&summary(job)))?,
        }
    } else {
        print::line(&listed(
            waited.outcomes.iter().map(|(outcome, count)| format!("{count} {outcome}")),
            "and",
        ))?;
    }
    if waited.timed_out {
        return Err(Exit(
            TIMED_OUT,
            format!("timed out; not complete: {}", listed(waited.pending, "and")),
        )
        .into());
    }
    Ok(if waited.outcomes.keys().all(|outcome| *outcome == Outcome::Succeeded) {
        DONE
    } else {
        REFUSED
    })
}

async fn wait(
    broker: &Broker,
    ids: Vec<JobId>,
    until: Until,
    deadline: Option<Instant>,
) -> Result<WaitedMany, Error> {
    let mut request = WaitManyRequest { ids, until, timeout_ms: None };
    loop {
        let left = deadline
            .map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(Instant::now()));
        request.timeout_ms = Some(left.min(WAIT_SLICE).as_millis() as u64);
        let waited = broker.persist::<WaitMany>(&request).await?;
        if !waited.timed_out || left <= WAIT_SLICE {
            return Ok(waited);
        }
    }
}
