//! Reading, changing and waiting for jobs and arrays.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Empty, ProjectName, Timestamp, UserName,
    array::Array,
    contract::Time,
    decode::even_if_null,
    job::{Job, JobId, Outcome, State},
    operation::operations,
    resources::is_absent,
    signal::SignalName,
    tags::Tags,
};

operations! {
    /// One job.
    Get = "tracker.get" by Members: ById => Job;
    /// Answers at once. A job that runs is `stopping` until its processes are gone.
    Cancel = "tracker.cancel" by Members: ById => Job, class Write;
    /// Changes a job's time limit or priority, or whether it is held.
    Update = "tracker.update" by Members: UpdateRequest => Job, class Write;
    /// Stops a job's attempt, and queues the job again however that ends. A job that is queued stays so.
    Requeue = "tracker.requeue" by Members: RequeueRequest => Job, class Write;
    /// Sends a signal to a running job, and answers once it is sent.
    SendSignal = "tracker.signal" by Members: SignalRequest => Job, class Write;
    /// Jobs by id.
    List = "tracker.list" by Members: ListRequest => JobPage;
    /// Until any attempt has reached or passed a state.
    Wait = "tracker.wait" by Members: WaitRequest => Waited, class Wait;
    /// Until all of these jobs are complete, or any one.
    WaitMany = "tracker.wait_many" by Members: WaitManyRequest => WaitedMany, class BulkWait;

    /// One array, by the id of its first job.
    GetArray = "tracker.array.get" by Members: ById => Array;
    /// Answers at once, and the jobs follow.
    CancelArray = "tracker.array.cancel" by Members: ById => Array;
    /// Changes those of its jobs that are not complete.
    UpdateArray = "tracker.array.update" by Members: UpdateRequest => Array;
    /// The indices of an array's jobs that are queued.
    GetQueuedIndices = "tracker.array.queued" by Members: ById => QueuedIndices;
    /// Arrays by id.
    ListArrays = "tracker.array.list" by Members: ArrayListRequest => ArrayPage;
    /// Until all of its jobs are complete.
    WaitArray = "tracker.array.wait" by Members: ArrayWaitRequest => WaitedArray, class Wait;
    /// Lets the jobs that are held since a restore or a revocation go on, unless their users are still revoked.
    Release = "tracker.release" by Admins: Empty => Released;

    Inspect = "tracker.get" by Internal: ById => Job;
}

/// Names one job or array.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ById {
    pub id: JobId,
}

/// A request to queue a job again.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RequeueRequest {
    pub id: JobId,
    /// The attempt to stop. With it, a repeat of the request leaves the next attempt alone.
    #[serde(default, skip_serializing_if = "is_absent")]
    pub attempt: Option<u32>,
}

/// A signal for a running job.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SignalRequest {
    pub id: JobId,
    pub signal: SignalName,
    /// It goes to the job's command itself, and not to the processes that handle it.
    #[serde(default, skip_serializing_if = "is_absent")]
    pub to_command: bool,
    /// It goes to the steps of a Slurm script. The script itself then gets it only with `to_command`.
    #[serde(default, skip_serializing_if = "is_absent")]
    pub to_steps: bool,
    /// With it, a repeat of the request sends no second signal.
    #[serde(default, skip_serializing_if = "is_absent")]
    pub request_id: Option<String>,
}

/// The direction in which a list is sorted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SortDir {
    #[default]
    Asc,
    Desc,
}

/// Which jobs to list.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ListRequest {
    pub limit: Option<u32>,
    pub marker: Option<JobId>,
    /// By id.
    pub sort_dir: SortDir,
    pub state: Option<State>,
    /// Leaves out completed jobs.
    pub unfinished: bool,
    pub project: Option<ProjectName>,
    pub user: Option<UserName>,
    #[serde(skip_serializing_if = "is_absent")]
    pub outcome: Option<Outcome>,
    /// Only the jobs of this array.
    #[serde(skip_serializing_if = "is_absent")]
    pub array: Option<JobId>,
    /// Leaves out the jobs of every array.
    #[serde(skip_serializing_if = "is_absent")]
    pub without_arrays: bool,
    /// Leaves out the queued jobs of every array. `tracker.array.queued` gives those in short.
    #[serde(skip_serializing_if = "is_absent")]
    pub without_queued_members: bool,
    /// Only jobs that were completed at or after this time.
    #[serde(skip_serializing_if = "is_absent")]
    #[schemars(with = "Option<Time>")]
    pub completed_since: Option<Timestamp>,
    /// Only jobs whose name, or whose command if they have none, holds this text in any letter case. `*` stands for any text.
    /// A page may then be empty, and still have a `next_marker`.
    #[serde(skip_serializing_if = "is_absent")]
    pub name: Option<String>,
    /// Only these, of which there may be 1,000.
    #[serde(skip_serializing_if = "is_absent")]
    pub ids: Vec<JobId>,
    /// Only those that have all of these tags. An empty value stands for any.
    #[serde(skip_serializing_if = "is_absent")]
    pub tags: Tags,
}

