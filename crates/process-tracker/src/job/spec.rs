//! What a job asks for.

use std::{sync::Arc, time::Duration};

use accelbus_protocol::{
    HostName, Timestamp,
    digest::Digest,
    job::{JobId, Needs, ProcessSpec, Revision},
    origin::FolderIdentity,
    resources::Resources,
    tags::Tags,
};
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::value::{RawValue, to_raw_value};

/// A job as it was asked for, with its defaults filled in.
///
/// Jobs that are alike share the parts that are behind an `Arc`, so a change goes through `Arc::make_mut`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobSpec {
    pub name: Option<String>,
    pub completion_key: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tags: Option<Arc<Tags>>,
    pub process: PackedProcess,
    pub attachments: Arc<Attachments>,
    pub resources: Arc<Resources>,
    pub scheduling: Arc<Scheduling>,
    pub restart: RestartPolicy,
    pub submitter: Arc<Submitter>,
    /// What the job counts towards the limit on the size of its user's unfinished jobs.
    pub counted_bytes: usize,
}

impl JobSpec {
    pub fn scheduling_mut(&mut self) -> &mut Scheduling {
        Arc::make_mut(&mut self.scheduling)
    }
}

/// A [`ProcessSpec`] without its [attachments](Attachments), kept as JSON. That takes a fraction of the
/// memory, and keeps scheduling decisions from depending on it.
#[derive(Clone, Debug, Serialize)]
pub struct PackedProcess(Arc<RawValue>);

impl PackedProcess {
    pub fn new(process: &ProcessSpec) -> serde_json::Result<Self> {
        Self::checked(to_raw_value(process)?)
    }

    /// The only way to make one, so that every one can be unpacked.
    fn checked(json: Box<RawValue>) -> serde_json::Result<Self> {
        serde_json::from_str::<ProcessSpec>(json.get())?;
        Ok(Self(json.into()))
    }

    pub fn unpack(&self) -> ProcessSpec {
        serde_json::from_str(self.0.get()).expect("it was checked when it was made")
    }
}

impl PartialEq for PackedProcess {
    fn eq(&self, other: &Self) -> bool {
        self.0.get() == other.0.get()
    }
}

impl<'de> Deserialize<'de> for PackedProcess {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::checked(Deserialize::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

/// The parts of a job that are stored apart from it, by content, for as long as a job needs them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attachments {
    pub environment: Option<Digest>,
    pub script: Option<Digest>,
    pub upload: Option<Digest>,
    /// The list of its files of code.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code_files: Option<Digest>,
    /// Its record is from a backup that left its variables and its script out, so it cannot be started.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub omitted_from_backup: bool,
}

impl Attachments {
    /// Those that only a start needs. They may hold secrets, and are deleted when their last job is complete.
    pub fn texts(&self) -> impl Iterator<Item = &Digest> {
        self.environment.iter().chain(&self.script).chain(&self.code_files)
    }
}

/// When, where and for how long a job may run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scheduling {
    pub priority: u8,
    pub time_limit: Option<Duration>,
    pub queue_timeout: Option<Duration>,
    /// The time between TERM and KILL.
    pub grace: Duration,
    pub preemptible: bool,
    /// The longest wait before a machine is rented. `None` never rents.
    pub rent_after: Option<Duration>,
    /// The jobs that must succeed first, in order of id.
    pub after: Vec<JobId>,
    /// The jobs that must end first, in order of id.
    pub after_any: Vec<JobId>,
    /// The jobs that must end without success first, in order of id.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub after_failure: Vec<JobId>,
    /// The jobs that must have started or ended first, in order of id.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub after_start: Vec<JobId>,
    /// The arrays in which the job with the same index must succeed first. Each job of the array has that job in `after`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub after_matching: Vec<JobId>,
    /// It was made to come after its owner's unfinished jobs of the same name.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_singleton: bool,
    /// Once this many jobs of its array have failed, the rest are cancelled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_failures: Option<u32>,
    /// The predecessors that have an array's id, and stand for its first job alone, in order of id.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub first_jobs: Vec<JobId>,
    /// The job does not start before this time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub begin: Option<Timestamp>,
    /// Its owner keeps it in the queue.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_held: bool,
    /// The machine that has the job's files, if it can run nowhere else.
    pub stays_on: Option<HostName>,
    pub needs: Needs,
    /// The job only keeps cards for sessions and attached commands.
    pub is_hold: bool,
    /// Set if the job has asked for a number of nodes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nodes: Option<Nodes>,
}

/// What a job waits for in a job or an array that it comes after.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    Success,
    End,
    Failure,
    Start,
}

impl Scheduling {
    /// The lists of the jobs that it comes after, each with its field of the submit.
    pub fn predecessors(&self) -> [(&[JobId], Condition, &'static str); 4] {
        [
            (&self.after, Condition::Success, "after"),
            (&self.after_any, Condition::End, "after_any"),
            (&self.after_failure, Condition::Failure, "after_failure"),
            (&self.after_start, Condition::Start, "after_start"),
        ]
    }

    pub fn predecessor_ids(&self) -> impl Iterator<Item = &JobId> {
        self.predecessors().into_iter().flat_map(|(ids, ..)| ids)
    }

    pub fn node_count(&self) -> u32 {
        self.nodes.map_or(1, |nodes| nodes.count)
    }

    pub fn has_several_nodes(&self) -> bool {
        self.node_count() > 1
    }

    pub fn is_head_only(&self) -> bool {
        self.nodes.is_some_and(|nodes| nodes.head_only)
    }
}

/// On how many hosts a job runs, and how.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Nodes {
    pub count: u32,
    /// Only node 0 runs the command.
    pub head_only: bool,
    pub mixed_gpus: bool,
}

/// When a job gets another attempt.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct RestartPolicy {
    pub retries: u32,
    /// How often it is queued again at its time limit.
    #[serde(default)]
    pub continuations: u32,
    pub rerun_when_lost: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub grow_on_oom: bool,
    /// How long its host may be silent before an attempt is lost. For a rerun, this is also its lease.
    pub lost_after: Duration,
}

/// Where a job was submitted, which decides whether its folder and variables mean anything on a host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Submitter {
    pub machine: Option<HostName>,
    /// The variables that the submitter named, which the job gets on any machine.
    pub keep_env: Vec<String>,
    /// The job's `cwd` was named on purpose.
    pub keep_cwd: bool,
    /// The job starts in its `cwd` on the host: it has no upload and no image, and is no hold.
    pub starts_in_own_folder: bool,
    /// `machine` turned out to be no host, and its `cwd` is not a folder that the hosts share with it.
    pub is_laptop: bool,
    /// The identity of the submitter's folder. On another machine, the job starts only if its `cwd` has it.
    pub folder: Option<FolderIdentity>,
    /// A host that has that folder. The job falls back on it if another host turns out to lack the folder.
    pub folder_host: Option<HostName>,
    /// The job that has submitted it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<JobId>,
    /// It was submitted with the variables of `keep_env` and no others.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_clean_env: bool,
    /// Its variables come from another machine than its folder, and that is no host. So it gets only the named ones.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_foreign_env: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<Revision>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub upload_folder: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub original: Option<Original>,
}

/// The job or the array that a rerun repeats.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Original {
    pub id: JobId,
    /// Jobs divide their work by these, so a rerun of some of them is told those of the first array.
    pub array_shape: Option<ArrayShape>,
}

/// What a job is told of its array's indices.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ArrayShape {
    pub count: u32,
    pub least_index: u32,
    pub greatest_index: u32,
    pub step: u32,
}
