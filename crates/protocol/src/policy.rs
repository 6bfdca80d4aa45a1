//! What admins have laid down for a project's jobs.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Error, ProjectName, phrase::span, share::Share};

/// The rules by which a project's jobs are scheduled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Policy {
    /// The most cards that its jobs hold at once, apart from preemptible ones.
    pub quota: Option<u32>,
    /// A project with a higher one goes first, whatever it has used.
    pub priority: i32,
    /// Among projects of one priority, twice the weight earns twice the cards.
    pub weight: u32,
    /// For a job that names no time limit.
    pub default_time_limit_ms: Option<u64>,
    pub longest_time_limit_ms: Option<u64>,
    /// How long a job may leave its cards idle before it is flagged.
    pub idle_after_ms: u64,
    /// A job that is flagged as idle is also stopped.
    pub stop_idle: bool,
    /// Every member may read the logs, outputs and properties of the project's jobs, and may stop or
    /// change them. Otherwise only a job's owner and admins may.
    pub share_jobs: bool,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            quota: None,
            priority: 0,
            weight: 1,
            default_time_limit_ms: None,
            longest_time_limit_ms: None,
            idle_after_ms: 30 * 60 * 1000,
            stop_idle: false,
            share_jobs: false,
        }
    }
}

impl Policy {
    pub fn most_cards(&self) -> Option<Share> {
        self.quota.map(|cards| Share::cards(cards as usize))
    }

    /// The time limit of a new job that asked for this one.
    pub fn time_limit(&self, asked: Option<u64>) -> Option<u64> {
        asked.or(self.default_time_limit_ms).or(self.longest_time_limit_ms)
    }

    pub fn check_time_limit(&self, project: &ProjectName, ms: Option<u64>) -> Result<(), Error> {
        match self.longest_time_limit_ms {
            Some(longest) if ms.is_none_or(|ms| ms > longest) => Err(Error::invalid(format!(
                "a job of project {project} may run for {} at most. Ask for that or less, or have \
                 an admin raise it with `accelbus project update`",
                span(Duration::from_millis(longest)),
            ))),
            _ => Ok(()),
        }
    }
}
