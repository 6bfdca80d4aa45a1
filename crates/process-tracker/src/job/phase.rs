//! Where a job stands: in the queue, on its hosts, or complete.

use std::time::Duration;

use accelbus_protocol::{
    HostName, Timestamp,
    amount::Mebibytes,
    api::{
        agent::{Ending, Exit},
        gathering::{Listening, Peers},
    },
    job::{AttemptId, EndCause, GivenAccelerator, JobProgress, Outcome, StartError, State},
    share::Share,
};
use nonempty::NonEmpty;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Findings;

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
    /// The end of the pause before its next attempt, which is the job's `ready_at`.
    Backoff,
    /// The end of its lost attempt's lease, since that attempt may be running still.
    Lease,
    /// An admin's release, after a restore or its user's revocation.
    Release,
    /// Room on a disk that is nearly full, on which its user has much.
    Storage,
    /// The time that its submit has named.
    Begin,
    /// Its owner's word, since it is held.
    Owner,
}

/// Permission for a host to start a queued job as soon as the attempt `follows` has succeeded, on the same cards.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Permit {
    pub follows: AttemptId,
    /// The place that the job gets if the permit is used.
    pub placement: Placement,
    /// The agent's token when the permit was granted.
    pub token: Uuid,
    /// The number of its last report by then. Only a later report can return this permit.
    pub after_report: u64,
}

/// One try at running a job, from its assignment until its processes are gone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    /// One for each node, by rank. The first is the lead, whose host and cards clients see as the job's.
    pub placements: NonEmpty<Placement>,
    #[serde(default)]
    pub stage: Stage,
    /// Where its nodes reach each other, once they are all prepared.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peers: Option<Box<Peers>>,
    /// The rank of the first node that was heard to fail. Once all have ended, it is the one that failed first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failed_node: Option<u32>,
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

/// The last order that all nodes of an attempt have been given. See [`accelbus_protocol::api::gathering`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Preparing,
    Connecting,
    /// Its command may have started. An attempt on one host is always at this stage.
    #[default]
    Launched,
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
            stage: if placements.len() > 1 { Stage::Preparing } else { Stage::Launched },
            peers: None,
            failed_node: None,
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

    pub fn has_several_nodes(&self) -> bool {
        self.placements.len() > 1
    }

    /// The placements that have not ended, and so hold their cards.
    pub fn open_placements(&self) -> impl Iterator<Item = &Placement> {
        self.placements.iter().filter(|placement| placement.end().is_none())
    }

    /// The placement whose end stands for the attempt's: the one that failed first, or else the lead.
    pub fn decisive(&self) -> &Placement {
        self.failed_node.and_then(|rank| self.placements.get(rank as usize)).unwrap_or(self.lead())
    }

    /// When the lead's command started or, if it has not, another node's.
    pub fn started_at(&self) -> Option<Timestamp> {
        self.placements.iter().find_map(Placement::started_at)
    }

    /// The hosts of its lost nodes, as far as nobody has seen those nodes' processes gone.
    pub fn unconfirmed_hosts(&self) -> impl Iterator<Item = &HostName> {
        let may_run = |it: &&Placement| it.end().is_some_and(NodeEnd::may_still_run);
        self.placements.iter().filter(may_run).map(|placement| &placement.host)
    }

    pub fn state(&self) -> State {
        let is_unconfirmed = |it: &Placement| it.state == PlacementState::Unconfirmed;
        if self.stopping.is_some() {
            State::Stopping
        } else if self.started_at().is_some() || self.placements.iter().any(is_unconfirmed) {
            State::Running
        } else {
            State::Assigned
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
    Stalled,
    /// The job or a person has asked for it to be queued again.
    Requeued,
    /// Too many jobs of its array have failed.
    MaxFailures,
    /// One node has failed for this cause, or the only node that runs the command has ended. The job's outcome is
    /// that node's.
    NodeEnded(EndCause),
}

/// The part of an attempt that is on one host, with the cards that it holds there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Placement {
    #[serde(default)]
    pub rank: u32,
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
    /// The most of its card's memory that it was seen to use, if that is more than the share that it asked for.
    pub overrun: Option<Mebibytes>,
    /// If its share has grown, the GPU time that the present share would have had beyond the earlier ones.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unheld_gpu_time: Option<Duration>,
    /// It has neither printed nor reported progress within the job's stall timeout.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_quiet: bool,
}

