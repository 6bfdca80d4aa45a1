//! A job's properties: named JSON values, each with a version from 1.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::ById;
use crate::{job::JobId, operation::operations};

operations! {
    /// Sets a property of a job that is not complete.
    SetProperty = "tracker.property.set" by Members: SetPropertyRequest => Property, class Write;
    /// Reads a property, or waits for a newer version.
    GetProperty = "tracker.property.get" by Members: GetPropertyRequest => GotProperty, class Wait;
    /// All of a job's, by name.
    ListProperties = "tracker.property.list" by Members: ById => Properties;
}

/// A named JSON value of a job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Property {
    pub name: String,
    pub value: Value,
    pub version: u64,
}

/// A new value for a job's property.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SetPropertyRequest {
    pub id: JobId,
    pub name: String,
    pub value: Value,
    /// Set it only if this is its version. 0 means that it must not exist yet.
    pub if_version: Option<u64>,
    /// A repeat gets the first answer, unless the property has been set again since.
    pub request_id: Option<String>,
}

/// Asks for a job's property, or waits for its next version.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct GetPropertyRequest {
    pub id: JobId,
    pub name: String,
    /// Wait for a newer version than this.
    pub after_version: Option<u64>,
    pub timeout_ms: Option<u64>,
}

/// A property as it is at the end of a read or a wait.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GotProperty {
    /// After a wait for one that does not exist, it has a null value and version 0.
    #[serde(flatten)]
    pub property: Property,
    pub timed_out: bool,
    /// The job is complete, so no newer version will come.
    pub ended: bool,
}

/// All properties of one job.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Properties {
    pub properties: Vec<Property>,
}
