//! Finds what a machine has: NVIDIA cards through `nvidia-smi`, AMD cards through the kernel's KFD
//! topology, and all else on the PCI bus. Every search asks all three.

mod amd;
mod device_numbers;
pub(crate) mod kernel_log;
mod nvidia;
mod offer;
mod pci;
mod reading;
mod simulated;
#[cfg(test)]
mod tests;
mod visible;

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    path::PathBuf,
    time::Duration,
};

use accelbus_protocol::{
    HostName,
    amount::Mebibytes,
    api::inventory::Probe,
    gpu::{Capability, Model, Vendor},
    hardware::{AcceleratorStatus, Device, Sighting},
    limits::ACCELERATORS_PER_HOST,
    phrase::shortened,
};
pub use device_numbers::{DeviceNumber, DeviceNumbers};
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
    first_lost_index: Option<u32>,
    device_numbers: DeviceNumbers,
    /// By `device_uuid`.
    faults: BTreeMap<String, CardFault>,
    /// What the driver says of each card's compute capability, by its UUID.
    capabilities: BTreeMap<String, Capability>,
}

/// Something that is wrong with a card.
#[derive(Clone, Debug, PartialEq)]
pub struct CardFault {
    pub reason: String,
    /// A job that is running on the card cannot be trusted to go on, or to end.
    pub spoils_jobs: bool,
}

