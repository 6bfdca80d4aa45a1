//! GPU time: what an attempt comes to, by day and model.

use std::collections::BTreeMap;

use accelbus_protocol::{
    Caller, ProjectName, Timestamp, UserName,
    api::tracker::{Grouping, UsageKey, UsageRow},
};
use jiff::{civil::Date, tz::TimeZone};

use crate::job::{JobRecord, Placement};

const DAY_MS: i64 = 24 * 3600 * 1000;
/// A host's clock may be far off, and each day is a row.
const MOST_DAYS: i64 = 3650;

/// The key under which GPU time is summed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Account {
    /// In UTC.
    pub day: Date,
    pub project: ProjectName,
    pub user: UserName,
    pub model: String,
}

/// GPU time by account, in milliseconds of one whole card.
#[derive(Debug, Default, PartialEq)]
pub struct GpuTime(pub BTreeMap<Account, u64>);

impl GpuTime {
    /// Adds the nodes of the job's present attempt that have not ended, from their start to `end`.
    pub fn charge(&mut self, job: &JobRecord, end: Timestamp) {
        for placement in job.open_placements() {
            self.charge_placement(&job.owner, placement, end);
        }
    }

    pub fn charge_placement(&mut self, owner: &Caller, placement: &Placement, end: Timestamp) {
        let Some(start) = placement.started_at() else { return };
        let end = end.as_millisecond();
        let start = start.as_millisecond().max(end - MOST_DAYS * DAY_MS);
        for midnight in (start - start.rem_euclid(DAY_MS)..end).step_by(DAY_MS as usize) {
            let ms = (end.min(midnight + DAY_MS) - start.max(midnight)).max(0);
            let Ok(day) = Timestamp::from_millisecond(midnight) else { return };
            for card in placement.accelerators().filter(|card| card.is_gpu()) {
                let part = card.partition.as_ref().map_or(String::new(), |part| format!(" {part}"));
                let account = Account {
                    day: TimeZone::UTC.to_datetime(day).date(),
                    project: owner.project.clone(),
                    user: owner.user.clone(),
                    // PostgreSQL takes no NUL.
                    model: format!("{}{part}", card.product_id).replace('\0', ""),
                };
                *self.0.entry(account).or_default() +=
                    (ms as f64 * f64::from(card.held())).round() as u64;
            }
        }
    }

    /// Sums up the accounts that `by` does not set apart.
    pub fn rows(self, by: &[Grouping]) -> Vec<UsageRow> {
        let has = |grouping| by.is_empty() || by.contains(&grouping);
        let mut sums = BTreeMap::<_, u64>::new();
        for (Account { day, project, user, model }, ms) in self.0 {
            let key = UsageKey {
                day: has(Grouping::Day).then_some(day),
                project: has(Grouping::Project).then_some(project),
                user: has(Grouping::User).then_some(user),
                model: has(Grouping::Model).then_some(model),
            };
            *sums.entry(key).or_default() += ms;
        }
        sums.into_iter()
            .map(|(key, ms)| UsageRow { key, gpu_hours: ms as f64 / 3.6e6, cost: None })
            .collect()
    }
}
