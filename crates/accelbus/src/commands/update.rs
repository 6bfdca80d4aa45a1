//! `accelbus update`

use std::time::Duration;

use accelbus_protocol::{
    api::tracker::{JobChanges, Update, UpdateArray, UpdateRequest},
    phrase::span,
};
use anyhow::Context;

use crate::{
    broker::Broker,
    print::{self, Format},
    selection::Selection,
    typed::{self, Ids},
    words::range,
};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
pub struct Args {
    /// Numbers, ranges such as 7-12, or `last`
    #[arg(required = true, value_delimiter = ',')]
    ids: Vec<Ids>,
    /// The new limit, counted from the job's start, such as 4h; +1h to add to it; or none
    #[arg(long, group = "change", value_name = "DURATION", value_parser = limit, allow_hyphen_values = true)]
    time_limit: Option<Limit>,
    /// From 0 to 255; among your own jobs, higher goes first. A job starts at 128.
    #[arg(long, group = "change", value_name = "N", allow_negative_numbers = true)]
    priority: Option<u8>,
    /// With true, keep the job in the queue; with false, let it start
    #[arg(long, group = "change", value_name = "true|false")]
    held: Option<bool>,
    #[command(flatten)]
    format: Format,
}

#[derive(Clone, Copy)]
enum Limit {
    None,
    Of(Duration),
    More(Duration),
}

fn limit(typed: &str) -> Result<Limit, String> {
    match typed.trim().strip_prefix('+') {
        Some(more) => typed::duration(more).map(Limit::More),
        None if typed.eq_ignore_ascii_case("none") => Ok(Limit::None),
        None if typed == "0" => Err("write `none` for no limit".into()),
        None => typed::duration(typed).map(Limit::Of),
    }
}

pub async fn run(args: Args, broker: &Broker) -> anyhow::Result<()> {
    let Args { ids, time_limit, priority, held, format } = args;
    let selection = Selection::of(ids, broker).await?;
    let request = |id, before: Option<u64>| {
        let time_limit_ms = match time_limit {
            None => None,
            Some(Limit::None) => Some(None),
            Some(Limit::Of(limit)) => Some(Some(limit.as_millis() as u64)),
            Some(Limit::More(more)) => {
                let before =
                    before.with_context(|| format!("job {id} has no time limit to add to"))?;
                Some(Some(before + more.as_millis() as u64))
            }
        };
        anyhow::Ok(UpdateRequest { id, changes: JobChanges { time_limit_ms, priority, held } })
    };
    let say = |ids, limit: Option<u64>, priority: u8| {
        let limit = limit.map_or("no time limit".into(), |ms| {
            format!("a time limit of {}", span(Duration::from_millis(ms)))
        });
        if format.json {
            Ok(())
        } else {
            let held = held
                .map_or("", |is_held| if is_held { ", and is held" } else { ", and is not held" });
            print::line(&format!("{} has {limit} and priority {priority}{held}", range(ids)))
        }
    };

    // Control is checked before a request is built, since a colleague's job that has no time limit to
    // add to must be passed over like any other.
    let mut refusals = selection.refusals();
    let (mut arrays, mut jobs) = (Vec::new(), Vec::new());
    for array in &selection.arrays {
        let ids = array.id..=array.last();
        if refusals.skip_if_forbidden(ids.clone(), broker.check_control(array.id).await)?.is_none()
        {
            continue;
        }
        let request = request(array.id, array.each_job.time_limit_ms)?;
        let array = broker.call::<UpdateArray>(&request).await?;
        say(ids, array.each_job.time_limit_ms, array.each_job.priority)?;
        arrays.push(array);
    }
    for &id in &selection.jobs {
        if refusals.skip_if_forbidden(id..=id, broker.check_control(id).await)?.is_none() {
            continue;
        }
        let before = broker.job(id).await?.time_limit_ms;
        let job = broker.call::<Update>(&request(id, before)?).await?;
        say(id..=id, job.time_limit_ms, job.priority)?;
        jobs.push(job);
    }
    refusals.report()?;
    let is_one_job = selection.arrays.is_empty() && selection.jobs.len() == 1;
    match (format.json, arrays.as_slice(), jobs.as_slice()) {
        (false, ..) => {}
        (true, _, [job]) if is_one_job => print::json(job)?,
        (true, arrays, _) => print::json(&[broker.members(arrays).await?, jobs].concat())?,
    }
    Ok(())
}
