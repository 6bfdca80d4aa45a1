//! GPU time, by day, project, user and model.

use jiff::civil::Date;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{ProjectName, UserName, contract::Day, money::MicroDollars, operation::operations};

operations! {
    /// GPU-hours, those of running jobs included. A member sees their own project's.
    GetUsage = "tracker.usage" by Members: UsageRequest => UsagePage;

    RecentUsage = "tracker.usage" by Internal: UsageRequest => UsagePage;
}

/// Which GPU time to report, and how to group it.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct UsageRequest {
    /// The first day.
    #[schemars(with = "Option<Day>")]
    pub from: Option<Date>,
    /// The last day.
    #[schemars(with = "Option<Day>")]
    pub to: Option<Date>,
    pub project: Option<ProjectName>,
    pub user: Option<UserName>,
    /// What sets one row apart from another. Empty means all four.
    pub by: Vec<Grouping>,
    pub limit: Option<u32>,
    /// The `next_marker` of the page before.
    pub marker: Option<u64>,
}

/// A field by which GPU time can be grouped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Grouping {
    Day,
    Project,
    User,
    Model,
}

/// A group in a report of GPU time. It has the fields that the request's `by` names.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub struct UsageKey {
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Day>")]
    pub day: Option<Date>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub project: Option<ProjectName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<UserName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
}

/// The GPU time and the cost of one group.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UsageRow {
    #[serde(flatten)]
    pub key: UsageKey,
    /// Part of a card counts by its share.
    pub gpu_hours: f64,
    /// Of rented machines, with their booting and idling. Absent if there is none, or no renter answers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<MicroDollars>,
}

/// One page of a report of GPU time.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct UsagePage {
    /// By day, project, user and model.
    pub usage: Vec<UsageRow>,
    /// The renter did not answer, so no row has its `cost`.
    pub lacks_costs: bool,
    pub next_marker: Option<u64>,
}
