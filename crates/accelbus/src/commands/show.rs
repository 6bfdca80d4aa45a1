//! `accelbus show`

use std::{
    io::{self, Write},
    time::Duration,
};

use accelbus_placement::Demand;
use accelbus_protocol::{
    Timestamp,
    api::tracker::{ById, ByNode, GetSource, GetUsageHistory, ListResults, ResultsRequest},
    array::Membership,
    job::{Job, JobId, Source, State, Usage},
    phrase::{bytes, counted, listed, span},
};
use anyhow::Context;

use crate::{
    bar,
    broker::{BRIEFLY, Broker},
    print::{self, Format, local_time},
    typed::Id,
    words::{array_report, cards, cause, evidence, range, standing},
};

#[derive(clap::Args)]
pub struct Args {
    /// A number, a job of an array as 7_3, `last`, or inside a job `self`
    id: Id,
    /// Print the script that it ran, and nothing else
    #[arg(long, conflicts_with = "json")]
    script: bool,
    #[command(flatten)]
    format: Format,
}

pub async fn run(args: Args, broker: &Broker) -> anyhow::Result<()> {
    let job = broker.job_named(args.id).await?;
    if args.format.json {
        return print::json(&job);
    }
    if args.script {
        let script = broker.call::<GetSource>(&ById { id: job.id }).await?.script;
        let script = script.with_context(|| format!("job {} has no script on record", job.id))?;
        return Ok(io::stdout().write_all(script.as_bytes())?);
    }
    let (diagnosis, source) = (job.diagnosis.as_ref(), job.source.as_ref());
    let gpu_use = gpu_use(&job, broker).await;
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
        (
            "rerun of",
            job.rerun_of.map(|id| {
                job.array.map_or(format!("job {id}"), |it| format!("job {id}_{}", it.index))
            }),
        ),
        ("message", job.message.clone()),
        ("cause", diagnosis.map(cause)),
        ("log", diagnosis.and_then(evidence).map(Into::into)),
        ("advice", diagnosis.map(|it| it.advice.clone())),
        ("command", Some(print::command(&job.command))),
        ("runs on", job.head_only.then(|| "node 0 only".into())),
        ("folder", job.upload.as_ref().map(|_| "a copy of its upload".into()).or(job.cwd.clone())),
        (
            "script",
            source
                .filter(|it| it.has_script)
                .map(|_| format!("`accelbus show {} --script` prints it", job.id)),
        ),
        ("commit", source.and_then(Source::commit_in_words)),
        ("warning", source.and_then(Source::change_in_words)),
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
        ("signal", job.warning_signal.map(|signal| signal.to_string())),
        (
            "continued",
            (job.r#continue > 0)
                .then(|| format!("{} of {} times", job.continuations, job.r#continue)),
        ),
        ("retries", (job.retries > 0).then(|| job.retries.to_string())),
        ("grows", job.grow_on_oom.then(|| "after running out of memory".into())),
        ("max failures", job.max_failures.map(|most| most.to_string())),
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
        ("peak RAM", job.usage.map(|usage| usage.peak_memory_mib.to_string())),
        ("peak GPU memory", gpu_use.gpu_memory_in_words()),
        ("mean GPU load", gpu_use.gpu_load_mean_percent.map(|load| format!("{load}%"))),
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
    let sizing = job.sizing_advice().into_iter().map(|advice| ("sizing", Some(advice)));
    print::record(rows.into_iter().chain(sizing).chain(nodes).chain(earlier))?;

    // An array's id, and `last` just after an array, are also asked about the whole of it.
    let is_about_all = |array: &Membership| args.id == Id::Last || args.id == Id::Number(array.id);
    if let Some(member) = job.array.filter(is_about_all)
        && let Some(array) = broker.find_array(member.id).await?
        && array.count > 1
        && (array.tally.failures() > 0 || array.tally.with_changed_code > 0)
    {
        print::line("")?;
        print::lines(array_report(&array, broker.failures(&array).await?.as_ref()))?;
    }
    Ok(())
}

/// The job's usage, with what its running attempt has done with node 0's cards so far.
async fn gpu_use(job: &Job, broker: &Broker) -> Usage {
    let ended = job.usage.unwrap_or_default();
    if job.state != State::Running || job.accelerators.is_empty() {
        return ended;
    }
    let histories =
        broker.call_within::<GetUsageHistory>(&ByNode { id: job.id, node: 0 }, BRIEFLY).await;
    let running =
        histories.ok().and_then(|mut it| it.attempts.pop()).filter(|it| it.attempt == job.attempt);
    running.map_or(ended, |running| ended.and(running.history.summary()))
}
