//! Who holds what, and the mapper's proposals.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{
    Empty, HostName, ProjectName, Timestamp, UserName,
    allocation::Allocation,
    amount::Mebibytes,
    api::inventory::Page,
    contract::Time,
    event::Cursor,
    hardware::Device,
    job::{AttemptId, JobId},
    operation::{operations, paged},
    resources::is_absent,
    share::Share,
};

operations! {
    /// Which hosts can take work, by name.
    ListAvailability = "tracker.availability.list" by Members: Page<HostName> => AvailabilityPage;
    /// The cores and RAM that jobs have booked, for each host that has jobs, by name.
    ListHostUse = "tracker.host.use" by Members: Page<HostName> => HostUsePage;
    /// Who holds these accelerators. Of another project's job it tells only since when.
    ListHolders = "tracker.holder.list" by Members: HoldersRequest => Holders;

    /// The mapper's proposals. Each is checked, and a stale one is refused without harm.
    Assign = "tracker.assign" by Internal: Assignments => Refusals;
    /// Answers once the tracker goes by the inventory as of `after`.
    Settle = "tracker.settle" by Internal: Settlement => Holders;
    /// When the running jobs that report progress expect to end.
    ListPaces = "tracker.paces" by Internal: Empty => Vec<(JobId, Timestamp)>;
}

paged! {
    ListAvailability => AvailabilityPage: hosts of Availability, by HostName;
    ListHostUse => HostUsePage: hosts of HostUse, by HostName;
}

/// What all projects' jobs have booked of one host, apart from cards.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HostUse {
    pub host: HostName,
    pub cpu: f64,
    pub memory_mib: Mebibytes,
    pub jobs: u64,
}

/// Whether a host can take work.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Availability {
    pub host: HostName,
    pub online: bool,
    /// Why it takes no new work: what its check of itself found wrong, or that its agent needs an upgrade.
    pub sick: Option<String>,
    /// Its agent is of another version than the broker. Its running jobs go on.
    #[serde(default, skip_serializing_if = "is_absent")]
    pub needs_upgrade: bool,
    pub withheld: Vec<Withheld>,
    #[serde(default, skip_serializing_if = "is_absent")]
    pub outsiders: Vec<Outsider>,
    #[serde(default, skip_serializing_if = "is_absent")]
    pub suspect_cards: Vec<SuspectCard>,
}

/// A card on which several jobs in a row have failed at once. Jobs go to other cards first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SuspectCard {
    pub uuid: Uuid,
    /// Its agent has been told to rest it, and the inventory does not show that yet. It gets no job.
    pub is_resting: bool,
}

impl Availability {
    /// Of a host that has not been heard from.
    pub fn offline(host: HostName) -> Self {
        Self {
            host,
            online: false,
            sick: None,
            needs_upgrade: false,
            withheld: Vec::new(),
            outsiders: Vec::new(),
            suspect_cards: Vec::new(),
        }
    }

    /// Why it takes no new work even while it is online, in a word or two.
    pub fn trouble(&self) -> Option<&'static str> {
        self.sick.as_ref().map(|_| if self.needs_upgrade { "needs upgrade" } else { "sick" })
    }

    pub fn suspect(&self, card: Uuid) -> Option<SuspectCard> {
        self.suspect_cards.iter().copied().find(|suspect| suspect.uuid == card)
    }

    /// The first outsider on a card of this host.
    pub fn outsider_on(&self, card: &Device) -> Option<&Outsider> {
        self.outsiders.iter().find(|it| card.device_uuid.as_ref() == Some(&it.device_uuid))
    }
}

/// A process that computes on a card, and is of no job that holds the card. While it does, the card
/// is not handed out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Outsider {
    pub device_uuid: String,
    pub pid: i32,
    /// Its Unix account, if the agent can see the process.
    pub account: Option<String>,
    pub program: String,
}

/// "ann's python (pid 812)"
impl fmt::Display for Outsider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.account.iter().try_for_each(|account| write!(f, "{account}'s "))?;
        write!(f, "{} (pid {})", self.program, self.pid)
    }
}

/// What a lost job held. It stays out of use until the agent has seen the job's processes gone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Withheld {
    pub attempt: AttemptId,
    pub project: ProjectName,
    pub booking: Allocation,
}

