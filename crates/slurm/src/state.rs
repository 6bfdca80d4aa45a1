//! A job's state in Slurm's words. Tools know only a few of Slurm's states, and take some others for a success.

use accelbus_protocol::{
    Error,
    job::{EndCause, Job, Outcome, State, WaitsFor},
    phrase::quoted,
};

/// A state, by its name and its code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JobState(pub &'static str, pub &'static str);

pub const PENDING: JobState = JobState("PENDING", "PD");
pub const RUNNING: JobState = JobState("RUNNING", "R");
pub const COMPLETING: JobState = JobState("COMPLETING", "CG");
const COMPLETED: JobState = JobState("COMPLETED", "CD");
const FAILED: JobState = JobState("FAILED", "F");
const CANCELLED: JobState = JobState("CANCELLED", "CA");
const TIMEOUT: JobState = JobState("TIMEOUT", "TO");
const OUT_OF_MEMORY: JobState = JobState("OUT_OF_MEMORY", "OOM");
const PREEMPTED: JobState = JobState("PREEMPTED", "PR");
const NODE_FAIL: JobState = JobState("NODE_FAIL", "NF");

pub const UNFINISHED: [JobState; 3] = [PENDING, RUNNING, COMPLETING];
const FINISHED: [JobState; 7] =
    [COMPLETED, FAILED, CANCELLED, TIMEOUT, OUT_OF_MEMORY, PREEMPTED, NODE_FAIL];
/// A filter may name these, though no job is ever in one.
const UNUSED: [JobState; 8] = [
    JobState("SUSPENDED", "S"),
    JobState("STOPPED", "ST"),
    JobState("CONFIGURING", "CF"),
    JobState("BOOT_FAIL", "BF"),
    JobState("DEADLINE", "DL"),
    JobState("REQUEUED", "RQ"),
    JobState("RESIZING", "RS"),
    JobState("SPECIAL_EXIT", "SE"),
];

impl JobState {
    pub fn of(job: &Job) -> Self {
        match (job.outcome, job.end_cause) {
            (None, _) if job.state == State::Running => RUNNING,
            (None, _) if job.state == State::Stopping => COMPLETING,
            (None, _) => PENDING,
            (Some(Outcome::Succeeded), _) => COMPLETED,
            (Some(Outcome::TimedOut), _) => TIMEOUT,
            (_, Some(EndCause::OutOfMemory)) => OUT_OF_MEMORY,
            (_, Some(EndCause::Preempted)) => PREEMPTED,
            (Some(Outcome::Lost), _)
            | (_, Some(EndCause::HostFault | EndCause::CardFault | EndCause::Network)) => NODE_FAIL,
            (Some(Outcome::Cancelled | Outcome::Skipped), _) => CANCELLED,
            (Some(_), _) => FAILED,
        }
    }

    /// Names or codes, joined by commas, or `all`.
    pub fn read_list(text: &str) -> Result<Vec<Self>, Error> {
        let all = || UNFINISHED.into_iter().chain(FINISHED).chain(UNUSED);
        if text.eq_ignore_ascii_case("all") {
            return Ok(all().collect());
        }
        let read = |typed: &str| {
            let state = all().find(|Self(name, code)| {
                typed.eq_ignore_ascii_case(name) || typed.eq_ignore_ascii_case(code)
            });
            state.ok_or_else(|| {
                Error::invalid(format!("Invalid job state specified: {}", quoted(typed)))
            })
        };
        text.split(',').map(read).collect()
    }
}

/// Why a job waits, or has failed.
pub fn reason(job: &Job) -> &'static str {
    match (job.waits_for, JobState::of(job)) {
        (Some(WaitsFor::Dependencies), _) => "Dependency",
        (Some(WaitsFor::Begin | WaitsFor::Backoff), _) => "BeginTime",
        (Some(WaitsFor::Owner), _) => "JobHeldUser",
        (Some(WaitsFor::Release | WaitsFor::Storage), _) => "JobHeldAdmin",
        (Some(WaitsFor::Lease), _) | (_, NODE_FAIL) => "NodeDown",
        (_, PENDING) if job.state == State::Queued => "Resources",
        (_, FAILED) => "NonZeroExitCode",
        (_, TIMEOUT) => "TimeLimit",
        (_, OUT_OF_MEMORY) => "OutOfMemory",
        _ if job.outcome == Some(Outcome::Skipped) => "DependencyNeverSatisfied",
        _ => "None",
    }
}
