//! The device files through which a process reaches each card, by the numbers that the kernel knows them by.

use std::collections::{BTreeMap, BTreeSet};

use accelbus_protocol::{gpu::Vendor, hardware::Device};

pub use crate::system::fence::DeviceNumber;

const NVIDIA_MAJOR: u32 = 195;
const DRM_MAJOR: u32 = 226;
/// NVIDIA's first minors are always closed to other jobs, so that a card which is lost or was just plugged in
/// does not shift the numbers of a job's own cards when it appears.
const USUAL_NVIDIA_MINORS: u32 = 32;

impl DeviceNumber {
    /// `None` for a minor that is no card's. The highest two are the driver's own control devices.
    pub fn nvidia(minor: u32) -> Option<Self> {
        (minor < 254).then_some(Self { major: NVIDIA_MAJOR, minor })
    }

    pub fn render_node(minor: u32) -> Self {
        Self { major: DRM_MAJOR, minor }
    }

    /// Where the driver puts its file.
    pub fn path(self) -> String {
        match self {
            Self { major: NVIDIA_MAJOR, minor } => format!("/dev/nvidia{minor}"),
            Self { major: DRM_MAJOR, minor } => format!("/dev/dri/renderD{minor}"),
            Self { minor, .. } => format!("/dev/nvidia-caps/nvidia-cap{minor}"),
        }
    }
}

/// The devices of all GPUs of a machine, those that the agent does not offer included.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DeviceNumbers {
    /// What a job needs in order to use each card or partition, by its `device_uuid`.
    by_card: BTreeMap<String, Vec<DeviceNumber>>,
    /// The vendors of the cards whose devices are not known.
    incomplete: BTreeSet<&'static str>,
    /// NVIDIA's driver is there and has not listed its cards, which may be those of running jobs.
    expects_nvidia_cards: bool,
}

impl DeviceNumbers {
    /// `numbers` is empty if they are not known.
    pub fn add(&mut self, vendor: Vendor, device_uuid: &str, numbers: Vec<DeviceNumber>) {
        if numbers.is_empty() {
            self.incomplete.insert(vendor.id());
        } else {
            self.by_card.insert(device_uuid.into(), numbers);
        }
    }

    pub fn expect_nvidia_cards(&mut self) {
        self.expects_nvidia_cards = true;
    }

    pub fn and(&self, other: &Self) -> Self {
        let mut both = self.clone();
        both.by_card.extend(other.by_card.clone());
        both.incomplete.extend(&other.incomplete);
        both
    }

    pub fn of(&self, card: &Device) -> &[DeviceNumber] {
        card.device_uuid.as_ref().and_then(|uuid| self.by_card.get(uuid)).map_or(&[], Vec::as_slice)
    }

    pub fn knows_any_of(&self, vendor: Vendor) -> bool {
        let major = if vendor == Vendor::Amd { DRM_MAJOR } else { NVIDIA_MAJOR };
        self.by_card.values().flatten().any(|number| number.major == major)
    }

    /// Whether a fence around this card's job shuts out every other card of its vendor.
    pub fn isolates(&self, card: &Device) -> bool {
        !self.of(card).is_empty() && !self.incomplete.contains(card.vendor_id.as_str())
    }

    /// The devices that are to be closed to a job which has these cards.
    pub fn all_but(&self, own: &[&Device]) -> BTreeSet<DeviceNumber> {
        let mut all: BTreeSet<_> = self.by_card.values().flatten().copied().collect();
        if (self.expects_nvidia_cards || self.knows_any_of(Vendor::Nvidia))
            && !self.incomplete.contains(Vendor::Nvidia.id())
        {
            all.extend((0..USUAL_NVIDIA_MINORS).filter_map(DeviceNumber::nvidia));
        }
        for number in own.iter().flat_map(|card| self.of(card)) {
            all.remove(number);
        }
        all
    }
}
