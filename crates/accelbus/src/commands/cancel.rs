//! `accelbus cancel`

use accelbus_protocol::{
    ErrorCode,
    api::tracker::{ById, Cancel, CancelArray},
    job::Outcome,
    phrase::listed,
};
use futures_util::{StreamExt, stream};

use crate::{
    broker::Broker,
    exit::{DONE, Status},
    print::{self, Format},
    selection::Selection,
    typed::Ids,
    words::{array_summary, hint_at_the_array, summary},
};

#[derive(clap::Args)]
pub struct Args {
    /// Numbers, ranges such as 7-12, or `last`
    #[arg(required = true, value_delimiter = ',')]
    ids: Vec<Ids>,
    #[command(flatten)]
    format: Format,
}

pub async fn run(args: Args, broker: &Broker) -> Status {
    let Selection { mut arrays, jobs: ids } = Selection::of(args.ids, broker).await?;
    for array in arrays.iter_mut().rev() {
        *array = broker.call::<CancelArray>(&ById { id: array.id }).await?;
    }
    let cancel = async |id| (id, broker.call::<Cancel>(&ById { id }).await);
    // Newest first, so that a queued job does not start on the card that an older one gives up.
    let mut answers = stream::iter(ids.into_iter().rev()).map(cancel).buffered(64);
    let (mut jobs, mut missing) = (Vec::new(), Vec::new());
    while let Some((id, answer)) = answers.next().await {
        match answer {
            Err(error) if error.code == ErrorCode::NotFound => missing.push(id),
            answer => jobs.push(answer?),
        }
    }
    jobs.reverse();
    match args.format.json {
        true => {
            jobs.extend(broker.members(&arrays).await?);
            jobs.sort_by_key(|job| job.id);
            print::json(&jobs)?;
        }
        false => jobs.iter().try_for_each(|job| {
            let is_other = job.outcome.is_some_and(|outcome| outcome != Outcome::Cancelled);
            print::line(&format!(
                "{}{}",
                summary(job),
                if is_other { " (it was already complete)" } else { "" }
            ))
        })?,
    }
    if !args.format.json {
        arrays.iter().try_for_each(|array| print::line(&array_summary(array)))?;
    }
    hint_at_the_array(&jobs, "cancel");
    anyhow::ensure!(missing.is_empty(), "there is no job {}", listed(missing.iter().rev(), "or"));
    Ok(DONE)
}