/// How far a placement has come.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PlacementState {
    /// Its agent has been told to start it, and is told again until it lists the attempt.
    Ordered,
    /// It was ordered before a backup that has been restored, and may have run since. Its agent is
    /// asked about it, and never told to start it.
    Unconfirmed,
    /// Its agent had a permit for it, and may have used that. The agent is asked about it, and never told to start it,
    /// since the attempt that it follows may still have the cards.
    Permitted,
    /// It is one of several nodes, has all that it needs, and waits for the others.
    Prepared(Box<Listening>),
    /// It has reached all the other nodes.
    Connected,
    Running {
        /// When the command started, by the host's clock.
        started_at: Timestamp,
        /// The path of the attempt's socket, on its host.
        socket: Option<String>,
    },
    /// It is one of several nodes, and has ended. If it was given up as lost, it may still run, and its cards are withheld.
    Ended(Box<NodeEnd>),
}

impl PlacementState {
    pub fn is_ordered_or_permitted(&self) -> bool {
        matches!(self, Self::Ordered | Self::Permitted)
    }
}

/// How one of several nodes has ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeEnd {
    pub started_at: Option<Timestamp>,
    /// By its host's clock if its command exited, and otherwise the same as `heard_at`.
    pub at: Timestamp,
    pub heard_at: Timestamp,
    /// Here `Absent` means that its command never started, and `lingering` that it may be running still.
    pub ending: Ending,
}

impl NodeEnd {
    pub fn exit(&self) -> Option<&Exit> {
        match &self.ending {
            Ending::Exited(exit) => Some(exit),
            _ => None,
        }
    }

    pub fn may_still_run(&self) -> bool {
        matches!(self.ending, Ending::Lost { lingering: true, .. })
    }
}

impl Placement {
    pub fn accelerators(&self) -> impl Iterator<Item = &GivenAccelerator> {
        self.gpus.iter().chain(&self.others)
    }

    /// How many cards its `gpus` come to.
    pub fn gpus_held(&self) -> Share {
        self.gpus.iter().map(GivenAccelerator::held).sum()
    }

    /// Replaces its part of a card with a larger one.
    pub fn grow_share(&mut self, grown: GivenAccelerator, now: Timestamp) {
        let so_far = now.duration_since(self.started_at().unwrap_or(now));
        let so_far = Duration::try_from(so_far).unwrap_or_default();
        let added = f64::from(grown.held() - self.gpus_held());
        *self.unheld_gpu_time.get_or_insert_default() += so_far.mul_f64(added);
        self.gpus = vec![grown];
    }

    /// How much of this card it has held on average, over a run of this length.
    pub fn mean_share_of(&self, card: &GivenAccelerator, ran_for: Duration) -> f64 {
        let is_first = self.gpus.first().is_some_and(|first| first.uuid == card.uuid);
        let unheld = self.unheld_gpu_time.filter(|_| is_first).unwrap_or_default();
        // The host's clock times the run, and the tracker's the growth, so the two may disagree.
        (f64::from(card.held()) - unheld.div_duration_f64(ran_for.max(Duration::from_millis(1))))
            .max(0.0)
    }

    pub fn started_at(&self) -> Option<Timestamp> {
        match &self.state {
            PlacementState::Running { started_at, .. } => Some(*started_at),
            PlacementState::Ended(end) => end.started_at,
            _ => None,
        }
    }

    pub fn end(&self) -> Option<&NodeEnd> {
        match &self.state {
            PlacementState::Ended(end) => Some(end),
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
    /// Set if its command ran, and it did not succeed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub findings: Option<Findings>,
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
