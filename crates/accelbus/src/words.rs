//! The words in which commands show a job or an array.

use std::ops::RangeInclusive;

use accelbus_deployment::note;
use accelbus_protocol::{
    api::tracker::Failures,
    array::{Array, Failure},
    diagnosis::{Diagnosis, DiagnosisCode, FailureGroup},
    job::{EndCause, GivenAccelerator, Job, JobId, Outcome, Source, State},
    phrase::shortened,
};
use itertools::Itertools;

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
            "; the first that did not succeed is job {id} ({}_{})",
            array.id,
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

/// "gpu_out_of_memory: it ran out of GPU memory"
pub fn cause(diagnosis: &Diagnosis) -> String {
    format!("{}: {}", diagnosis.code, diagnosis.message)
}

/// The line of the log, unless the message has said all of it.
pub fn evidence(diagnosis: &Diagnosis) -> Option<&str> {
    diagnosis.line.as_deref().filter(|line| !diagnosis.message.contains(line))
}

/// What a job's diagnosis adds to its message. That is nothing for a cancel, or for a job that failed in silence.
pub fn diagnosis_lines(job: &Job) -> Vec<String> {
    let says_more = |it: &&Diagnosis| match it.code {
        DiagnosisCode::Cancelled => false,
        DiagnosisCode::Exit => it.line.is_some() || job.message.as_ref() != Some(&it.message),
        _ => true,
    };
    let Some(diagnosis) = job.diagnosis.as_ref().filter(says_more) else { return Vec::new() };
    let cause = (job.message.as_ref() != Some(&diagnosis.message))
        .then(|| format!("cause: {}", cause(diagnosis)));
    let evidence = evidence(diagnosis).map(|line| format!("log: {line}"));
    cause.into_iter().chain(evidence).chain([format!("advice: {}", diagnosis.advice)]).collect()
}

/// A few lines for each cause of an array's failures.
pub fn failure_lines(Failures { groups, others }: &Failures) -> Vec<String> {
    let mut lines = Vec::new();
    for FailureGroup { count, indices, diagnosis, .. } in groups {
        let noun = if *count == 1 { "index" } else { "indices" };
        lines.push(format!("{count} x {}", cause(diagnosis)));
        lines.push(format!("  {noun}: {}", shortened(indices, 200)));
        lines.extend(evidence(diagnosis).map(|line| format!("  log: {line}")));
        lines.push(format!("  advice: {}", diagnosis.advice));
    }
    lines.extend((*others > 0).then(|| format!("{others} more have failed")));
    lines
}

/// An array's summary, with why its jobs have failed and whether its code has changed.
pub fn array_report(array: &Array, failures: Option<&Failures>) -> Vec<String> {
    let tally = &array.tally;
    let mut details = Vec::from_iter(tally.change_in_words().map(|it| format!("warning: {it}")));
    if let Some(failures) = failures {
        details.extend(failure_lines(failures));
        let unsuccessful =
            tally.completed() - tally.outcomes.get(&Outcome::Succeeded).unwrap_or(&0);
        if failures.groups.first().is_none_or(|largest| u64::from(largest.count) < unsuccessful) {
            let all = range(array.id..=array.last());
            details.push(format!("To run all {unsuccessful} that did not succeed again: `accelbus rerun {all} --failed`."));
        }
    }
    indented_under(array_summary(array), details)
}

/// A job's summary, with why it has failed and whether its code has changed.
pub fn job_report(job: &Job) -> Vec<String> {
    let change =
        job.source.as_ref().and_then(Source::change_in_words).map(|it| format!("warning: {it}"));
    indented_under(summary(job), change.into_iter().chain(diagnosis_lines(job)).collect())
}

fn indented_under(first: String, details: Vec<String>) -> Vec<String> {
    [first].into_iter().chain(details.iter().map(|line| format!("  {line}"))).collect()
}

/// "H100 0,1" or, for a job on several hosts, "4 nodes of 8 x H100"
pub fn cards(job: &Job) -> Option<String> {
    if job.placements.len() > 1 {
        return job.cards_of_nodes_in_words();
    }
    let kinds = job
        .accelerators
        .chunk_by(|a, b| (&a.product_id, &a.partition) == (&b.product_id, &b.partition));
    let describe = |kind: &[GivenAccelerator]| {
        let label =
            |card: &GivenAccelerator| card.index.map_or(card.name.clone(), |it| it.to_string());
        let indices = kind.iter().map(label).join(",");
        let part = kind[0].partition.as_ref().map_or(String::new(), |part| format!(" {part}"));
        let simulated = if kind[0].simulated { " (simulated)" } else { "" };
        let share = kind[0].share.map_or(String::new(), |share| format!("{share} of "));
        format!("{share}{} {indices}{part}{simulated}", kind[0].product_id)
    };
    Some(kinds.map(describe).join(", ")).filter(|cards| !cards.is_empty())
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
