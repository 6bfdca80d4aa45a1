//! The inventory: what exists, and whose it is.

mod accelerators;
mod fields;
mod hosts;
mod people;
mod profiles;

pub use accelerators::*;
pub use fields::*;
pub use hosts::*;
pub use people::*;
pub use profiles::*;
use serde::{Deserialize, Serialize};

use crate::{
    event::{Event, EventPage, EventsRequest, Feed, SnapshotPage, SnapshotRequest},
    item::{Change, Item},
    operation::operations,
};

operations! {
    /// The reliable feed.
    Events = "inventory.events" by Members: EventsRequest => EventPage;

    Snapshot = "inventory.snapshot" by Internal: SnapshotRequest => SnapshotPage<Change>;
    CatchUp = "inventory.events" by Internal: EventsRequest => EventPage;
}

pub struct InventoryFeed;

impl Feed for InventoryFeed {
    const SERVICE: &'static str = "inventory";
    const KINDS: &'static [(&'static str, &'static [&'static str])] = &[
        ("accelerator", &["created", "updated", "retiring", "deleted"]),
        ("host", &["created", "updated", "retiring", "deleted"]),
        ("profile", &["created", "updated", "deleted"]),
        ("project", &["created"]),
        ("user", &["created", "updated"]),
    ];
    type Record = Change;
    type Snapshot = Snapshot;
    type CatchUp = CatchUp;

    fn record(event: &Event) -> Option<serde_json::Result<Change>> {
        let item = match event.kind() {
            "accelerator" => event.record().map(Item::Accelerator),
            "host" => event.record().map(Item::Host),
            "profile" => event.record().map(Item::Profile),
            "project" => event.record().map(Item::Project),
            "user" => event.record().map(Item::User),
            _ => return None,
        };
        Some(item.map(|item| match event.event_type.ends_with(".deleted") {
            true => Change::Deleted(item.key()),
            false => Change::Put(item),
        }))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ByName<N> {
    pub name: N,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Page<M> {
    pub limit: Option<u32>,
    /// The `next_marker` of the page before.
    pub marker: Option<M>,
}

/// A record, with a credential for it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Enrolled<R> {
    #[serde(flatten)]
    pub record: R,
    /// The text of a `.creds` file.
    pub creds: String,
}
