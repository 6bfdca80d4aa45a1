//! `accelbus show`, and the words in which other commands show a job.

use std::time::Duration;

use accelbus_protocol::{
    Timestamp,
    api::tracker::{ById, Get},
    job::Job,
    phrase::span,
};

use crate::{
    broker::Broker,
    exit::{DONE, Status},
    print::{self, Format},
    typed::Id,
};

#[derive(clap::Args)]
pub struct Args {
    /// A number, or `last`
    id: Id,
    #[command(flatten)]
    format: Format,
}

pub async fn run(args: Args, broker: &Broker) -> Status {
    let job = broker.call::<Get>(&ById { id: broker.resolve(args.id).await? }).await?;
    if args.format.json {
        print::json(&job)?;
        return Ok(DONE);
    }
    let rows = [
        ("job", Some(job.id.to_string())),
        ("name", job.name.clone()),
        ("owner", Some(format!("{} in {}", job.user, job.project))),
        ("state", Some(standing(&job))),
        ("message", job.message.clone()),
        ("command", Some(print::command(&job.command))),
        ("folder", job.cwd.clone()),
        ("needs", Some(job.demand().describe())),
        ("time limit", job.time_limit_ms.map(|ms| span(Duration::from_millis(ms)))),
        ("attempt", (job.attempt > 1).then(|| job.attempt.to_string())),
        ("host", job.host.as_ref().map(ToString::to_string)),
        ("cards", cards(&job)),
        ("submitted", Some(local_time(job.submitted_at))),
        ("started", job.started_at.map(local_time)),
        ("completed", job.completed_at.map(local_time)),
        ("run time", job.run_time(Timestamp::now()).map(span)),
    ];
    print::record(rows)?;
    Ok(DONE)
}

pub fn local_time(time: Timestamp) -> String {
    time.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%F %T").to_string()
}

/// The outcome, or else the state.
pub fn standing(job: &Job) -> String {
    match job.outcome {
        Some(outcome) => outcome.to_string(),
        None if job.unreachable => format!("{} (unreachable)", job.state),
        None => job.state.to_string(),
    }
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
            format!("{} {}{part}{simulated}", kind[0].product_id, indices.join(","))
        });
    Some(kinds.collect::<Vec<_>>().join(", ")).filter(|cards| !cards.is_empty())
}