/// One page of jobs.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct JobPage {
    pub jobs: Vec<Job>,
    pub next_marker: Option<JobId>,
}

/// A wait for one job to reach a state.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct WaitRequest {
    pub id: JobId,
    /// `completed` by default.
    pub state: Option<State>,
    pub timeout_ms: Option<u64>,
}

/// A job as it is at the end of a wait.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Waited {
    pub timed_out: bool,
    pub job: Job,
}

/// Whether a wait for several jobs ends with the last of them or with the first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Until {
    #[default]
    All,
    Any,
}

/// A wait for several jobs to complete.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct WaitManyRequest {
    pub ids: Vec<JobId>,
    #[serde(default)]
    pub until: Until,
    pub timeout_ms: Option<u64>,
}

/// How several jobs stand at the end of a wait.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct WaitedMany {
    pub timed_out: bool,
    /// The jobs that are not complete.
    pub pending: Vec<JobId>,
    /// How many jobs have had each `outcome`.
    #[schemars(with = "BTreeMap<String, u64>")]
    pub outcomes: BTreeMap<Outcome, u64>,
}

/// Changes to one job or array.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct UpdateRequest {
    pub id: JobId,
    pub changes: JobChanges,
}

/// The fields that can be changed after a submit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct JobChanges {
    /// Counted from the start of an attempt, the running one too. `null` lifts it.
    #[serde(deserialize_with = "even_if_null", skip_serializing_if = "is_absent")]
    pub time_limit_ms: Option<Option<u64>>,
    #[serde(skip_serializing_if = "is_absent")]
    pub priority: Option<u8>,
    /// Keeps the job in the queue, or lets it go on. It does not stop an attempt that has a place.
    #[serde(skip_serializing_if = "is_absent")]
    pub held: Option<bool>,
}

/// Which arrays to list.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ArrayListRequest {
    pub limit: Option<u32>,
    pub marker: Option<JobId>,
    /// Leaves out completed arrays.
    pub unfinished: bool,
    /// By id.
    #[serde(skip_serializing_if = "is_absent")]
    pub sort_dir: SortDir,
    #[serde(skip_serializing_if = "is_absent")]
    pub project: Option<ProjectName>,
    #[serde(skip_serializing_if = "is_absent")]
    pub user: Option<UserName>,
    /// Only these, of which there may be 1,000.
    #[serde(skip_serializing_if = "is_absent")]
    pub ids: Vec<JobId>,
    /// Only those that have all of these tags. An empty value stands for any.
    #[serde(skip_serializing_if = "is_absent")]
    pub tags: Tags,
}

/// One page of arrays.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ArrayPage {
    pub arrays: Vec<Array>,
    pub next_marker: Option<JobId>,
}

/// Which of an array's jobs are queued.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct QueuedIndices {
    /// Runs of successive indices, each as its first and its last.
    pub runs: Vec<[u32; 2]>,
}

/// A wait for all jobs of an array to complete.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ArrayWaitRequest {
    pub id: JobId,
    pub timeout_ms: Option<u64>,
}

/// An array as it is at the end of a wait.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct WaitedArray {
    pub timed_out: bool,
    pub array: Array,
}

/// What a release of held jobs did.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Released {
    /// How many jobs were held.
    pub count: u64,
}

/// Whether the `name` of a [`ListRequest`] finds a job or an array with this name and command.
pub fn is_found_by(pattern: &str, name: Option<&str>, command: &[String]) -> bool {
    let text = name.map_or_else(|| command.join(" ").to_lowercase(), str::to_lowercase);
    let rest = pattern
        .to_lowercase()
        .split('*')
        .try_fold(0, |from, part| Some(from + text[from..].find(part)? + part.len()));
    rest.is_some()
}
