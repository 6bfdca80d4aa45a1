//! Projects and users. A member sees their own project's.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{ByName, Enrolled, Page, ProjectFields};
use crate::{
    BookingName, Caller, ProjectName, UserName,
    name::{SubscriptionName, WebhookName},
    operation::{operations, paged},
    people::{Project, User},
};

operations! {
    /// A project, which has no users yet.
    CreateProject = "inventory.project.create" by Admins: NewProject => Project;
    /// One project. A member sees only their own.
    GetProject = "inventory.project.get" by Members: ByName<ProjectName> => Project;
    /// By name.
    ListProjects = "inventory.project.list" by Members: Page<ProjectName> => ProjectPage;
    /// Sets its quotas, its rank among projects, its time limits and what is done about idle jobs.
    UpdateProject = "inventory.project.update" by Admins: ProjectUpdate => Project;
    /// Deletes a project that has no users left, with its bookings, webhooks, subscriptions and budget. Its cards go to the shared pool.
    DeleteProject = "inventory.project.delete" by Admins: ByName<ProjectName> => DeletedProject;

    /// Creates the project too, if need be. For a known user, it gives a credential again.
    AddUser = "inventory.user.add" by Admins: NewUser => Enrolled<User>;
    /// Cuts the user's connections, and voids every credential issued so far. Their jobs go on.
    RevokeUser = "inventory.user.revoke" by Admins: ByUser => User;
    /// Revokes the user, has the tracker cancel their jobs, deletes their bookings, and gives their cards to their project. Their results stay.
    RemoveUser = "inventory.user.remove" by Admins: ByUser => Departure;
    /// A new JWT for the caller's credential, with the rights that this release gives. It works only with that credential's seed.
    RenewCredential = "inventory.user.renew" by Members: Renewal => Renewed;
    /// By project and name. A marker is `<project>.<user>`.
    ListUsers = "inventory.user.list" by Members: Page<String> => UserPage;
}

paged! {
    ListProjects => ProjectPage: projects of Project, by ProjectName;
    ListUsers => UserPage: users of User, by String;
}

/// The `field` of the `conflict` that refuses a name which has been used before.
pub const REUSE_NAME: &str = "reuse_name";

/// A request to create a project.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct NewProject {
    pub name: ProjectName,
    pub description: Option<String>,
    /// Allows the name of a deleted project. The new project's members then see the old one's jobs.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub reuse_name: bool,
    pub request_id: Option<String>,
}

/// Changes to one project.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ProjectUpdate {
    pub name: ProjectName,
    /// `null` brings back a field's default.
    pub changes: ProjectFields,
}

/// A request to add a user to a project.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct NewUser {
    pub project: ProjectName,
    pub name: UserName,
    /// A new user's is by default their name.
    pub account: Option<String>,
    /// The user is revoked this long from now, and the credential stops working. 0 means never. By default it stays as it was, unless that time has passed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires_after_ms: Option<u64>,
    /// Allows the name of a removed user or of a deleted project. Jobs are kept by name, so the new user gets those of the old one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub reuse_name: bool,
    pub request_id: Option<String>,
}

/// Names one user.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ByUser {
    pub project: ProjectName,
    pub name: UserName,
}

/// What a removed user had.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Departure {
    /// The bookings that were deleted.
    pub bookings: Vec<BookingName>,
    /// The cards that now have another owner, or none.
    pub accelerators: Vec<Uuid>,
}

/// What a deleted project had.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DeletedProject {
    /// The bookings that were deleted.
    pub bookings: Vec<BookingName>,
    /// The cards that went to the shared pool.
    pub accelerators: Vec<Uuid>,
    /// The webhooks that were deleted. It is `null` if `web` did not answer; repeat the request once it does.
    pub webhooks: Option<Vec<WebhookName>>,
    /// The subscriptions that were deleted. It is `null` if the tracker did not answer.
    pub subscriptions: Option<Vec<SubscriptionName>>,
    /// Whether a budget was deleted. It is `null` if the renter did not answer.
    pub had_budget: Option<bool>,
}

/// The inventory's request that another service delete what it keeps for a deleted project.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ProjectDeletion {
    pub project: ProjectName,
    /// The admin who deleted it, for the audit trail.
    pub by: Caller,
}

/// A request to renew the caller's credential.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Renewal {
    /// The credential's public key. It is needed only for one that came by an invitation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub public_key: Option<String>,
}

/// The new half of a renewed credential.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Renewed {
    pub jwt: String,
}
