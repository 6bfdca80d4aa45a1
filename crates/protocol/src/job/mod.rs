//! A job: its options, and the view of it that replies and events show.

pub mod file_pattern;
mod given;
mod id;
mod node;
mod options;
mod process;
mod run;
mod source;
mod state;
mod usage;
mod variables;

use std::time::Duration;

pub use given::GivenAccelerator;
pub use id::{AttemptId, JobId};
pub use node::{HeldCard, JobNode, NODE_VARIABLES_VARIABLE, RANK_VARIABLE};
pub use process::{ProcessSpec, Stdin, TerminalSize};
pub use run::{EarlierAttempt, JobProgress, OutputFolder, Steps};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use source::{CodeFile, Revision, Source};
pub use state::{EndCause, Needs, Outcome, StartError, State, Stream, WaitsFor, WarningCode};
pub use usage::{AttemptUsage, NamedPoints, Point, Usage, UsageHistory};
pub use variables::is_private_variable;

use crate::{
    HostName, ProjectName, Timestamp, UserName,
    amount::Mebibytes,
    array::Membership,
    audit::Actor,
    container::{Image, Mount},
    contract::Time,
    diagnosis::Diagnosis,
    digest::Digest,
    money::MicroDollars,
    port::PortName,
    resources::{Resources, is_absent},
    share::Share,
    signal::WarningSignal,
    tags::Tags,
    trace::TraceParent,
};

pub const DEFAULT_PRIORITY: u8 = 128;
pub const DEFAULT_GRACE_MS: u64 = 10_000;

/// Holds the path of an attempt's private folder for temporary files, which is deleted when it ends.
pub const SCRATCH_VARIABLE: &str = "ACCELBUS_SCRATCH";

