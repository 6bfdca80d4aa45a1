//! Looking back on a job, and running it again.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{ById, Submitted};
use crate::{
    HostName,
    diagnosis::FailureGroup,
    indices::Indices,
    job::{AttemptUsage, JobId},
    operation::operations,
    resources::is_absent,
};

operations! {
    /// Submits one of the caller's completed jobs again. A job of an array becomes an array of one.
    Rerun = "tracker.rerun" by Members: RerunRequest => Submitted, class Write;
    /// Submits completed jobs of one of the caller's arrays again, as a new array with the same indices.
    RerunArray = "tracker.array.rerun" by Members: ArrayRerunRequest => Submitted, class Write;
    /// An array's failed jobs, grouped by their cause.
    GetFailures = "tracker.array.failures" by Members: ById => Failures;
    /// A job's script, and the names of the variables that it was given on purpose.
    GetSource = "tracker.source" by Members: ById => JobSource;
    /// What a job has used and reported over time.
    GetUsageHistory = "tracker.usage.history" by Members: ByNode => UsageHistories;
    /// The order in which a job has written its two logs.
    GetLogOrder = "tracker.logs.order" by Members: ByNode => LogOrder;
}

/// Names one node of a job.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ByNode {
    pub id: JobId,
    /// Counted from 0.
    #[serde(default, skip_serializing_if = "is_absent")]
    pub node: u32,
}

/// A job that is to be submitted again.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RerunRequest {
    pub id: JobId,
    #[serde(default, skip_serializing_if = "is_absent")]
    pub with: RerunSettings,
}

/// The jobs of an array that are to be submitted again.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ArrayRerunRequest {
    pub id: JobId,
    /// Only the jobs with these indices.
    #[serde(default, skip_serializing_if = "is_absent")]
    pub indices: Option<Indices>,
    /// Only the jobs that have ended without success. If there is none, nothing is submitted, and the answer has a `count` of 0.
    #[serde(default, skip_serializing_if = "is_absent")]
    pub failed: bool,
    #[serde(default, skip_serializing_if = "is_absent")]
    pub with: RerunSettings,
}

/// What a rerun gets from its caller, and not from the original.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RerunSettings {
    /// Fields of a submit that replace the original's; null takes one away. `resources` and `tags` are replaced key by key,
    /// except that a request for cards replaces all that the original says of cards.
    #[serde(skip_serializing_if = "is_absent")]
    #[schemars(with = "BTreeMap<String, Value>")]
    pub changes: Map<String, Value>,
    /// The caller's variables, since the original's were deleted when it ended. It must have all that the original named.
    #[serde(skip_serializing_if = "is_absent")]
    pub env: BTreeMap<String, String>,
    /// The machine from which `env` came. Unless that is a host or the original's, the job gets only the named variables.
    #[serde(skip_serializing_if = "is_absent")]
    pub env_host: Option<HostName>,
    /// The ids that earlier reruns have answered with. If the original came after one of their originals, the new job comes after them.
    #[serde(skip_serializing_if = "is_absent")]
    pub earlier_reruns: Vec<JobId>,
    /// The request is only checked. The answer has the original's id, and the number of jobs that it would make.
    #[serde(skip_serializing_if = "is_absent")]
    pub dry_run: bool,
    /// As in a submit.
    #[serde(skip_serializing_if = "is_absent")]
    pub request_id: Option<String>,
}

/// Why the jobs of an array have failed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Failures {
    /// The largest first. Jobs that were cancelled or skipped are in none.
    pub groups: Vec<FailureGroup>,
    /// How many more jobs have failed. Only the first 10,000 are read, and only the 20 largest groups are given.
    pub others: u64,
}

/// What is kept of a job's code beside its record.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct JobSource {
    /// It is null if the job had none, or was submitted under release 0.1.0, which kept none.
    pub script: Option<String>,
    /// A rerun needs a value for each of these.
    pub named_variables: Vec<String>,
    /// The job also had the other variables of the process that submitted it, and so will a rerun.
    pub inherits_variables: bool,
    /// The folder that was uploaded, on its `submit_host`.
    pub upload_folder: Option<String>,
}

/// The histories of a job's last 20 attempts, the running one included. An attempt of which nothing was measured has none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UsageHistories {
    pub attempts: Vec<AttemptUsage>,
}

/// The order of a job's standard output and standard error.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LogOrder {
    /// Each is an offset in standard output and one in standard error. All that lies before both was written before all
    /// that lies after them. The last is where the logs end.
    pub marks: Vec<[u64; 2]>,
    /// A host does not answer, so the order within its attempts is not known.
    #[serde(default, skip_serializing_if = "is_absent")]
    pub is_incomplete: bool,
}

/// Hosts and the file store keep the marks as pairs of little-endian numbers.
impl LogOrder {
    pub const MARK_BYTES: usize = 16;
    /// The folder that has them in a job's saved logs.
    pub const FOLDER: &str = "order";

    pub fn mark_bytes(mark: &[u64; 2]) -> [u8; Self::MARK_BYTES] {
        (u128::from(mark[1]) << 64 | u128::from(mark[0])).to_le_bytes()
    }

    pub fn from_bytes(bytes: &[u8]) -> Self {
        let both = bytes.as_chunks().0.iter().map(|mark| u128::from_le_bytes(*mark));
        Self {
            marks: both.map(|both| [both as u64, (both >> 64) as u64]).collect(),
            is_incomplete: false,
        }
    }
}
