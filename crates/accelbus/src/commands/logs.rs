//! `accelbus logs`

use accelbus_protocol::{
    Error,
    api::tracker::{ById, Get, ListRequest},
    job::Job,
    limits::NODES_PER_JOB,
};

use crate::{
    broker::Broker,
    exit::usage,
    log_reader::{LogReader, printing_nodes},
    print,
    selection::Selection,
    typed::{Id, Ids},
    words::standing,
};

#[derive(clap::Args)]
pub struct Args {
    /// Numbers, ranges such as 7-12, jobs of an array as 7_3, or `last`
    #[arg(required = true, value_delimiter = ',')]
    ids: Vec<Ids>,
    /// Only the last N lines of each job, or of each of its nodes
    #[arg(long, short = 'n', value_name = "N")]
    tail: Option<usize>,
    /// Go on until the job is complete
    #[arg(short, long)]
    follow: bool,
    /// Only this node's logs, byte for byte [default: all nodes', with the rank before each line]
    #[arg(long, value_name = "R", value_parser = clap::value_parser!(u32).range(..i64::from(NODES_PER_JOB)))]
    node: Option<u32>,
}

pub async fn run(args: Args, broker: &Broker) -> anyhow::Result<()> {
    // `last` means the whole of an array only with --tail.
    if let [Ids::One(typed)] = *args.ids
        && (typed != Id::Last || args.tail.is_none() || args.follow)
    {
        let id = broker.resolve(typed).await?;
        return copy(
            &broker.call_or_persist::<Get>(&ById { id }, args.follow).await?,
            &args,
            broker,
        )
        .await
        .map(drop);
    }
    if args.follow {
        return Err(usage("--follow takes one job").into());
    }
    let selection = Selection::of(args.ids.clone(), broker).await?;
    let (ids, mut refusals) = (selection.each_job()?, selection.refusals());
    let jobs = broker.jobs(ListRequest { ids: ids.clone(), ..Default::default() }).await?;
    let is_missing = |id: &&_| refusals.is_named(**id) && jobs.iter().all(|job| job.id != **id);
    if let Some(id) = ids.iter().find(is_missing).or(ids.first().filter(|_| jobs.is_empty())) {
        return Err(id.not_found().into());
    }
    // One host that does not answer is no reason to leave out the other jobs.
    let mut outcome = Ok(());
    for job in &jobs {
        if ids.len() > 1 {
            let member = job.array.map_or(String::new(), |array| format!(" ({array})"));
            print::line(&format!("==> job {}{member}: {} <==", job.id, standing(job)))?;
        }
        match copy(job, &args, broker).await.map_err(anyhow::Error::downcast::<Error>) {
            Ok(true) if ids.len() > 1 => print::line("")?,
            Ok(_) => {}
            Err(Ok(error)) => {
                outcome = outcome
                    .and(refusals.skip_if_forbidden::<()>(job.id..=job.id, Err(error)).map(drop))
            }
            Err(Err(other)) => return Err(other),
        }
    }
    Ok(outcome.and(refusals.report())?)
}

/// Says whether the last line that it has written lacks its end.
async fn copy(job: &Job, args: &Args, broker: &Broker) -> anyhow::Result<bool> {
    let nodes = args.node.map_or(printing_nodes(job), |rank| rank..rank + 1);
    let reader = LogReader::new(broker, job.id, nodes, args.follow);
    reader.copy_in_order(args.tail).await?;
    Ok(reader.is_in_a_line())
}
