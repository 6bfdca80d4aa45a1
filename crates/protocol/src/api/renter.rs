//! The renter: providers, budgets, and the machines that are rented.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{
    inventory::{ByName, Page},
    mapper::{Cause, OffersRequest},
};
use crate::{
    Empty, HostName, ProjectName, Timestamp,
    api::tracker::{Downloaded, JobOutline, UsageKey, UsageRequest},
    audit::{AuditPage, AuditRequest},
    contract::Time,
    event::{Event, EventPage, EventsRequest, Feed, Kind, SnapshotPage, SnapshotRequest},
    money::MicroDollars,
    offer::{Offer, ProviderName},
    operation::{operations, paged},
    rental::{Budget, CannotRent, Period, Provider, ProviderKind, Quote, Rental, Stray},
    resources::Resources,
};

operations! {
    /// Tries a provider and stores it. For a known one it changes what is given, and lifts a stop.
    AddProvider = "renter.provider.add" by Admins: NewProvider => AddedProvider;
    /// Every provider that may be rented from.
    ListProviders = "renter.provider.list" by Members: Empty => Providers;
    /// Forgets a provider and its key. It must have no open rental.
    RemoveProvider = "renter.provider.remove" by Admins: ByName<ProviderName> => Provider;
    /// Sets a project's budget. What is reserved already stays so.
    SetBudget = "renter.budget.set" by Admins: NewBudget => Budget;
    /// By project. A member sees only their own project's.
    ListBudgets = "renter.budget.list" by Members: Page<ProjectName> => BudgetPage;
    /// Oldest first.
    ListRentals = "renter.rental.list" by Members: RentalsRequest => RentalPage;
    /// Gives a machine back, as its user or an admin. Its jobs are `lost`, unless they are preemptible or it is a spot machine. It answers `busy` while it saves their results and logs.
    ReturnRental = "renter.rental.return" by Members: ReturnRequest => Rental;
    /// The reliable feed.
    Events = "renter.events" by Members: EventsRequest => EventPage, class FeedRead;
    /// Who changed providers and budgets, and rented or gave back machines.
    Audit = "renter.audit" by Members: AuditRequest => AuditPage;

    /// Live offers, sized for the request, with those that meet it first.
    LiveOffers = "renter.offers" by Internal: OffersRequest => Stock;
    /// What renting would mean for a job.
    Advise = "renter.advise" by Internal: Enquiry => Advice;
    /// For the `project` that is named, or for all.
    Spending = "renter.spending" by Internal: UsageRequest => Vec<(UsageKey, MicroDollars)>;
    /// Deletes the budget of a deleted project, and says whether it had one.
    DeleteProjectBudget = "renter.project.delete" by Internal: super::inventory::ProjectDeletion => bool;
    Snapshot = "renter.snapshot" by Internal: SnapshotRequest => SnapshotPage<Rental>;
    CatchUp = "renter.events" by Internal: EventsRequest => EventPage;

    /// Spends a machine's token on its host's credential. Only the same `claim` gets it again.
    Join = "renter.join" by FromMachine: Joining => Joined;
    /// A machine's start script says why it cannot join, and the machine is given back.
    ReportFailure = "renter.failure" by FromMachine: JoinFailure => crate::Empty;
    /// The renter's own executable, for a machine that has none.
    FetchAgent = "renter.agent" by FromMachine: AgentPart => Downloaded;
    /// The same executable, for a rented machine whose agent is of another protocol.
    FetchUpgrade = "renter.agent" by FromAgent: AgentPart => Downloaded;
}

paged! {
    ListBudgets => BudgetPage: budgets of Budget, by ProjectName;
}

/// The renter's events.
pub struct RenterFeed;