/// The result of one search of the hardware.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Found {
    /// Where a probe has failed, with what it found the last time that it did not.
    pub devices: Vec<Sighting>,
    /// Of the cards that can be read, by `device_uuid`.
    pub readings: BTreeMap<String, Reading>,
    /// The GPUs' indices in groups: those that NVLink joins, and those of each NUMA node.
    pub linked: Vec<Vec<u32>>,
    pub numa: Vec<Vec<u32>>,
    /// Why a card was left out, or cannot be used.
    pub notes: Vec<String>,
    pub failures: Vec<(Probe, String)>,
    /// The index of the first NVIDIA card that does not answer. CUDA may not count the later ones as
    /// `index` does.
    pub first_lost_index: Option<u32>,
    pub device_numbers: DeviceNumbers,
    /// The `device_uuid` of each card whose fault spoils the jobs that are running on it.
    pub spoiled: BTreeSet<String>,
    /// A search could show that a card has gone bad. It cannot for simulated cards.
    pub can_show_faults: bool,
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

    /// The accelerators that have a driver, whether or not they are faulty.
    pub fn all_offered(&self) -> impl Iterator<Item = &Sighting> {
        self.devices.iter().filter(|it| it.status != AcceleratorStatus::NoDriver)
    }

    pub fn sighting(&self, device_uuid: &str) -> Option<&Sighting> {
        self.devices.iter().find(|it| it.device.device_uuid.as_deref() == Some(device_uuid))
    }

    /// Takes a card out of use. One that is faulty already gets a further reason.
    pub fn add_fault(&mut self, device_uuid: &str, fault: &CardFault) {
        let is_it = |it: &&mut Sighting| it.device.device_uuid.as_deref() == Some(device_uuid);
        let Some(sighting) = self.devices.iter_mut().find(is_it) else { return };
        let reasons = sighting.fault.iter().chain([&fault.reason]).join("; ");
        sighting.fault = Some(shortened(&reasons, 400));
        sighting.status = AcceleratorStatus::Faulty;
        if fault.spoils_jobs {
            self.spoiled.insert(device_uuid.into());
        }
    }

    /// Puts a faulty card back in use.
    pub fn clear_fault(&mut self, device_uuid: &str) {
        let is_it = |it: &&mut Sighting| it.device.device_uuid.as_deref() == Some(device_uuid);
        if let Some(sighting) = self.devices.iter_mut().find(is_it) {
            *sighting = Sighting::available(sighting.device.clone());
        }
        self.spoiled.remove(device_uuid);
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
    /// The size of a card that has no memory of its own.
    host_memory: Option<Mebibytes>,
    is_in_a_container: bool,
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
        let host_memory = Offer::of_this_machine().ok().map(|offer| offer.memory);
        Self {
            gpus,
            sysfs: None,
            host_memory,
            is_in_a_container: is_in_a_container(),
            visible_nvidia,
            visible_amd,
            nvidia,
            amd,
            bus,
        }
    }

    pub fn with_sysfs(self, root: PathBuf) -> Self {
        Self { sysfs: Some(root), ..self }
    }

    /// For a host that offers less or more RAM than the machine has.
    pub fn with_host_memory(self, memory: Mebibytes) -> Self {
        Self { host_memory: Some(memory), ..self }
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
                Err(error) => {
                    self.amd.readings.clear();
                    failures.push((Probe::Amd, unreadable(error)));
                }
            }
        }
        let visible = &self.visible_nvidia;
        let nvidia = match &mut self.gpus {
            Gpus::Simulated(devices) => {
                Ok(ProbeResult { devices: devices.clone(), ..Default::default() })
            }
            Gpus::Files(paths) => nvidia::read_files(paths, visible).await,
            Gpus::Smi(smi) => {
                // In a container the bus also shows other people's cards, so it is only the first guess.
                let mut addresses = self.nvidia.addresses.clone();
                if addresses.is_empty() {
                    let on_the_bus = self.bus.iter().filter(|it| it.is_gpu_of(Vendor::Nvidia));
                    addresses.extend(on_the_bus.map(|it| it.address.clone()));
                }
                nvidia::probe(smi, addresses, visible, &self.nvidia).await
            }
        };
        match nvidia {
            Ok(nvidia) => self.nvidia = nvidia,
            Err(cause) => {
                if self.is_of_this_machine() {
                    self.nvidia.blame_the_driver(&cause);
                    self.nvidia.device_numbers.expect_nvidia_cards();
                }
                failures.push((Probe::Nvidia, cause));
            }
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
        let available = |device| Sighting::available(with_unified_memory(device, self.host_memory));
        let mut found = Found {
            devices: drivers.iter().flat_map(|it| it.devices.clone()).map(available).collect(),
            notes: drivers.iter().flat_map(|it| it.notes.clone()).collect(),
            readings: drivers.iter().flat_map(|it| it.readings.clone()).collect(),
            linked: self.nvidia.linked.clone(),
            numa: self.by_numa_node(drivers.iter().flat_map(|it| &it.devices)),
            first_lost_index: self.nvidia.first_lost_index,
            device_numbers: self.nvidia.device_numbers.and(&self.amd.device_numbers),
            spoiled: BTreeSet::new(),
            can_show_faults: !matches!(self.gpus, Gpus::Simulated(_)),
            failures: Vec::new(),
        };
        for (card, fault) in &self.nvidia.faults {
            found.add_fault(card, fault);
        }
        // In a container, a driver that works leaves out the cards that other containers have.
        let is_in_another_container = |function: &pci::Function| {
            self.is_in_a_container
                && [(&self.nvidia, "nvidia"), (&self.amd, "amdgpu")].iter().any(
                    |(probe, driver)| {
                        !probe.addresses.is_empty() && function.driver.as_deref() == Some(driver)
                    },
                )
        };
        let bus: Vec<_> =
            self.bus.iter().filter(|it| !is_in_another_container(it)).cloned().collect();
        let has_driver = |address: &String| drivers.iter().any(|it| it.addresses.contains(address));
        for sighting in pci::accelerators(&bus) {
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

impl ProbeResult {
    /// Takes all of its cards out of use. Running jobs go on, since they often can: they have loaded the
    /// libraries that match the driver, and a new job would load others.
    fn blame_the_driver(&mut self, cause: &str) {
        let reason = format!("its driver does not work: {cause}");
        for card in self.devices.iter().filter_map(|device| device.device_uuid.clone()) {
            self.faults.insert(card, CardFault { reason: reason.clone(), spoils_jobs: false });
        }
    }
}

/// Whether this process runs under Docker or Podman.
pub fn is_in_a_container() -> bool {
    ["/.dockerenv", "/run/.containerenv"].iter().any(|sign| std::path::Path::new(sign).exists())
}

/// Gives a card that shares the host's RAM that memory, and as its advertised size the next in which RAM is sold.
fn with_unified_memory(card: Device, host_memory: Option<Mebibytes>) -> Device {
    const SIZES_GB: [u32; 12] = [4, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256];
    let is_unified = ["GB10", "Orin", "Thor", "Tegra"].iter().any(|chip| card.name.contains(chip));
    let Some(memory) = host_memory.filter(|_| is_unified && card.memory_mib.is_none()) else {
        return card;
    };
    let gb = memory.as_gb().ceil() as u32;
    let advertised = SIZES_GB.into_iter().find(|size| *size >= gb).unwrap_or(gb);
    Device { memory_mib: Some(memory), gpu_memory_gb: Some(advertised), ..card }
}

/// Where a card reports no memory, its name may leave no doubt of its size.
fn size_by_name(name: &str) -> Option<u32> {
    let [size] = *name.parse::<Model>().ok()?.sizes_gb() else { return None };
    Some(size)
}
