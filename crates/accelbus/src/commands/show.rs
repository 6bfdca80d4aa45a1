//! `accelbus show`, and the words in which other commands show a job.

use std::{ops::RangeInclusive, time::Duration};

use accelbus_protocol::{
    Timestamp,
    api::tracker::{ById, Get, ListRequest},
    array::{Array, Failure},
    job::{EndCause, Job, JobId, Outcome, State},
    phrase::{counted, listed, span},
};

use crate::{
    bar,
    broker::Broker,
    exit::{DONE, Status},
    print::{self, Format, note},
    typed::Id,
};

#[derive(clap::Args)]
pub struct Args {
    /// A number, `last`, or inside a job `self`
    id: Id,
    #[command(flatten)]
    format: Format,
}

pub async fn run(args: Args, broker: &Broker) -> Status {
    let job = get(args.id, broker).await?;
    if args.format.json {
        print::json(&job)?;
        return Ok(DONE);
    }
    let ids = |ids: &[JobId]| (!ids.is_empty()).then(|| listed(ids, "and"));
    let rows = [
        ("job", Some(job.id.to_string())),
        ("name", job.name.clone()),
        ("owner", Some(format!("{} in {}", job.user, job.project))),
        ("state", Some(standing(&job))),
        ("progress", job.progress.as_ref().map(|progress| bar::cell(progress, Timestamp::now()))),
        (
            "array",
            job.array.map(|array| format!("{}, at index {}", range(array.ids()), array.index)),
        ),
        ("after", ids(&job.after)),
        ("after any end of", ids(&job.after_any)),
        ("message", job.message.clone()),
        ("command", Some(print::command(&job.command))),
        ("folder", job.upload.as_ref().map(|_| "a copy of its upload".into()).or(job.cwd.clone())),
        ("image", job.image.as_ref().map(ToString::to_string)),
        ("mounts", (!job.mounts.is_empty()).then(|| listed(&job.mounts, "and"))),
        ("needs", Some(job.demand().describe())),
        ("time limit", job.time_limit_ms.map(|ms| span(Duration::from_millis(ms)))),
        (
            "rent",
            job.rent_after_ms.map(|ms| match ms {
                0 => "now".into(),
                _ => format!("if the wait would pass {}", span(Duration::from_millis(ms))),
            }),
        ),
        ("retries", (job.retries > 0).then(|| job.retries.to_string())),
        (
            "preemptible",
            job.preemptible
                .then(|| format!("yes; it has given way {}", counted(job.preemptions, "time"))),
        ),
        ("idle since", job.idle_since.map(local_time)),
        ("over its share", job.overrun_mib.map(|most| format!("it has used {most} of its card"))),
        ("attempt", (job.attempt > 1).then(|| job.attempt.to_string())),
        ("host", job.host.as_ref().map(ToString::to_string)),
        ("cards", cards(&job)),
        ("submitted", Some(local_time(job.submitted_at))),
        ("started", job.started_at.map(local_time)),
        ("completed", job.completed_at.map(local_time)),
        ("run time", job.run_time(Timestamp::now()).map(span)),
        ("CPU time", job.usage.map(|usage| span(Duration::from_millis(usage.cpu_ms)))),
        ("peak memory", job.usage.map(|usage| usage.peak_memory_mib.to_string())),
        ("cost", job.cost.map(|cost| cost.rounded().to_string())),
        ("output", job.output.as_ref().map(|output| format!("{} on {}", output.path, output.host))),
    ];
    let earlier = job.earlier_attempts.iter().map(|earlier| {
        (
            "earlier",
            Some(format!("attempt {} ({}): {}", earlier.attempt, earlier.host, earlier.message)),
        )
    });
    print::record(rows.into_iter().chain(earlier))?;
    Ok(DONE)
}

pub async fn get(id: Id, broker: &Broker) -> Result<Job, accelbus_protocol::Error> {
    broker.call::<Get>(&ById { id: broker.resolve(id).await? }).await
}

/// An array's id is easily taken for all of it.
pub fn hint_at_the_array(jobs: &[Job], command: &str) {
    if let [Job { id, array: Some(array), .. }] = *jobs
        && array.id == id
        && array.count > 1
    {
        note!(
            "that is only the first job of its array; for all, use `accelbus {command} {}`",
            range(array.ids())
        );
    }
}

/// Every job of these arrays, for `--json`.
pub async fn members(
    arrays: &[Array],
    broker: &Broker,
) -> Result<Vec<Job>, accelbus_protocol::Error> {
    let mut jobs = Vec::new();
    for array in arrays {
        jobs.extend(
            broker.jobs(ListRequest { array: Some(array.id), ..Default::default() }).await?,
        );
    }
    Ok(jobs)
}

pub fn local_time(time: Timestamp) -> String {
    time.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%F %T").to_string()
}

/// The outcome, or else the state.
pub fn standing(job: &Job) -> String {
    match (job.outcome, job.waits_for) {
        (Some(outcome), _) => outcome.to_string(),
        (None, Some(awaited)) => format!("{} ({awaited})", job.state),
        _ if job.unreachable => format!("{} (unreachable)", job.state),
        _ if job.stop_cause == Some(EndCause::Preempted) => format!("{} (preempted)", job.state),
        _ if job.idle_since.is_some() => format!("{} (idle)", job.state),
        _ if job.overrun_mib.is_some() => format!("{} (over its share)", job.state),
        _ => job.state.to_string(),
    }
}

/// "7-106"
pub fn range(ids: RangeInclusive<JobId>) -> String {
    if ids.start() == ids.end() {
        ids.start().to_string()
    } else {
        format!("{}-{}", ids.start(), ids.end())
    }
}

/// "7-106: 99 succeeded and 1 failed"
pub fn array_summary(array: &Array) -> String {
    let culprit = array
        .tally
        .first_failure
        .as_ref()
        .filter(|it| !matches!(it.outcome, Outcome::Cancelled | Outcome::Skipped));
    let culprit = culprit.map_or(String::new(), |Failure { id, index, .. }| {
        format!(
            "; the first that did not succeed is job {id} (index {})",
            index.unwrap_or_default()
        )
    });
    let stopping = if array.tally.state == State::Stopping { " stopping" } else { "" };
    format!("{}{stopping}: {}{culprit}", range(array.id..=array.last()), array.tally.describe())
}

/// "7 failed: exited with status 3"
pub fn summary(job: &Job) -> String {
    match job.message.as_ref().filter(|_| job.outcome.is_some()) {
        Some(message) => format!("{} {}: {message}", job.id, standing(job)),
        None => format!("{} {}", job.id, standing(job)),
    }
}

/// "H100 0,1"
pub fn cards(job: &Job) -> Option<String> {
    let kinds = job
        .accelerators
        .chunk_by(|a, b| (&a.product_id, &a.partition) == (&b.product_id, &b.partition))
        .map(|kind| {
            let indices: Vec<_> = kind
                .iter()
                .map(|card| card.index.map_or_else(|| card.name.clone(), |index| index.to_string()))
                .collect();
            let part = kind[0].partition.as_ref().map_or(String::new(), |part| format!(" {part}"));
            let simulated = if kind[0].simulated { " (simulated)" } else { "" };
            let share = kind[0].share.map_or(String::new(), |share| format!("{share} of "));
            format!("{share}{} {}{part}{simulated}", kind[0].product_id, indices.join(","))
        });
    Some(kinds.collect::<Vec<_>>().join(", ")).filter(|cards| !cards.is_empty())
}
