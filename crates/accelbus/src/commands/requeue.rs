//! `accelbus requeue` and `accelbus signal`

use accelbus_protocol::{
    Error, ErrorCode,
    job::{Job, JobId},
    signal::SignalName,
};

use crate::{
    broker::Broker,
    print::{self, Format},
    selection::Selection,
    signals::outlast_stop_of_own_job,
    typed::Ids,
    words::summary,
};

#[derive(clap::Args)]
pub struct RequeueArgs {
    /// Numbers, ranges such as 7-12, `last`, or `self` inside a job
    #[arg(required = true, value_delimiter = ',')]
    ids: Vec<Ids>,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub struct SignalArgs {
    /// Numbers or ranges joined by commas, `last`, or `self` inside a job
    #[arg(required = true, value_delimiter = ',', num_args = 1, action = clap::ArgAction::Set)]
    ids: Vec<Ids>,
    /// Such as USR1, INT or TERM
    #[arg(value_name = "NAME")]
    signal: SignalName,
    /// Send it to the job's command itself, and to no other process
    #[arg(long)]
    to_command: bool,
    #[command(flatten)]
    format: Format,
}

pub async fn requeue(
    RequeueArgs { ids, format }: RequeueArgs,
    broker: &Broker,
) -> anyhow::Result<()> {
    outlast_stop_of_own_job()?;
    for_each_job(ids, format, broker, async |id| broker.requeue(id).await, summary).await
}

pub async fn signal(args: SignalArgs, broker: &Broker) -> anyhow::Result<()> {
    let SignalArgs { ids, signal, to_command, format } = args;
    let describe = |job: &Job| format!("{} has been sent {signal}", job.id);
    for_each_job(
        ids,
        format,
        broker,
        async |id| broker.signal(id, signal, to_command).await,
        describe,
    )
    .await
}

/// A range passes over the jobs that are another user's, or are not running. A job that was named by itself fails the
/// command for that, once the others are done.
async fn for_each_job(
    ids: Vec<Ids>,
    format: Format,
    broker: &Broker,
    act: impl AsyncFn(JobId) -> Result<Job, Error>,
    describe: impl Fn(&Job) -> String,
) -> anyhow::Result<()> {
    let selection = Selection::of(ids, broker).await?;
    let (mut refusals, mut jobs, mut failure) = (selection.refusals(), Vec::new(), None);
    let mut conflict = None;
    for id in selection.each_job()? {
        match refusals.skip_if_forbidden(id..=id, act(id).await) {
            Ok(job) => jobs.extend(job),
            Err(error) if error.code == ErrorCode::Conflict && !refusals.is_named(id) => {
                conflict = Some(error)
            }
            Err(error) => failure = Some(error),
        }
    }
    if format.json {
        print::json(&jobs)?;
    } else {
        print::lines(jobs.iter().map(describe))?;
    }
    refusals.report()?;
    failure.or(conflict.filter(|_| jobs.is_empty())).map_or(Ok(()), |error| Err(error.into()))
}
