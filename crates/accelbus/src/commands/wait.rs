//! `accelbus wait`

use std::time::Duration;

use accelbus_protocol::{
    Error,
    api::tracker::{
        ArrayWaitRequest, ListRequest, Until, WaitArray, WaitMany, WaitManyRequest, WaitedMany,
    },
    array::Array,
    job::{Job, JobId, JobProgress, Outcome, Steps},
    phrase::listed,
};
use anyhow::bail;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::Instant;

use crate::{
    bar::Bar,
    broker::{Broker, in_slices, within},
    exit::{DONE, Exit, REFUSED, Status, TIMED_OUT},
    print::{self, Format},
    selection::Selection,
    typed::{self, Ids},
    words::{array_report, hint_at_the_array, job_report, range},
};

/// More jobs than this are counted, not listed.
const MOST_LISTED: usize = 20;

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
    let mut selection = Selection::of(args.ids, broker).await?;
    if args.any {
        selection.jobs = selection.each_job()?;
        selection.arrays.clear();
    }
    let until = if args.any { Until::Any } else { Until::All };
    let waiter = Waiter {
        broker,
        deadline: args.timeout.map(|timeout| Instant::now() + timeout),
        bar: Bar::default(),
    };
    let waiting = async {
        // The jobs first, since a mistyped id is to be refused at once.
        let waited = waiter.jobs(&selection.jobs, until).await?;
        let mut arrays = Vec::new();
        for array in &selection.arrays {
            arrays.push(waiter.array(array.id).await?);
        }
        Ok::<_, Error>((waited, arrays))
    };
    let (waited, arrays) = within(args.timeout, waiting).await?;
    drop(waiter);

    let mut ids = selection.jobs;
    ids.retain(|id| waited.pending.binary_search(id).is_err());
    if args.format.json || ids.len() <= MOST_LISTED {
        let get = |id| broker.job(id);
        let mut jobs: Vec<Job> = stream::iter(ids).map(get).buffered(32).try_collect().await?;
        if args.format.json {
            jobs.extend(
                broker.members(&arrays).await?.into_iter().filter(|job| job.outcome.is_some()),
            );
            jobs.sort_by_key(|job| job.id);
            print::json(&jobs)?;
        } else {
            print::lines(jobs.iter().flat_map(job_report))?;
            hint_at_the_array(&jobs, "wait");
        }
    } else {
        let counts = waited.outcomes.iter().map(|(outcome, count)| format!("{count} {outcome}"));
        print::line(&listed(counts, "and"))?;
        for outcome in Outcome::FAILURES.into_iter().filter(|it| waited.outcomes.contains_key(it)) {
            let request =
                ListRequest { ids: ids.clone(), outcome: Some(outcome), ..Default::default() };
            print::lines(
                broker.jobs(request).await?.iter().take(MOST_LISTED).flat_map(job_report),
            )?;
        }
    }
    for array in arrays.iter().filter(|_| !args.format.json) {
        print::lines(array_report(array, broker.failures(array).await?.as_ref()))?;
    }

    let open = arrays.iter().filter(|array| array.tally.completed_at.is_none());
    let jobs = waited.pending.iter().filter(|_| waited.timed_out).map(JobId::to_string);
    let pending: Vec<_> = open.map(|array| range(array.id..=array.last())).chain(jobs).collect();
    if !pending.is_empty() {
        bail!(Exit(TIMED_OUT, format!("timed out; not complete: {}", listed(pending, "and"))));
    }
    let mut outcomes =
        waited.outcomes.keys().chain(arrays.iter().flat_map(|array| array.tally.outcomes.keys()));
    Ok(if outcomes.all(|outcome| *outcome == Outcome::Succeeded) { DONE } else { REFUSED })
}

struct Waiter<'a> {
    broker: &'a Broker,
    deadline: Option<Instant>,
    bar: Bar,
}

impl Waiter<'_> {
    async fn jobs(&self, ids: &[JobId], until: Until) -> Result<WaitedMany, Error> {
        let waiting = in_slices(self.deadline, async |timeout_ms| {
            let request = WaitManyRequest { ids: ids.into(), until, timeout_ms };
            let waited = self.broker.persist::<WaitMany>(&request).await?;
            if let (Until::All, total @ 2..) = (until, ids.len() as u64) {
                let steps = Steps { done: total - waited.pending.len() as u64, total, text: None };
                self.bar.show(Some(&JobProgress { steps, expected_end: None }));
            }
            Ok((waited.timed_out, waited))
        });
        match *ids {
            [] => Ok(WaitedMany {
                timed_out: false,
                pending: Vec::new(),
                outcomes: Default::default(),
            }),
            [id] => tokio::select! {
                waited = waiting => waited,
                never = self.bar.follow_job(self.broker, id) => never,
            },
            _ => waiting.await,
        }
    }

    async fn array(&self, id: JobId) -> Result<Array, Error> {
        let waiting = in_slices(self.deadline, async |timeout_ms| {
            let waited =
                self.broker.persist::<WaitArray>(&ArrayWaitRequest { id, timeout_ms }).await?;
            Ok((waited.timed_out, waited.array))
        });
        tokio::select! {
            waited = waiting => waited,
            never = self.bar.follow_array(self.broker, id) => never,
        }
    }
}
