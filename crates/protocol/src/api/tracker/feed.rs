//! The tracker's events, and what its followers make of them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Availability;
use crate::{
    Caller, HostName, ProjectName, Timestamp, UserName,
    array::{Array, Membership},
    audit::{AuditPage, AuditRequest},
    contract::Time,
    event::{Event, EventPage, EventsRequest, Feed, Kind, SnapshotPage, SnapshotRequest},
    job::{
        DEFAULT_GRACE_MS, DEFAULT_PRIORITY, HeldCard, Job, JobId, JobNode, Needs, State, WaitsFor,
    },
    operation::operations,
    resources::{Resources, is_absent},
    results::{ResultsDisk, ResultsNews},
};

operations! {
    /// The reliable feed.
    Events = "tracker.events" by Members: EventsRequest => EventPage, class FeedRead;
    /// Who submitted, changed, stopped and cleaned jobs, and who made subscriptions.
    Audit = "tracker.audit" by Members: AuditRequest => AuditPage;

    Snapshot = "tracker.snapshot" by Internal: SnapshotRequest => SnapshotPage<Work>;
    CatchUp = "tracker.events" by Internal: EventsRequest => EventPage;
}

/// The fields of a job that bear on placing it and others.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct JobOutline {
    pub id: JobId,
    pub project: ProjectName,
    pub user: UserName,
    pub state: State,
    pub attempt: u32,
    pub priority: u8,
    pub resources: Resources,
    #[serde(skip_serializing_if = "is_absent")]
    pub nodes: Option<u32>,
    #[serde(default, skip_serializing_if = "is_absent")]
    pub mixed_gpus: bool,
    pub stays_on: Option<HostName>,
    pub host: Option<HostName>,
    pub accelerators: Vec<HeldCard>,
    #[serde(default, skip_serializing_if = "is_absent")]
    pub placements: Vec<JobNode>,
    pub time_limit_ms: Option<u64>,
    #[schemars(with = "Option<Time>")]
    pub started_at: Option<Timestamp>,
    pub array: Option<Membership>,
    #[serde(default)]
    pub needs: Needs,
    pub waits_for: Option<WaitsFor>,
    pub returns_to: Option<HostName>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub avoids: Vec<Uuid>,
    #[serde(default, skip_serializing_if = "is_absent")]
    pub avoids_hosts: Vec<HostName>,
    #[serde(default, skip_serializing_if = "is_absent")]
    pub excluded_hosts: Vec<HostName>,
    pub preemptible: bool,
    pub grace_ms: u64,
    pub rent_after_ms: Option<u64>,
    #[schemars(with = "Option<Time>")]
    pub submitted_at: Option<Timestamp>,
    #[schemars(with = "Option<Time>")]
    pub ready_at: Option<Timestamp>,
}

impl JobOutline {
    /// A new job with every default. `resources` has been through [`Resources::for_job`].
    pub fn queued(id: JobId, owner: &Caller, resources: Resources) -> Self {
        Self {
            id,
            project: owner.project.clone(),
            user: owner.user.clone(),
            state: State::Queued,
            attempt: 1,
            priority: DEFAULT_PRIORITY,
            resources,
            nodes: None,
            mixed_gpus: false,
            placements: Vec::new(),
            avoids_hosts: Vec::new(),
            excluded_hosts: Vec::new(),
            stays_on: None,
            host: None,
            accelerators: Vec::new(),
            time_limit_ms: None,
            started_at: None,
            array: None,
            needs: Needs::Nothing,
            waits_for: None,
            returns_to: None,
            avoids: Vec::new(),
            preemptible: false,
            grace_ms: DEFAULT_GRACE_MS,
            rent_after_ms: None,
            submitted_at: None,
            ready_at: None,
        }
    }
}

