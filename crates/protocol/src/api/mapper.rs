//! The mapper: where a job should go.

use serde::{Deserialize, Serialize};

use crate::{job::JobId, operation::operations, resources::Resources};

operations! {
    /// Why a job waits, or whether a request would start now.
    Explain = "mapper.explain" by Members: ExplainRequest => Explanation;
}

/// Exactly one of the two.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ExplainRequest {
    pub id: Option<JobId>,
    pub resources: Option<Resources>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Explanation {
    /// The main cause, for programs.
    pub cause: Cause,
    /// Sentences, for people.
    pub reasons: Vec<String>,
    /// The jobs in the way that the caller may see.
    pub blocked_by: Vec<JobId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// Nothing is in the way.
    Fits,
    /// The job has left the queue.
    NotQueued,
    /// No host could hold it even if idle.
    NeverFits,
    /// The hosts that could hold it are offline or sick.
    HostsDown,
    /// Other jobs hold what it needs.
    Busy,
    #[serde(other)]
    Unknown,
}
