//! The one translation from what was seen of a job to its outcome, a plain message, and whether it
//! goes back to the queue.

use std::time::Duration;

use accelbus_protocol::{
    amount::Mebibytes,
    api::agent::{Exit, StopCause},
    array::Failure,
    job::{EndCause, Job, JobId, Outcome, StartError, State},
    phrase::span,
};

use crate::record::Verdict;

/// How often a job goes back to the queue because a host could not start it.
const MOST_REQUEUES: u32 = 3;
/// How often it is rerun when lost. It may be what brings its hosts down.
const MOST_RERUNS: u32 = 10;
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

pub enum Seen<'a> {
    Exit(&'a Exit),
    BadJob(StartError, &'a str),
    BadHost(&'a str),
    /// Its host lacked processes, descriptors or memory.
    Shortage(&'a str),
    /// While none of it ran.
    Cancel,
    /// With the reason.
    NeverPlaced(String),
    /// The job or array that it came after, and the job that did not succeed.
    PredecessorFailed(JobId, &'a Failure),
    /// With the story.
    Loss(String),
    /// Its rented machine was, with the story.
    TakenAway(&'a str),
}

/// A job that ended by itself keeps its true outcome, even if a cancel was on its way.
pub fn judge(seen: &Seen, job: &Job) -> Verdict {
    use EndCause as Cause;
    use Outcome::*;
    let host = job.host.as_ref().map_or("", |host| host.as_str());
    let ms = |ms: Option<u64>| span(Duration::from_millis(ms.unwrap_or_default()));

    let (outcome, cause, mut message) = match seen {
        Seen::Exit(Exit { stopped: Some(StopCause::Ordered | StopCause::Lease), .. })
        | Seen::Cancel
            if job.stop_cause.is_some() =>
        {
            let cause = job.stop_cause.unwrap_or(Cause::Cancel);
            let message = match cause {
                Cause::Idle => "stopped, since it left its cards idle",
                _ => "it gave way to another job",
            };
            (Cancelled, cause, message.into())
        }
        Seen::Exit(Exit { stopped: Some(StopCause::Ordered), .. }) => {
            (Cancelled, Cause::Cancel, "cancelled while it ran".into())
        }
        Seen::Exit(Exit { stopped: Some(StopCause::TimeLimit), .. }) => {
            let limit =
                job.time_limit_ms.map_or(String::new(), |limit| format!(" of {}", ms(Some(limit))));
            (TimedOut, Cause::TimeLimit, format!("stopped at its time limit{limit}"))
        }
        Seen::Exit(Exit { stopped: Some(StopCause::Lease), .. })
            if job.state == State::Stopping =>
        {
            (Cancelled, Cause::Cancel, "cancelled while it ran".into())
        }
        Seen::Exit(Exit { stopped: Some(StopCause::Lease), .. }) => {
            let lease = ms(Some(job.lost_after_ms));
            (
                Lost,
                Cause::Lost,
                format!("{host} stopped it, as its lease of {lease} could not be renewed"),
            )
        }
        Seen::Exit(Exit { code: Some(0), .. }) => {
            (Succeeded, Cause::Exit, "exited with status 0".into())
        }
        Seen::Exit(Exit { out_of_memory: true, .. }) => {
            let ceiling = Mebibytes::from_gb(job.resources.memory_gb.unwrap_or_default());
            (
                Failed,
                Cause::OutOfMemory,
                format!(
                    "ran out of memory: it asked for {ceiling} of RAM. Ask for more with --memory"
                ),
            )
        }
        Seen::Exit(Exit { failure: Some(cause), .. }) => (Failed, Cause::Exit, cause.clone()),
        Seen::Exit(Exit { code: Some(code), .. }) => {
            (Failed, Cause::Exit, format!("exited with status {code}"))
        }
        Seen::Exit(Exit { code: None, signal, .. }) => {
            let signal = signal.unwrap_or_default();
            (Failed, Cause::Signal, format!("killed by signal {signal}{}", meaning_of(signal)))
        }
        Seen::BadJob(_, why) => {
            (Failed, Cause::CouldNotStart, format!("could not start on {host}: {why}"))
        }
        Seen::BadHost(why) | Seen::Shortage(why) => {
            (Failed, Cause::HostFault, format!("{host} could not start it: {why}"))
        }
        Seen::Cancel if job.earlier_attempts.iter().any(|earlier| earlier.started_at.is_some()) => {
            (Cancelled, Cause::Cancel, format!("cancelled before attempt {}", job.attempt))
        }
        Seen::Cancel => (Cancelled, Cause::Cancel, "cancelled before it started".into()),
        Seen::NeverPlaced(why) => (
            Unschedulable,
            Cause::NeverPlaced,
            format!("not placed within {}: {why}", ms(job.queue_timeout_ms)),
        ),
        Seen::PredecessorFailed(predecessor, Failure { id, index, outcome }) => {
            let place = index.map_or(String::new(), |index| format!(" (index {index})"));
            let whose =
                if predecessor == id { String::new() } else { format!(" of array {predecessor}") };
            let fate = match outcome {
                Failed => "failed".into(),
                TimedOut => "timed out".into(),
                other => format!("was {other}"),
            };
            (Skipped, Cause::Dependency, format!("not run, since job {id}{place}{whose} {fate}"))
        }
        Seen::TakenAway(story) => (Cancelled, Cause::Preempted, story.to_string()),
        Seen::Loss(story) => (Lost, Cause::Lost, story.clone()),
    };
    if let Seen::Exit(exit) = seen {
        if exit.out_of_memory && cause != Cause::OutOfMemory {
            message += "; one of its processes ran out of memory";
        }
        if job.accelerators.iter().any(|card| card.missing) {
            message += "; one of its accelerators went missing";
        }
        if let Some(error) = &exit.log_error {
            message += &format!("; some of its output was lost: {error}");
        }
    }
    Verdict { outcome, cause, message }
}

/// For the signals whose numbers are the same on every Linux.
fn meaning_of(signal: i32) -> &'static str {
    match signal {
        4 => " (illegal instruction)",
        6 => " (aborted)",
        8 => " (arithmetic fault)",
        9 => " (KILL; the kernel sends it when the host runs out of memory)",
        11 => " (segmentation fault)",
        13 => " (broken pipe)",
        _ => "",
    }
}

/// The ways back to the queue. Each has an allowance of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Again {
    Retry,
    Requeue,
    /// This one has no limit, since a shortage on a host says nothing about the job.
    AfterShortage,
    Rerun,
    /// After a preemption.
    Resume,
}

impl Again {
    fn after(cause: EndCause) -> Option<Self> {
        match cause {
            EndCause::Exit | EndCause::Signal | EndCause::OutOfMemory => Some(Self::Retry),
            EndCause::HostFault => Some(Self::Requeue),
            EndCause::Lost => Some(Self::Rerun),
            EndCause::Preempted => Some(Self::Resume),
            EndCause::TimeLimit
            | EndCause::Idle
            | EndCause::Cancel
            | EndCause::CouldNotStart
            | EndCause::NeverPlaced
            | EndCause::Dependency
            | EndCause::Unknown => None,
        }
    }

    fn used(self, job: &Job) -> u32 {
        let others = |way| {
            let earlier = job.earlier_attempts.iter();
            earlier.filter(|earlier| Self::after(earlier.end_cause) == Some(way)).count() as u32
        };
        match self {
            Self::Resume => job.preemptions,
            _ => others(self),
        }
    }

    fn allowed(self, job: &Job) -> u32 {
        match self {
            Self::Retry => job.retries,
            Self::Requeue => MOST_REQUEUES,
            Self::Rerun if job.rerun_when_lost => MOST_RERUNS,
            Self::Rerun => 0,
            Self::Resume | Self::AfterShortage => u32::MAX,
        }
    }

    /// How the job gets another attempt, if it does.
    pub fn of(verdict: &Verdict, job: &Job) -> Option<Self> {
        let is_wanted = verdict.outcome != Outcome::Succeeded && !job.is_called_off();
        Self::after(verdict.cause).filter(|way| is_wanted && way.used(job) < way.allowed(job))
    }

    /// Before the next attempt. It doubles with each retry.
    pub fn pause(self, job: &Job) -> Duration {
        match self {
            Self::Retry => LONGEST_PAUSE.min(FIRST_PAUSE * (1 << self.used(job).min(16))),
            Self::Requeue | Self::AfterShortage | Self::Rerun | Self::Resume => Duration::ZERO,
        }
    }

    /// The message of the job that is back in the queue.
    pub fn describe(self, Verdict { message, .. }: &Verdict, job: &Job) -> String {
        let (attempt, next) = (job.attempt, self.used(job) + 1);
        match self {
            Self::Retry => format!(
                "requeued for retry {next} of {}, since attempt {attempt} failed: {message}",
                job.retries
            ),
            Self::Requeue | Self::AfterShortage | Self::Resume => {
                format!("requeued, since {message}")
            }
            Self::Rerun => format!("requeued, since attempt {attempt} was lost: {message}"),
        }
    }
}

/// The verdict on a job that gets no further attempt, with a word on those before.
pub fn final_word(mut verdict: Verdict, job: &Job) -> Verdict {
    if job.attempt > 1
        && Again::after(verdict.cause).is_some()
        && verdict.outcome != Outcome::Succeeded
    {
        verdict.message += &format!(" (the last of {} attempts)", job.attempt);
    }
    verdict
}
