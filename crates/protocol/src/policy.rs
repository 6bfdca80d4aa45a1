//! What admins have laid down for a project's jobs.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Caller, Error, ProjectName,
    phrase::{counted, span},
    resources::is_absent,
    share::Share,
};

/// The rules by which a project's jobs are scheduled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Policy {
    /// The most cards that its jobs hold at once, apart from preemptible ones.
    pub quota: Option<u32>,
    /// The same for the jobs of each of its users.
    #[serde(skip_serializing_if = "is_absent")]
    pub user_quota: Option<u32>,
    /// The most cores that its jobs book at once, apart from preemptible ones.
    #[serde(skip_serializing_if = "is_absent")]
    pub core_quota: Option<u32>,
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
            user_quota: None,
            core_quota: None,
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

/// What a quota limits. Quotas of cores reuse [`Share`], in which a whole is then one core.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum QuotaKind {
    UserCards,
    ProjectCards,
    ProjectCores,
}

impl QuotaKind {
    /// A user's own quota is first, so that a job which waits for it reserves nothing of the project's.
    pub const ALL: [Self; 3] = [Self::UserCards, Self::ProjectCards, Self::ProjectCores];

    /// Which of a job's two amounts counts against this quota.
    pub fn counted(self, cards: Share, cores: Share) -> Share {
        if self == Self::ProjectCores { cores } else { cards }
    }

    /// "project vision", or "user ann"
    pub fn holder(self, owner: &Caller) -> String {
        match self {
            Self::UserCards => format!("user {}", owner.user),
            _ => format!("project {}", owner.project),
        }
    }

    /// "2 cards", or "64 cores"
    pub fn amount(self, amount: Share) -> String {
        counted(amount, if self == Self::ProjectCores { "core" } else { "card" })
    }
}

impl Policy {
    pub fn limit(&self, kind: QuotaKind) -> Option<Share> {
        let limit = match kind {
            QuotaKind::UserCards => self.user_quota,
            QuotaKind::ProjectCards => self.quota,
            QuotaKind::ProjectCores => self.core_quota,
        };
        limit.map(|whole| Share::cards(whole as usize))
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
