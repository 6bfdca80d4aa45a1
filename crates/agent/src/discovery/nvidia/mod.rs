//! NVIDIA cards, from `nvidia-smi` or from its saved output.

#[cfg(any(test, feature = "checks"))]
pub mod checks;
mod formats;
mod health;
mod links;
mod mig;
#[cfg(test)]
mod properties;
mod smi;
mod xml;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use accelbus_protocol::{
    amount::Mebibytes,
    gpu::{Capability, Generation, Vendor},
    hardware::Device,
    phrase::quoted,
};
use mig::Instance;
pub use smi::Smi;

use super::{CardFault, DeviceNumber, ProbeResult, Reading, Visible, pci, size_by_name};

/// A card as one of the outputs describes it. Each leaves something out.
#[derive(Debug, Default)]
struct Gpu {
    name: String,
    uuid: Option<String>,
    address: Option<String>,
    /// Where the output numbers its cards.
    index: Option<u32>,
    memory: Option<Mebibytes>,
    capability: Option<Capability>,
    generation: Option<&'static Generation>,
    /// The number of its device file, which need not be its index.
    minor: Option<u32>,
    fault: Option<CardFault>,
    is_in_mig_mode: bool,
    instances: Vec<Instance>,
    reading: Reading,
}

/// `addresses` are those of the cards that there may be.
pub(super) async fn probe(
    smi: &mut Smi,
    mut addresses: Vec<String>,
    visible: &Visible,
    before: &ProbeResult,
) -> Result<ProbeResult, String> {
    let failed = |cause| format!("nvidia-smi failed: {cause}");
    let whole = match smi.query(&["-q", "-x"]).await.transpose() {
        None => return Ok(ProbeResult::default()),
        Some(answer) => answer.and_then(|answer| xml::parse(&answer)),
    };
    addresses.sort_by_key(|address| pci::order(address));
    let is_partial = whole.is_err();
    let mut gpus = match whole {
        Ok(gpus) => gpus,
        Err(cause) => one_by_one(smi, &addresses).await.ok_or_else(|| failed(cause))?,
    };
    if gpus.iter().any(|gpu| !gpu.instances.is_empty()) {
        // Nothing else lists the instances' UUIDs. It prints the other cards even if one is lost.
        let list = smi.query_leniently(&["-L"]).await.map_err(failed)?;
        join(&mut gpus, formats::parse_list(&list).map_err(failed)?);
    }
    let capabilities = capabilities(smi, &gpus, before).await;
    for gpu in &mut gpus {
        gpu.capability = gpu.uuid.as_ref().and_then(|uuid| capabilities.get(uuid)).copied();
    }
    let mut found = findings(gpus, visible).map_err(failed)?;
    found.capabilities = capabilities;
    if is_partial {
        let lost = addresses.iter().position(|address| !found.addresses.contains(address));
        (found.first_lost_index, found.addresses) = (lost.map(|index| index as u32), addresses);
    }
    let mut readings = std::mem::take(&mut found.readings);
    let identify = move || {
        readings.values_mut().flat_map(|it| &mut it.processes).for_each(|it| it.identify());
        readings
    };
    found.readings = tokio::task::spawn_blocking(identify).await.expect("it does not panic");
    // Links change only with the cards. Where they cannot be told, cards are picked without them.
    found.linked = match found.numbering.len() {
        _ if found.numbering == before.numbering => before.linked.clone(),
        ..2 => Vec::new(),
        _ => links::groups(&smi.query_leniently(&["topo", "-m"]).await.unwrap_or_default()),
    };
    Ok(found)
}

/// The XML has no compute capability, so the driver is asked whenever there is a new card. One before
/// version 510 does not know the question.
async fn capabilities(
    smi: &mut Smi,
    gpus: &[Gpu],
    before: &ProbeResult,
) -> BTreeMap<String, Capability> {
    let is_known = |uuid: &String| before.numbering.iter().any(|(_, known)| known == uuid);
    if gpus.iter().flat_map(|gpu| &gpu.uuid).all(is_known) {
        return before.capabilities.clone();
    }
    let query = ["--query-gpu=uuid,compute_cap", "--format=csv,noheader"];
    let answer = smi.query_leniently(&query).await.unwrap_or_default();
    let rows = answer.lines().filter_map(|line| line.split_once(','));
    rows.filter_map(|(own, capability)| Some((uuid(own)?, capability.trim().parse().ok()?)))
        .collect()
}

/// One lost card can fail the whole query while the others still answer. `None` unless that is so.
/// Each card keeps its place among `addresses` as its index.
async fn one_by_one(smi: &mut Smi, addresses: &[String]) -> Option<Vec<Gpu>> {
    let mut cards: Vec<_> = addresses.iter().map(|address| (address, None)).collect();
    // A driver that recovers halfway must not cost the cards asked before then, so ask those again.
    for _ in 0..2 {
        for (address, known) in cards.iter_mut().filter(|(_, known)| known.is_none()) {
            if smi.has_hung() {
                return None;
            }
            let answer = smi.query(&["-q", "-x", "-i", address]).await.ok().flatten();
            *known = answer.and_then(|answer| xml::parse(&answer).ok());
        }
        if cards.iter().all(|(_, known)| known.is_none()) {
            return None;
        }
    }
    let mut gpus = Vec::new();
    cards.into_iter().filter_map(|(_, known)| known).for_each(|more| join(&mut gpus, more));
    for gpu in &mut gpus {
        let place = addresses.iter().position(|address| Some(address) == gpu.address.as_ref());
        gpu.index = place.map(|place| place as u32);
    }
    Some(gpus).filter(|gpus| !gpus.is_empty() && !smi.has_hung())
}

