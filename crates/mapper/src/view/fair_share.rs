//! Fair share: what each project and user holds now, and has held recently.

use std::time::Duration;

use accelbus_protocol::{Timestamp, api::tracker::UsageRow, people::Owner, share::Share};
use foldhash::HashMap;
use jiff::tz::TimeZone;
use uuid::Uuid;

/// Usage of this age counts half.
const HALF_LIFE: Duration = Duration::from_secs(2 * 24 * 3600);
/// Older use counts for less than a hundredth.
pub const REMEMBERED: Duration = HALF_LIFE.saturating_mul(7);

const RATE: f64 = std::f64::consts::LN_2 / HALF_LIFE.as_secs() as f64;

#[derive(Clone, Copy)]
struct Usage {
    held: Share,
    /// A moving average of `held`, as of `at`.
    average: f64,
    at: Timestamp,
}

impl Usage {
    fn average(&self, now: Timestamp) -> f64 {
        let passed = now.duration_since(self.at).as_secs_f64().max(0.0);
        self.average + (self.average - f64::from(self.held)) * (-passed * RATE).exp_m1()
    }
}

/// Current and past usage, by the UUID of a project or a user.
#[derive(Clone, Default)]
pub struct FairShareUsage(HashMap<Uuid, Usage>);

impl FairShareUsage {
    /// The score in cards. The lowest goes first. Current usage counts as much as the past average,
    /// so heavy past usage reduces someone's share of the fleet, but never to nothing.
    pub fn score(&self, whose: Uuid, now: Timestamp) -> f64 {
        self.0.get(&whose).map_or(0.0, |usage| f64::from(usage.held) + usage.average(now))
    }

    pub fn change(&mut self, owner: Owner, now: Timestamp, change: impl Fn(Share) -> Share) {
        for whose in [owner.project_id, owner.user_id] {
            let usage = self.brought_to(whose, now);
            usage.held = change(usage.held);
        }
    }

    /// Replaces the past averages with ones computed from the tracker's usage records.
    pub fn load_history(&mut self, usage: &[UsageRow], now: Timestamp) {
        self.0.values_mut().for_each(|usage| (usage.average, usage.at) = (0.0, now));
        for UsageRow { key, gpu_hours, .. } in usage {
            let (Some(day), Some(project), Some(user)) = (key.day, &key.project, &key.user) else {
                continue;
            };
            let noon = TimeZone::UTC.to_timestamp(day.at(12, 0, 0, 0)).unwrap_or(now);
            let age = now.duration_since(noon).as_secs_f64().max(0.0);
            let owner = Owner::new(project, user);
            for whose in [owner.project_id, owner.user_id] {
                self.brought_to(whose, now).average +=
                    gpu_hours * 3600.0 * RATE * (-age * RATE).exp();
            }
        }
    }

    fn brought_to(&mut self, whose: Uuid, now: Timestamp) -> &mut Usage {
        let usage =
            self.0.entry(whose).or_insert(Usage { held: Share::NONE, average: 0.0, at: now });
        (usage.average, usage.at) = (usage.average(now), now);
        usage
    }
}
