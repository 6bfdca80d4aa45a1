//! Where a job stands, and how it ended.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Error, hardware::AcceleratorStatus};

/// Where a job stands. The states are in the order in which a job passes through them.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Queued,
    Assigned,
    Running,
    Stopping,
    Completed,
    /// A state of a later release.
    #[serde(other)]
    #[schemars(skip)]
    Unknown,
}

impl State {
    pub const UNFINISHED: [Self; 4] = [Self::Queued, Self::Assigned, Self::Running, Self::Stopping];

    /// Readers tolerate a state that they do not know, but a request may not name one.
    pub fn known(self) -> Result<Self, Error> {
        match self {
            Self::Unknown => Err(Error::field(
                "state",
                "must be queued, assigned, running, stopping or completed",
            )),
            _ => Ok(self),
        }
    }
}

/// How a job ended.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Succeeded,
    Failed,
    Cancelled,
    TimedOut,
    /// Nobody saw how it ended, and some of its processes may be left.
    Lost,
    /// A job that it came after did not succeed.
    Skipped,
    /// Its `queue_timeout_ms` ran out.
    Unschedulable,
    /// An outcome of a later release.
    #[serde(other)]
    #[schemars(skip)]
    Unknown,
}

impl Outcome {
    /// The outcomes of a job that was meant to run, and did not succeed.
    pub const FAILURES: [Self; 4] = [Self::Failed, Self::TimedOut, Self::Lost, Self::Unschedulable];
}

/// What brought an attempt or a job to its end: finer than an `outcome`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum EndCause {
    Exit,
    Signal,
    OutOfMemory,
    TimeLimit,
    Cancel,
    CouldNotStart,
    HostFault,
    NeverPlaced,
    Dependency,
    Lost,
    /// It gave way to another job.
    Preempted,
    /// It left its cards idle, and its project has such jobs stopped.
    Idle,
    /// Its command succeeded, but some of its results cannot be read or were not saved from its rented machine.
    ResultsLost,
    /// It failed, and one of its cards was faulty or missing.
    CardFault,
    /// Before its command started, one of its nodes could not reach another.
    Network,
    /// No node printed or reported progress within its `stall_timeout_ms`.
    Stalled,
    /// It was stopped in order to be queued again, as it or a person had asked.
    Requeued,
    #[serde(other)]
    #[schemars(skip)]
    Unknown,
}

/// Why a queued job may not be placed yet, even if there is room.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum WaitsFor {
    /// The jobs that it comes after.
    Dependencies,
    /// The pause before its next attempt, which ends at `ready_at`.
    Backoff,
    /// Its lost attempt may be running still.
    Lease,
    /// It was unfinished in a backup that has been restored, and may have run since that was made.
    /// Or its user has been revoked.
    Release,
    /// A disk is nearly full, and its user is among those who have the most results there.
    Storage,
    /// The time of its `begin`.
    Begin,
    /// It is `held`.
    Owner,
    #[serde(other)]
    #[schemars(skip)]
    Unknown,
}

display_as_on_the_wire!(State, Outcome, WaitsFor, Stream, AcceleratorStatus);

/// What was wrong with a job whose command never ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum StartError {
    ProgramNotFound,
    BadFolder,
    /// The host has no Unix account under which it may run.
    NoAccount,
    BadImage,
    BadMount,
    BadUpload,
    /// Its `stdout_file` or `stderr_file` cannot be written.
    BadFile,
    #[serde(other)]
    CannotExecute,
}

/// One of a job's two logs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Stream {
    #[default]
    Stdout,
    Stderr,
}

/// What a submit was warned of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum WarningCode {
    /// `env` has a variable that selects cards. The job is told its own cards instead.
    VariableIgnored,
    /// `storage_gb` is neither checked nor reserved.
    StorageNotReserved,
    /// A container does not get the submitter's umask.
    UmaskNotApplied,
    /// The job asks for more cards or cores than a quota allows.
    OverQuota,
    /// No host could hold the job, even an idle one.
    FitsNowhere,
    /// The job does not start in the submitter's folder, which no host has.
    FolderNotSent,
    /// The job gets only the variables that the submitter named.
    VariablesNotSent,
    /// A job that it comes after has not succeeded.
    Skipped,
    /// A disk is filling, and the submitter is among those who have the most results there.
    DiskFilling,
    /// The command or the script selects cards itself, and the job may run on a host that has no fence.
    SelectsOwnCards,
    /// No host has a label for one of its `selectors`.
    SelectorIgnored,
    /// A rerun lacks variables that the original had, or has other values for them.
    VariablesDiffer,
    /// Its script calls `module`, which no host has.
    NoModules,
    #[serde(other)]
    #[schemars(skip)]
    Unknown,
}

/// What a job requires of its host, beyond its resources.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Needs {
    /// Docker or Podman.
    Containers,
    // Records and events from release 0.1.0 may hold `abilities`, which every host now has.
    #[default]
    #[serde(alias = "abilities")]
    Nothing,
}
