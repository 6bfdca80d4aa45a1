//! `accelbus why`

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
    let (id, array, is_about_all) = match args.id {
        Ids::One(typed @ Id::Member { .. }) => (broker.resolve(typed).await?, None, false),
        // An array's id is its first job's, so the answer is about both.
        Ids::One(Id::Number(id)) => (id, broker.find_array(id).await?, false),
        several => match Selection::of(vec![several], broker).await? {
            Selection { mut arrays, jobs, .. } if arrays.len() + jobs.len() == 1 => {
                let array = arrays.pop();
                (array.as_ref().map_or_else(|| jobs[0], |array| array.last()), array, true)
            }
            _ => return Err(usage("name one job, or one whole array").into()),
        },
    };
    let (explanation, job) = tokio::try_join!(broker.explain(id), broker.job(id))?;
    let failures = match array.as_ref().filter(|array| array.count > 1) {
        Some(array) => broker.failures(array).await?,
        None => None,
    };
    if args.format.json {
        let mut answer = json!(explanation);
        if let Some(diagnosis) = &job.diagnosis {
            answer["diagnosis"] = json!(diagnosis);
        }
        if let Some(failures) = failures {
            answer["failures"] = json!(failures);
        }
        return print::json(&answer);
    }
    // For a whole array, its last job says why the rest still wait. Once that is complete, it is just one of many.
    if !is_about_all || failures.is_none() || job.outcome.is_none() {
        print::lines(&explanation.reasons)?;
        print::lines(diagnosis_lines(&job))?;
    }
    print::lines(
        array
            .zip(failures)
            .iter()
            .flat_map(|(array, failures)| array_report(array, Some(failures))),
    )
}