/// A job as clients see it, in replies and events. Environment values are left out, as they may be secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Job {
    pub id: JobId,
    pub project: ProjectName,
    pub user: UserName,
    pub name: Option<String>,
    pub command: Vec<String>,
    /// With the shorthand spelt out and the defaults filled in.
    pub resources: Resources,
    /// On how many hosts it runs, if it asked for a number. `resources` are for each.
    #[serde(skip_serializing_if = "is_absent")]
    pub nodes: Option<u32>,
    /// Its command runs on node 0 only.
    #[serde(default, skip_serializing_if = "is_absent")]
    pub head_only: bool,
    #[serde(default, skip_serializing_if = "is_absent")]
    pub mixed_gpus: bool,
    pub cwd: Option<String>,
    pub request_id: Option<String>,
    pub completion_key: Option<String>,
    #[serde(default, skip_serializing_if = "is_absent")]
    pub tags: Tags,
    #[serde(skip_serializing_if = "is_absent")]
    pub traceparent: Option<TraceParent>,
    /// Who cancelled it.
    #[serde(skip_serializing_if = "is_absent")]
    pub cancelled_by: Option<Actor>,
    pub submit_host: Option<HostName>,
    /// The machine that has its files, unless they are shared or it names its hosts.
    pub stays_on: Option<HostName>,
    pub priority: u8,
    pub time_limit_ms: Option<u64>,
    pub queue_timeout_ms: Option<u64>,
    #[serde(skip_serializing_if = "is_absent")]
    pub stall_timeout_ms: Option<u64>,
    pub grace_ms: u64,
    pub lost_after_ms: u64,
    pub retries: u32,
    /// The signal that warns each attempt of its time limit.
    #[serde(skip_serializing_if = "is_absent")]
    pub warning_signal: Option<WarningSignal>,
    /// How often it may be queued again at its time limit.
    #[serde(default, skip_serializing_if = "is_absent")]
    pub r#continue: u32,
    pub rerun_when_lost: bool,
    #[serde(default, skip_serializing_if = "is_absent")]
    pub grow_on_oom: bool,
    #[serde(skip_serializing_if = "is_absent")]
    pub max_failures: Option<u32>,
    pub array: Option<Membership>,
    pub after: Vec<JobId>,
    pub after_any: Vec<JobId>,
    #[serde(default, skip_serializing_if = "is_absent")]
    pub after_failure: Vec<JobId>,
    #[serde(default, skip_serializing_if = "is_absent")]
    pub after_start: Vec<JobId>,
    #[serde(default, skip_serializing_if = "is_absent")]
    pub after_matching: Vec<JobId>,
    /// It does not start before this time.
    #[serde(skip_serializing_if = "is_absent")]
    #[schemars(with = "Option<Time>")]
    pub begin: Option<Timestamp>,
    /// Its owner keeps it in the queue.
    #[serde(default, skip_serializing_if = "is_absent")]
    pub held: bool,
    /// The job that submitted it.
    #[serde(skip_serializing_if = "is_absent")]
    pub parent: Option<JobId>,
    /// The job that it runs again. In an array this is the earlier array, in which that job has the same index.
    #[serde(skip_serializing_if = "is_absent")]
    pub rerun_of: Option<JobId>,
    #[serde(skip_serializing_if = "is_absent")]
    pub source: Option<Source>,
    pub image: Option<Image>,
    pub mounts: Vec<Mount>,
    pub upload: Option<Digest>,
    #[serde(skip_serializing_if = "is_absent")]
    pub script_path: Option<String>,
    #[serde(skip_serializing_if = "is_absent")]
    pub stdout_file: Option<String>,
    #[serde(skip_serializing_if = "is_absent")]
    pub stderr_file: Option<String>,
    #[serde(default, skip_serializing_if = "is_absent")]
    pub append_to_files: bool,
    #[serde(default, skip_serializing_if = "is_absent")]
    pub slurm: bool,
    #[serde(default, skip_serializing_if = "is_absent")]
    pub hold: bool,
    #[serde(default, skip_serializing_if = "is_absent")]
    pub ports: Vec<PortName>,
    #[serde(default, skip_serializing_if = "is_absent")]
    pub needs: Needs,
    pub preemptible: bool,
    pub rent_after_ms: Option<u64>,

    pub state: State,
    pub outcome: Option<Outcome>,
    pub end_cause: Option<EndCause>,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    pub start_error: Option<StartError>,
    pub message: Option<String>,
    /// Why it did not succeed. Every job that is complete and has not succeeded has one.
    #[serde(skip_serializing_if = "is_absent")]
    pub diagnosis: Option<Diagnosis>,
    pub attempt: u32,
    /// For a job on several hosts, this and `accelerators` are those of node 0.
    pub host: Option<HostName>,
    pub accelerators: Vec<GivenAccelerator>,
    /// Each node of a job on several hosts, by rank.
    #[serde(default, skip_serializing_if = "is_absent")]
    pub placements: Vec<JobNode>,
    /// The rank of the node that failed first. The job's outcome, exit code and signal are that node's.
    #[serde(skip_serializing_if = "is_absent")]
    pub failed_node: Option<u32>,
    /// Its host, or one of its hosts, has gone silent. It keeps its cards there.
    pub unreachable: bool,
    #[schemars(with = "Time")]
    pub submitted_at: Timestamp,
    #[schemars(with = "Option<Time>")]
    pub started_at: Option<Timestamp>,
    #[schemars(with = "Option<Time>")]
    pub completed_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_absent")]
    pub waits_for: Option<WaitsFor>,
    /// When its present stay in the queue began to count, or will, if not at its submit.
    #[serde(skip_serializing_if = "is_absent")]
    #[schemars(with = "Option<Time>")]
    pub ready_at: Option<Timestamp>,
    /// Where a retry would rather run, since its files are there.
    #[serde(skip_serializing_if = "is_absent")]
    pub returns_to: Option<HostName>,
    /// The cards on which it last failed. A retry takes them only if no others are free.
    #[serde(default, skip_serializing_if = "is_absent")]
    pub avoids: Vec<uuid::Uuid>,
    /// The hosts on which its nodes have failed. A retry takes them only if too few others are free.
    #[serde(default, skip_serializing_if = "is_absent")]
    pub avoids_hosts: Vec<HostName>,
    /// The hosts with which its last attempts could not start. It waits for others, unless the fleet has too few.
    #[serde(default, skip_serializing_if = "is_absent")]
    pub excluded_hosts: Vec<HostName>,
    #[serde(default, skip_serializing_if = "is_absent")]
    pub earlier_attempts: Vec<EarlierAttempt>,
    #[serde(skip_serializing_if = "is_absent")]
    pub progress: Option<JobProgress>,
    /// Of all attempts that were seen to end.
    pub usage: Option<Usage>,
    /// Its share of rented machines, for as long as its ended attempts ran there.
    pub cost: Option<MicroDollars>,
    #[serde(skip_serializing_if = "is_absent")]
    pub output: Option<OutputFolder>,
    /// The path of the running attempt's socket, on its host.
    #[serde(skip_serializing_if = "is_absent")]
    pub socket: Option<String>,
    /// While it is `stopping`: why, unless it was cancelled.
    #[serde(skip_serializing_if = "is_absent")]
    pub stop_cause: Option<EndCause>,
    /// How often it has given way to another job.
    #[serde(default, skip_serializing_if = "is_absent")]
    pub preemptions: u32,
    /// How often it has been queued again at its time limit.
    #[serde(default, skip_serializing_if = "is_absent")]
    pub continuations: u32,
    /// Set once it has left its cards idle for its project's `idle_after_ms`, until it uses them.
    #[serde(skip_serializing_if = "is_absent")]
    #[schemars(with = "Option<Time>")]
    pub idle_since: Option<Timestamp>,
    /// The most of its card's memory that it was seen to use, if that is more than the share that it asked for.
    #[serde(skip_serializing_if = "is_absent")]
    pub overrun_mib: Option<Mebibytes>,
}

