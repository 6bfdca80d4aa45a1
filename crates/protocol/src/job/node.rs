//! The nodes of a job on several hosts.

use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Job;
use crate::{HostName, Timestamp, contract::Time, resources::is_absent, share::Share};

/// The variable that holds the rank of the node on which a process runs.
pub const RANK_VARIABLE: &str = "ACCELBUS_NODE_RANK";

/// The variable that lists, with commas, those which Accelbus has set for launchers. No other job must inherit them.
pub const NODE_VARIABLES_VARIABLE: &str = "ACCELBUS_NODE_VARIABLES";

/// The part of a job's attempt that is on one host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct JobNode {
    /// From 0.
    pub rank: u32,
    pub host: HostName,
    /// The address at which the other nodes reach it, once that is chosen.
    pub address: Option<IpAddr>,
    /// Its GPUs, and then its other accelerators.
    pub accelerators: Vec<HeldCard>,
    #[schemars(with = "Option<Time>")]
    pub started_at: Option<Timestamp>,
    /// Once this is set, its cards are free. Those of a lost node stay out of use until its processes are gone.
    #[schemars(with = "Option<Time>")]
    pub ended_at: Option<Timestamp>,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    /// Its host has gone silent.
    #[serde(default, skip_serializing_if = "is_absent")]
    pub unreachable: bool,
}

/// A card that a job holds, wholly or in part.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HeldCard {
    pub uuid: Uuid,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub share: Option<Share>,
}

impl JobNode {
    /// "running", "exited with status 1"
    pub fn standing(&self) -> String {
        match (self.exit_code, self.signal, self.ended_at, self.started_at) {
            (Some(code), ..) => format!("exited with status {code}"),
            (_, Some(signal), ..) => format!("ended by signal {signal}"),
            (.., Some(_), Some(_)) => "lost".into(),
            (.., Some(_), None) => "not started".into(),
            _ if self.unreachable => "unreachable".into(),
            (.., Some(_)) => "running".into(),
            _ => "starting".into(),
        }
    }
}

impl Job {
    /// "gpu-1", "gpu-1 and gpu-2", "gpu-1 and 3 more"
    pub fn hosts_in_words(&self) -> Option<String> {
        let first = self.host.as_ref()?;
        Some(match self.placements.as_slice() {
            [] | [_] => first.to_string(),
            [_, second] => format!("{first} and {}", second.host),
            [_, others @ ..] => format!("{first} and {} more", others.len()),
        })
    }

    /// "4 nodes of 8 x H100", for a job that has GPUs on several hosts.
    pub fn cards_of_nodes_in_words(&self) -> Option<String> {
        let count = self.resources.gpu_count.filter(|count| *count > 0)?;
        let card = self.accelerators.first()?;
        let model = if self.mixed_gpus { "GPU" } else { &card.product_id };
        let each = card.share.map_or(format!("{count} x"), |share| format!("{share} of"));
        Some(format!("{} nodes of {each} {model}", self.placements.len()))
    }
}
