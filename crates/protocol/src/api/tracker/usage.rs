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
    /// What sets one row apart from another. Empty means day, project, user and model.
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
    Month,
}

/// A group in a report of GPU time. It has the fields that the request's `by` names.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub struct UsageKey {
    /// As in `2027-03`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub month: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Day>")]
    pub day: Option<Date>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub project: Option<ProjectName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<UserName>,
    /// It is `none` for jobs without GPUs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
}

impl UsageKey {
    /// The model under which jobs and machines without GPUs are counted.
    pub const NO_MODEL: &str = "none";

    /// The key of the group that holds one day's use of one model by one user.
    pub fn new(
        by: &[Grouping],
        day: Date,
        project: &ProjectName,
        user: &UserName,
        model: &str,
    ) -> Self {
        let has = |grouping| by.is_empty() || by.contains(&grouping);
        Self {
            month: by.contains(&Grouping::Month).then(|| day.strftime("%Y-%m").to_string()),
            day: has(Grouping::Day).then_some(day),
            project: has(Grouping::Project).then(|| project.clone()),
            user: has(Grouping::User).then(|| user.clone()),
            model: has(Grouping::Model).then(|| model.into()),
        }
    }
}

/// The GPU time and the cost of one group.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UsageRow {
    #[serde(flatten)]
    pub key: UsageKey,
    /// The time for which cards were held. Part of a card counts by its share.
    pub gpu_hours: f64,
    /// The part of `gpu_hours` whose load is known. It is that of ended attempts whose cards could be read.
    #[serde(default)]
    pub measured_gpu_hours: f64,
    /// `measured_gpu_hours` times the load.
    #[serde(default)]
    pub used_gpu_hours: f64,
    /// The time for which cores were reserved.
    #[serde(default)]
    pub core_hours: f64,
    /// The CPU time of ended attempts.
    #[serde(default)]
    pub used_core_hours: f64,
    /// The time from when each attempt was ready until it started, on the day of its start.
    #[serde(default)]
    pub waiting_hours: f64,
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
