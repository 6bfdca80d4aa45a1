//! Accelerators as the PCI bus shows them, by class and vendor.

use std::{collections::HashSet, fs, io, path::Path};

use accelbus_protocol::{
    gpu::Vendor,
    hardware::{AcceleratorStatus, Device, Sighting},
    phrase::quoted,
};

const NVIDIA: u16 = 0x10de;
pub const AMD: u16 = 0x1002;
const INTEL: u16 = 0x8086;
const XILINX: u16 = 0x10ee;
const ALTERA: u16 = 0x1172;
const HABANA: u16 = 0x1da3;

const NETWORK: u16 = 0x02;
const DISPLAY: u16 = 0x03;
const BRIDGE: u16 = 0x06;
const CO_PROCESSOR: u16 = 0x0b40;
const ACCELERATOR: u16 = 0x1200;

const INTEL_FPGAS: [u16; 6] = [0x09c4, 0x0b2b, 0x0b30, 0xbcbd, 0xbcc0, 0xbcce];
const QATS: [u16; 11] =
    [0x0434, 0x0435, 0x18a0, 0x18ee, 0x19e2, 0x37c8, 0x4940, 0x4942, 0x4944, 0x4946, 0x6f54];

/// One function of a device on the bus.
#[derive(Clone, Debug)]
pub struct Function {
    pub address: String,
    /// The class and the subclass.
    class: u16,
    vendor: u16,
    device: u16,
    /// The name of the driver that is bound to it.
    pub driver: Option<String>,
    pub numa_node: Option<u32>,
}

/// As the kernel writes it, from any spelling: `00000000:2D:00.0` is `0000:2d:00.0`.
pub fn address(text: &str) -> Result<String, String> {
    let parts = text.trim().split([':', '.']).map(|part| u32::from_str_radix(part, 16));
    match parts.collect::<Result<Vec<_>, _>>().as_deref() {
        Ok([domain, bus, device, function]) => {
            Ok(format!("{domain:04x}:{bus:02x}:{device:02x}.{function:x}"))
        }
        Ok([bus, device, function]) => Ok(format!("0000:{bus:02x}:{device:02x}.{function:x}")),
        _ => Err(format!("{} is no PCI address", quoted(text))),
    }
}

/// Sorts addresses into PCI order. A domain may have more than four digits.
pub fn order(address: &str) -> (usize, String) {
    (address.len(), address.into())
}

/// The physical functions, in order. A machine may have no PCI bus.
pub fn read(sysfs: &Path) -> io::Result<Vec<Function>> {
    let folders = match fs::read_dir(sysfs.join("bus/pci/devices")) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        folders => folders?,
    };
    let mut functions = Vec::new();
    for folder in folders {
        let folder = folder?.path();
        match read_function(&folder) {
            // It was unplugged just now.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(io::Error::other(format!("{}: {error}", folder.display()))),
            Ok(function) => functions.extend(function),
        }
    }
    functions.sort_by_key(|function| order(&function.address));
    Ok(functions)
}

fn read_function(folder: &Path) -> io::Result<Option<Function>> {
    let has = |name| folder.join(name).symlink_metadata().is_ok();
    let number = |name| {
        let text = fs::read_to_string(folder.join(name))?;
        u32::from_str_radix(text.trim().trim_start_matches("0x"), 16).map_err(io::Error::other)
    };
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    let function = Function {
        address: address(&name).map_err(io::Error::other)?,
        class: (number("class")? >> 8) as u16,
        vendor: number("vendor")? as u16,
        device: number("device")? as u16,
        driver: has("driver").then(|| {
            let link = fs::read_link(folder.join("driver")).unwrap_or_default();
            link.file_name().unwrap_or_default().to_string_lossy().into()
        }),
        // It is -1 where there is only one.
        numa_node: fs::read_to_string(folder.join("numa_node"))
            .ok()
            .and_then(|it| it.trim().parse().ok()),
    };
    Ok(Some(function).filter(|_| !has("physfn")))
}

/// One for each card, however many functions it has.
pub fn accelerators(bus: &[Function]) -> impl Iterator<Item = Sighting> {
    let mut slots = HashSet::new();
    let found = bus.iter().filter_map(|function| Some((function, function.accelerator()?)));
    found.filter(move |(function, _)| slots.insert(function.slot())).map(|(_, sighting)| sighting)
}

