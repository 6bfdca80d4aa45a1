//! From what a host saw to a job's outcome and a plain message.

use std::time::Duration;

use accelbus_protocol::{
    HostName,
    api::{
        agent::{Ending, Exit, StopCause},
        tracker::Withheld,
    },
    job::{AttemptId, Job, JobId, Outcome, State},
    phrase::span,
};

use super::Tracker;

pub const CANCELLED_BEFORE_START: &str = "cancelled before it started";
/// How often a job goes back to the queue because a host could not start it.
const MOST_REQUEUES: u32 = 3;

impl Tracker {
    /// `id` is open on `host`.
    pub(super) fn on_ending(&mut self, host: &HostName, id: AttemptId, ending: &Ending) {
        let record = &self.jobs[&id.job];
        let job = &record.job;
        let (incarnation, on) = (record.detail.incarnation, &self.hosts[host].record);
        let (is_of_this_agent, is_of_this_boot) =
            (incarnation == on.incarnation, incarnation >= on.booted_in);
        let never_ran = job.started_at.is_none() && is_of_this_agent;
        let id = job.id;
        match ending {
            Ending::Exited(exit) => {
                let (outcome, message) = judge(exit, job);
                let (demand, cards) = (job.demand(), record.booking().accelerators);
                self.complete(id, outcome, message, |record| {
                    let job = &mut record.job;
                    (job.exit_code, job.signal) = (exit.code, exit.signal);
                    // By the clock that gave `started_at`, and true even if the tracker was away.
                    job.completed_at = Some(exit.at);
                    record.detail.tails = Some(exit.tails.clone());
                });
                self.pass_on(host, &demand, cards);
            }
            Ending::BadJob { error, message } => {
                let message = format!("could not start on {host}: {message}");
                self.complete(id, Outcome::Failed, message, |record| {
                    record.job.start_error = Some(*error)
                });
            }
            Ending::BadHost { .. } | Ending::Absent
                if job.state == State::Stopping && (never_ran || *ending != Ending::Absent) =>
            {
                self.complete(id, Outcome::Cancelled, CANCELLED_BEFORE_START.into(), |_| {});
            }
            Ending::BadHost { message } if job.attempt > MOST_REQUEUES => {
                let message = format!(
                    "could not start in {} tries; the last, on {host}: {message}",
                    job.attempt
                );
                self.complete(id, Outcome::Failed, message, |_| {});
            }
            Ending::BadHost { message } => self.update(id, "requeued", |record| {
                let job = &mut record.job;
                (job.state, job.attempt) = (State::Queued, job.attempt + 1);
                (job.host, job.accelerators, job.unreachable) = (None, Vec::new(), false);
                job.message = Some(format!("requeued, since {host} could not start it: {message}"));
            }),
            // The earlier agent's keeper may well be running it still.
            Ending::Absent if is_of_this_boot && !is_of_this_agent => {
                let attempt = job.attempt_id();
                self.update_host(host, |host| _ = host.record.spared.insert(attempt));
                let message = format!(
                    "{host} passed to an agent that does not know it. What it held stays out of use; \
                     once its processes are gone, `accelbus cancel {id}` frees that"
                );
                self.lose(host, id, message);
            }
            Ending::Absent => {
                self.complete(id, Outcome::Lost, format!("{host} came back without it"), |_| {})
            }
            Ending::Lost { message, lingering: false } => {
                self.complete(id, Outcome::Lost, format!("on {host}, {message}"), |_| {});
            }
            Ending::Lost { message, lingering: true } => {
                let attempt = job.attempt_id();
                if job.state != State::Stopping {
                    self.update_host(host, |host| _ = host.record.spared.insert(attempt));
                }
                let message = format!(
                    "on {host}, {message}. What it held stays out of use until its processes are gone; \
                     `accelbus cancel {id}` ends them"
                );
                self.lose(host, id, message);
            }
        }
    }

    /// Completes a job whose processes may be left, and keeps what it held out of use.
    pub(super) fn lose(&mut self, host: &HostName, id: JobId, message: String) {
        let Some(record) = self.jobs.get(&id) else { return };
        let withheld = Withheld {
            attempt: record.job.attempt_id(),
            project: record.job.project.clone(),
            booking: record.booking(),
        };
        // First, so that no follower sees the cards free in between.
        self.update_host(host, |host| host.record.availability.withheld.push(withheld));
        self.complete(id, Outcome::Lost, message, |_| {});
    }
}

/// A job that ended by itself keeps its true outcome, even if a cancel was on its way.
fn judge(exit: &Exit, job: &Job) -> (Outcome, String) {
    let (outcome, message) = match (exit.stopped, exit.code, exit.signal) {
        (Some(StopCause::Ordered), ..) => (Outcome::Cancelled, "cancelled while it ran".into()),
        (Some(StopCause::TimeLimit), ..) => {
            let limit = span(Duration::from_millis(job.time_limit_ms.unwrap_or_default()));
            (Outcome::TimedOut, format!("stopped at its time limit of {limit}"))
        }
        (None, Some(0), _) => (Outcome::Succeeded, "exited with status 0".into()),
        (None, Some(code), _) => (Outcome::Failed, format!("exited with status {code}")),
        (None, None, signal) => {
            (Outcome::Failed, format!("killed by signal {}", signal.unwrap_or_default()))
        }
    };
    let missing = job.accelerators.iter().any(|card| card.missing);
    let notes = [
        missing.then(|| "one of its accelerators went missing".into()),
        exit.log_error.as_ref().map(|error| format!("some of its output was lost: {error}")),
    ];
    (
        outcome,
        [message].into_iter().chain(notes.into_iter().flatten()).collect::<Vec<_>>().join("; "),
    )
}
