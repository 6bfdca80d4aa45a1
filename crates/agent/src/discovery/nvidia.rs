//! Reads the output of `nvidia-smi -q -x`.

use std::collections::HashSet;

use accelbus_protocol::{amount::Mebibytes, gpu::Vendor, hardware::Device, phrase::quoted};
use serde::Deserialize;

use super::Found;

#[derive(Deserialize)]
struct Log {
    #[serde(default, rename = "gpu")]
    gpus: Vec<Gpu>,
}

/// Drivers differ in what they leave out, and write `N/A` for what they do not know.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Gpu {
    #[serde(rename = "@id")]
    pci_address: String,
    product_name: String,
    uuid: String,
    fb_memory_usage: Memory,
    mig_mode: MigMode,
    processes: Processes,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Memory {
    total: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct MigMode {
    current_mig: String,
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
}

/// `visible` is the agent's own `CUDA_VISIBLE_DEVICES`, which limits the cards that it offers.
pub fn parse(text: &str, visible: Option<&str>) -> Result<Found, String> {
    // The driver prints its warnings ahead of the document.
    let start = text.find("<nvidia_smi_log").ok_or("it has no <nvidia_smi_log> element")?;
    let log: Log = quick_xml::de::from_str(&text[start..]).map_err(|error| error.to_string())?;
    let mut gpus = log
        .gpus
        .into_iter()
        .map(|gpu| Ok((pci_order(&gpu.pci_address)?, gpu)))
        .collect::<Result<Vec<_>, String>>()?;
    // Neither the order of the document nor the device minors need be PCI order.
    gpus.sort_by(|(a, _), (b, _)| a.cmp(b));

    let (mut devices, mut found, mut seen) = (Vec::new(), Found::default(), HashSet::new());
    for (index, (_, gpu)) in (0..).zip(gpus) {
        let (name, address) = (gpu.product_name.trim(), gpu.pci_address.trim());
        let uuid = match gpu.uuid.trim() {
            uuid if uuid.starts_with("GPU-") => uuid.to_owned(),
            _ => format!("PCI-{address}"),
        };
        if !seen.insert(uuid.clone()) {
            return Err(format!("two cards have the UUID {uuid}"));
        }
        let names_it = |token: &str| {
            token.parse() == Ok(index) || (token.len() > 4 && uuid.starts_with(token))
        };
        if visible.is_some_and(|visible| !visible.split(',').map(str::trim).any(names_it)) {
            found.notes.push(format!(
                "card {index} ({name}) is left out, since CUDA_VISIBLE_DEVICES does not name it"
            ));
            continue;
        }
        if gpu.mig_mode.current_mig.trim().eq_ignore_ascii_case("enabled") {
            found.notes.push(format!("card {index} ({name}) is left out, since it is in MIG mode and cannot be used whole"));
            continue;
        }
        if gpu.processes.process_info.iter().any(|process| process.kind.contains('C')) {
            found.in_use.push(uuid.clone());
        }
        let name = if name.is_empty() { "Graphics Device" } else { name };
        let device =
            Device::gpu(Vendor::Nvidia, name, memory(&gpu.fb_memory_usage.total)?, uuid, index);
        devices.push(Device { pci_address: Some(address.into()), ..device });
    }
    Ok(Found { devices: devices.into(), ..found })
}

/// `00000000:2D:00.0` as domain, bus, device and function.
fn pci_order(address: &str) -> Result<Vec<u32>, String> {
    let parts = address.trim().split([':', '.']).map(|part| u32::from_str_radix(part, 16));
    parts
        .collect::<Result<_, _>>()
        .map_err(|_| format!("a card's id, {}, is no PCI address", quoted(address)))
}

fn memory(total: &str) -> Result<Option<Mebibytes>, String> {
    if !total.contains(|c: char| c.is_ascii_digit()) {
        return Ok(None);
    }
    let mib = total.trim().strip_suffix("MiB").and_then(|mib| mib.trim().parse().ok());
    mib.map(|mib| Some(Mebibytes(mib)))
        .ok_or_else(|| format!("a card's memory, {}, is not in whole MiB", quoted(total)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gpu(address: &str, uuid: &str, total: &str, rest: &str) -> String {
        format!(
            "<gpu id=\"{address}\"><product_name>Tesla T4</product_name><uuid>{uuid}</uuid>\
             <fb_memory_usage><total>{total}</total></fb_memory_usage>{rest}</gpu>"
        )
    }

    fn document() -> String {
        let computing = "<processes><process_info><type>C</type></process_info></processes>";
        let drawing = "<processes><process_info><type>G</type></process_info></processes>";
        let gpus = [
            gpu("00000001:01:00.0", "GPU-dddd", "15360 MiB", computing),
            gpu("00000000:AF:00.0", "GPU-cccc", "[N/A]", drawing),
            gpu(
                "00000000:3b:00.0",
                "GPU-bbbb",
                "15360 MiB",
                "<mig_mode><current_mig>Enabled</current_mig></mig_mode>",
            ),
            gpu("00000000:1A:00.0", "N/A", "15360 MiB", "<processes>N/A</processes>"),
        ];
        format!(
            "\u{feff}WARNING: infoROM is corrupted\r\n<nvidia_smi_log>{}</nvidia_smi_log>\r\n$ ",
            gpus.join("\r\n")
        )
    }

    fn cards(visible: Option<&str>) -> Vec<(u32, String, Option<u32>)> {
        let found = parse(&document(), visible).unwrap();
        found
            .devices
            .iter()
            .map(|card| (card.index, card.device_uuid.clone(), card.gpu_memory_gb))
            .collect()
    }

    #[test]
    fn cards_are_numbered_in_pci_order_and_one_in_mig_mode_is_left_out() {
        let expected = [
            (0, "PCI-00000000:1A:00.0".into(), Some(16)),
            (2, "GPU-cccc".into(), None),
            (3, "GPU-dddd".into(), Some(16)),
        ];
        assert_eq!(cards(None), expected);
        let found = parse(&document(), None).unwrap();
        assert_eq!(found.in_use, ["GPU-dddd"]);
        assert!(found.notes[0].contains("card 1 (Tesla T4) is left out, since it is in MIG mode"));
    }

    #[test]
    fn an_agent_offers_only_the_cards_that_it_may_see_under_their_true_indices() {
        assert_eq!(cards(Some("3, GPU-cc")), cards(None)[1..]);
        assert_eq!(cards(Some("")), []);
    }

    #[test]
    fn what_is_not_a_whole_report_is_an_error_and_not_an_empty_machine() {
        let whole = document();
        let half = &whole[..whole.find("<gpu id=\"00000000:3b").unwrap()];
        for text in [
            "",
            "No devices were found",
            "<html></html>",
            half,
            &whole.replace("15360 MiB", "15,360 MiB"),
        ] {
            assert!(parse(text, None).is_err(), "{text}");
        }
    }
}