impl Feed for RenterFeed {
    const SERVICE: &'static str = "renter";
    const KINDS: &'static [Kind] = &[
        Kind::of::<Rental>(
            "rental",
            &[
                (
                    "requested",
                    "It is recorded and its worst case is reserved. Its provider is asked next.",
                ),
                ("booting", "Its provider has made the machine."),
                ("ready", "The machine has joined."),
                ("returning", "It is being given back, for its `end_cause`."),
                ("ended", "Its provider has it no more, and its `cost` is final."),
            ],
        ),
        Kind::of::<Budget>(
            "budget",
            &[
                ("updated", "An admin has set it. The `id` is its project."),
                ("warned", "80% of it is spent or reserved. It comes once a period."),
                (
                    "exhausted",
                    "All of it is, or too much for a job that waits. It comes once a period.",
                ),
            ],
        ),
        Kind::of::<Provider>(
            "provider",
            &[
                ("added", "An admin has added or changed it. It is in project `admin`."),
                ("stopped", "Nothing more is rented from it, for its `problem`."),
                ("removed", "An admin has removed it."),
            ],
        ),
        Kind::of::<Stray>(
            "stray",
            &[("found", "It is being given back. The `id` is its provider, in project `admin`.")],
        ),
    ];
    type Record = Rental;
    type Snapshot = Snapshot;
    type CatchUp = CatchUp;

    fn record(event: &Event) -> Option<serde_json::Result<Rental>> {
        (event.kind() == "rental").then(|| event.record())
    }
}

/// A provider to add or change. What is left out stays as it was, or gets the default of its `kind`.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct NewProvider {
    pub name: ProviderName,
    /// By default `command` if there is one, and else the `name`.
    pub kind: Option<ProviderKind>,
    /// The API key. A command gets it as `ACCELBUS_PROVIDER_KEY`.
    pub key: Option<String>,
    /// The absolute path of an executable on the renter's machine.
    pub command: Option<String>,
    /// Of the provider's API.
    pub url: Option<String>,
    /// Where its machines find the broker. By default, the address that `up --listen` advertises.
    pub broker_url: Option<String>,
    /// Where its machines fetch `accelbus`, over HTTPS. By default, they get the renter's own.
    pub agent_url: Option<String>,
    /// The provider's name for what its machines boot.
    pub image: Option<String>,
    /// For Lambda the name of a key, and for TensorDock a public key.
    pub ssh_key: Option<String>,
    pub boot_timeout_ms: Option<u64>,
    pub idle_ms: Option<u64>,
    pub billing_step_ms: Option<u64>,
}

/// A provider as it was stored, with what its trial showed.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AddedProvider {
    #[serde(flatten)]
    pub provider: Provider,
    pub warnings: Vec<String>,
}

/// All providers that may be rented from.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Providers {
    pub providers: Vec<Provider>,
}

/// What a project may spend on rented machines.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct NewBudget {
    pub project: ProjectName,
    /// 0 stops all renting.
    pub amount: MicroDollars,
    pub per: Period,
    /// At once. By default as it was, or 10.
    pub max_machines: Option<u32>,
}

/// A request to give a machine back.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ReturnRequest {
    pub name: HostName,
    /// At once, without saving the results and logs that only the machine has.
    #[serde(default)]
    pub force: bool,
}

/// Asks for one page of the rentals.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RentalsRequest {
    pub limit: Option<u32>,
    pub marker: Option<u64>,
    pub project: Option<ProjectName>,
    /// Leaves out those that ended before.
    #[schemars(with = "Option<Time>")]
    pub since: Option<Timestamp>,
}

/// One page of rentals.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RentalPage {
    pub rentals: Vec<Rental>,
    pub next_marker: Option<u64>,
}

/// What the configured providers offer at the moment.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Stock {
    /// Every provider that is configured, with the source that its offers name.
    pub providers: Vec<(ProviderName, String)>,
    pub offers: Vec<Offer>,
    pub warnings: Vec<String>,
}

/// The work for which the renter's advice is wanted.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Enquiry {
    Job {
        job: Box<JobOutline>,
        /// It has an upload or an image, and nothing that ties it to a host.
        can_move: bool,
    },
    /// One that has not been submitted.
    Request { project: ProjectName, resources: Box<Resources> },
}

/// What renting would cost for some work, or what stands in its way.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Advice {
    /// From the providers that are configured.
    pub quote: Option<Quote>,
    /// For a job that asked to rent, if this is what it waits for.
    pub cause: Option<Cause>,
    pub cannot_rent: Option<CannotRent>,
    pub reasons: Vec<String>,
}

/// A rented machine's request for its host's credential.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Joining {
    /// Random, and kept on the machine.
    pub claim: Uuid,
}

/// Why a rented machine cannot join.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JoinFailure {
    pub cause: String,
}

/// A credential for a rented machine.
#[derive(Clone, Serialize, Deserialize)]
pub struct Joined {
    /// The text of a `.creds` file.
    pub creds: String,
}

/// A request for the part of the broker's executable at an offset.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct AgentPart {
    pub offset: u64,
}
