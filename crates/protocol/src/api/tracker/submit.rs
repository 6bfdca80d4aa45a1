//! Submitting a job.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    HostName,
    container::{Image, Mount},
    digest::Digest,
    indices::Indices,
    job::JobId,
    operation::operations,
    resources::{Resources, is_absent},
};

operations! {
    /// Answers once the job is on disk.
    Submit = "tracker.submit" by Members: SubmitRequest => Submitted;
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SubmitRequest {
    /// The program and its arguments. No shell is involved.
    pub command: Vec<String>,
    #[serde(default)]
    pub resources: Resources,
    pub name: Option<String>,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// Absolute. The default is the home of the account that runs the job.
    pub cwd: Option<String>,
    pub request_id: Option<String>,
    pub completion_key: Option<String>,
    /// The machine from which `cwd` and `env` came.
    pub submit_host: Option<HostName>,
    /// The variables of `env` that were named on purpose, and so hold on any machine.
    #[serde(default)]
    pub keep_env: Vec<String>,
    /// Whether `cwd` was named on purpose.
    #[serde(default)]
    pub keep_cwd: bool,
    pub priority: Option<u8>,
    pub time_limit_ms: Option<u64>,
    pub queue_timeout_ms: Option<u64>,
    pub grace_ms: Option<u64>,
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
    #[serde(skip_serializing_if = "is_absent")]
    pub image: Option<Image>,
    #[serde(default, skip_serializing_if = "is_absent")]
    pub mounts: Vec<Mount>,
    /// An archive that has been sent. The job starts in a copy of it.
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
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Submitted {
    pub id: JobId,
    pub count: u32,
    pub warnings: Vec<String>,
}
