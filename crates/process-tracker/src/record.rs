//! What the tracker stores of a job and of a host, beyond what it shows.

use std::collections::BTreeSet;

use accelbus_protocol::{
    HostName,
    api::{
        agent::{Claimant, Tails},
        tracker::{Availability, Submitted},
    },
    fit::Booking,
    job::{AttemptId, Job},
};
use serde::{Deserialize, Serialize};
use sha2::Digest as _;
use uuid::Uuid;

/// A SHA-256, in hex.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Digest(pub String);

impl Digest {
    pub fn of(content: &str) -> Self {
        let hash = sha2::Sha256::digest(content);
        let half = |bytes: &[u8]| bytes.iter().fold(0, |all, &byte| all << 8 | u128::from(byte));
        Self(format!("{:032x}{:032x}", half(&hash[..16]), half(&hash[16..])))
    }
}

impl std::fmt::Display for Digest {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct JobRecord {
    pub job: Job,
    /// Stands for the caller and its `request_id`.
    pub request_key: Digest,
    pub detail: Detail,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Detail {
    /// Of the submit's body, to tell a repeat from a conflict.
    pub request: Digest,
    pub warnings: Vec<String>,
    pub environment: Option<Digest>,
    pub keep_env: Vec<String>,
    pub keep_cwd: bool,
    /// The host's [`HostRecord::incarnation`] when this attempt was assigned.
    pub incarnation: u64,
    pub tails: Option<Tails>,
}

/// What a repeated submit is answered from.
#[derive(Clone, Debug)]
pub struct Receipt {
    pub request: Digest,
    pub answer: Submitted,
}

impl JobRecord {
    pub fn booking(&self) -> Booking {
        let accelerators = self.job.accelerators.iter().map(|card| card.uuid).collect();
        Booking { amounts: self.job.demand().amounts, accelerators }
    }

    pub fn receipt(&self) -> Receipt {
        let answer =
            Submitted { id: self.job.id, count: 1, warnings: self.detail.warnings.clone() };
        Receipt { request: self.detail.request.clone(), answer }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostRecord {
    /// The agent that speaks for the host, and the token under which it does.
    pub claimant: Claimant,
    pub token: Uuid,
    /// Rises when the host passes to an agent of another lineage. That agent cannot know whether an
    /// earlier attempt was started, so it is never told to start one.
    pub incarnation: u64,
    /// The incarnation in which the machine was last started.
    pub booted_in: u64,
    /// As last published.
    pub availability: Availability,
    /// Withheld attempts whose keeper died or is another agent's. Their processes may be doing useful work, and are left
    /// alone unless the job is cancelled.
    pub spared: BTreeSet<AttemptId>,
}

impl HostRecord {
    pub fn name(&self) -> &HostName {
        &self.availability.host
    }
}
