//! An array: like jobs with consecutive ids, of which the first is the array's own.

use std::{collections::BTreeMap, fmt, ops::RangeInclusive};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    ProjectName, Timestamp, UserName,
    api::tracker::JobOutline,
    audit::Actor,
    contract::Time,
    indices::Indices,
    job::{JobId, Outcome, State},
    phrase::listed,
    resources::is_absent,
    tags::Tags,
    trace::TraceParent,
};

/// A job's place in its array.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Membership {
    pub id: JobId,
    pub index: u32,
    pub count: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub most_at_once: Option<u32>,
}

impl Membership {
    pub fn ids(self) -> RangeInclusive<JobId> {
        self.id..=self.id.plus(self.count - 1)
    }
}

/// As Slurm names such a job: `7_3` is the one with the index 3 in array 7.
impl fmt::Display for Membership {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}_{}", self.id, self.index)
    }
}

/// Like jobs with consecutive ids, one for each index.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Array {
    pub id: JobId,
    pub count: u32,
    pub indices: Indices,
    pub project: ProjectName,
    pub user: UserName,
    pub name: Option<String>,
    pub command: Vec<String>,
    pub request_id: Option<String>,
    pub completion_key: Option<String>,
    #[serde(default, skip_serializing_if = "is_absent")]
    pub tags: Tags,
    #[serde(skip_serializing_if = "is_absent")]
    pub traceparent: Option<TraceParent>,
    /// Who cancelled it.
    #[serde(skip_serializing_if = "is_absent")]
    pub cancelled_by: Option<Actor>,
    /// The array whose jobs it runs again.
    #[serde(skip_serializing_if = "is_absent")]
    pub rerun_of: Option<JobId>,
    #[schemars(with = "Time")]
    pub submitted_at: Timestamp,
    #[serde(flatten)]
    pub tally: Tally,
    /// What each of its jobs is like until it leaves the queue.
    pub each_job: Box<JobOutline>,
}

impl Array {
    pub fn last(&self) -> JobId {
        self.id.plus(self.count - 1)
    }

    /// The id of its job that has this index.
    pub fn job_at(&self, index: u32) -> Result<JobId, crate::Error> {
        let missing = || format!("array {} has no index {index}, only {}", self.id, self.indices);
        let offset =
            self.indices.offset_of(index).ok_or_else(|| crate::Error::not_found(missing()))?;
        Ok(self.id.plus(offset))
    }

    /// Also the answer for another project's array.
    pub fn not_found(id: JobId) -> crate::Error {
        crate::Error::not_found(format!("there is no array {id}; an array's id is its first job's"))
    }
}

/// How an array's jobs stand.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Tally {
    /// `running` from its first assignment, and `stopping` once it is cancelled.
    pub state: State,
    pub queued: u32,
    /// Those that have a host.
    pub running: u32,
    /// How many jobs have had each `outcome`.
    #[schemars(with = "BTreeMap<String, u64>")]
    pub outcomes: BTreeMap<Outcome, u64>,
    /// The first of its jobs to end without success.
    pub first_failure: Option<Failure>,
    /// How many of its jobs started after the code in their folder had changed.
    #[serde(default, skip_serializing_if = "is_absent")]
    pub with_changed_code: u32,
    #[schemars(with = "Option<Time>")]
    pub started_at: Option<Timestamp>,
    #[schemars(with = "Option<Time>")]
    pub completed_at: Option<Timestamp>,
}

impl Tally {
    pub fn completed(&self) -> u64 {
        self.outcomes.values().sum()
    }

    /// How many of its jobs have ended without success, other than by being cancelled or skipped.
    pub fn failures(&self) -> u64 {
        Outcome::FAILURES.iter().filter_map(|outcome| self.outcomes.get(outcome)).sum()
    }

    /// A warning, if its jobs have not all run the code that was submitted.
    pub fn change_in_words(&self) -> Option<String> {
        let count = self.with_changed_code;
        (count > 0).then(|| {
            format!("{count} of its jobs started after the code in their folder had changed")
        })
    }

    /// "90 queued, 8 running and 2 succeeded"
    pub fn describe(&self) -> String {
        let open = [(self.queued, "queued"), (self.running, "running")];
        let open = open.into_iter().filter(|(count, _)| *count > 0);
        let ended = self.outcomes.iter().map(|(outcome, count)| format!("{count} {outcome}"));
        listed(open.map(|(count, state)| format!("{count} {state}")).chain(ended), "and")
    }
}

/// A job that did not succeed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Failure {
    pub id: JobId,
    pub index: Option<u32>,
    pub outcome: Outcome,
}
