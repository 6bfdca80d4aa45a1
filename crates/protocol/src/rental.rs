//! A rented machine, the provider that it comes from, and the budget that pays for it.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    HostName, ProjectName, Timestamp, UserName,
    contract::Time,
    job::JobId,
    millis,
    money::MicroDollars,
    offer::{Offer, ProviderName},
    phrase::span,
};

/// A rented machine, from the first record of it until its provider no longer lists it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Rental {
    /// At its provider, and as a host.
    pub name: HostName,
    pub project: ProjectName,
    pub user: UserName,
    /// At the price that is paid.
    #[serde(flatten)]
    pub offer: Offer,
    pub state: RentalState,
    /// The provider's own.
    pub machine_id: Option<String>,
    /// The job for which it was rented.
    pub job: JobId,
    /// How many attempts it has been given.
    pub attempts: u32,
    #[schemars(with = "Time")]
    pub requested_at: Timestamp,
    /// When the provider was asked for it. Its cost counts from then, if it came to exist.
    #[schemars(with = "Option<Time>")]
    pub started_at: Option<Timestamp>,
    #[schemars(with = "Option<Time>")]
    pub joined_at: Option<Timestamp>,
    /// When it was gone, by its provider's word.
    #[schemars(with = "Option<Time>")]
    pub ended_at: Option<Timestamp>,
    /// The budget covers it until then, and by then it is given back.
    #[schemars(with = "Time")]
    pub reserved_until: Timestamp,
    pub billing_step_ms: u64,
    /// So far.
    pub cost: MicroDollars,
    /// The most that it may cost yet.
    pub reserved: MicroDollars,
    pub end_cause: Option<RentalEnd>,
    pub message: Option<String>,
}

/// In the order in which a rental passes through them.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum RentalState {
    Requested,
    Booting,
    Ready,
    Returning,
    Ended,
    #[serde(other)]
    #[schemars(skip)]
    Unknown,
}

/// Why a rental ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RentalEnd {
    /// No work waited for it.
    Idle,
    /// The provider made no machine, as when it has no capacity.
    Declined,
    NeverJoined,
    /// It joined, and could not run the job that it was rented for.
    Unfit,
    /// The provider stopped it or took it back.
    TakenAway,
    /// Its reservation ran out.
    Budget,
    /// Its user or an admin gave it back.
    Returned,
    #[serde(other)]
    #[schemars(skip)]
    Unknown,
}

impl Rental {
    pub fn billing_step(&self) -> Duration {
        Duration::from_millis(self.billing_step_ms)
    }

    /// What the provider bills if it is kept until then.
    pub fn cost_until(&self, end: Timestamp) -> MicroDollars {
        let span = end.duration_since(self.started_at.unwrap_or(self.requested_at));
        let billed = billed(span.try_into().unwrap_or_default(), self.billing_step());
        self.offer.hourly_cost.over(billed)
    }

    /// The part of its `cost` that falls before `time`.
    pub fn cost_before(&self, time: Timestamp) -> MicroDollars {
        let span = time.duration_since(self.started_at.unwrap_or(self.requested_at));
        match self.ended_at {
            Some(end) if end <= time => self.cost,
            _ => self.cost.min(self.offer.hourly_cost.over(span.try_into().unwrap_or_default())),
        }
    }
}

/// A step that is begun is billed whole.
pub fn billed(span: Duration, step: Duration) -> Duration {
    Duration::from_millis(millis::of(span).next_multiple_of(millis::of(step).max(1)))
}

/// Marks a host as a rental. It takes only the jobs of this user that asked to rent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Rented {
    pub project: ProjectName,
    pub user: UserName,
    pub provider: ProviderName,
    pub hourly_cost: MicroDollars,
}

impl HostName {
    /// Whether the name has the form `accelbus-<deployment>-<rental>`, each in 8 hex digits. The renter
    /// can get credentials for such names only. Whether a host is rented is in its record's `rented`.
    pub fn is_reserved_for_rentals(&self) -> bool {
        let is_tag = |tag: &str| tag.len() == 8 && tag.bytes().all(|byte| byte.is_ascii_hexdigit());
        let tags = self.as_str().strip_prefix("accelbus-").and_then(|rest| rest.split_once('-'));
        tags.is_some_and(|(deployment, rental)| is_tag(deployment) && is_tag(rental))
    }
}