impl Job {
    pub fn attempt_id(&self) -> AttemptId {
        AttemptId { job: self.id, attempt: self.attempt }
    }

    /// Its id or, in an array, its place there, as in `7_3`.
    pub fn name_in_commands(&self) -> String {
        self.array.map_or(self.id.to_string(), |array| array.to_string())
    }

    /// The command for its next try, once it is complete.
    pub fn rerun_command(&self) -> Option<String> {
        match &self.diagnosis {
            Some(diagnosis) => diagnosis.command.clone(),
            None => (self.outcome.is_some() && !self.hold)
                .then(|| format!("accelbus rerun {}", self.name_in_commands())),
        }
    }

    pub fn node_count(&self) -> u32 {
        self.nodes.unwrap_or(1)
    }

    /// What it holds of the GPUs that it asked for by `gpu_count`, on all of its nodes.
    pub fn cards_held(&self) -> Share {
        let count = self.resources.gpu_count.unwrap_or(0) as usize;
        if self.placements.is_empty() {
            return self.accelerators.iter().take(count).map(GivenAccelerator::held).sum();
        }
        let gpus = self.placements.iter().flat_map(|node| node.accelerators.iter().take(count));
        gpus.map(|card| card.share.unwrap_or(Share::WHOLE)).sum()
    }

    /// Whether someone has asked for it to end for good.
    pub fn is_called_off(&self) -> bool {
        self.state == State::Stopping && matches!(self.stop_cause, None | Some(EndCause::Idle))
    }

    /// The field that keeps it off a rented machine, if any, with a complaint about that.
    pub fn tie_to_own_hosts(&self) -> Option<(&'static str, &'static str)> {
        let Resources { hosts, labels, accelerators, .. } = &self.resources;
        let ties = [
            (
                self.node_count() > 1,
                "nodes",
                "is more than 1, and a job on several hosts runs only on your own",
            ),
            (!hosts.is_empty(), "resources.hosts", "names your own hosts"),
            (!labels.is_empty(), "resources.labels", "are on your own hosts"),
            (!accelerators.is_empty(), "resources.accelerators", "are on your own hosts"),
            (!self.mounts.is_empty(), "mounts", "are folders of your own hosts"),
        ];
        ties.into_iter().find_map(|(is_tied, field, why)| is_tied.then_some((field, why)))
    }

    /// Whether any attempt has reached or passed `state`.
    pub fn has_reached(&self, state: State) -> bool {
        let has_run = self.earlier_attempts.iter().any(|earlier| earlier.started_at.is_some());
        self.state >= state
            || (self.attempt > 1 && state <= State::Assigned)
            || (has_run && state <= State::Stopping)
    }

    /// How long its last attempt ran, or has run so far.
    pub fn run_time(&self, now: Timestamp) -> Option<Duration> {
        let until = self.completed_at.unwrap_or(now);
        Some(until.duration_since(self.started_at?).try_into().unwrap_or_default())
    }
}
