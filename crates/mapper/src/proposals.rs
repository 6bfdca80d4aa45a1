//! Decides what to propose to the tracker, and when to plan again without an update. No I/O.
//!
//! A proposal is applied to the view as it is sent, and undone if it fails. So the next pass need not
//! wait for the tracker's commit, and its own proposal arrives in time for the following commit.

use std::time::{Duration, Instant};

use accelbus_protocol::{
    Error, Timestamp,
    api::tracker::{Assignments, Refusals},
    job::{AttemptId, JobId},
};

use crate::{
    plan::{MOST_PREFETCHED, plan, prefetched},
    view::{Proposal, View},
};

/// How long to wait for an update after a proposal has failed, before planning again anyway.
const RETRY: Duration = Duration::from_millis(200);
/// How long to wait for the tracker's answer. If the tracker dies, cards stay idle this long.
pub const ASSIGN_TIMEOUT: Duration = Duration::from_secs(3);
const LONGEST_SLEEP: Duration = Duration::from_secs(60);
const MOST_IN_FLIGHT: usize = 4;

/// The proposals that are in flight, and the timers of the next pass.
#[derive(Default)]
pub struct Proposals {
    in_flight: usize,
    /// A pass was put off, since too many were in flight.
    is_due: bool,
    /// The prefetched jobs that the tracker was last sent, and the newest job at that time.
    named: (Vec<AttemptId>, Option<JobId>),
    retry_at: Option<Instant>,
    reopens: Option<Instant>,
}

impl Proposals {
    /// When a pass is due even without an update.
    pub fn wake_at(&self) -> Option<Instant> {
        self.retry_at.into_iter().chain(self.reopens).min()
    }

    pub fn on_wake(&mut self) {
        (self.retry_at, self.reopens) = (None, None);
    }

    /// Undoes the `failed` jobs of one proposal, from [`not_taken`]. Returns whether a pass is due.
    pub fn on_answer(&mut self, view: &mut View, failed: &[JobId], clock: Instant) -> bool {
        self.in_flight -= 1;
        if view.take_back(failed) {
            self.retry_at.get_or_insert(clock + RETRY);
        }
        self.is_due
    }

    /// Runs the planner. The caller must send the result, and pass its answer to [`Self::on_answer`].
    pub fn pass(&mut self, view: &mut View, now: Timestamp, clock: Instant) -> Option<Assignments> {
        self.is_due = self.in_flight >= MOST_IN_FLIGHT;
        if self.is_due {
            return None;
        }
        view.settle(now);
        let proposal = plan(view).proposal;
        view.assume(&proposal);
        let Proposal { assignments, preemptions, .. } = proposal;
        let assignments: Vec<_> =
            assignments.into_iter().map(|(assignment, _)| assignment).collect();
        // No event announces the end of a booking or of maintenance. The sleep is capped, since the wall clock may be set.
        let until_then = view.fleet.next_reopening(now).map(|end| end.duration_since(now));
        self.reopens = until_then.map(|span| clock + span.unsigned_abs().min(LONGEST_SLEEP));
        let (prefetched, newest, named) = (prefetched(view), view.newest, &self.named);
        // The tracker discards its prefetched jobs when a new job arrives, and otherwise uses them up.
        let unnamed = prefetched.iter().filter(|job| newest != named.1 || !named.0.contains(*job));
        // A job that has become ready may belong ahead of those that were prefetched.
        let is_void = !view.queues.is_empty()
            && !named.0.is_empty()
            && prefetched.first().is_none_or(|first| !named.0.contains(first));
        let is_news = !assignments.is_empty()
            || !preemptions.is_empty()
            || is_void
            || 4 * unnamed.count() > MOST_PREFETCHED;
        is_news.then(|| {
            self.named = (prefetched.clone(), newest);
            self.in_flight += 1;
            Assignments { assignments, prefetched, newest, preemptions }
        })
    }
}

/// The jobs of `proposal` that the tracker has not taken, or may not have.
pub fn not_taken(proposal: &Assignments, answer: Result<Refusals, Error>) -> Vec<JobId> {
    match answer {
        Ok(answer) => {
            let note = |(job, cause): (JobId, _)| {
                tracing::debug!(job = job.get(), "an assignment was refused: {cause}");
                job
            };
            answer.refused.into_iter().map(note).collect()
        }
        Err(error) => {
            tracing::debug!("cannot assign: {error}");
            let preempted = proposal.preemptions.iter().map(|preemption| preemption.attempt.job);
            proposal.assignments.iter().map(|it| it.attempt.job).chain(preempted).collect()
        }
    }
}
