//! `accelbus discover`

use accelbus_deployment::{agent_flags::CardFlags, home};
use accelbus_protocol::hardware::Sighting;

use crate::print::{Format, or_dash, warn};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    cards: CardFlags,
    #[command(flatten)]
    format: Format,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let host = home::machine().or_else(|_| "localhost".parse())?;
    let found = args.cards.discovery(&host).search().await;
    warn(&found.notes);
    for Sighting { device, fault, .. } in &found.devices {
        let name = device.device_uuid.as_ref().unwrap_or(&device.name);
        warn(&Vec::from_iter(fault.iter().map(|fault| format!("{name} is faulty: {fault}"))));
    }
    if found.failures.is_empty() || !found.devices.is_empty() {
        let header = ["TYPE", "INDEX", "MODEL", "MEMORY", "STATUS", "PCI", "UUID"];
        let none = "No accelerator can be used here. An agent would run jobs that need none.";
        args.format.list(&found.devices, none, header, |Sighting { device, status, .. }| {
            [
                device.device_type.clone(),
                or_dash(device.index),
                device.label(),
                or_dash(device.advertised_memory()),
                status.to_string(),
                or_dash(device.pci_address.as_ref()),
                or_dash(device.device_uuid.as_ref()),
            ]
        })?;
    }
    found.error().map_or(Ok(()), |error| Err(anyhow::anyhow!(error)))
}
