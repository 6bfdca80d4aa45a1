//! A job, as replies and events show it.

use std::{fmt, time::Duration};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{
    Error, HostName, ProjectName, Timestamp, UserName,
    fit::Demand,
    hardware::{Accelerator, AcceleratorStatus},
    people::Owner,
    resources::Resources,
};

pub const DEFAULT_PRIORITY: u8 = 128;

/// Ids start at 2 and are never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "u64")]
pub struct JobId(u64);

impl JobId {
    pub const FIRST: Self = Self(2);
    /// The databases keep ids as signed numbers.
    pub const LAST: Self = Self(i64::MAX as u64);

    pub fn get(self) -> u64 {
        self.0
    }

    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }

    /// Also the answer for another project's job.
    pub fn not_found(self) -> Error {
        Error::not_found(format!("there is no job {self}"))
    }
}

impl TryFrom<u64> for JobId {
    type Error = Error;

    fn try_from(id: u64) -> Result<Self, Error> {
        match id {
            0 => Err(Error::invalid("0 is no job id: ids start at 2")),
            1 => Err(Error::invalid(
                "ids start at 2; 1 is reserved for a job that asks about itself",
            )),
            _ if id > Self::LAST.0 => Err(Error::invalid(format!("{id} is no job id"))),
            _ => Ok(Self(id)),
        }
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// One try at running a job. No pair is ever started twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct AttemptId {
    pub job: JobId,
    /// From 1.
    pub attempt: u32,
}

/// In the order in which a job passes through them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Queued,
    Assigned,
    Running,
    Stopping,
    Completed,
    /// A state of a later release.
    #[serde(other)]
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Succeeded,
    Failed,
    Cancelled,
    TimedOut,
    /// Nobody saw how it ended, and some of its processes may be left.
    Lost,
    /// Its `queue_timeout_ms` ran out.
    Unschedulable,
    /// An outcome of a later release.
    #[serde(other)]
    Unknown,
}

macro_rules! display_as_on_the_wire {
    ($($type:ty),*) => {$(
        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.serialize(f)
            }
        }
    )*};
}
display_as_on_the_wire!(State, Outcome, Stream, AcceleratorStatus);

/// What was wrong with a job whose command never ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StartError {
    ProgramNotFound,
    BadFolder,
    /// The host has no Unix account under which it may run.
    NoAccount,
    #[serde(other)]
    CannotExecute,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stream {
    #[default]
    Stdout,
    Stderr,
}

/// An accelerator that a job was given.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GivenAccelerator {
    pub uuid: Uuid,
    pub name: String,
    pub device_type: String,
    pub product_id: String,
    pub host: Option<HostName>,
    /// It is on another host than the job, or on none.
    pub remote: bool,
    pub device_uuid: Option<String>,
    pub pci_address: Option<String>,
    pub index: Option<u32>,
    pub partition: Option<String>,
    pub discovered: bool,
    pub simulated: bool,
    /// Its host lost sight of it while the job held it.
    pub missing: bool,
}

impl GivenAccelerator {
    /// For a job on `host`.
    pub fn new(card: &Accelerator, host: &HostName) -> Self {
        let device = card.device.clone();
        Self {
            uuid: card.uuid,
            name: device.name,
            device_type: device.device_type,
            product_id: device.product_id,
            host: card.host.clone(),
            remote: card.host.as_ref() != Some(host),
            device_uuid: device.device_uuid,
            pci_address: device.pci_address,
            index: device.index,
            partition: device.partition,
            discovered: card.discovered,
            simulated: device.simulated,
            missing: false,
        }
    }

    /// Its `device_uuid`, if it is one that the job's own agent has found.
    pub fn found_here(&self) -> Option<&str> {
        self.device_uuid.as_deref().filter(|_| self.discovered && !self.remote)
    }
}

/// It never holds the values of environment variables.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub id: JobId,
    pub project: ProjectName,
    pub user: UserName,
    pub name: Option<String>,
    pub command: Vec<String>,
    /// With the shorthand spelt out and the defaults filled in.
    pub resources: Resources,
    pub cwd: Option<String>,
    pub request_id: Option<String>,
    pub completion_key: Option<String>,
    pub submit_host: Option<HostName>,
    /// The machine that has its files, unless they are shared or it names its hosts.
    pub stays_on: Option<HostName>,
    pub priority: u8,
    pub time_limit_ms: Option<u64>,
    pub queue_timeout_ms: Option<u64>,
    pub grace_ms: u64,
    pub lost_after_ms: u64,

    pub state: State,
    pub outcome: Option<Outcome>,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    pub start_error: Option<StartError>,
    pub message: Option<String>,
    pub attempt: u32,
    pub host: Option<HostName>,
    pub accelerators: Vec<GivenAccelerator>,
    /// Its host has gone silent. It keeps its cards.
    pub unreachable: bool,
    pub submitted_at: Timestamp,
    pub started_at: Option<Timestamp>,
    pub completed_at: Option<Timestamp>,
}

impl Job {
    pub fn attempt_id(&self) -> AttemptId {
        AttemptId { job: self.id, attempt: self.attempt }
    }

    pub fn demand(&self) -> Demand {
        Demand::new(&self.resources, self.stays_on.as_ref(), Owner::new(&self.project, &self.user))
    }

    /// Whether any attempt has reached or passed `state`.
    pub fn has_reached(&self, state: State) -> bool {
        self.state >= state || (self.attempt > 1 && state <= State::Assigned)
    }

    /// How long it ran, or has run so far.
    pub fn run_time(&self, now: Timestamp) -> Option<Duration> {
        let until = self.completed_at.unwrap_or(now);
        Some(until.duration_since(self.started_at?).try_into().unwrap_or_default())
    }
}
