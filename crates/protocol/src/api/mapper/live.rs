//! What only the mapper's memory has: the order of the queue, and how hard the cards work.

use std::{collections::BTreeMap, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Cause;
use crate::{
    Empty, HostName, ProjectName, Timestamp, UserName,
    amount::Mebibytes,
    api::inventory::Page,
    contract::Time,
    job::JobId,
    millis,
    operation::{operations, paged},
};

operations! {
    /// The queued jobs in their turn, each with the main reason for its wait. A member sees their own project's.
    ListQueue = "mapper.queue" by Members: QueueRequest => Queue;
    /// The latest reading of each card that the caller sees, by host. A card with no recent one is left out.
    ListLoads = "mapper.load" by Members: Page<HostName> => LoadPage;

    ReportLoad = "mapper.load" by FromAgent: Readings => Empty;
}

paged! {
    ListLoads => LoadPage: hosts of HostLoad, by HostName;
}

/// Asks for one page of the queue.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct QueueRequest {
    pub limit: Option<u32>,
    /// The `next_marker` of the page before. The queue moves, so pages may overlap.
    pub marker: Option<u64>,
    pub project: Option<ProjectName>,
    pub user: Option<UserName>,
}

/// One page of the queue.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Queue {
    /// Those that wait only for room come first.
    pub entries: Vec<Queued>,
    /// How many jobs all pages stand for.
    pub count: u64,
    pub next_marker: Option<u64>,
}

/// A job, or the first of an array's queued jobs, which stands for all of them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Queued {
    pub id: JobId,
    pub array: Option<JobId>,
    pub cause: Cause,
    /// One sentence. `mapper.explain` tells more, and looks further ahead for a start.
    pub reason: String,
    pub queue_position: Option<u64>,
    #[schemars(with = "Option<Time>")]
    pub estimated_start: Option<Timestamp>,
}

/// An agent's latest readings of its host's cards.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Readings {
    /// By `device_uuid`.
    pub cards: BTreeMap<String, Load>,
    /// If no newer ones have come by then, these are out of date.
    #[serde(rename = "lasts_ms", with = "millis")]
    pub lasts: Duration,
}

/// How hard a card works.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Load {
    /// How much of the time it computes, from 0 to 100.
    pub busy_percent: Option<u8>,
    pub used_memory_mib: Option<Mebibytes>,
}

/// The latest reading of one card.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CardLoad {
    /// Of its accelerator record.
    pub uuid: Uuid,
    #[serde(flatten)]
    pub load: Load,
}

/// The latest readings of one host's cards.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct HostLoad {
    pub host: HostName,
    pub cards: Vec<CardLoad>,
}
