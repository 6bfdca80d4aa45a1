//! What an attempt has held, used and waited, by day and model.

use std::collections::BTreeMap;

use accelbus_protocol::{
    ProjectName, Timestamp, UserName,
    api::{
        agent::Exit,
        tracker::{Grouping, UsageKey, UsageRow},
    },
    job::GivenAccelerator,
};
use jiff::{civil::Date, tz::TimeZone};

use crate::job::{JobRecord, Placement};

const DAY_MS: i64 = 24 * 3600 * 1000;
/// A host's clock may be far off, and each day is a row.
const MOST_DAYS: i64 = 3650;

/// The key under which usage is summed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Account {
    /// In UTC.
    pub day: Date,
    pub project: ProjectName,
    pub user: UserName,
    pub model: String,
}

/// The sums of one account, in milliseconds of one whole card, of one core, or of one job.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Times {
    pub gpu: u64,
    /// The part of `gpu` whose load is known.
    pub measured_gpu: u64,
    pub used_gpu: u64,
    pub core: u64,
    pub used_core: u64,
    pub waiting: u64,
}

impl Times {
    fn add(&mut self, other: Self) {
        self.gpu += other.gpu;
        self.measured_gpu += other.measured_gpu;
        self.used_gpu += other.used_gpu;
        self.core += other.core;
        self.used_core += other.used_core;
        self.waiting += other.waiting;
    }
}

/// What has been held and used, by account.
#[derive(Debug, Default, PartialEq)]
pub struct UsageTotals(pub BTreeMap<Account, Times>);

impl UsageTotals {
    /// Adds the nodes of the job's present attempt that have not ended, from their start to their `exit` or else to `now`.
    pub fn charge(&mut self, job: &JobRecord, now: Timestamp, exit: Option<&Exit>) {
        for placement in job.open_placements() {
            self.charge_placement(job, placement, now, exit);
        }
    }

    pub fn charge_placement(
        &mut self,
        job: &JobRecord,
        placement: &Placement,
        now: Timestamp,
        exit: Option<&Exit>,
    ) {
        let Some(started_at) = placement.started_at() else { return };
        let end = exit.map_or(now, |exit| exit.at).as_millisecond();
        let start = started_at.as_millisecond().clamp(end - MOST_DAYS * DAY_MS, end);
        let usage = exit.and_then(|exit| exit.usage);
        let load = usage.and_then(|it| it.gpu_load_mean_percent).map(|it| f64::from(it) / 100.0);
        let cores = job.spec.resources.cpu.unwrap_or_default();
        let busy_cores = usage.map_or(0.0, |it| it.cpu_ms as f64 / (end - start).max(1) as f64);
        let ready_at = job.ready_at.unwrap_or(job.submitted_at).as_millisecond();
        let mut waiting =
            if placement.rank == 0 { (start - ready_at).clamp(0, MOST_DAYS * DAY_MS) } else { 0 };

        let cards = Vec::from_iter(placement.accelerators().filter(|card| card.is_gpu()));
        let model_of = |card: &GivenAccelerator| {
            let part = card.partition.as_ref().map_or(String::new(), |part| format!(" {part}"));
            // PostgreSQL takes no NUL.
            format!("{}{part}", card.product_id).replace('\0', "")
        };
        for midnight in
            (start - start.rem_euclid(DAY_MS)..end.max(start + 1)).step_by(DAY_MS as usize)
        {
            let ms = (end.min(midnight + DAY_MS) - start.max(midnight)).max(0) as f64;
            let part = |factor: f64| (ms * factor).round() as u64;
            let Ok(day) = Timestamp::from_millisecond(midnight) else { return };
            let mut add = |model, times| {
                let (project, user) = (job.owner.project.clone(), job.owner.user.clone());
                let account =
                    Account { day: TimeZone::UTC.to_datetime(day).date(), project, user, model };
                self.0.entry(account).or_default().add(times);
            };
            for card in &cards {
                let held = placement
                    .mean_share_of(card, std::time::Duration::from_millis((end - start) as u64));
                add(
                    model_of(card),
                    Times {
                        gpu: part(held),
                        measured_gpu: load.map_or(0, |_| part(held)),
                        used_gpu: load.map_or(0, |load| part(held * load)),
                        ..Times::default()
                    },
                );
            }
            // The cores and the wait count once, under the model of the first card.
            add(
                cards.first().map_or(UsageKey::NO_MODEL.into(), |card| model_of(card)),
                Times {
                    core: part(cores),
                    used_core: part(busy_cores),
                    waiting: std::mem::take(&mut waiting) as u64,
                    ..Times::default()
                },
            );
        }
    }

    /// Sums up the accounts that `by` does not set apart.
    pub fn rows(self, by: &[Grouping]) -> Vec<UsageRow> {
        let mut sums = BTreeMap::<_, Times>::new();
        for (Account { day, project, user, model }, times) in self.0 {
            sums.entry(UsageKey::new(by, day, &project, &user, &model)).or_default().add(times);
        }
        let hours = |ms: u64| ms as f64 / 3.6e6;
        let row = |(key, times): (UsageKey, Times)| UsageRow {
            key,
            gpu_hours: hours(times.gpu),
            measured_gpu_hours: hours(times.measured_gpu),
            used_gpu_hours: hours(times.used_gpu),
            core_hours: hours(times.core),
            used_core_hours: hours(times.used_core),
            waiting_hours: hours(times.waiting),
            cost: None,
        };
        sums.into_iter().map(row).collect()
    }
}
