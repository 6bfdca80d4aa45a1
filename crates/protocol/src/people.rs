//! Projects and their users.
//!
//! Their UUIDs follow from their names. So any part can tell whose a job or a card is without asking,
//! and an export means the same in every deployment.

use std::ops::RangeInclusive;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{
    Caller, ProjectName, Timestamp, UserName, contract::Time, policy::Policy, resources::is_absent,
};

const NAMESPACE: Uuid = Uuid::from_u128(0x5b1f_7c0e_93d4_4a52_8e61_acce_1b05_0001);

/// The uids that are reserved for users' private accounts. They lie above the ranges that directory
/// services and containers use by default, and below 2^31, which some programs take for negative.
pub const PRIVATE_UIDS: RangeInclusive<u32> = 2_100_000_000..=2_147_352_575;

/// A group of users who share a quota and a budget.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Project {
    pub uuid: Uuid,
    pub name: ProjectName,
    pub description: Option<String>,
    #[serde(flatten)]
    pub policy: Policy,
    #[schemars(with = "Time")]
    pub created_at: Timestamp,
}

/// A member of one project.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct User {
    pub uuid: Uuid,
    pub project: ProjectName,
    pub name: UserName,
    /// The Unix account under which an agent that is root runs the user's jobs.
    pub account: Option<String>,
    /// Whether an admin named `account`. Otherwise it was derived from the user's name.
    #[serde(default)]
    pub account_is_chosen: bool,
    /// The uid of the user's jobs on a host that has no account for them. It is the same on every
    /// host, and no other user has it. It is null only in events that were stored by release 0.1.0.
    #[serde(default)]
    pub private_uid: Option<u32>,
    /// No credential of the user's works.
    pub revoked: bool,
    /// How often the user has been revoked. A login to the dashboard ends when this changes.
    #[serde(default)]
    pub revocations: u32,
    /// When the user was last revoked. It stays when they are added again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Time>")]
    pub revoked_at: Option<Timestamp>,
    /// When the user will be revoked, unless an admin adds them again with another time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Time>")]
    pub expires_at: Option<Timestamp>,
    /// The user is revoked, has no unfinished job, and is in no list. The record stays so that its credentials stay void.
    #[serde(default, skip_serializing_if = "is_absent")]
    pub removed: bool,
    /// The public keys that the user's machines have made to join with, since the last revocation.
    #[serde(default, skip_serializing_if = "is_absent")]
    pub public_keys: Vec<String>,
    #[schemars(with = "Time")]
    pub created_at: Timestamp,
}

impl ProjectName {
    pub fn uuid(&self) -> Uuid {
        Uuid::new_v5(&NAMESPACE, self.as_str().as_bytes())
    }
}

/// Whose a job is, in the terms in which an accelerator names its owners.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Owner {
    pub project_id: Uuid,
    pub user_id: Uuid,
}

impl Owner {
    pub fn new(project: &ProjectName, user: &UserName) -> Self {
        let project_id = project.uuid();
        Self { project_id, user_id: Uuid::new_v5(&project_id, user.as_str().as_bytes()) }
    }
}

impl Caller {
    pub fn owner(&self) -> Owner {
        Owner::new(&self.project, &self.user)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Stored records hold these.
    #[test]
    fn the_uuids_of_names_never_change() {
        let Owner { project_id, user_id } = Caller::admin().owner();
        assert_eq!(project_id.to_string(), "bd7a728b-4dc9-580e-ad0b-aae963c1a71b");
        assert_eq!(user_id.to_string(), "93afccc2-4626-5f35-b1df-ecacb54e44a4");
    }
}
