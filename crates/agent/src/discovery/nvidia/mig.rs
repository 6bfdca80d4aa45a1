//! A card in MIG mode. Its instances are given to jobs, and it is not.

use std::fs;

use accelbus_protocol::{amount::Mebibytes, gpu::Vendor, hardware::Device};

use procfs::Current;

use crate::discovery::{CardProcess, DeviceNumber, DeviceNumbers, Reading};

/// Each line names one of the driver's capabilities, and gives the minor number of its device.
const MINORS: &str = "/proc/driver/nvidia-caps/mig-minors";

/// A compute instance. The XML gives its ids and memory, and the list its UUID and profile.
#[derive(Debug, Default)]
pub(super) struct Instance {
    pub index: u32,
    pub uuid: Option<String>,
    /// `2g.20gb`, or `1c.3g.40gb` for one of several that share a GPU instance.
    pub profile: Option<String>,
    /// Of its GPU instance, and its own within that.
    pub ids: Option<(String, String)>,
    /// All of its GPU instance's.
    pub memory: Option<Mebibytes>,
    pub used_memory: Option<Mebibytes>,
    pub processes: Vec<CardProcess>,
}

impl Instance {
    /// Without a UUID of its own it has an older form of name, which CUDA takes too.
    fn device_uuid(&self, parent: &str) -> Option<String> {
        let by_ids =
            self.ids.as_ref().map(|(gpu, compute)| format!("MIG-{parent}/{gpu}/{compute}"));
        self.uuid.clone().or(by_ids)
    }

    /// The number before `unit` in its profile.
    fn count_of(&self, unit: &str) -> Option<u32> {
        self.profile
            .as_ref()?
            .split(['.', '+', '-'])
            .find_map(|part| part.strip_suffix(unit)?.parse().ok())
    }

    /// Its part of its GPU instance's memory. The others there report the same, and it is there once.
    fn share(&self, all: &[Self]) -> f64 {
        let gpu_instance = |instance: &Self| instance.ids.clone().map(|(id, _)| id);
        let sharers = all.iter().filter(|other| gpu_instance(other) == gpu_instance(self)).count();
        match (self.count_of("c").zip(self.count_of("g")), &self.ids) {
            (Some((own, whole)), _) => f64::from(own) / f64::from(whole.max(own).max(1)),
            (None, Some(_)) => 1.0 / sharers as f64,
            (None, None) => 1.0,
        }
    }
}

pub(super) fn join(instances: &mut Vec<Instance>, more: Vec<Instance>) {
    for other in more {
        let Some(known) = instances.iter_mut().find(|known| known.index == other.index) else {
            instances.push(other);
            continue;
        };
        known.uuid = known.uuid.take().or(other.uuid);
        known.profile = known.profile.take().or(other.profile);
        known.ids = known.ids.take().or(other.ids);
        known.memory = known.memory.or(other.memory);
    }
}

pub(super) fn devices(card: &Device, instances: &[Instance]) -> Vec<(Device, Reading)> {
    let device = |instance: &Instance| {
        let share = instance.share(instances);
        let whole_gb =
            instance.count_of("gb").map(f64::from).or(instance.memory.map(|it| it.as_gb().round()));
        let size = whole_gb.map_or(String::new(), |gb| format!("{gb}gb"));
        let partition =
            format!("MIG {}", instance.profile.as_ref().unwrap_or(&size)).trim().to_owned();
        let device = Device {
            name: format!("{} {partition}", card.name),
            device_uuid: Some(
                instance.device_uuid(card.device_uuid.as_deref().unwrap_or_default())?,
            ),
            partition: Some(partition),
            memory_mib: instance.memory.map(|whole| Mebibytes((whole.0 as f64 * share) as u64)),
            gpu_memory_gb: whole_gb.map(|gb| (gb * share) as u32),
            ..card.clone()
        };
        let (used_memory, processes) = (instance.used_memory, instance.processes.clone());
        Some((device, Reading { load: None, used_memory, processes }))
    };
    instances.iter().filter_map(device).collect()
}

/// An instance is reached through its parent's device, and through one capability device each for its GPU
/// instance and its compute instance.
pub(super) fn add_device_numbers(
    numbers: &mut DeviceNumbers,
    parent_uuid: &str,
    parent: Option<DeviceNumber>,
    instances: &[Instance],
) {
    let minors = fs::read_to_string(MINORS).unwrap_or_default();
    let drivers = procfs::Devices::current().map(|all| all.char_devices).unwrap_or_default();
    let major = drivers.iter().find(|driver| driver.name == "nvidia-caps").map(|it| it.major);
    let capability = |name: String| {
        let minor = minors.lines().find_map(|line| line.strip_prefix(&name)?.trim().parse().ok());
        Some(DeviceNumber { major: major?, minor: minor? })
    };
    for instance in instances {
        let Some(uuid) = instance.device_uuid(parent_uuid) else { continue };
        let mut own = Vec::from_iter(parent);
        if let Some((parent, (gpu, compute))) = parent.zip(instance.ids.as_ref()) {
            let folder = format!("gpu{}/gi{gpu}", parent.minor);
            own.extend(capability(format!("{folder}/access")));
            own.extend(capability(format!("{folder}/ci{compute}/access")));
        }
        numbers.add(Vendor::Nvidia, &uuid, own);
    }
}
