//! The tracker's events, and what its followers make of them.

use serde::{Deserialize, Serialize};

use super::Availability;
use crate::{
    HostName, ProjectName, Timestamp, UserName,
    api::inventory::ByUuid,
    array::{Array, Membership},
    event::{Event, EventPage, EventsRequest, Feed, SnapshotPage, SnapshotRequest},
    fit::{Demand, Needs},
    job::{Job, JobId, State, WaitsFor},
    operation::operations,
    people::Owner,
    resources::Resources,
};

operations! {
    /// The reliable feed.
    Events = "tracker.events" by Members: EventsRequest => EventPage;

    Snapshot = "tracker.snapshot" by Internal: SnapshotRequest => SnapshotPage<Work>;
    CatchUp = "tracker.events" by Internal: EventsRequest => EventPage;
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
    pub accelerators: Vec<ByUuid>,
    pub time_limit_ms: Option<u64>,
    pub started_at: Option<Timestamp>,
    pub array: Option<Membership>,
    #[serde(default)]
    pub needs: Needs,
    pub waits_for: Option<WaitsFor>,
    pub returns_to: Option<HostName>,
}

impl JobOutline {
    pub fn demand(&self) -> Demand {
        let owner = Owner::new(&self.project, &self.user);
        Demand::new(&self.resources, self.stays_on.as_ref(), owner).of_job(
            self.needs,
            self.array,
            self.returns_to.as_ref(),
        )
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
            stays_on: job.stays_on.clone(),
            host: job.host.clone(),
            accelerators: job.accelerators.iter().map(|card| ByUuid { uuid: card.uuid }).collect(),
            time_limit_ms: job.time_limit_ms,
            started_at: job.started_at,
            array: job.array,
            needs: job.needs,
            waits_for: job.waits_for,
            returns_to: job.returns_to.clone(),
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

pub struct TrackerFeed;

impl Feed for TrackerFeed {
    const SERVICE: &'static str = "tracker";
    const KINDS: &'static [(&'static str, &'static [&'static str])] = &[
        (
            "job",
            &[
                "queued",
                "ready",
                "updated",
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
        ("array", &["queued", "ready", "updated", "completed"]),
        ("availability", &["changed"]),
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
