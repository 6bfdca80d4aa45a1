//! The process tracker: each job's life, and who holds which card.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{
    HostName, ProjectName, Timestamp, UserName,
    api::inventory::Page,
    container::{Image, Mount},
    digest::Digest,
    event::{Cursor, Event, EventPage, EventsRequest, Feed, SnapshotPage, SnapshotRequest},
    fit::Booking,
    indices::Indices,
    job::{AttemptId, Job, JobId, Outcome, State, Stream},
    operation::{operations, paged},
    resources::{Resources, is_absent},
};

operations! {
    /// Answers once the job is on disk.
    Submit = "tracker.submit" by Members: SubmitRequest => Submitted;
    Get = "tracker.get" by Members: ById => Job;
    /// Answers at once. A job that runs is `stopping` until its processes are gone.
    Cancel = "tracker.cancel" by Members: ById => Job;
    List = "tracker.list" by Members: ListRequest => JobPage;
    Wait = "tracker.wait" by Members: WaitRequest => Waited;
    WaitMany = "tracker.wait_many" by Members: WaitManyRequest => WaitedMany;
    Logs = "tracker.logs" by Members: LogsRequest => LogChunk;
    /// Which hosts can take work, by name.
    ListAvailability = "tracker.availability.list" by Members: Page<HostName> => AvailabilityPage;
    /// Who holds these accelerators. Of another project's job it tells only since when.
    ListHolders = "tracker.holder.list" by Members: HoldersRequest => Holders;
    /// The reliable feed.
    Events = "tracker.events" by Members: EventsRequest => EventPage;

    /// The mapper's proposals. Each is checked, and a stale one is refused without harm.
    Assign = "tracker.assign" by Internal: Assignments => Refusals;
    /// Answers once the tracker goes by the inventory as of `after`.
    Settle = "tracker.settle" by Internal: Settlement => Holders;
    Inspect = "tracker.get" by Internal: ById => Job;
    Snapshot = "tracker.snapshot" by Internal: SnapshotRequest => SnapshotPage<Work>;
    CatchUp = "tracker.events" by Internal: EventsRequest => EventPage;
}

paged! {
    ListAvailability: hosts of Availability, by HostName;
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

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ById {
    pub id: JobId,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SortDir {
    #[default]
    Asc,
    Desc,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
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
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobPage {
    pub jobs: Vec<Job>,
    pub next_marker: Option<JobId>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WaitRequest {
    pub id: JobId,
    /// `completed` by default.
    pub state: Option<State>,
    pub timeout_ms: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Waited {
    pub timed_out: bool,
    pub job: Job,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Until {
    #[default]
    All,
    Any,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WaitManyRequest {
    pub ids: Vec<JobId>,
    #[serde(default)]
    pub until: Until,
    pub timeout_ms: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WaitedMany {
    pub timed_out: bool,
    /// The jobs that are not complete.
    pub pending: Vec<JobId>,
    pub outcomes: BTreeMap<Outcome, u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LogsRequest {
    pub id: JobId,
    #[serde(default)]
    pub stream: Stream,
    #[serde(default)]
    pub offset: u64,
    pub timeout_ms: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogChunk {
    #[serde(with = "crate::bytes")]
    pub data: Vec<u8>,
    pub next_offset: u64,
    /// The job is complete and nothing follows.
    pub ended: bool,
    pub timed_out: bool,
    /// Bytes before `data` that only the job's host has, when it does not answer.
    pub skipped: u64,
}

/// Whether a host can take work.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Availability {
    pub host: HostName,
    pub online: bool,
    /// What its check of itself found wrong.
    pub sick: Option<String>,
    pub withheld: Vec<Withheld>,
}

/// What a lost job held. It stays out of use until the agent has seen the job's processes gone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Withheld {
    pub attempt: AttemptId,
    pub project: ProjectName,
    pub booking: Booking,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AvailabilityPage {
    pub hosts: Vec<Availability>,
    pub next_marker: Option<HostName>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct HoldersRequest {
    pub accelerators: Vec<Uuid>,
    /// Also list every job on this host.
    pub host: Option<HostName>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settlement {
    pub after: Cursor,
    pub holders: HoldersRequest,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Holders {
    pub holders: Vec<Holder>,
}

/// A job that has a host.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holder {
    pub job: Option<JobId>,
    pub project: Option<ProjectName>,
    pub user: Option<UserName>,
    pub host: HostName,
    /// Of those that were asked about.
    pub accelerators: Vec<Uuid>,
    pub since: Option<Timestamp>,
    /// The job is lost, and its processes may be left.
    pub withheld: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assignment {
    pub attempt: AttemptId,
    pub host: HostName,
    pub accelerators: Vec<Uuid>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Assignments {
    pub assignments: Vec<Assignment>,
    /// Queued attempts, in order, each of which may take the place of the next like job that ends.
    pub heirs: Vec<AttemptId>,
    /// The newest job that the mapper had heard of. After a newer one, `heirs` is void.
    pub newest: Option<JobId>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refusals {
    /// With the cause of each.
    pub refused: Vec<(JobId, String)>,
}

/// The fields of a [`Job`] that bear on placing it and others.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobOutline {
    pub id: JobId,
    pub project: ProjectName,
    pub user: UserName,
    pub state: State,
    pub attempt: u32,
    pub priority: u8,
    pub resources: Resources,
    pub stays_on: Option<HostName>,
    pub host: Option<HostName>,
    pub accelerators: Vec<crate::api::inventory::ByUuid>,
    pub time_limit_ms: Option<u64>,
    pub started_at: Option<Timestamp>,
}

/// A record of the tracker's feed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    Job(Box<JobOutline>),
    Availability(Availability),
}

pub struct TrackerFeed;

impl Feed for TrackerFeed {
    const SERVICE: &'static str = "tracker";
    const KINDS: &'static [(&'static str, &'static [&'static str])] = &[
        (
            "job",
            &[
                "queued",
                "assigned",
                "running",
                "stopping",
                "requeued",
                "unreachable",
                "reachable",
                "degraded",
                "completed",
            ],
        ),
        ("availability", &["changed"]),
    ];
    type Record = Work;
    type Snapshot = Snapshot;
    type CatchUp = CatchUp;

    fn record(event: &Event) -> Option<serde_json::Result<Work>> {
        match event.kind() {
            "job" => Some(event.record().map(Work::Job)),
            "availability" => Some(event.record().map(Work::Availability)),
            _ => None,
        }
    }
}
