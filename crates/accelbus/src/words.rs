//! The words in which commands show a job or an array.

use std::ops::RangeInclusive;

use accelbus_deployment::note;
use accelbus_protocol::{
    array::{Array, Failure},
    job::{EndCause, GivenAccelerator, Job, JobId, Outcome, State},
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
