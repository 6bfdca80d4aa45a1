//! The inventory: what exists.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{
    Empty, HostName,
    event::{Event, EventPage, EventsRequest, Feed, SnapshotPage, SnapshotRequest},
    hardware::{Accelerator, Device, Hardware, Host, HostFacts},
    operation::operations,
};

operations! {
    GetAccelerator = "inventory.accelerator.get" by Members: ByUuid => Accelerator;
    /// By `id`, ascending.
    ListAccelerators = "inventory.accelerator.list" by Members: Page<Uuid> => AcceleratorPage;
    /// By name.
    ListHosts = "inventory.host.list" by Members: Page<HostName> => HostPage;
    /// The credential with which a host's agent connects.
    IssueHostCredential = "inventory.host.credential" by Admins: ByName => HostCredential;
    /// The reliable feed.
    Events = "inventory.events" by Members: EventsRequest => EventPage;

    /// An agent says what its host has. Saying the same again changes nothing.
    ReportHardware = "inventory.report" by FromAgent: HardwareReport => Empty;

    Snapshot = "inventory.snapshot" by Internal: SnapshotRequest => SnapshotPage<Hardware>;
    CatchUp = "inventory.events" by Internal: EventsRequest => EventPage;
}

pub struct InventoryFeed;

impl Feed for InventoryFeed {
    const SERVICE: &'static str = "inventory";
    const KINDS: &'static [(&'static str, &'static [&'static str])] =
        &[("host", &["created", "updated"]), ("accelerator", &["created", "updated"])];
    type Record = Hardware;
    type Snapshot = Snapshot;
    type CatchUp = CatchUp;

    fn record(event: &Event) -> Option<serde_json::Result<Hardware>> {
        match event.kind() {
            "host" => Some(event.record().map(Hardware::Host)),
            "accelerator" => Some(event.record().map(Hardware::Accelerator)),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ByUuid {
    pub uuid: Uuid,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ByName {
    pub name: HostName,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Page<M> {
    pub limit: Option<u32>,
    /// The `next_marker` of the page before.
    pub marker: Option<M>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AcceleratorPage {
    pub accelerators: Vec<Accelerator>,
    pub next_marker: Option<Uuid>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HostPage {
    pub hosts: Vec<Host>,
    pub next_marker: Option<HostName>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct HostCredential {
    /// The text of a `.creds` file.
    pub creds: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HardwareReport {
    pub facts: HostFacts,
    /// `None` when the search failed, which is not the same as finding none.
    pub devices: Option<Vec<Device>>,
}
