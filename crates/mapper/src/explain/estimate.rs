//! Estimates when a job will start, by running the planner into the future.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, HashSet},
};

use accelbus_protocol::{Timestamp, job::JobId};

use super::ExpectedEnds;
use crate::{
    plan::plan,
    view::{View, allocations::Tenure},
};

/// How many hosts and kinds of job all the passes of one estimate may look at.
pub const EFFORT: usize = 300_000;
/// A lower effort for the dashboard, whose pages must be drawn within 100 ms for 200 hosts.
pub const QUICK_EFFORT: usize = EFFORT / 25;

/// The estimated start of a queued job.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Start {
    At(Timestamp),
    /// The job waits for something whose end is unknown.
    Unknown,
    /// The effort ran out at this time, and the job had not started yet.
    After(Timestamp),
}

/// Assumes that no other job arrives, and that each ends when expected, or else at its time limit.
pub fn starts(
    mut view: View,
    mut jobs: HashSet<JobId>,
    expected_ends: &ExpectedEnds,
    effort: usize,
) -> Vec<(JobId, Start)> {
    let (mut found, mut is_unknown) = (Vec::new(), false);
    let end_of = |view: &View, id| {
        let limit = view.jobs.get(&id)?.allocations().first()?.ends_by;
        Some(Reverse((limit.into_iter().chain(expected_ends.get(&id).copied()).min()?, id)))
    };
    let mut ends: BinaryHeap<_> = view
        .allocations
        .all()
        .filter_map(|allocation| end_of(&view, allocation.attempt.job))
        .collect();
    for _ in 0..=effort / (view.layout.hosts.len() + view.queues.len() + 20) {
        if jobs.is_empty() {
            break;
        }
        let proposal = plan(&view).proposal;
        let placed = proposal.assignments.iter().map(|(it, _)| it.attempt.job);
        found.extend(placed.filter(|id| jobs.remove(id)).map(|id| (id, Start::At(view.now))));
        view.assume(&proposal);
        ends.extend(
            proposal.assignments.iter().filter_map(|(it, _)| end_of(&view, it.attempt.job)),
        );

        let leaving =
            view.allocations.all().filter(|allocation| allocation.tenure == Tenure::Leaving);
        let leaving: Vec<_> = leaving.map(|allocation| allocation.attempt.job).collect();
        let next_end = ends.peek().map(|Reverse((end, _))| *end);
        let next = next_end.into_iter().chain(view.fleet.next_reopening(view.now)).min();
        let now = match next {
            _ if !leaving.is_empty() => view.now,
            Some(next) => next.max(view.now),
            None if proposal.assignments.is_empty() => {
                is_unknown = true;
                break;
            }
            None => view.now,
        };
        view.now = now;
        ends.retain(|Reverse((_, id))| !leaving.contains(id));
        leaving.into_iter().for_each(|id| view.requeue(id, None));
        while let Some(Reverse((_, id))) = ends.peek().filter(|Reverse((end, _))| *end <= now) {
            view.remove(*id);
            ends.pop();
        }
        view.settle(now);
    }
    let rest = if is_unknown { Start::Unknown } else { Start::After(view.now) };
    found.extend(jobs.into_iter().map(|id| (id, rest)));
    found
}
