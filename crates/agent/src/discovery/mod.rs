//! Finds what a machine has: NVIDIA cards through `nvidia-smi`, AMD cards through the kernel's KFD
//! topology, and all else on the PCI bus. Every search asks all three.

mod amd;
mod nvidia;
mod offer;
mod pci;
mod reading;
mod simulated;
#[cfg(test)]
mod tests;
mod visible;

use std::{collections::BTreeMap, io, path::PathBuf, time::Duration};

use accelbus_protocol::{
    HostName,
    api::inventory::Probe,
    gpu::{Model, Vendor},
    hardware::{AcceleratorStatus, Device, Sighting},
    limits::ACCELERATORS_PER_HOST,
};
use itertools::Itertools;
#[cfg(feature = "checks")]
pub use nvidia::checks;
pub use offer::Offer;
pub use reading::{CardProcess, Identity, Reading};
pub use simulated::Simulation;
use visible::Visible;

/// What one probe has found.
#[derive(Clone, Debug, Default, PartialEq)]
struct ProbeResult {
    devices: Vec<Device>,
    /// The PCI addresses that it speaks for, those of cards that it leaves out included.
    addresses: Vec<String>,
    /// Likewise, every card's index and UUID.
    numbering: Vec<(u32, String)>,
    readings: BTreeMap<String, Reading>,
    linked: Vec<Vec<u32>>,
    notes: Vec<String>,
    has_doubtful_indices: bool,
}

/// The result of one search of the hardware.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Found {
    /// Where a probe has failed, with what it found the last time that it did not.
    pub devices: Vec<Sighting>,
    /// Of the NVIDIA cards, by `device_uuid`.
    pub readings: BTreeMap<String, Reading>,
    /// The GPUs' indices in groups: those that NVLink joins, and those of each NUMA node.
    pub linked: Vec<Vec<u32>>,
    pub numa: Vec<Vec<u32>>,
    /// Why a card was left out, or cannot be used.
    pub notes: Vec<String>,
    pub failures: Vec<(Probe, String)>,
    /// CUDA may not count the NVIDIA cards as `index` does, so jobs must be told UUIDs.
    pub has_doubtful_indices: bool,
}

impl Found {
    /// The one with this `device_uuid`, if it can be given to a job.
    pub fn usable(&self, device_uuid: &str) -> Option<&Device> {
        self.all_usable().find(|device| device.device_uuid.as_deref() == Some(device_uuid))
    }

    pub fn all_usable(&self) -> impl Iterator<Item = &Device> {
        let usable = self.devices.iter().filter(|it| it.status == AcceleratorStatus::Available);
        usable.map(|sighting| &sighting.device)
    }

    pub fn has_failed(&self, probe: Probe) -> bool {
        self.failures.iter().any(|(failed, _)| *failed == probe)
    }

    pub fn error(&self) -> Option<String> {
        Some(self.failures.iter().map(|(_, cause)| cause).join("; ")).filter(|all| !all.is_empty())
    }
}

enum Gpus {
    Smi(nvidia::Smi),
    Files(Vec<PathBuf>),
    Simulated(Vec<Device>),
}

/// The way in which an agent searches for its hardware.
pub struct Discovery {
    gpus: Gpus,
    /// What stands for `/sys`, if anything does.
    sysfs: Option<PathBuf>,
    visible_nvidia: Visible,
    visible_amd: Visible,
    /// From each probe's last success.
    nvidia: ProbeResult,
    amd: ProbeResult,
    bus: Vec<pci::Function>,
}

impl Discovery {
    pub fn of_this_machine() -> Self {
        Self::new(Gpus::Smi(nvidia::Smi::default())).with_sysfs("/sys".into())
    }

    /// Reads saved output of `nvidia-smi`: that of `-q -x`, of `--query-gpu` or of `-L`.
    pub fn from_files(paths: Vec<PathBuf>) -> Self {
        Self::new(Gpus::Files(paths))
    }

    pub fn simulated(simulation: &Simulation, host: &HostName) -> Self {
        Self::new(Gpus::Simulated(simulation.devices(host)))
    }

    fn new(gpus: Gpus) -> Self {
        let (nvidia, amd, bus) = Default::default();
        let [visible_nvidia, visible_amd] =
            ["CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"].map(Visible::from_env);
        Self { gpus, sysfs: None, visible_nvidia, visible_amd, nvidia, amd, bus }
    }

    pub fn with_sysfs(self, root: PathBuf) -> Self {
        Self { sysfs: Some(root), ..self }
    }

