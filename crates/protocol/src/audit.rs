//! Who made a change, and the audit trail that records it.

use std::{collections::BTreeMap, fmt};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    Caller, ProjectName, Timestamp, UserName, api::tracker::SortDir, contract::Time,
    resources::is_absent,
};

/// No project's name starts with an underscore, so no user can pass for a policy.
pub const POLICY_PREFIX: &str = "_policy.";
/// These fields follow from any change of a record, and are no settings.
const DERIVED_FIELDS: [&str; 5] =
    ["revision", "updated_at", "revocations", "revoked_at", "public_keys"];

/// Who caused a change: a user, as `<project>.<user>`, or a policy, as `_policy.<name>`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Actor(String);

/// A rule by which Accelbus acts without being asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum PolicyActor {
    Preemption,
    StopIdle,
    TimeLimit,
    QueueTimeout,
    Dependency,
    MaxFailures,
    KeepOutputs,
    Renting,
    /// It lets in the machine that has spent a token.
    Invitation,
    /// It revokes a user whose time is up.
    Expiry,
    /// It finishes a revocation that a restore has made, or that a crash has cut short.
    Recovery,
}

display_as_on_the_wire!(PolicyActor);

impl From<&Caller> for Actor {
    fn from(Caller { project, user }: &Caller) -> Self {
        Self(format!("{project}.{user}"))
    }
}

impl From<PolicyActor> for Actor {
    fn from(policy: PolicyActor) -> Self {
        Self(format!("{POLICY_PREFIX}{policy}"))
    }
}

impl Actor {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The value of the CloudEvents attribute `authtype`.
    pub fn auth_type(&self) -> &'static str {
        if self.0.starts_with(POLICY_PREFIX) { "system" } else { "user" }
    }
}

impl fmt::Display for Actor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// The values of one field, before and after a change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FieldChange {
    pub old: Value,
    pub new: Value,
}

/// The changed fields of a record, by name.
pub type FieldChanges = BTreeMap<String, FieldChange>;

/// Compares two versions of a record, field by field. A field that one of them lacks is null there.
pub fn changed_fields(old: &impl Serialize, new: &impl Serialize) -> FieldChanges {
    let (old, new) = (json!(old), json!(new));
    let names = [&old, &new].into_iter().filter_map(Value::as_object).flat_map(|it| it.keys());
    names
        .filter(|name| old[name] != new[name] && !DERIVED_FIELDS.contains(&name.as_str()))
        .map(|name| (name.clone(), FieldChange { old: old[name].clone(), new: new[name].clone() }))
        .collect()
}

/// One change that a person or a policy made.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AuditEntry {
    #[schemars(with = "Time")]
    pub time: Timestamp,
    pub authid: Actor,
    /// `<kind>.<what>`, such as `job.cancelled` or `project.updated`.
    pub action: String,
    /// The id or the name of the record that was changed.
    pub id: String,
    /// The project that owns the record, or `shared`.
    pub project: ProjectName,
    /// The settings that were changed, by name.
    #[serde(default, skip_serializing_if = "is_absent")]
    pub changes: FieldChanges,
}

impl AuditEntry {
    pub fn new(
        authid: Actor,
        project: ProjectName,
        (kind, id, what): (&str, impl ToString, &str),
        time: Timestamp,
    ) -> Self {
        let (action, id) = (format!("{kind}.{what}"), id.to_string());
        Self { time, authid, action, id, project, changes: FieldChanges::new() }
    }

    pub fn with_changes(self, changes: FieldChanges) -> Self {
        Self { changes, ..self }
    }
}

/// Which entries of a service's audit trail to list. A member sees those of their project and of `shared`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct AuditRequest {
    pub limit: Option<u32>,
    pub marker: Option<String>,
    /// By time.
    pub sort_dir: SortDir,
    #[schemars(with = "Option<Time>")]
    pub since: Option<Timestamp>,
    #[schemars(with = "Option<Time>")]
    pub until: Option<Timestamp>,
    /// Only the changes that this actor made.
    pub authid: Option<String>,
    /// Only the changes that a user of this name made, from any project.
    pub user: Option<UserName>,
    /// Only the changes to this project's records.
    pub project: Option<ProjectName>,
    /// Only these actions, such as `job.cancelled`. A kind alone, such as `job`, stands for all of its actions. Without this or `id`, submits are left out.
    pub actions: Vec<String>,
    /// Only the changes to the records with this id or name.
    pub id: Option<String>,
}

/// One page of an audit trail. It may be short, or empty, and still have a `next_marker`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AuditPage {
    pub entries: Vec<AuditEntry>,
    pub next_marker: Option<String>,
}