impl From<&Job> for JobOutline {
    fn from(job: &Job) -> Self {
        Self {
            id: job.id,
            project: job.project.clone(),
            user: job.user.clone(),
            state: job.state,
            attempt: job.attempt,
            priority: job.priority,
            resources: job.resources.clone(),
            nodes: job.nodes,
            mixed_gpus: job.mixed_gpus,
            placements: job.placements.clone(),
            avoids_hosts: job.avoids_hosts.clone(),
            excluded_hosts: job.excluded_hosts.clone(),
            stays_on: job.stays_on.clone(),
            host: job.host.clone(),
            accelerators: job
                .accelerators
                .iter()
                .map(|card| HeldCard { uuid: card.uuid, share: card.share })
                .collect(),
            time_limit_ms: job.time_limit_ms,
            started_at: job.started_at,
            array: job.array,
            needs: job.needs,
            waits_for: job.waits_for,
            returns_to: job.returns_to.clone(),
            avoids: job.avoids.clone(),
            preemptible: job.preemptible,
            grace_ms: job.grace_ms,
            rent_after_ms: job.rent_after_ms,
            submitted_at: Some(job.submitted_at),
            ready_at: job.ready_at,
        }
    }
}

/// A record of the tracker's feed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    Job(Box<JobOutline>),
    /// All jobs of an array have entered the queue, each like this one.
    NewArray(Box<JobOutline>),
    /// Those jobs of an array that have had no event of their own are now like this one.
    ChangedArray(Box<JobOutline>),
    Availability(Availability),
}

/// The tracker's events.
pub struct TrackerFeed;

impl Feed for TrackerFeed {
    const SERVICE: &'static str = "tracker";
    const KINDS: &'static [Kind] = &[
        Kind::of::<Job>(
            "job",
            &[
                ("queued", "It is accepted. An array's jobs share `array.queued` instead."),
                ("ready", "It now waits for nothing but room."),
                ("updated", "Its time limit or its priority was changed."),
                ("assigned", "It has a host and its accelerators."),
                ("running", "Its command has started."),
                (
                    "stopping",
                    "It was cancelled, preempted, idle or stalled, or one of its nodes has failed. Its processes are not gone yet.",
                ),
                (
                    "node_ended",
                    "One of its nodes has ended and given up its cards, and others have not.",
                ),
                ("requeued", "An attempt has ended, and it waits for the next."),
                ("unreachable", "Its host has gone silent."),
                ("reachable", "Its host is back."),
                ("degraded", "A card that it holds has gone missing."),
                ("idle", "It has left its cards idle for its project's `idle_after_ms`."),
                ("active", "It was idle, and uses its cards again."),
                (
                    "overrun",
                    "It uses more of its card's memory than its share. That share grows if the card has room.",
                ),
                ("completed", "It has its `outcome`. Each job has exactly one of these."),
            ],
        ),
        Kind::of::<Array>(
            "array",
            &[
                ("queued", "All of its jobs are accepted."),
                ("ready", "Its jobs now wait for nothing but room."),
                ("updated", "Its jobs' time limit or priority was changed."),
                ("completed", "All of its jobs are complete."),
            ],
        ),
        Kind::of::<Availability>(
            "availability",
            &[(
                "changed",
                "Whether a host, or a card of it, can take work has changed. It is in project `admin`.",
            )],
        ),
        Kind::of::<ResultsNews>(
            "results",
            &[
                ("removed", "A job's last copies were deleted, by `clean` or by `--keep-outputs`."),
                ("lost", "The last copy of an attempt's results is gone with its host."),
                ("left_behind", "An attempt starts without results that an earlier one left."),
            ],
        ),
        Kind::of::<ResultsDisk>(
            "storage",
            &[
                (
                    "filling",
                    "A disk that holds results is filling. Admins and its largest holders get this.",
                ),
                ("nearly_full", "It is nearly full, and its largest holders' new jobs wait."),
                ("eased", "It has room again."),
            ],
        ),
        Kind::REQUEST,
    ];
    type Record = Work;
    type Snapshot = Snapshot;
    type CatchUp = CatchUp;

    fn record(event: &Event) -> Option<serde_json::Result<Work>> {
        match event.kind() {
            "job" => Some(event.record().map(Work::Job)),
            "array" => {
                let work = match event.event_type.rsplit('.').next()? {
                    "queued" => Work::NewArray,
                    "completed" => return None,
                    _ => Work::ChangedArray,
                };
                Some(event.record().map(|array: Array| work(array.each_job)))
            }
            "availability" => Some(event.record().map(Work::Availability)),
            _ => None,
        }
    }
}
