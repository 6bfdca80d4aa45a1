//! The inventory's records.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{
    HostName, Timestamp,
    amount::{Amounts, Mebibytes, Millicores},
    gpu::{Capability, FormFactor},
    limits,
};

/// What discovery finds out about one card.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Device {
    /// As the driver names it: `NVIDIA A100-SXM4-80GB`.
    pub name: String,
    pub device_type: String,
    pub acc_type: String,
    pub acc_capability: String,
    pub vendor_id: String,
    /// The model: `A100`. A card that the table of models lacks keeps its own name.
    pub product_id: String,
    pub remotable: u8,
    /// The card's identity on its host.
    pub device_uuid: String,
    /// Its place in PCI order, which can change when cards come and go.
    pub index: u32,
    pub pci_address: Option<String>,
    /// As reported.
    pub memory_mib: Option<Mebibytes>,
    /// As advertised. Requests are matched against this.
    pub gpu_memory_gb: Option<u32>,
    pub compute_capability: Option<Capability>,
    pub form_factor: Option<FormFactor>,
    pub simulated: bool,
}

impl Device {
    /// The model, for a message.
    pub fn label(&self) -> String {
        format!("{}{}", if self.simulated { "simulated " } else { "" }, self.product_id)
    }

    pub fn advertised_memory(&self) -> Option<Mebibytes> {
        self.gpu_memory_gb.map(|gb| Mebibytes::from_gb(gb.into()))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AcceleratorStatus {
    Available,
    /// Its host no longer reports it, so it gets no work.
    Missing,
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Accelerator {
    pub id: u64,
    pub uuid: Uuid,
    pub host: Option<HostName>,
    #[serde(flatten)]
    pub device: Device,
    pub status: AcceleratorStatus,
    pub revision: u64,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

/// What an agent offers of its machine, apart from cards.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostFacts {
    /// The machine's own host name, which `agent --name` does not change.
    pub machine: Option<HostName>,
    pub cpu: f64,
    pub memory_mib: Mebibytes,
    /// Why the last search for cards failed. The cards known before it are kept.
    pub discovery_error: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Host {
    pub name: HostName,
    #[serde(flatten)]
    pub facts: HostFacts,
    pub revision: u64,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

impl Host {
    pub fn capacity(&self) -> Amounts {
        Amounts {
            cpu: Millicores::from_cores(self.facts.cpu),
            memory: self.facts.memory_mib,
            jobs: limits::JOBS_PER_HOST,
        }
    }
}

/// A record of the inventory's feed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Hardware {
    Host(Host),
    Accelerator(Accelerator),
}
