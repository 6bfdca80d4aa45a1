//! What holds for anything that `nvidia-smi` or the kernel's log may hold. The property tests and the fuzzer both call this.

use std::collections::HashSet;

use accelbus_protocol::hardware::Device;
use serde_json::json;

use super::{ProbeResult, Visible, findings, formats, join, links, pci};
use crate::discovery::kernel_log::{Message, parse};

pub(super) fn found(outputs: &[&[u8]]) -> Result<ProbeResult, String> {
    let mut gpus = Vec::new();
    for output in outputs {
        join(&mut gpus, formats::parse_any(output)?);
    }
    findings(gpus, &Visible::default())
}

/// Panics if it does not hold. A form feed parts several outputs about the same cards.
pub fn discovery(bytes: &[u8]) {
    for line in String::from_utf8_lossy(bytes).lines() {
        if let Some(Message::Fatal { slot, .. } | Message::Contained { slot, .. }) = parse(line) {
            assert_eq!(pci::address(&format!("{slot}.0")), Ok(format!("{slot}.0")));
        }
    }

    let groups = links::groups(&String::from_utf8_lossy(bytes));
    let linked: HashSet<_> = groups.iter().flatten().collect();
    assert_eq!(linked.len(), groups.iter().flatten().count(), "a card is in two groups");

    let outputs: Vec<_> = bytes.split(|&byte| byte == 0x0c).collect();
    let Ok(ProbeResult { devices, .. }) = found(&outputs) else { return };
    let mut uuids = HashSet::new();
    for device in &devices {
        // Otherwise the inventory refuses the whole report.
        let uuid = device.device_uuid.as_ref().expect("it has a UUID");
        assert!(uuids.insert(uuid), "two devices are {uuid}");
        assert!(device.is_gpu() && !device.name.is_empty() && device.index.is_some());
        if let Some(address) = &device.pci_address {
            assert_eq!(pci::address(address).as_ref(), Ok(address));
        }
        assert_eq!(serde_json::from_value::<Device>(json!(device)).ok().as_ref(), Some(device));
    }
}
