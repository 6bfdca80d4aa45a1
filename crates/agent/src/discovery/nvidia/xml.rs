//! Reads the output of `nvidia-smi -q -x`.

use accelbus_protocol::gpu::Generation;
use itertools::Itertools;
use serde::Deserialize;

use super::{
    super::{CardProcess, Reading, pci},
    Gpu, Instance,
    health::{self, Health},
    memory, uuid,
};

pub const ROOT: &str = "<nvidia_smi_log";

#[derive(Deserialize)]
struct Log {
    #[serde(default)]
    gpu: Vec<Card>,
}

/// Drivers differ in what they leave out.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Card {
    #[serde(rename = "@id")]
    address: String,
    product_name: String,
    product_architecture: String,
    uuid: String,
    minor_number: String,
    pci: Pci,
    fb_memory_usage: Memory,
    mig_mode: MigMode,
    mig_devices: MigDevices,
    processes: Processes,
    utilization: Utilization,
    gpu_recovery_action: String,
    gpu_reset_status: health::ResetStatus,
    ecc_errors: health::EccErrors,
    remapped_rows: health::RemappedRows,
    retired_pages: health::RetiredPages,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Utilization {
    gpu_util: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Pci {
    /// The device and then the vendor: `0x20B210DE`.
    pci_device_id: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Memory {
    total: String,
    used: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct MigMode {
    current_mig: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct MigDevices {
    mig_device: Vec<MigDevice>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct MigDevice {
    index: u32,
    gpu_instance_id: String,
    compute_instance_id: String,
    fb_memory_usage: Memory,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Processes {
    process_info: Vec<Process>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Process {
    /// `C` computes, `G` draws, and `C+G` does both.
    #[serde(rename = "type")]
    kind: String,
    gpu_instance_id: String,
    pid: String,
    process_name: String,
    used_memory: String,
}

impl Process {
    fn computing(&self) -> Option<CardProcess> {
        let used = memory(&self.used_memory).ok().flatten().unwrap_or_default();
        let pid = self.pid.trim().parse().unwrap_or_default();
        CardProcess::new(pid, &self.process_name, used, self.kind.contains('G'))
            .filter(|_| self.kind.contains('C'))
    }
}

pub(super) fn parse(text: &str) -> Result<Vec<Gpu>, String> {
    // The driver prints its warnings ahead of the document.
    let start = text.find(ROOT).ok_or("it has no <nvidia_smi_log> element")?;
    let log: Log = quick_xml::de::from_str(&text[start..]).map_err(|error| error.to_string())?;
    log.gpu.into_iter().map(gpu).collect()
}

fn gpu(card: Card) -> Result<Gpu, String> {
    let processes = || card.processes.process_info.iter();
    let instance = |mig: &MigDevice| -> Result<_, String> {
        Ok(Instance {
            index: mig.index,
            ids: Some((mig.gpu_instance_id.trim().into(), mig.compute_instance_id.trim().into())),
            memory: memory(&mig.fb_memory_usage.total)?,
            used_memory: memory(&mig.fb_memory_usage.used).ok().flatten(),
            processes: processes()
                .filter(|process| process.gpu_instance_id.trim() == mig.gpu_instance_id.trim())
                .filter_map(Process::computing)
                .collect(),
            ..Default::default()
        })
    };
    let id = u32::from_str_radix(card.pci.pci_device_id.trim().trim_start_matches("0x"), 16);
    let name = match (card.product_name.trim(), id) {
        // So a driver calls a card that is newer than itself.
        ("" | "Graphics Device" | "NVIDIA Graphics Device", Ok(id)) => {
            format!("NVIDIA {}", pci::model(id as u16, (id >> 16) as u16))
        }
        (name, _) => name.into(),
    };
    let health = Health {
        recovery_action: &card.gpu_recovery_action,
        reset: &card.gpu_reset_status,
        ecc: &card.ecc_errors,
        rows: &card.remapped_rows,
        pages: &card.retired_pages,
    };
    let is_in_mig_mode = card.mig_mode.current_mig.trim().eq_ignore_ascii_case("enabled");
    Ok(Gpu {
        name,
        generation: Generation::named(&card.product_architecture),
        minor: card.minor_number.trim().parse().ok(),
        fault: health.fault(is_in_mig_mode),
        uuid: uuid(&card.uuid),
        address: Some(pci::address(&card.address)?),
        memory: memory(&card.fb_memory_usage.total)?,
        is_in_mig_mode,
        instances: card.mig_devices.mig_device.iter().map(instance).try_collect()?,
        reading: Reading {
            used_memory: memory(&card.fb_memory_usage.used).ok().flatten(),
            load: card.utilization.gpu_util.trim().trim_end_matches('%').trim().parse().ok(),
            processes: processes().filter_map(Process::computing).collect(),
        },
        ..Default::default()
    })
}