/// The accelerators, or the host, whose jobs are wanted.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct HoldersRequest {
    pub accelerators: Vec<Uuid>,
    /// Also list every job on this host.
    pub host: Option<HostName>,
}

/// A [`HoldersRequest`] that is answered only once the tracker has seen an event of the inventory.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settlement {
    pub after: Cursor,
    pub holders: HoldersRequest,
}

/// The jobs that hold some accelerators, or are on a host.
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
    /// Set if it has only part of its card.
    #[serde(skip_serializing_if = "is_absent")]
    pub share: Option<Share>,
    /// It gives way to a job that is not preemptible.
    #[serde(default, skip_serializing_if = "is_absent")]
    pub preemptible: bool,
    /// It runs on a rented machine, and so counts against no quota.
    #[serde(default, skip_serializing_if = "is_absent")]
    pub rented: bool,
    /// It is flagged for leaving its cards idle.
    #[serde(default, skip_serializing_if = "is_absent")]
    pub idle: bool,
    /// It is flagged for using more than the share that it asked for.
    #[serde(default, skip_serializing_if = "is_absent")]
    pub overrun: bool,
}

/// The team's own cards that one project's jobs hold.
#[derive(Clone, Copy)]
pub struct CardsHeld {
    pub against_quota: Share,
    pub preemptible: Share,
}

impl CardsHeld {
    /// `holders` are those of the GPUs alone.
    pub fn by(project: &ProjectName, holders: &[Holder]) -> Self {
        let own = holders
            .iter()
            .filter(|it| it.project.as_ref() == Some(project) && !it.withheld && !it.rented);
        let held = |preemptible| {
            let those = own.clone().filter(|it| it.preemptible == preemptible);
            those.map(|it| it.share.unwrap_or(Share::cards(it.accelerators.len()))).sum()
        };
        Self { against_quota: held(false), preemptible: held(true) }
    }

    /// `counted` says what counts against the quota, and this adds the rest.
    pub fn describe(self, counted: String) -> String {
        match self.preemptible {
            spare if spare > Share::NONE => format!("{counted}, and {spare} preemptible"),
            _ => counted,
        }
    }
}

/// A proposal to put an attempt on its hosts and their accelerators. It is carried out whole, or not at all.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assignment {
    pub attempt: AttemptId,
    /// One for each node, by rank.
    pub places: Vec<NodePlace>,
}

/// The host and the accelerators that are proposed for one node. Its GPUs come first.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodePlace {
    pub host: HostName,
    pub accelerators: Vec<Uuid>,
}

impl Assignment {
    pub fn on_one_host(attempt: AttemptId, host: HostName, accelerators: Vec<Uuid>) -> Self {
        Self { attempt, places: vec![NodePlace { host, accelerators }] }
    }
}

/// All that one pass of the planner proposes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Assignments {
    pub assignments: Vec<Assignment>,
    /// Queued attempts, in order, each of which may take the place of the next like job that ends.
    pub prefetched: Vec<AttemptId>,
    /// The newest job that the mapper had heard of. After a newer one, `prefetched` is void.
    pub newest: Option<JobId>,
    pub preemptions: Vec<Preemption>,
}

/// A proposal to stop a preemptible attempt for another job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Preemption {
    /// The attempt that is to give way.
    pub attempt: AttemptId,
    /// The queued job that needs its place.
    pub claimant: JobId,
}

/// The proposals that the tracker did not carry out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refusals {
    pub refused: Vec<(JobId, PlacementRefusal)>,
}

/// Why the tracker did not carry out an assignment or a preemption.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum PlacementRefusal {
    #[error("the attempt is not queued")]
    NotQueued,
    #[error("the job is not ready")]
    NotReady,
    #[error("a host has a permit to start the job")]
    HasPermit,
    #[error("its array is at its cap")]
    ArrayAtCap,
    #[error("its project or its user is at a quota")]
    ProjectAtQuota,
    #[error("it does not name a host and accelerators of its own for each node")]
    WrongNodes,
    #[error("the host is unknown")]
    HostUnknown,
    #[error("the host is rented")]
    HostRented,
    #[error("the host takes no work")]
    HostUnavailable,
    #[error("the job may not use the host")]
    HostNotAllowed,
    #[error("the host is full")]
    HostFull,
    #[error("the cards are held, gone or not what the job asked for")]
    CardsUnavailable,
    #[error("the attempt need not give way")]
    PreemptionNotNeeded,
}
