//! Who holds what, and the mapper's proposals.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{
    HostName, ProjectName, Timestamp, UserName,
    api::inventory::Page,
    contract::Time,
    event::Cursor,
    fit::Booking,
    job::{AttemptId, JobId},
    operation::{operations, paged},
};

operations! {
    /// Which hosts can take work, by name.
    ListAvailability = "tracker.availability.list" by Members: Page<HostName> => AvailabilityPage;
    /// Who holds these accelerators. Of another project's job it tells only since when.
    ListHolders = "tracker.holder.list" by Members: HoldersRequest => Holders;

    /// The mapper's proposals. Each is checked, and a stale one is refused without harm.
    Assign = "tracker.assign" by Internal: Assignments => Refusals;
    /// Answers once the tracker goes by the inventory as of `after`.
    Settle = "tracker.settle" by Internal: Settlement => Holders;
}

paged! {
    ListAvailability: hosts of Availability, by HostName;
}

/// Whether a host can take work.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Availability {
    pub host: HostName,
    pub online: bool,
    /// What its check of itself found wrong.
    pub sick: Option<String>,
    pub withheld: Vec<Withheld>,
}

/// What a lost job held. It stays out of use until the agent has seen the job's processes gone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Withheld {
    pub attempt: AttemptId,
    pub project: ProjectName,
    pub booking: Booking,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AvailabilityPage {
    pub hosts: Vec<Availability>,
    pub next_marker: Option<HostName>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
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

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Holders {
    pub holders: Vec<Holder>,
}

/// A job that has a host.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Holder {
    pub job: Option<JobId>,
    pub project: Option<ProjectName>,
    pub user: Option<UserName>,
    pub host: HostName,
    /// Of those that were asked about.
    pub accelerators: Vec<Uuid>,
    #[schemars(with = "Option<Time>")]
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
