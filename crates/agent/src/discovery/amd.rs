//! AMD cards, from the kernel's KFD topology. A partitioned card is one node for each partition.

use std::{collections::HashMap, fs, io, path::Path};

use accelbus_protocol::{amount::Mebibytes, gpu::Vendor, hardware::Device};

use super::{CardProcess, DeviceNumber, ProbeResult, Reading, Visible, pci, size_by_name};

/// The `gfx_target_version` of processors' own graphics. As the smallest card, one would get most jobs.
const INTEGRATED: [u64; 11] =
    [90002, 90009, 90012, 100303, 100305, 100306, 100307, 110003, 110500, 110502, 110503];

/// A process that opens ROCm gets a little memory on every card, even on those that it does not use.
const LEAST_MEMORY_OF_A_USER: Mebibytes = Mebibytes(16);

struct Node {
    /// The number by which the kernel's files about processes name it.
    gpu_id: Option<u64>,
    properties: HashMap<String, u64>,
    memory: Option<Mebibytes>,
}

impl Node {
    fn get(&self, name: &str) -> u64 {
        self.properties.get(name).copied().unwrap_or(0)
    }

    /// A partition's number stands in its location where the function would.
    fn address(&self) -> String {
        let (domain, location) = (self.get("domain"), self.get("location_id"));
        format!("{domain:04x}:{:02x}:{:02x}.0", location >> 8 & 0xff, location >> 3 & 0x1f)
    }
}

pub fn read(sysfs: &Path, visible: &Visible) -> io::Result<ProbeResult> {
    let (nodes, mut found) = (read_nodes(sysfs)?, ProbeResult::default());
    for (index, node) in (0..).zip(&nodes) {
        let (address, model) = (node.address(), pci::model(pci::AMD, node.get("device_id") as u16));
        let is_alike = |other: &&Node| other.address() == address;
        let (parts, earlier) = (
            nodes.iter().filter(is_alike).count(),
            nodes[..index as usize].iter().filter(is_alike),
        );
        let whole = match node.get("unique_id") {
            0 => format!("{}{address}", Device::BY_ADDRESS),
            id => format!("GPU-{id:016x}"),
        };
        // Partitions share a `unique_id`.
        let uuid = if parts > 1 { format!("{whole}/{}", node.get("location_id")) } else { whole };
        let partition = (parts > 1).then(|| format!("partition {}/{parts}", earlier.count() + 1));
        found.addresses.push(address.clone());
        found.numbering.push((index, uuid.clone()));
        let minor = Some(node.get("drm_render_minor") as u32).filter(|minor| *minor > 0);
        let numbers = Vec::from_iter(minor.map(DeviceNumber::render_node));
        found.device_numbers.add(Vendor::Amd, &uuid, numbers);

        if INTEGRATED.contains(&node.get("gfx_target_version")) {
            found.notes.push(format!(
                "AMD card {index} ({model}) is left out, since it is the processor's own"
            ));
        } else if !visible.has(index, &uuid) {
            found.notes.push(format!("AMD card {index} ({model}) is left out, since ROCR_VISIBLE_DEVICES does not name it"));
        } else {
            let reading = read_activity(sysfs, node, parts == 1);
            found.readings.extend(reading.map(|reading| (uuid.clone(), reading)));
            let gpu = Device::gpu(Vendor::Amd, &format!("AMD {model}"), node.memory, uuid, index);
            let gpu_memory_gb =
                gpu.gpu_memory_gb.or_else(|| size_by_name(&model).filter(|_| parts == 1));
            found.devices.push(Device {
                pci_address: Some(address),
                partition,
                gpu_memory_gb,
                ..gpu
            });
        }
    }
    Ok(found)
}

/// `None` if the kernel says nothing of what the node is doing. It gives the load and the memory only of a whole card.
fn read_activity(sysfs: &Path, node: &Node, is_whole: bool) -> Option<Reading> {
    let card = sysfs.join(format!("class/drm/renderD{}/device", node.get("drm_render_minor")));
    let of_card = |name: &str| read_number(&card.join(name)).filter(|_| is_whole);
    let load = of_card("gpu_busy_percent").map(|load| load.min(100) as u8);
    let used_memory = of_card("mem_info_vram_used").map(|bytes| Mebibytes(bytes >> 20));
    let processes = node.gpu_id.and_then(|gpu_id| read_processes(sysfs, gpu_id));
    (load.is_some() || used_memory.is_some() || processes.is_some()).then(|| Reading {
        load,
        used_memory,
        processes: processes.unwrap_or_default(),
    })
}

fn read_processes(sysfs: &Path, gpu_id: u64) -> Option<Vec<CardProcess>> {
    let read = |folder: fs::DirEntry| {
        let pid = folder.file_name().to_str()?.parse().ok()?;
        let bytes = read_number(&folder.path().join(format!("vram_{gpu_id}")))?;
        let memory = Some(Mebibytes(bytes >> 20)).filter(|it| *it >= LEAST_MEMORY_OF_A_USER)?;
        let program = fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default();
        let mut process = CardProcess::new(pid, &program, memory, false)?;
        process.identify();
        Some(process)
    };
    Some(fs::read_dir(sysfs.join("class/kfd/kfd/proc")).ok()?.flatten().filter_map(read).collect())
}

fn read_number(file: &Path) -> Option<u64> {
    fs::read_to_string(file).ok()?.trim().parse().ok()
}

/// The GPUs among them, in the order in which ROCm counts.
fn read_nodes(sysfs: &Path) -> io::Result<Vec<Node>> {
    let folder = sysfs.join("class/kfd/kfd/topology/nodes");
    let mut numbers: Vec<u32> = match fs::read_dir(&folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        entries => {
            entries?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect()
        }
    };
    numbers.sort();
    let mut nodes = Vec::new();
    for node in numbers.into_iter().map(|number| folder.join(number.to_string())) {
        let properties = match read_properties(&node) {
            // A container is refused the nodes that it was not given, and ROCm does not count them.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => continue,
            properties => properties?,
        };
        let bytes = read_properties(&node.join("mem_banks/0"))
            .ok()
            .and_then(|bank| bank.get("size_in_bytes").copied());
        let memory = bytes.filter(|&bytes| bytes > 0).map(|bytes| Mebibytes(bytes >> 20));
        let gpu_id = read_number(&node.join("gpu_id"));
        nodes.extend(
            Some(Node { gpu_id, properties, memory }).filter(|node| node.get("simd_count") > 0),
        );
    }
    Ok(nodes)
}

fn read_properties(folder: &Path) -> io::Result<HashMap<String, u64>> {
    let text = fs::read_to_string(folder.join("properties"))?;
    let pairs = text.lines().filter_map(|line| line.split_once(' '));
    Ok(pairs.filter_map(|(name, value)| Some((name.into(), value.trim().parse().ok()?))).collect())
}
