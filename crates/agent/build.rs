//! Writes the names of PCI vendors and devices as one text, for `discovery/pci.rs`.
//!
//! Linked as they are, the tables of the `pci-ids` crate take 4 MB of the binary, and hold most of the pointers that
//! the loader must relocate at each start.

use std::{env, error::Error, fmt::Write, fs, path::Path};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    let mut names = String::from("\n");
    for vendor in pci_ids::Vendors::iter() {
        writeln!(names, "{:04x} {}", vendor.id(), vendor.name())?;
        for device in vendor.devices() {
            writeln!(names, "{:04x}:{:04x} {}", vendor.id(), device.id(), device.name())?;
        }
    }
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("pci-names.txt"), names)?)
}
