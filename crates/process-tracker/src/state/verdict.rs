//! The one translation from what was observed of a job to its outcome, a plain message, and whether it
//! goes back to the queue.

use std::time::Duration;

use accelbus_protocol::{
    amount::Mebibytes,
    api::agent::{Exit, StopCause},
    array::Failure,
    job::{EndCause, JobId, Outcome, StartError},
    phrase::{counted, span},
};

use crate::job::{JobRecord, Placement, Restart, Stage, StopReason, Verdict};

/// How often a job goes back to the queue because a host could not start it.
const MOST_HOST_FAULTS: u32 = 3;
/// How often it is rerun when lost. It may be what brings its hosts down.
const MOST_RERUNS: u32 = 10;
/// How often it is rerun after a card has failed under it. It may be what breaks them.
const MOST_CARD_FAULTS: u32 = 3;
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

pub const WITHOUT_VARIABLES: &str = "it was restored from a daily backup, which holds no variables; `accelbus rerun` gives it yours";

/// What was observed of the end of an attempt, or of a job's wait.
pub enum Observed<'a> {
    Exit(&'a Exit),
    /// The command succeeded, but the results that the text names were not saved, or cannot be.
    Unsaved(&'a Exit, String),
    /// The command could not start, through the job's own fault.
    BadJob(StartError, &'a str),
    /// The command could not start, through the host's fault.
    BadHost(&'a str),
    /// The host cannot start any job for now, such as for want of processes or memory.
    Deferral(&'a str),
    /// One node cannot reach another, as the text says.
    Unreachable(&'a str),
    /// It was stopped while none of it ran.
    Cancel,
    /// It was still queued when too many jobs of its array had failed.
    MaxFailures,
    /// It was queued in a backup that left its variables out.
    Incomplete,
    /// Its time in the queue ran out, for this reason.
    NeverPlaced(String),
    /// The job or array that it came after, and the job that did not succeed.
    PredecessorFailed(JobId, &'a Failure),
    /// Nobody saw it end. The text says what is known.
    Loss(String),
    /// The provider or a person took its rented machine away, as the text says.
    TakenAway(&'a str),
}

impl Observed<'_> {
    pub fn exit(&self) -> Option<&Exit> {
        match self {
            Self::Exit(exit) | Self::Unsaved(exit, _) => Some(exit),
            _ => None,
        }
    }
}

/// A job that ended by itself keeps its true outcome, even if a cancel was on its way.
pub fn judge(observed: &Observed, job: &JobRecord) -> Verdict {
    let Some(attempt) = job.attempt() else { return judge_on("", observed, job) };
    let Placement { rank, host, .. } = attempt.decisive();
    let mut verdict = judge_on(host.as_str(), observed, job);
    // The check of the network names both of its nodes itself.
    if attempt.failed_node.is_some() && verdict.cause != EndCause::Network {
        verdict.message = format!("node {rank} ({host}) failed first: {}", verdict.message);
    }
    verdict
}

/// The verdict on what was observed on one host.
pub fn judge_on(host: &str, observed: &Observed, job: &JobRecord) -> Verdict {
    use EndCause as Cause;
    use Outcome::*;

    let scheduling = &job.spec.scheduling;
    let was_stopped = match observed {
        Observed::Cancel => true,
        Observed::Exit(exit) => matches!(exit.stopped, Some(StopCause::Ordered | StopCause::Lease)),
        _ => false,
    };
    let stop_reason =
        job.stopping().filter(|it| was_stopped && !matches!(it, StopReason::NodeEnded(_)));

    let (outcome, cause, mut message) = match observed {
        // A job that queues itself again often exits before the order to stop has reached it.
        Observed::Exit(_) | Observed::Cancel if job.stopping() == Some(StopReason::Requeued) => {
            (Cancelled, Cause::Requeued, "it was stopped in order to be queued again".into())
        }
        _ if stop_reason == Some(StopReason::Preempted) => {
            (Cancelled, Cause::Preempted, "it gave way to another job".into())
        }
        _ if stop_reason == Some(StopReason::Idle) => {
            (Cancelled, Cause::Idle, "stopped, since it left its cards idle".into())
        }
        _ if stop_reason == Some(StopReason::MaxFailures) => {
            (Cancelled, Cause::Cancel, max_failures_message(job))
        }
        Observed::Incomplete => (Cancelled, Cause::Cancel, WITHOUT_VARIABLES.into()),
        Observed::MaxFailures => (Cancelled, Cause::Cancel, max_failures_message(job)),
        _ if stop_reason == Some(StopReason::Stalled) => {
            (Failed, Cause::Stalled, stall_message(job))
        }
        Observed::Exit(Exit { stopped: Some(StopCause::Lease), .. }) if stop_reason.is_none() => {
            let lease = span(job.spec.restart.lost_after);
            let message =
                format!("{host} stopped it, as its lease of {lease} could not be renewed");
            (Lost, Cause::Lost, message)
        }
        Observed::Exit(_) if was_stopped => {
            (Cancelled, Cause::Cancel, "cancelled while it ran".into())
        }
        Observed::Exit(Exit {
            stopped: Some(cause @ (StopCause::TimeLimit | StopCause::Warning)),
            ..
        }) => {
            let how =
                if *cause == StopCause::Warning { "ended at the warning of" } else { "stopped at" };
            let limit = scheduling.time_limit.map(|limit| format!(" of {}", span(limit)));
            (
                TimedOut,
                Cause::TimeLimit,
                format!("{how} its time limit{}", limit.unwrap_or_default()),
            )
        }
        Observed::Exit(Exit { code: Some(0), .. }) => {
            (Succeeded, Cause::Exit, "exited with status 0".into())
        }
        Observed::Exit(Exit { card_fault: Some(fault), .. }) => {
            (Failed, Cause::CardFault, format!("its card on {host} was at fault: {fault}"))
        }
        Observed::Exit(Exit { out_of_memory: true, .. }) => {
            let limit = Mebibytes::from_gb(job.spec.resources.memory_gb.unwrap_or_default());
            (
                Failed,
                Cause::OutOfMemory,
                format!(
                    "ran out of memory: it asked for {limit} of RAM. Ask for more with --memory"
                ),
            )
        }
        Observed::Exit(Exit { failure: Some(cause), .. }) => (Failed, Cause::Exit, cause.clone()),
        Observed::Exit(Exit { code: Some(code), .. }) => {
            (Failed, Cause::Exit, format!("exited with status {code}"))
        }
        Observed::Exit(Exit { code: None, signal, .. }) => {
            let signal = signal.unwrap_or_default();
            let meaning = meaning_of(signal).map_or(String::new(), |it| format!(" ({it})"));
            (Failed, Cause::Signal, format!("killed by signal {signal}{meaning}"))
        }
        Observed::Unsaved(_, files)
            if job.stopping() == Some(StopReason::Cancelled) && job.saving().is_some() =>
        {
            (
                Cancelled,
                Cause::Cancel,
                format!("cancelled while these results were being saved: {files}"),
            )
        }
        Observed::Unsaved(_, files) => (
            Failed,
            Cause::ResultsLost,
            format!("its command succeeded, but these results could not be saved: {files}"),
        ),
        Observed::BadJob(_, why) => {
            (Failed, Cause::CouldNotStart, format!("could not start on {host}: {why}"))
        }
        Observed::BadHost(why) | Observed::Deferral(why) => {
            (Failed, Cause::HostFault, format!("{host} could not start it: {why}"))
        }
        Observed::Unreachable(why) => (Failed, Cause::Network, format!("could not start: {why}")),
        Observed::Cancel if !job.history.logs.is_empty() => (
            Cancelled,
            Cause::Cancel,
            format!("cancelled before attempt {}", job.attempt_id().attempt),
        ),
        Observed::Cancel => (Cancelled, Cause::Cancel, "cancelled before it started".into()),
        Observed::NeverPlaced(why) => (
            Unschedulable,
            Cause::NeverPlaced,
            format!(
                "not placed within {}: {why}",
                span(scheduling.queue_timeout.unwrap_or_default())
            ),
        ),
        Observed::PredecessorFailed(predecessor, Failure { id, index, outcome }) => {
            let which = match index.filter(|_| predecessor != id) {
                Some(index) => format!("{id} ({predecessor}_{index})"),
                None => id.to_string(),
            };
            let fate = match outcome {
                Succeeded | Failed => outcome.to_string(),
                TimedOut => "timed out".into(),
                other => format!("was {other}"),
            };
            (Skipped, Cause::Dependency, format!("not run, since job {which} {fate}"))
        }
        Observed::TakenAway(story) => (Cancelled, Cause::Preempted, story.to_string()),
        Observed::Loss(story) => (Lost, Cause::Lost, story.clone()),
    };
    if let Observed::Exit(exit) = observed {
        if exit.out_of_memory && cause != Cause::OutOfMemory {
            message += "; one of its processes ran out of memory";
        }
        let is_missing = job.placements().flat_map(|it| it.accelerators()).any(|card| card.missing);
        if is_missing && cause != Cause::CardFault {
            message += "; one of its accelerators went missing";
        }
        if let Some(error) = &exit.log_error {
            message += &format!("; some of its output was lost: {error}");
        }
    }
    Verdict { outcome, cause, message }
}

fn max_failures_message(job: &JobRecord) -> String {
    let failures = counted(job.spec.scheduling.max_failures.unwrap_or_default(), "job");
    format!("cancelled, since {failures} of its array had failed, which is its --max-failures")
}

pub fn stall_message(job: &JobRecord) -> String {
    let timeout =
        Duration::from_millis(job.spec.process.unpack().stall_timeout_ms.unwrap_or_default());
    let who = if job.is_on_several_hosts() {
        "no node printed anything or"
    } else {
        "it neither printed anything nor"
    };
    format!("stopped, since {who} reported progress for {}", span(timeout))
}

/// For the signals whose numbers are the same on every Linux.
pub fn meaning_of(signal: i32) -> Option<&'static str> {
    Some(match signal {
        4 => "illegal instruction",
        6 => "aborted",
        8 => "arithmetic fault",
        9 => "KILL; the kernel sends it when the host runs out of memory",
        11 => "segmentation fault",
        13 => "broken pipe",
        _ => return None,
    })
}

/// The way back to the queue after an attempt that ended for this cause, if there is one.
fn restart_after(cause: EndCause) -> Option<Restart> {
    match cause {
        EndCause::Exit
        | EndCause::Signal
        | EndCause::OutOfMemory
        | EndCause::ResultsLost
        | EndCause::Stalled => Some(Restart::Retry),
        EndCause::HostFault | EndCause::Network => Some(Restart::AfterHostFault),
        EndCause::CardFault => Some(Restart::AfterCardFault),
        EndCause::Lost => Some(Restart::AfterLoss),
        EndCause::Preempted => Some(Restart::AfterPreemption),
        EndCause::TimeLimit => Some(Restart::Continuation),
        EndCause::Requeued => Some(Restart::Requested),
        EndCause::Idle
        | EndCause::Cancel
        | EndCause::CouldNotStart
        | EndCause::NeverPlaced
        | EndCause::Dependency
        | EndCause::Unknown => None,
    }
}

/// How the job gets another attempt after this verdict, if it does.
pub fn next_restart(verdict: &Verdict, job: &JobRecord) -> Option<Restart> {
    let (used, policy) = (job.history.restarts, job.spec.restart);
    let restart =
        match (restart_after(verdict.cause)?, job.attempt().filter(|it| it.has_several_nodes())) {
            // The other nodes may have run, so the job would run twice.
            (Restart::AfterHostFault, Some(attempt)) if attempt.stage == Stage::Launched => {
                Restart::Retry
            }
            // Once all of its nodes are known to be gone, losing one is a failure like any other.
            (Restart::AfterLoss, Some(attempt))
                if !policy.rerun_when_lost && attempt.unconfirmed_hosts().next().is_none() =>
            {
                Restart::Retry
            }
            (restart, _) => restart,
        };
    let is_allowed = match restart {
        Restart::Retry => used.retries < policy.retries,
        Restart::AfterHostFault => used.host_faults < MOST_HOST_FAULTS,
        // Only an owner who has asked for retries or reruns has said that the job may run twice.
        Restart::AfterCardFault => {
            (policy.retries > 0 || policy.rerun_when_lost) && used.card_faults < MOST_CARD_FAULTS
        }
        Restart::AfterLoss => policy.rerun_when_lost && used.reruns < MOST_RERUNS,
        Restart::Continuation => used.continuations < policy.continuations,
        Restart::AfterPreemption
        | Restart::AfterDeferral
        | Restart::Requested
        | Restart::Growth => true,
    };
    let is_wanted = verdict.outcome != Outcome::Succeeded && !job.is_called_off();
    (is_allowed && is_wanted).then_some(restart)
}

/// The pause before the job's next retry. It doubles with each one.
pub fn retry_pause(job: &JobRecord) -> Duration {
    LONGEST_PAUSE.min(FIRST_PAUSE * (1 << job.history.restarts.retries.min(16)))
}

/// The pause before the job's next attempt, if there is one. A job that does nothing but queue itself again
/// must not flood the broker with events.
pub fn pause_before(restart: Restart, job: &JobRecord) -> Option<Duration> {
    match restart {
        Restart::Retry => Some(retry_pause(job)),
        Restart::Requested => Some(FIRST_PAUSE),
        _ => None,
    }
}

/// The notice of a job that is about to go back to the queue.
pub fn requeue_notice(
    restart: Restart,
    Verdict { message, .. }: &Verdict,
    job: &JobRecord,
) -> String {
    let attempt = job.attempt_id().attempt;
    match restart {
        Restart::Retry => format!(
            "requeued for retry {} of {}, since attempt {attempt} failed: {message}",
            job.history.restarts.retries + 1,
            job.spec.restart.retries,
        ),
        Restart::Continuation => format!(
            "requeued to continue ({} of {}), since attempt {attempt} {message}",
            job.history.restarts.continuations + 1,
            job.spec.restart.continuations,
        ),
        Restart::Requested => format!("requeued on request, after attempt {attempt}"),
        Restart::AfterLoss => format!("requeued, since attempt {attempt} was lost: {message}"),
        Restart::AfterHostFault
        | Restart::AfterCardFault
        | Restart::AfterDeferral
        | Restart::Growth
        | Restart::AfterPreemption => {
            format!("requeued, since {message}")
        }
    }
}

/// The verdict on a job that gets no further attempt, with a word on those before.
pub fn final_verdict(mut verdict: Verdict, job: &JobRecord) -> Verdict {
    let attempts = job.attempt_id().attempt;
    if attempts > 1
        && restart_after(verdict.cause).is_some()
        && verdict.outcome != Outcome::Succeeded
    {
        verdict.message += &format!(" (the last of {attempts} attempts)");
    }
    verdict
}
