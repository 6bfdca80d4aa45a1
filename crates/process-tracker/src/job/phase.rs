//! Where a job stands: in the queue, on its hosts, or complete.

use accelbus_protocol::{
    HostName, Timestamp,
    amount::Mebibytes,
    api::agent::Exit,
    job::{EndCause, GivenAccelerator, JobProgress, Outcome, StartError, State},
    share::Share,
};
use nonempty::NonEmpty;
use serde::{Deserialize, Serialize};

/// The stage of a job's life, with the data that only this stage has.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Queued(Waiting),
    Placed(Box<Attempt>),
    Completed(Box<Completion>),
}

/// What a queued job waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Waiting {
    /// Nothing but a free place. Only such a job may be assigned.
    Room,
    /// The jobs that it comes after.
    Dependencies,
    /// The end of the pause before a retry, which is the job's `ready_at`.
    Backoff,
    /// The end of its lost attempt's lease, since that attempt may be running still.
    Lease,
    /// An admin's release, after a restore or its user's revocation.
    Release,
    /// Room on a disk that is nearly full, on which its user has much.
    Storage,
}

/// One try at running a job, from its assignment until its processes are gone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    /// One for each host. The first is the lead, whose host and cards clients see as the job's.
    pub placements: NonEmpty<Placement>,
    pub stopping: Option<StopReason>,
    pub progress: Option<JobProgress>,
    /// The report of progress from which the job's pace is measured: the steps done by then, and its time.
    pub pace_from: Option<(u64, Timestamp)>,
    /// Set while the attempt is flagged for leaving its cards idle.
    pub idle_since: Option<Timestamp>,
    /// The time limit has changed since the assignment, so the agent must be told of it.
    pub has_new_time_limit: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub saving: Option<Box<Saving>>,
}

/// A command's success on a rented host, which becomes the attempt's once its results are saved.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Saving {
    pub exit: Exit,
    /// Names the files that would be lost if the machine went now.
    pub unsaved: String,
}

impl Attempt {
    pub fn new(placements: NonEmpty<Placement>) -> Self {
        Self {
            placements,
            stopping: None,
            progress: None,
            pace_from: None,
            idle_since: None,
            has_new_time_limit: false,
            saving: None,
        }
    }

    pub fn lead(&self) -> &Placement {
        self.placements.first()
    }

    pub fn state(&self) -> State {
        match self.lead().state {
            _ if self.stopping.is_some() => State::Stopping,
            PlacementState::Prepared | PlacementState::Ordered => State::Assigned,
            PlacementState::Running { .. } | PlacementState::Unconfirmed => State::Running,
        }
    }
}

/// Why the tracker has ordered an attempt to stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StopReason {
    Cancelled,
    Preempted,
    Idle,
}

/// The part of an attempt that is on one host, with the cards that it holds there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Placement {
    pub host: HostName,
    pub is_rented: bool,
    /// The host's incarnation at the assignment. Only an agent of that incarnation may start it.
    pub incarnation: u64,
    /// The cards that the job asked for as GPUs. A job that has a part of a card has only that one.
    pub gpus: Vec<GivenAccelerator>,
    /// Those that it asked for under `accelerators`.
    pub others: Vec<GivenAccelerator>,
    pub state: PlacementState,
    /// The host has gone silent.
    pub is_unreachable: bool,
    /// The most of its card's memory that it was seen to use, if that is more than its share.
    pub overrun: Option<Mebibytes>,
}

/// How far a placement has come.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PlacementState {
    /// It holds its cards, and its agent has not been told to start it.
    Prepared,
    /// Its agent has been told to start it, and is told again until it lists the attempt.
    Ordered,
    /// It was ordered before a backup that has been restored, and may have run since. Its agent is
    /// asked about it, and never told to start it.
    Unconfirmed,
    Running {
        /// When the command started, by the host's clock.
        started_at: Timestamp,
        /// The path of the attempt's socket, on its host.
        socket: Option<String>,
    },
}

impl Placement {
    pub fn accelerators(&self) -> impl Iterator<Item = &GivenAccelerator> {
        self.gpus.iter().chain(&self.others)
    }

    /// How many cards its `gpus` come to.
    pub fn gpus_held(&self) -> Share {
        self.gpus.iter().map(GivenAccelerator::held).sum()
    }

    pub fn started_at(&self) -> Option<Timestamp> {
        match self.state {
            PlacementState::Running { started_at, .. } => Some(started_at),
            _ => None,
        }
    }
}

/// How and when a job ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Completion {
    pub verdict: Verdict,
    pub at: Timestamp,
    /// `None` for a job that ended in the queue.
    pub last_attempt: Option<LastAttempt>,
}

/// The outcome of a job or an attempt, with its cause as a code and in words.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    pub outcome: Outcome,
    pub cause: EndCause,
    pub message: String,
}

/// The attempt with which a job ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LastAttempt {
    pub attempt: Attempt,
    pub end: ProcessEnd,
}

/// What a host saw of the end of a job's command.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProcessEnd {
    Exited {
        code: Option<i32>,
        signal: Option<i32>,
    },
    /// The command could not start, through the job's own fault.
    CouldNotStart(StartError),
    Unseen,
}