/// The span of time to which a budget applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Period {
    /// From midnight, in UTC.
    Day,
    /// From the first, in UTC.
    Month,
}

/// What a project may spend on rented machines, and what it has spent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Budget {
    pub project: ProjectName,
    pub amount: MicroDollars,
    pub per: Period,
    /// At once.
    pub max_machines: u32,
    /// When the present period began.
    #[schemars(with = "Time")]
    pub since: Timestamp,
    /// In the present period.
    pub spent: MicroDollars,
    /// The most that its machines may cost yet.
    pub reserved: MicroDollars,
    pub left: MicroDollars,
    /// Its rentals that have not ended.
    pub machines: u32,
}

/// The adapter through which a provider is called.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ProviderKind {
    Tensordock,
    Lambda,
    Runpod,
    /// An admin's own executable.
    Command,
    #[serde(other)]
    #[schemars(skip)]
    Unknown,
}

/// It never holds the key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Provider {
    pub name: ProviderName,
    pub kind: ProviderKind,
    /// Of its API.
    pub url: Option<String>,
    pub command: Option<String>,
    /// Where its machines find the broker.
    pub broker_url: Option<String>,
    /// A machine that has not joined by then is given back.
    pub boot_timeout_ms: u64,
    /// How long a machine is kept without work.
    pub idle_ms: u64,
    pub billing_step_ms: u64,
    /// How many it has in stock, if it has answered lately.
    pub offers: Option<u64>,
    /// Why nothing is rented from it.
    pub problem: Option<String>,
}

/// A machine that bears this deployment's name, and that no open rental accounts for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Stray {
    pub provider: ProviderName,
    pub machine_id: String,
    pub name: String,
}

/// The cheapest machine for a job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Quote {
    #[serde(flatten)]
    pub offer: Offer,
    /// From the request until the machine takes the job: the median of the provider's last
    /// rentals, or else a guess.
    pub startup_ms: u64,
    /// For the job's time limit, if it has one.
    pub cost: Option<MicroDollars>,
    /// What the budget must have left: the worst case.
    pub reserves: Option<MicroDollars>,
    /// Whether the provider, the budget and the job allow it.
    pub rentable: bool,
}

impl Quote {
    /// "lambda gpu_2x_h100 (2 x H100) at $6.38/h, about $12.76 for its 2h limit, ready in about 5m"
    pub fn describe(&self, time_limit: Option<Duration>) -> String {
        let Offer { provider, instance_type, gpu_count, gpu_model, spot, .. } = &self.offer;
        let cards = gpu_model.as_ref().map_or(String::new(), |it| format!(" ({gpu_count} x {it})"));
        let (price, spot) = (self.offer.hourly_cost.rounded(), if *spot { " spot" } else { "" });
        let cost = self.cost.zip(time_limit).map_or(String::new(), |(cost, limit)| {
            format!(", about {} for its {} limit", cost.rounded(), span(limit))
        });
        let startup = span(Duration::from_secs(self.startup_ms.div_ceil(1000)));
        format!(
            "{provider} {instance_type}{cards} at {price}/h{spot}{cost}, ready in about {startup}"
        )
    }
}

/// Why no machine can be rented for a job now.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, thiserror::Error)]
#[error("Nothing can be rented for it now: {message}.")]
pub struct CannotRent {
    pub code: RentObstacle,
    pub message: String,
}

/// What keeps a job from a rented machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RentObstacle {
    /// No provider that is configured has such a machine in stock.
    NoOffer,
    /// The provider is stopped, or its machines could not reach the broker.
    Provider,
    /// Renting this offer has just failed, and is tried again shortly.
    RecentFailure,
    /// The project has no budget, or too little of it is left.
    Budget,
    /// The renter did not answer.
    Unavailable,
    #[serde(other)]
    #[schemars(skip)]
    Unknown,
}

display_as_on_the_wire!(RentalState, Period, ProviderKind);
