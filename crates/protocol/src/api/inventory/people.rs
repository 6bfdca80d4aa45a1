//! Projects and users. A member sees their own project's.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ByName, Enrolled, Page, ProjectFields};
use crate::{
    ProjectName, UserName,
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
    /// Sets its quota, its rank among projects, its time limits and what is done about idle jobs.
    UpdateProject = "inventory.project.update" by Admins: ProjectUpdate => Project;

    /// Creates the project too, if need be. For a known user, it gives a credential again.
    AddUser = "inventory.user.add" by Admins: NewUser => Enrolled<User>;
    /// Cuts the user's connections, and voids every credential issued so far. Their jobs go on.
    RevokeUser = "inventory.user.revoke" by Admins: ByUser => User;
    /// A new JWT for the caller's credential, with the rights that this release gives. It works only with that credential's seed.
    RenewCredential = "inventory.user.renew" by Members: crate::Empty => Renewed;
    /// By project and name. A marker is `<project>.<user>`.
    ListUsers = "inventory.user.list" by Members: Page<String> => UserPage;
}

paged! {
    ListProjects => ProjectPage: projects of Project, by ProjectName;
    ListUsers => UserPage: users of User, by String;
}

/// A request to create a project.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct NewProject {
    pub name: ProjectName,
    pub description: Option<String>,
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
    pub request_id: Option<String>,
}

/// Names one user.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ByUser {
    pub project: ProjectName,
    pub name: UserName,
}

/// The new half of a renewed credential.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Renewed {
    pub jwt: String,
}
