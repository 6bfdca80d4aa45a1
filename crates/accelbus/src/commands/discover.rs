//! `accelbus discover`

use accelbus_protocol::hardware::Device;

use crate::{
    exit::{DONE, Status},
    home,
    local::agent::CardFlags,
    print::{self, Format, note, or_dash, plain},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    cards: CardFlags,
    #[command(flatten)]
    format: Format,
}

pub async fn run(args: Args) -> Status {
    let host = home::machine().or_else(|_| "localhost".parse())?;
    let found = args.cards.discovery(&host).search().await?;
    found.notes.iter().for_each(|text| note!("warning: {}", plain(text)));
    let row = |card: &Device| {
        [
            card.index.to_string(),
            card.label(),
            or_dash(card.advertised_memory()),
            or_dash(card.compute_capability),
            or_dash(card.pci_address.as_ref()),
            card.device_uuid.clone(),
        ]
    };
    match (args.format.json, found.devices.is_empty()) {
        (true, _) => print::json(&found.devices)?,
        (_, true) => {
            note!("No NVIDIA card can be used here. An agent would run jobs that need none.")
        }
        (_, false) => {
            let header = ["GPU", "MODEL", "MEMORY", "CAPABILITY", "PCI", "UUID"].map(String::from);
            print::table([header].into_iter().chain(found.devices.iter().map(row)))?;
        }
    }
    Ok(DONE)
}
