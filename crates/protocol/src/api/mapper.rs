//! The mapper: where a job should go, and what a machine for it costs.

pub mod catalog;
pub mod live;
pub mod tiers;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Timestamp,
    contract::Time,
    job::JobId,
    offer::Offer,
    operation::operations,
    rental::{CannotRent, Quote},
    resources::Resources,
};

operations! {
    /// Why a job waits, or whether a request would start now.
    Explain = "mapper.explain" by Members: ExplainRequest => Explanation;
    /// The machines for rent that meet a request, cheapest first.
    Offers = "mapper.offers" by Members: OffersRequest => Found;

    /// When these queued jobs would start on the team's own cards, each with whether to estimate that
    /// if it is not now. One that the mapper has not heard of is left out.
    Foresee = "mapper.foresee" by Internal: Vec<(JobId, bool)> => Vec<(JobId, Outlook)>;
}

pub(super) const ALL: &[crate::contract::Declarations] =
    &[DECLARED, catalog::DECLARED, live::DECLARED, tiers::DECLARED];

/// What a machine for rent must have.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct OffersRequest {
    /// Each amount is a minimum.
    pub resources: Resources,
    /// No more cards than were asked for.
    pub exact: bool,
    pub limit: Option<u32>,
}

/// The offers that meet a request, or why there are none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Found {
    pub offers: Vec<Offer>,
    /// With no offers: the requirement that ruled out the last candidates.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reasons: Vec<String>,
    /// With no offers: the one that came closest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nearest: Option<Offer>,
    /// What the answer could not take into account.
    pub warnings: Vec<String>,
}

/// When a queued job would start on the team's own cards.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outlook {
    Now,
    At(Timestamp),
    Unknown,
    Never,
}

/// The job or the request to explain. It has exactly one of `id` and `resources`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct ExplainRequest {
    pub id: Option<JobId>,
    pub resources: Option<Resources>,
    /// With `resources`: on how many hosts the job would run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nodes: Option<u32>,
    /// Looks much less far ahead for its start. For callers that ask again and again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub quick: bool,
}

/// Why a job waits, and what would let it start.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Explanation {
    /// The main cause, for programs.
    pub cause: Cause,
    /// Sentences, for people.
    pub reasons: Vec<String>,
    /// The jobs in the way that the caller may see.
    pub blocked_by: Vec<JobId>,
    /// From 1, among the jobs that wait only for room.
    pub queue_position: Option<u64>,
    /// If no other job is submitted. Null where it is unknown.
    #[schemars(with = "Option<Time>")]
    pub estimated_start: Option<Timestamp>,
    /// Changes to the request, each of which alone would let it start now.
    pub alternatives: Vec<String>,
    /// The cheapest machine that could be rented in place of waiting.
    pub rental: Option<Quote>,
    /// What keeps the job from a rented machine. `reasons` says the same.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cannot_rent: Option<CannotRent>,
}

impl Explanation {
    /// With no jobs in the way, and nothing known of a start.
    pub fn new(cause: Cause, reasons: Vec<String>) -> Self {
        Self {
            cause,
            reasons,
            blocked_by: Vec::new(),
            queue_position: None,
            estimated_start: None,
            alternatives: Vec::new(),
            rental: None,
            cannot_rent: None,
        }
    }
}

/// The main reason for which a job waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// Nothing is in the way.
    Fits,
    /// The job has left the queue.
    NotQueued,
    /// No host could hold it even if idle.
    NeverFits,
    /// The hosts that could hold it are offline, sick or in need of an upgrade.
    HostsDown,
    /// Other jobs hold what it needs.
    Busy,
    /// Jobs that it comes after have not ended.
    Dependencies,
    /// It pauses before a retry.
    Backoff,
    /// Its lost attempt may be running still.
    Lease,
    /// It is held since a restore or the revocation of its user, until an admin releases it.
    Release,
    /// A disk is nearly full, and its user is among those who have the most results there.
    Storage,
    /// The time of its `begin` has not come.
    Begin,
    /// Its owner keeps it in the queue.
    Held,
    /// As many of its array's jobs run as the array allows.
    ArrayCap,
    /// Its project or its user would hold more cards or cores than a quota allows.
    Quota,
    /// What is free is kept for a larger job that is ahead of it.
    Reserved,
    /// What is free is booked for others.
    Booked,
    /// It would run into the planned maintenance of a host that has room for it.
    Maintenance,
    /// What no job holds is in use by a process that Accelbus did not start.
    OutsideUse,
    /// Preemptible jobs are being stopped to make room for it.
    Preempting,
    /// It asked to rent, and its project's budget is missing or does not allow that now.
    Budget,
    /// A machine that is rented for it is starting.
    Renting,
    #[serde(other)]
    #[schemars(skip)]
    Unknown,
}
