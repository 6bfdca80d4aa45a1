//! Cards that are kept for a user or a project between two times.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{ProjectName, Timestamp, UserName, contract::Time, name::BookingName, people::Owner};

/// Cards that are reserved for a project or a user, for a span of time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CardBooking {
    pub name: BookingName,
    pub description: Option<String>,
    pub project: ProjectName,
    /// Without one, it is for the whole project.
    pub user: Option<UserName>,
    #[serde(flatten)]
    pub booked: Booked,
}

/// What anyone may know of a booking.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Booked {
    pub accelerators: Vec<Uuid>,
    #[schemars(with = "Time")]
    pub starts_at: Timestamp,
    #[schemars(with = "Time")]
    pub ends_at: Timestamp,
}

/// A booking, as it bears on the jobs that would use one of its cards.
#[derive(Clone, Debug, PartialEq)]
pub struct Term {
    pub name: BookingName,
    pub project: ProjectName,
    project_id: Uuid,
    user_id: Option<Uuid>,
    pub starts_at: Timestamp,
    pub ends_at: Timestamp,
}

impl From<&CardBooking> for Term {
    fn from(CardBooking { name, project, user, booked, .. }: &CardBooking) -> Self {
        Self {
            name: name.clone(),
            project: project.clone(),
            project_id: project.uuid(),
            user_id: user.as_ref().map(|user| Owner::new(project, user).user_id),
            starts_at: booked.starts_at,
            ends_at: booked.ends_at,
        }
    }
}

impl Term {
    pub fn is_for(&self, owner: Owner) -> bool {
        self.project_id == owner.project_id && self.user_id.is_none_or(|id| id == owner.user_id)
    }

    /// `until` is `None` for a span with no end.
    pub fn overlaps(&self, from: Timestamp, until: Option<Timestamp>) -> bool {
        from < self.ends_at && until.is_none_or(|until| until > self.starts_at)
    }
}
