//! What is recorded of a job's running.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::EndCause;
use crate::{HostName, Timestamp, amount::Mebibytes, contract::Time};

/// The time and the memory that a job has used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Usage {
    pub wall_ms: u64,
    /// User and system time, of all its processes.
    pub cpu_ms: u64,
    pub peak_memory_mib: Mebibytes,
}

impl Usage {
    /// Of this node and another. The peak is that of the node which took most, as a RAM limit is for each.
    pub fn beside(self, other: Self) -> Self {
        Self { wall_ms: self.wall_ms.max(other.wall_ms), ..self.and(other) }
    }

    /// Of this attempt and a later one.
    pub fn and(self, later: Self) -> Self {
        Self {
            wall_ms: self.wall_ms.saturating_add(later.wall_ms),
            cpu_ms: self.cpu_ms.saturating_add(later.cpu_ms),
            peak_memory_mib: self.peak_memory_mib.max(later.peak_memory_mib),
        }
    }
}

/// An attempt after which the job went back to the queue.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct EarlierAttempt {
    pub attempt: u32,
    pub host: HostName,
    #[schemars(with = "Option<Time>")]
    pub started_at: Option<Timestamp>,
    #[schemars(with = "Time")]
    pub ended_at: Timestamp,
    pub end_cause: EndCause,
    pub message: String,
}

/// The output folder of the last attempt that left results. `tracker.results.list` says where they are now.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct OutputFolder {
    pub host: HostName,
    pub path: String,
}

/// The value of the property `progress`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Steps {
    pub done: u64,
    pub total: u64,
    /// The job's own words. In a job's record this is empty for a caller who may not read the job's
    /// properties, and it is always empty in events, which the whole project receives.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
}

impl Steps {
    pub const PROPERTY: &str = "progress";

    /// The text, unless there is none or it was withheld from the caller.
    pub fn visible_text(&self) -> Option<&str> {
        self.text.as_deref().filter(|text| !text.is_empty())
    }
}

/// How far the running attempt has come, by its last report.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct JobProgress {
    #[serde(flatten)]
    pub steps: Steps,
    /// At its pace so far.
    #[schemars(with = "Option<Time>")]
    pub expected_end: Option<Timestamp>,
}
