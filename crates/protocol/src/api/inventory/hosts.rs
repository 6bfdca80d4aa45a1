//! Hosts, which every member sees.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ByName, Enrolled, HostFields, Page};
use crate::{
    Empty, HostName, Timestamp,
    api::renter::Joined,
    contract::Time,
    hardware::{Host, HostFacts, Sighting},
    operation::{operations, paged},
    rental::Rented,
};

operations! {
    /// Gives the credential with which the host's agent connects. For a known host, it gives it again.
    AddHost = "inventory.host.add" by Admins: NewHost => Enrolled<Host>;
    /// One host.
    GetHost = "inventory.host.get" by Members: ByName<HostName> => Host;
    /// By name.
    ListHosts = "inventory.host.list" by Members: Page<HostName> => HostPage;
    /// Labels a host, cordons it or opens it again.
    UpdateHost = "inventory.host.update" by Admins: HostUpdate => Host;
    /// Plans a window of maintenance, in place of any that it overlaps. It stops no job that is running.
    MaintainHost = "inventory.host.maintain" by Admins: MaintenancePlan => Host;
    /// Deletes the host and its accelerators, and revokes its credential. Bookings get like cards in place of its own, if there are any. It answers `busy` while it saves the host's results and logs.
    RemoveHost = "inventory.host.remove" by Admins: HostRemoval => Host;

    /// A token with which a rented machine can ask the renter to let it join, and nothing else.
    IssueToken = "inventory.rented.token" by Internal: TokenRequest => Joined;
    /// Adds a rented host, and gives its credential.
    EnrolRented = "inventory.rented.enrol" by Internal: RentedHost => Joined;
    /// As a forced `host.remove`, for a rented host alone.
    RemoveRented = "inventory.rented.remove" by Internal: ByName<HostName> => Empty;

    /// An agent says what its host has. Saying the same again changes nothing.
    ReportHardware = "inventory.report" by FromAgent: HardwareReport => HardwareReceipt;
}

paged! {
    ListHosts => HostPage: hosts of Host, by HostName;
}

/// A request to add a host.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct NewHost {
    pub name: HostName,
    /// First voids every credential that the host has had. Its records and its running jobs stay.
    #[serde(default, skip_serializing_if = "crate::resources::is_absent")]
    pub replace: bool,
    pub request_id: Option<String>,
}

/// Changes to one host.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct HostUpdate {
    pub name: HostName,
    pub changes: HostFields,
    pub revision: Option<u64>,
}

/// A request to plan a host's maintenance, or to call it off.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct MaintenancePlan {
    pub name: HostName,
    /// Now by default.
    #[schemars(with = "Option<Time>")]
    pub starts_at: Option<Timestamp>,
    /// It is required, unless `cancel` is set.
    #[schemars(with = "Option<Time>")]
    pub ends_at: Option<Timestamp>,
    /// Every user can read it.
    pub reason: Option<String>,
    /// Plans none, and calls off the window that `starts_at` is in or, without that, all windows.
    #[serde(default)]
    pub cancel: bool,
}

/// A request to remove a host.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct HostRemoval {
    pub name: HostName,
    /// Even if it has jobs, which are then `lost`, and without saving the results and logs that only it has.
    #[serde(default)]
    pub force: bool,
}

/// A request for the token with which a rented machine joins.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TokenRequest {
    pub name: HostName,
    pub expires_at: Timestamp,
}

/// A rented machine that is to be added as a host.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RentedHost {
    pub name: HostName,
    pub rented: Rented,
}

/// All that an agent has found on its host.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HardwareReport {
    pub facts: HostFacts,
    pub devices: Vec<Sighting>,
    /// What the search failed on, which is not the same as finding none.
    pub unsure: Vec<Probe>,
}

/// The inventory's answer to a [`HardwareReport`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HardwareReceipt {
    /// The `device_uuid` of each card whose reported fault an admin has dismissed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dismissed: Vec<String>,
}

/// One way of finding devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Probe {
    Nvidia,
    Amd,
    Pci,
}

impl Probe {
    /// The one that tells of a device like this.
    pub fn of(device: &crate::hardware::Device) -> Self {
        match device.vendor_id.parse() {
            Ok(crate::gpu::Vendor::Nvidia) if device.is_gpu() => Self::Nvidia,
            Ok(crate::gpu::Vendor::Amd) if device.is_gpu() => Self::Amd,
            _ => Self::Pci,
        }
    }
}
