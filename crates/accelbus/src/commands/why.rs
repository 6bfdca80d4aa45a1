//! `accelbus why`

use accelbus_protocol::api::tracker::{ById, GetFailures};
use serde_json::json;

use crate::{
    broker::Broker,
    exit::usage,
    print::{self, Format},
    selection::Selection,
    typed::{Id, Ids},
    words::{array_report, diagnosis_lines},
};

#[derive(clap::Args)]
pub struct Args {
    /// A number, a job of an array as 7_3, a whole array as 7-106, or `last`
    id: Ids,
    #[command(flatten)]
    format: Format,
}

pub async fn run(args: Args, broker: &Broker) -> anyhow::Result<()> {
    let (id, array) = match args.id {
        Ids::One(typed @ Id::Member { .. }) => (broker.resolve(typed).await?, None),
        // An array's id, and `last` just after an array, are also asked about the whole of it.
        Ids::One(Id::Number(id)) => (id, broker.find_array(id).await?),
        several => match Selection::of(vec![several], broker).await? {
            Selection { mut arrays, jobs, .. } if arrays.len() + jobs.len() == 1 => {
                (arrays.first().map_or_else(|| jobs[0], |array| array.last()), arrays.pop())
            }
            _ => return Err(usage("name one job, or one whole array").into()),
        },
    };
    let (explanation, job) = tokio::try_join!(broker.explain(id), broker.job(id))?;
    let array = array.filter(|array| array.tally.failures() > 0);
    if args.format.json {
        let mut answer = json!(explanation);
        if let Some(diagnosis) = &job.diagnosis {
            answer["diagnosis"] = json!(diagnosis);
        }
        if let Some(array) = array {
            answer["failures"] = json!(broker.call::<GetFailures>(&ById { id: array.id }).await?);
        }
        return print::json(&answer);
    }
    print::lines(&explanation.reasons)?;
    match array {
        Some(array) => print::lines(array_report(&array, broker).await?),
        None => print::lines(diagnosis_lines(&job)),
    }
}
