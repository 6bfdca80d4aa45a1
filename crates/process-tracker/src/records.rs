//! What the tracker stores of hosts and of jobs' properties.

use std::collections::BTreeSet;

use accelbus_protocol::{
    HostName,
    api::{
        agent::Claimant,
        tracker::{Availability, Property},
    },
    job::AttemptId,
};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// What stays in memory of an unfinished job's property. Only the database has its value.
#[derive(Clone, Debug, PartialEq)]
pub struct PropertyMark {
    pub version: u64,
    /// The size of its name and value, in bytes.
    pub size: usize,
    /// Stands for the request that set it.
    pub request_key: String,
}

/// A property as it is stored.
#[derive(Clone, Debug, PartialEq)]
pub struct PropertyRecord {
    pub property: Property,
    pub mark: PropertyMark,
}

/// A host as it is stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostRecord {
    /// The agent that speaks for the host.
    pub claimant: Claimant,
    /// The token under which that agent speaks.
    pub token: Uuid,
    /// Rises when the host passes to an agent of another lineage. That agent cannot know whether an
    /// earlier attempt was started, so it is never told to start one.
    pub incarnation: u64,
    /// The incarnation in which the machine was last started.
    pub booted_in: u64,
    /// The availability that was last published.
    pub availability: Availability,
    /// Withheld attempts whose keeper died or is another agent's. Their processes may be doing useful
    /// work, and are left alone unless the job is cancelled.
    pub spared: BTreeSet<AttemptId>,
}

impl HostRecord {
    pub fn name(&self) -> &HostName {
        &self.availability.host
    }
}
