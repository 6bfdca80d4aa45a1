//! The outputs of `nvidia-smi -L` and `nvidia-smi --query-gpu`, and telling the three apart.

use accelbus_input::sheet::Sheet;
use accelbus_protocol::{Error, phrase::quoted};

use super::{super::pci, Gpu, Instance, memory, uuid, xml};

pub(super) fn parse_any(bytes: &[u8]) -> Result<Vec<Gpu>, String> {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    if text.contains(xml::ROOT) {
        xml::parse(&text)
    } else if text.contains("(UUID:") {
        parse_list(&text)
    } else {
        let hint = "save that of `nvidia-smi -q -x`";
        parse_table(bytes).map_err(|error| format!("{error}; {hint}"))
    }
}

/// `GPU 0: NAME (UUID: GPU-...)`, and under it `MIG 1g.10gb Device 0: (UUID: MIG-...)`.
pub(super) fn parse_list(text: &str) -> Result<Vec<Gpu>, String> {
    let mut gpus: Vec<Gpu> = Vec::new();
    let lines = text.split(['\n', '\r']).map(str::trim);
    for line in lines.filter(|line| line.starts_with("GPU ") || line.starts_with("MIG ")) {
        let mut read = || {
            let (head, rest) = line.split_once(':')?;
            let (name, own) = rest.strip_suffix(')')?.rsplit_once("(UUID:")?;
            let words: Vec<_> = head.split_whitespace().collect();
            let (index, uuid) = (words.last()?.parse().ok()?, uuid(own));
            if words[0] == "GPU" {
                gpus.push(Gpu {
                    name: name.trim().into(),
                    uuid,
                    index: Some(index),
                    ..Default::default()
                });
            } else {
                let (gpu, profile) = (gpus.last_mut()?, Some(words[1].into()));
                gpu.is_in_mig_mode = true;
                gpu.instances.push(Instance { index, uuid, profile, ..Default::default() });
            }
            Some(())
        };
        read().ok_or_else(|| format!("cannot read the line {}", quoted(line)))?;
    }
    if gpus.is_empty() { Err("it lists no card".into()) } else { Ok(gpus) }
}

fn parse_table(bytes: &[u8]) -> Result<Vec<Gpu>, Error> {
    let mut sheet = Sheet::open(bytes, &["name", "uuid"])?;
    let names = [
        "name",
        "uuid",
        "pci.bus_id",
        "index",
        "memory.total [MiB]",
        "compute_cap",
        "mig.mode.current",
    ];
    let columns = names.iter().map(|name| sheet.column(name)).collect::<Result<Vec<_>, _>>()?;
    let mut gpus = Vec::new();
    while let Some(row) = sheet.next_row()? {
        let on_its_line = |cause| Error::invalid(format!("on line {}, {cause}", row.line));
        if row.is_short() {
            return Err(on_its_line("cells are missing".into()));
        }
        let [name, own, address, index, total, capability, mig] =
            std::array::from_fn(|at| row.text(columns[at]));
        let address = Some(address).filter(|address| address.contains(':'));
        gpus.push(Gpu {
            name: name.into(),
            uuid: uuid(own),
            address: address.map(pci::address).transpose().map_err(on_its_line)?,
            index: index.parse().ok(),
            memory: memory(total).map_err(on_its_line)?,
            capability: capability.parse().ok(),
            is_in_mig_mode: mig.eq_ignore_ascii_case("enabled"),
            ..Default::default()
        });
    }
    if gpus.is_empty() { Err(Error::invalid("it lists no card")) } else { Ok(gpus) }
}