impl Function {
    fn slot(&self) -> &str {
        self.address.split('.').next().unwrap_or_default()
    }

    /// Other vendors' display adapters, such as a server's ASPEED or Matrox, compute nothing.
    fn gpu_vendor(&self) -> Option<Vendor> {
        match (self.vendor, self.class >> 8, self.class) {
            (NVIDIA, DISPLAY, _) => Some(Vendor::Nvidia),
            // An Instinct has the class of an accelerator.
            (AMD, DISPLAY, _) | (AMD, _, ACCELERATOR) => Some(Vendor::Amd),
            // On bus 0 it is the processor's own graphics.
            (INTEL, DISPLAY, _) if !self.address.starts_with("0000:00:") => Some(Vendor::Intel),
            _ => None,
        }
    }

    pub fn is_gpu_of(&self, vendor: Vendor) -> bool {
        self.gpu_vendor() == Some(vendor)
    }

    fn accelerator(&self) -> Option<Sighting> {
        let uuid = format!("{}{}", Device::BY_ADDRESS, self.address);
        let pci_address = Some(self.address.clone());
        if let Some(vendor) = self.gpu_vendor() {
            let model = model(self.vendor, self.device);
            let gpu = Device::gpu(vendor, &format!("{vendor} {model}"), None, uuid, 0);
            let gpu_memory_gb = super::size_by_name(&model);
            // The other two vendors' cards come from their drivers' own probes.
            let status = match vendor == Vendor::Intel && self.driver.is_some() {
                true => AcceleratorStatus::Available,
                false => AcceleratorStatus::NoDriver,
            };
            return Some(Sighting {
                device: Device { index: None, pci_address, gpu_memory_gb, ..gpu },
                status,
                fault: None,
            });
        }
        let (vendor_id, device_type, acc_type, acc_capability) = match (self.vendor, self.class) {
            (_, class) if [NETWORK, BRIDGE].contains(&(class >> 8)) => return None,
            (XILINX, _) => ("XILINX".into(), "FPGA", "Compute", "XRT"),
            (ALTERA, _) => ("ALTERA".into(), "FPGA", "Compute", "OPAE"),
            (INTEL, _) if INTEL_FPGAS.contains(&self.device) => {
                ("INTEL".into(), "FPGA", "Compute", "OPAE")
            }
            (INTEL, CO_PROCESSOR) if QATS.contains(&self.device) => {
                ("INTEL".into(), "QAT", "Crypto", "AES")
            }
            (HABANA, _) => ("HABANA".into(), "AICHIP", "Compute", "SynapseAI"),
            (vendor, ACCELERATOR) => (vendor_name(vendor), "AICHIP", "Compute", "Generic"),
            _ => return None,
        };
        let model = model(self.vendor, self.device);
        let device = Device {
            name: format!("{vendor_id} {model}"),
            device_type: device_type.into(),
            acc_type: acc_type.into(),
            acc_capability: acc_capability.into(),
            vendor_id,
            product_id: model,
            device_uuid: Some(uuid),
            pci_address,
            ..Default::default()
        };
        Some(Sighting::available(device))
    }
}

/// The name under which it is sold: the list of PCI ids puts that in brackets, after the chip's.
pub fn model(vendor: u16, device: u16) -> String {
    let ids = format!("{vendor:04x}:{device:04x}");
    let Some(name) = listed_name(&ids) else { return ids };
    let sold = name.split_once('[').and_then(|(_, rest)| rest.split([']', '/']).next());
    sold.unwrap_or(name).trim().into()
}

fn vendor_name(vendor: u16) -> String {
    let id = format!("{vendor:04x}");
    let first_word = listed_name(&id).and_then(|name| name.split([' ', ',']).next());
    first_word.map_or(id, str::to_uppercase)
}

/// Looks up `VENDOR` or `VENDOR:DEVICE`, in hexadecimal, in the public list of PCI ids.
fn listed_name(ids: &str) -> Option<&'static str> {
    const NAMES: &str = include_str!(concat!(env!("OUT_DIR"), "/pci-names.txt"));
    NAMES.split_once(&format!("\n{ids} "))?.1.lines().next()
}
