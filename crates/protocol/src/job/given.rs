//! What a job is given of the inventory.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{HostName, amount::Mebibytes, hardware::Accelerator, share::Share};

/// An accelerator that a job was given.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct GivenAccelerator {
    pub uuid: Uuid,
    pub name: String,
    pub device_type: String,
    pub product_id: String,
    pub host: Option<HostName>,
    /// It is on another host than the job, or on none.
    pub remote: bool,
    pub device_uuid: Option<String>,
    pub pci_address: Option<String>,
    pub index: Option<u32>,
    pub partition: Option<String>,
    pub discovered: bool,
    pub simulated: bool,
    /// Its host lost sight of it while the job held it.
    pub missing: bool,
    /// Set if the job has only part of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub share: Option<Share>,
    /// What that share comes to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_mib: Option<Mebibytes>,
}

impl GivenAccelerator {
    /// For a job on `host`.
    pub fn new(card: &Accelerator, host: &HostName) -> Self {
        let device = card.device.clone();
        Self {
            uuid: card.uuid,
            name: device.name,
            device_type: device.device_type,
            product_id: device.product_id,
            host: card.host.clone(),
            remote: card.host.as_ref() != Some(host),
            device_uuid: device.device_uuid,
            pci_address: device.pci_address,
            index: device.index,
            partition: device.partition,
            discovered: card.discovered,
            simulated: device.simulated,
            missing: false,
            share: None,
            memory_mib: None,
        }
    }

    pub fn part_of(card: &Accelerator, host: &HostName, share: Share) -> Self {
        let share = Some(share).filter(|&share| share < Share::WHOLE);
        let memory = card.device.memory_mib.or(card.device.advertised_memory());
        let memory_mib = share.zip(memory).map(|(share, memory)| share.take_of(memory));
        Self { share, memory_mib, ..Self::new(card, host) }
    }

    pub fn held(&self) -> Share {
        self.share.unwrap_or(Share::WHOLE)
    }

    pub fn is_gpu(&self) -> bool {
        self.device_type.eq_ignore_ascii_case("GPU")
    }

    /// Its `device_uuid`, if it is one that the job's own agent has found.
    pub fn found_here(&self) -> Option<&str> {
        self.device_uuid.as_deref().filter(|_| self.discovered && !self.remote)
    }
}
