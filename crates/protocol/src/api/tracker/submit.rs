//! Submitting a job.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    HostName,
    container::{Image, Mount},
    digest::Digest,
    indices::Indices,
    job::JobId,
    operation::operations,
    origin::{Origin, Ulimits},
    resources::{Resources, is_absent},
};

operations! {
    /// Queues a job or an array, and answers once it is on disk.
    Submit = "tracker.submit" by Members: SubmitRequest => Submitted, class Write;
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SubmitRequest {
    /// The program and its arguments. No shell is involved.
    pub command: Vec<String>,
    #[serde(default)]
    pub resources: Resources,
    pub name: Option<String>,
    /// By default it has no variables but a job's own.
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// Absolute. The default is the home of the account that runs the job.
    pub cwd: Option<String>,
    /// Repeating it gets the first answer, or `conflict` if the body differs.
    pub request_id: Option<String>,
    /// Any text. It comes back in the job's events.
    pub completion_key: Option<String>,
    /// The machine from which `cwd` and `env` came. If it is no host, they are dropped.
    pub submit_host: Option<HostName>,
    /// The variables of `env` that were named on purpose, and so hold on any machine.
    #[serde(default)]
    pub keep_env: Vec<String>,
    /// Whether `cwd` was named on purpose.
    #[serde(default)]
    pub keep_cwd: bool,
    /// 128 by default. Higher goes first, among its user's own jobs.
    pub priority: Option<u8>,
    /// For each attempt.
    pub time_limit_ms: Option<u64>,
    /// How long it may wait for a place before it is `unschedulable`.
    pub queue_timeout_ms: Option<u64>,
    /// Between TERM and KILL. 10 s by default.
    pub grace_ms: Option<u64>,
    /// How long its host may be silent before it is `lost`. An hour by default.
    pub lost_after_ms: Option<u64>,

    // A repeat is told from a conflict by a hash of this as JSON. So that the hash of a request stays
    // the same across releases, every further field is left out when it is absent.
    /// How often to run it again if it fails.
    #[serde(default, skip_serializing_if = "is_absent")]
    pub retries: u32,
    #[serde(default, skip_serializing_if = "is_absent")]
    pub rerun_when_lost: bool,
    #[serde(skip_serializing_if = "is_absent")]
    pub array: Option<Indices>,
    /// Jobs that must succeed first. An array's id stands for all of its jobs.
    #[serde(default, skip_serializing_if = "is_absent")]
    pub after: Vec<JobId>,
    /// Jobs that must end first, in any way.
    #[serde(default, skip_serializing_if = "is_absent")]
    pub after_any: Vec<JobId>,
    /// It runs in a container of this image.
    #[serde(skip_serializing_if = "is_absent")]
    pub image: Option<Image>,
    #[serde(default, skip_serializing_if = "is_absent")]
    pub mounts: Vec<Mount>,
    /// An archive that the caller has sent. The job starts in a copy of it, in place of `cwd`.
    #[serde(skip_serializing_if = "is_absent")]
    pub upload: Option<Digest>,
    /// The text of the program, from its `#!` line on. The first word of `command` only names it.
    #[serde(skip_serializing_if = "is_absent")]
    pub script: Option<String>,
    /// A file on its host that gets a copy of its standard output. It may be relative to its folder,
    /// and may hold `%j`, `%A`, `%a`, `%x`, `%u`, `%N` and `%%`.
    #[serde(skip_serializing_if = "is_absent")]
    pub stdout_file: Option<String>,
    #[serde(skip_serializing_if = "is_absent")]
    pub stderr_file: Option<String>,
    /// What those files hold already stays. Otherwise the first attempt empties them.
    #[serde(default, skip_serializing_if = "is_absent")]
    pub append_to_files: bool,
    /// Gives it the `SLURM_*` variables too.
    #[serde(default, skip_serializing_if = "is_absent")]
    pub slurm: bool,
    /// It keeps cards for attached commands, and so stays on `submit_host` even in a shared folder.
    #[serde(default, skip_serializing_if = "is_absent")]
    pub hold: bool,
    /// It may use idle quota and others' idle cards, and is stopped and queued again when they are needed.
    #[serde(default, skip_serializing_if = "is_absent")]
    pub preemptible: bool,
    /// The longest wait for the team's own cards before a machine is rented: 0 for none. It needs
    /// `time_limit_ms`, and an `upload` or an `image`. By default, nothing is rented.
    #[serde(skip_serializing_if = "is_absent")]
    pub rent_after_ms: Option<u64>,
    /// The job's umask, as a number: 63 for 077. The default is 022.
    #[serde(skip_serializing_if = "is_absent")]
    pub umask: Option<u32>,
    /// The submitter's soft limits. They apply within the host's hard ones, unless `submit_host` is no host.
    #[serde(default, skip_serializing_if = "is_absent")]
    pub ulimits: Ulimits,
    /// With it, the tracker checks that `submit_host` is a host, or that `cwd` is the hosts' own folder.
    #[serde(skip_serializing_if = "is_absent")]
    pub origin: Option<Origin>,
    /// The submitter reads the job's logs, and says how far it has got with `tracker.logs.acknowledge`.
    /// While it does, the host deletes no unread byte, and the job waits once its log is full.
    #[serde(default, skip_serializing_if = "is_absent")]
    pub has_reader: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Submitted {
    /// An array's is that of its first job.
    pub id: JobId,
    /// How many jobs, with consecutive ids.
    pub count: u32,
    pub warnings: Vec<String>,
}