pub(super) async fn read_files(
    paths: &[PathBuf],
    visible: &Visible,
) -> Result<ProbeResult, String> {
    let mut gpus = Vec::new();
    for path in paths {
        let shown = path.display();
        let bytes =
            tokio::fs::read(path).await.map_err(|error| format!("cannot read {shown}: {error}"))?;
        let read = formats::parse_any(&bytes);
        join(
            &mut gpus,
            read.map_err(|cause| format!("{shown} is not the output of nvidia-smi: {cause}"))?,
        );
    }
    // The processes in a saved file ended long ago.
    Ok(ProbeResult { readings: Default::default(), ..findings(gpus, visible)? })
}

/// Adds what another output says of the same cards, and its other cards.
fn join(gpus: &mut Vec<Gpu>, more: Vec<Gpu>) {
    let earlier = gpus.len();
    for other in more {
        let same =
            gpus[..earlier].iter_mut().find(|gpu| gpu.uuid.is_some() && gpu.uuid == other.uuid);
        let Some(gpu) = same else {
            gpus.push(other);
            continue;
        };
        gpu.address = gpu.address.take().or(other.address);
        gpu.index = gpu.index.or(other.index);
        gpu.memory = gpu.memory.or(other.memory);
        gpu.capability = gpu.capability.or(other.capability);
        gpu.generation = gpu.generation.or(other.generation);
        gpu.minor = gpu.minor.or(other.minor);
        gpu.fault = gpu.fault.take().or(other.fault);
        gpu.is_in_mig_mode |= other.is_in_mig_mode;
        mig::join(&mut gpu.instances, other.instances);
    }
}

fn findings(mut gpus: Vec<Gpu>, visible: &Visible) -> Result<ProbeResult, String> {
    // Neither the order of a document nor the device minors need be PCI order.
    gpus.sort_by_key(|gpu| (gpu.address.as_deref().map(pci::order), gpu.index));
    let (mut found, mut seen) = (ProbeResult::default(), BTreeSet::new());
    let mut check_unique = |uuid: &String| match seen.insert(uuid.clone()) {
        true => Ok(()),
        false => Err(format!("two cards have the UUID {uuid}")),
    };
    for (place, gpu) in (0..).zip(gpus) {
        let index = gpu.index.unwrap_or(place);
        let name =
            Some(gpu.name.as_str()).filter(|name| !name.is_empty()).unwrap_or("Graphics Device");
        let by_address = gpu.address.as_ref().map(|at| format!("{}{at}", Device::BY_ADDRESS));
        let uuid =
            gpu.uuid.clone().or(by_address).ok_or("a card has neither a UUID nor an address")?;
        check_unique(&uuid)?;
        found.addresses.extend(gpu.address.clone());
        found.numbering.push((index, uuid.clone()));
        let number = gpu.minor.and_then(DeviceNumber::nvidia);
        found.device_numbers.add(Vendor::Nvidia, &uuid, Vec::from_iter(number));

        let card = Device::gpu(Vendor::Nvidia, name, gpu.memory, uuid.clone(), index);
        let card = Device {
            pci_address: gpu.address,
            gpu_memory_gb: card.gpu_memory_gb.or_else(|| size_by_name(name)),
            compute_capability: (gpu.capability.or(card.compute_capability))
                .or(gpu.generation.map(|generation| generation.least_capability)),
            ..card
        };
        let parts = match gpu.is_in_mig_mode {
            true => mig::devices(&card, &gpu.instances),
            false => vec![(card, gpu.reading)],
        };
        if gpu.is_in_mig_mode {
            parts.iter().flat_map(|(part, _)| &part.device_uuid).try_for_each(&mut check_unique)?;
            mig::add_device_numbers(&mut found.device_numbers, &uuid, number, &gpu.instances);
        }
        let offered = parts.iter().filter(|(part, _)| {
            let names = [&uuid].into_iter().chain(&part.device_uuid);
            names.into_iter().any(|uuid| visible.has(index, uuid))
        });
        let left_out = match (parts.len(), offered.clone().count()) {
            (0, _) => Some("it is in MIG mode and no instance of it is listed"),
            (_, 0) => Some("CUDA_VISIBLE_DEVICES does not name it"),
            _ => None,
        };
        found.notes.extend(
            left_out.map(|cause| format!("card {index} ({name}) is left out, since {cause}")),
        );
        for (part, reading) in offered {
            found.readings.extend(part.device_uuid.clone().map(|uuid| (uuid, reading.clone())));
            found.faults.extend(part.device_uuid.clone().zip(gpu.fault.clone()));
            found.devices.push(part.clone());
        }
    }
    Ok(found)
}

/// Drivers write `N/A` or `[N/A]` for what they do not know.
fn memory(total: &str) -> Result<Option<Mebibytes>, String> {
    if !total.contains(|c: char| c.is_ascii_digit()) {
        return Ok(None);
    }
    let mib = total.trim().trim_end_matches("MiB").trim().parse().map(|mib| Some(Mebibytes(mib)));
    mib.map_err(|_| format!("a card's memory, {}, is not in whole MiB", quoted(total)))
}

fn uuid(text: &str) -> Option<String> {
    Some(text.trim().to_owned()).filter(|uuid| uuid.starts_with("GPU-") || uuid.starts_with("MIG-"))
}