    /// Otherwise its cards are simulated, or are read from saved reports.
    pub(crate) fn is_of_this_machine(&self) -> bool {
        matches!(self.gpus, Gpus::Smi(_))
    }

    /// How often a search is worth its cost. `nvidia-smi` can take seconds.
    pub fn usual_pause(&self) -> Duration {
        Duration::from_secs(if let Gpus::Smi(_) = self.gpus { 10 } else { 2 })
    }

    pub async fn search(&mut self) -> Found {
        let mut failures = Vec::new();
        if let Some(root) = self.sysfs.clone() {
            let visible = self.visible_amd.clone();
            // A read of sysfs can wait on a driver that is in trouble.
            let read = move || (pci::read(&root), amd::read(&root, &visible));
            let (bus, amd) = tokio::task::spawn_blocking(read).await.expect("it does not panic");
            let unreadable = |error: io::Error| format!("cannot read sysfs: {error}");
            match bus {
                Ok(bus) => self.bus = bus,
                Err(error) => failures.push((Probe::Pci, unreadable(error))),
            }
            match amd {
                Ok(amd) => self.amd = amd,
                Err(error) => failures.push((Probe::Amd, unreadable(error))),
            }
        }
        let visible = &self.visible_nvidia;
        let nvidia = match &mut self.gpus {
            Gpus::Simulated(devices) => {
                Ok(ProbeResult { devices: devices.clone(), ..Default::default() })
            }
            Gpus::Files(paths) => nvidia::read_files(paths, visible).await,
            Gpus::Smi(smi) => {
                let on_the_bus = self.bus.iter().filter(|it| it.is_gpu_of(Vendor::Nvidia));
                let addresses = on_the_bus.map(|it| &it.address).chain(&self.nvidia.addresses);
                nvidia::probe(smi, addresses.cloned().collect(), visible, &self.nvidia).await
            }
        };
        self.nvidia.has_doubtful_indices |= nvidia.is_err();
        match nvidia {
            Ok(nvidia) => self.nvidia = nvidia,
            Err(cause) => failures.push((Probe::Nvidia, cause)),
        }
        self.visible_nvidia.pin(&self.nvidia.numbering);
        self.visible_amd.pin(&self.amd.numbering);
        Found { failures, ..self.combine() }
    }

    fn by_numa_node<'a>(&self, gpus: impl Iterator<Item = &'a Device>) -> Vec<Vec<u32>> {
        let mut nodes = BTreeMap::<_, Vec<_>>::new();
        for gpu in gpus.take(ACCELERATORS_PER_HOST) {
            let function = self.bus.iter().find(|it| Some(&it.address) == gpu.pci_address.as_ref());
            if let Some((node, index)) = function.and_then(|it| it.numa_node).zip(gpu.index) {
                nodes.entry(node).or_default().push(index);
            }
        }
        if nodes.len() > 1 { nodes.into_values().collect() } else { Vec::new() }
    }

    fn combine(&self) -> Found {
        let drivers = [&self.nvidia, &self.amd];
        let available = |device| Sighting { device, status: AcceleratorStatus::Available };
        let mut found = Found {
            devices: drivers.iter().flat_map(|it| it.devices.clone()).map(available).collect(),
            notes: drivers.iter().flat_map(|it| it.notes.clone()).collect(),
            readings: self.nvidia.readings.clone(),
            linked: self.nvidia.linked.clone(),
            numa: self.by_numa_node(drivers.iter().flat_map(|it| &it.devices)),
            has_doubtful_indices: self.nvidia.has_doubtful_indices,
            failures: Vec::new(),
        };
        let has_driver = |address: &String| drivers.iter().any(|it| it.addresses.contains(address));
        for sighting in pci::accelerators(&self.bus) {
            let address = sighting.device.pci_address.clone().unwrap_or_default();
            if !has_driver(&address) {
                if sighting.status == AcceleratorStatus::NoDriver {
                    let name = &sighting.device.name;
                    found.notes.push(format!(
                        "the {name} at {address} gets no work, since no driver offers it"
                    ));
                }
                found.devices.push(sighting);
            }
        }
        if found.devices.len() > ACCELERATORS_PER_HOST {
            found.devices.truncate(ACCELERATORS_PER_HOST);
            found
                .notes
                .push(format!("only the first {ACCELERATORS_PER_HOST} accelerators are offered"));
        }
        found
    }
}

/// Where a card reports no memory, its name may leave no doubt of its size.
fn size_by_name(name: &str) -> Option<u32> {
    let [size] = *name.parse::<Model>().ok()?.sizes_gb() else { return None };
    Some(size)
}
