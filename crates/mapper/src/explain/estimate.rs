//! When a job will start, found by running the planner itself into the future.

use std::{cmp::Reverse, collections::BinaryHeap};

use accelbus_protocol::{Timestamp, job::JobId};

use super::Paces;
use crate::{
    plan::plan,
    view::{View, holds::Tenure},
};

/// How many hosts and kinds of job all the passes of one estimate may look at.
const EFFORT: usize = 300_000;

#[derive(Debug, PartialEq)]
pub enum Start {
    At(Timestamp),
    /// It waits for something whose end nobody knows.
    Unknown,
    TooFarBack,
}

/// If no other job comes, and each ends when its progress says, or else at its time limit.
pub fn start(mut view: View, job: JobId, paces: &Paces) -> Start {
    let end_of = |view: &View, id| {
        let limit = view.jobs.get(&id)?.hold.as_ref()?.ends_by;
        Some(Reverse((limit.into_iter().chain(paces.get(&id).copied()).min()?, id)))
    };
    let mut ends: BinaryHeap<_> =
        view.holds.all().filter_map(|hold| end_of(&view, hold.attempt.job)).collect();
    for _ in 0..=EFFORT / (view.layout.sites.len() + view.queues.len() + 20) {
        let plan = plan(&view);
        if plan.host_of(job).is_some() {
            return Start::At(view.now);
        }
        let proposal = plan.proposal;
        view.assume(&proposal);
        ends.extend(
            proposal.assignments.iter().filter_map(|(it, _)| end_of(&view, it.attempt.job)),
        );

        let leaving = view.holds.all().filter(|hold| hold.tenure == Tenure::Leaving);
        let leaving: Vec<_> = leaving.map(|hold| hold.attempt.job).collect();
        let next_end = ends.peek().map(|Reverse((end, _))| *end);
        let next = next_end.into_iter().chain(view.fleet.next_end_of_a_booking(view.now)).min();
        let now = match next {
            _ if !leaving.is_empty() => view.now,
            Some(next) => next.max(view.now),
            None if proposal.assignments.is_empty() => return Start::Unknown,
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
    Start::TooFarBack
}
