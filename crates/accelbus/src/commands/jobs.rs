//! `accelbus jobs`

use accelbus_protocol::{
    Timestamp,
    api::tracker::ListRequest,
    job::Job,
    phrase::{shortened, span},
};

use super::show::{cards, standing};
use crate::{
    broker::Broker,
    exit::{DONE, Status},
    print::{self, Format, or_dash},
};

#[derive(clap::Args)]
pub struct Args {
    /// Completed jobs too
    #[arg(short, long)]
    all: bool,
    #[command(flatten)]
    format: Format,
}

pub async fn run(args: Args, broker: &Broker) -> Status {
    let jobs = broker.jobs(ListRequest { unfinished: !args.all, ..Default::default() }).await?;
    let now = Timestamp::now();
    let row = |job: &Job| {
        [
            job.id.to_string(),
            standing(job),
            job.user.to_string(),
            or_dash(job.host.as_ref()),
            or_dash(cards(job)),
            or_dash(job.run_time(now).map(span)),
            shortened(&job.name.clone().unwrap_or_else(|| print::command(&job.command)), 50),
        ]
    };
    let none = match args.all {
        true => "There are no jobs. Try `accelbus run -- echo hello`.",
        false => "No job is queued or running. `accelbus jobs --all` shows completed ones.",
    };
    args.format.list(&jobs, none, ["ID", "STATE", "USER", "HOST", "CARDS", "TIME", "NAME"], row)?;
    Ok(DONE)
}
