//! `accelbus show`

use std::time::Duration;

use accelbus_placement::Demand;
use accelbus_protocol::{
    Timestamp,
    api::tracker::{ListResults, ResultsRequest},
    job::JobId,
    phrase::{bytes, counted, listed, span},
};

use crate::{
    bar,
    broker::{BRIEFLY, Broker},
    print::{self, Format, local_time},
    typed::Id,
    words::{cards, range, standing},
};

#[derive(clap::Args)]
pub struct Args {
    /// A number, a job of an array as 7_3, `last`, or inside a job `self`
    id: Id,
    #[command(flatten)]
    format: Format,
}

pub async fn run(args: Args, broker: &Broker) -> anyhow::Result<()> {
    let job = broker.job_named(args.id).await?;
    if args.format.json {
        return print::json(&job);
    }
    // A job that asks about itself may not list results, and sees the rest.
    let request = ResultsRequest { ids: vec![job.id], ..Default::default() };
    let results = broker.call_within::<ListResults>(&request, BRIEFLY).await.ok();
    let results = results.and_then(|mut page| page.results.pop());
    let copies = || results.iter().flat_map(|results| &results.copies);
    let is_on = |host| copies().any(|copy| copy.node == 0 && copy.host.as_ref() == Some(host));
    let output = job.output.as_ref().filter(|output| is_on(&output.host));
    let ids = |ids: &[JobId]| (!ids.is_empty()).then(|| listed(ids, "and"));
    let rows = [
        ("job", Some(job.id.to_string())),
        ("name", job.name.clone()),
        ("owner", Some(format!("{} in {}", job.user, job.project))),
        ("state", Some(standing(&job))),
        ("cancelled by", job.cancelled_by.as_ref().map(ToString::to_string)),
        ("tags", (!job.tags.is_empty()).then(|| job.tags.to_string())),
        ("traceparent", job.traceparent.as_ref().map(ToString::to_string)),
        ("progress", job.progress.as_ref().map(|progress| bar::cell(progress, Timestamp::now()))),
        ("array", job.array.map(|array| format!("{array}, of the jobs {}", range(array.ids())))),
        ("after", ids(&job.after)),
        ("after any end of", ids(&job.after_any)),
        ("after a failure of", ids(&job.after_failure)),
        ("after the start of", ids(&job.after_start)),
        ("begin", job.begin.map(local_time)),
        ("submitted by", job.parent.map(|parent| format!("job {parent}"))),
        ("message", job.message.clone()),
        ("command", Some(print::command(&job.command))),
        ("runs on", job.head_only.then(|| "node 0 only".into())),
        ("folder", job.upload.as_ref().map(|_| "a copy of its upload".into()).or(job.cwd.clone())),
        ("image", job.image.as_ref().map(ToString::to_string)),
        ("mounts", (!job.mounts.is_empty()).then(|| listed(&job.mounts, "and"))),
        ("ports", (!job.ports.is_empty()).then(|| listed(&job.ports, "and"))),
        ("stdout file", job.stdout_file.clone()),
        ("stderr file", job.stderr_file.clone()),
        ("needs", Some(Demand::of(&job).describe())),
        ("time limit", job.time_limit_ms.map(|ms| span(Duration::from_millis(ms)))),
        (
            "rent",
            job.rent_after_ms.map(|ms| match ms {
                0 => "now".into(),
                _ => format!("if the wait would pass {}", span(Duration::from_millis(ms))),
            }),
        ),
        ("stall timeout", job.stall_timeout_ms.map(|ms| span(Duration::from_millis(ms)))),
        ("warning", job.warning_signal.map(|signal| signal.to_string())),
        (
            "continued",
            (job.r#continue > 0)
                .then(|| format!("{} of {} times", job.continuations, job.r#continue)),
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
        ("host", job.hosts_in_words()),
        ("cards", cards(&job)),
        ("submitted", Some(local_time(job.submitted_at))),
        ("started", job.started_at.map(local_time)),
        ("completed", job.completed_at.map(local_time)),
        ("run time", job.run_time(Timestamp::now()).map(span)),
        ("CPU time", job.usage.map(|usage| span(Duration::from_millis(usage.cpu_ms)))),
        ("peak memory", job.usage.map(|usage| usage.peak_memory_mib.to_string())),
        ("cost", job.cost.map(|cost| cost.rounded().to_string())),
        ("output", output.map(|output| format!("{} on {}", output.path, output.host))),
        (
            "results",
            results.as_ref().map(|results| {
                format!("{}; copies: {}", bytes(results.bytes()), super::results::places(results))
            }),
        ),
    ];
    let earlier = job.earlier_attempts.iter().map(|earlier| {
        (
            "earlier",
            Some(format!("attempt {} ({}): {}", earlier.attempt, earlier.host, earlier.message)),
        )
    });
    let nodes = job.placements.iter().map(|node| {
        let address = node.address.map_or(String::new(), |address| format!(" at {address}"));
        let blame = if job.failed_node == Some(node.rank) { ", and failed first" } else { "" };
        (
            "node",
            Some(format!("{} on {}{address}: {}{blame}", node.rank, node.host, node.standing())),
        )
    });
    print::record(rows.into_iter().chain(nodes).chain(earlier))
}
