//! How a job is shown its own cards, and no others.

use std::{collections::BTreeSet, path::Path};

use accelbus_protocol::{
    gpu::{VISIBILITY_VARIABLES, Vendor},
    hardware::Device,
};
use itertools::Itertools;

use super::Environment;
use crate::{
    discovery::{DeviceNumbers, Found},
    system::engine::Engine,
};

const NVIDIA_CONTROL_FILES: [&str; 3] =
    ["/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools"];

/// Whole cards are given as indices where those can be trusted, because some programs parse them as integers.
/// Behind a fence, a driver numbers the cards that the job can open from 0.
pub fn set_visibility(env: &mut Environment, gpus: &[&Device], found: &Found, is_fenced: bool) {
    env.retain(|name, _| !VISIBILITY_VARIABLES.contains(&name.as_str()));
    let numbers = &found.device_numbers;
    let names = |vendor: Vendor| {
        let mut cards: Vec<_> = gpus.iter().filter(|card| card.vendor_id == vendor.id()).collect();
        cards.sort_by_key(|card| card.index);
        let is_mig = cards.iter().any(|card| card.is_mig());
        if is_fenced && !is_mig && cards.iter().all(|card| numbers.isolates(card)) {
            return first_numbers(cards.len());
        }
        // A driver does not count a card that is lost, or that the fence has closed.
        let is_partly_fenced = is_fenced && numbers.knows_any_of(vendor);
        let follows_a_lost_card = |card: &&&Device| {
            vendor == Vendor::Nvidia
                && found.first_lost_index.is_some_and(|lost| card.index > Some(lost))
        };
        let by_uuid = is_mig || is_partly_fenced || cards.iter().any(follows_a_lost_card);
        cards.iter().filter_map(|card| name(card, by_uuid)).join(",")
    };
    let (nvidia, amd) = (names(Vendor::Nvidia), names(Vendor::Amd));
    // On AMD the CUDA variable would index into what ROCR's leaves.
    if amd.is_empty() || !nvidia.is_empty() {
        env.insert("CUDA_VISIBLE_DEVICES".into(), nvidia);
        env.insert("CUDA_DEVICE_ORDER".into(), "PCI_BUS_ID".into());
    }
    // Only there, since some programs refuse to see the variables of both vendors.
    if found
        .devices
        .iter()
        .any(|it| it.device.vendor_id == Vendor::Amd.id() && it.device.index.is_some())
    {
        // Ray refuses ROCR's variable without HIP's, which indexes into what that leaves.
        let count = gpus.iter().filter(|card| card.vendor_id == Vendor::Amd.id()).count();
        env.insert("HIP_VISIBLE_DEVICES".into(), first_numbers(count));
        env.insert("ROCR_VISIBLE_DEVICES".into(), amd);
    }
}

/// "0,1,2"
fn first_numbers(count: usize) -> String {
    (0..count).join(",")
}

/// For a container: gives the engine's options that put the cards in it, and mends `env`, since inside
/// they are the only ones.
pub fn confine(
    env: &mut Environment,
    gpus: &[&Device],
    numbers: &DeviceNumbers,
    engine: &Engine,
) -> Vec<String> {
    let real = |vendor: Vendor| {
        gpus.iter().filter(move |card| card.vendor_id == vendor.id() && !card.simulated)
    };
    let mut options = Vec::new();
    let own: BTreeSet<_> = gpus.iter().flat_map(|card| numbers.of(card)).collect();
    if !engine.is_rootless {
        let rules =
            own.iter().map(|it| format!("--device-cgroup-rule=c {}:{} rw", it.major, it.minor));
        options.extend(rules);
    }
    let mut files: Vec<_> = own.iter().map(|number| number.path()).collect();

    let nvidia: Vec<_> = real(Vendor::Nvidia).filter_map(|card| name(card, true)).collect();
    // An image may ask for all cards in this variable, and NVIDIA's runtime would give them.
    env.insert(
        "NVIDIA_VISIBLE_DEVICES".into(),
        if nvidia.is_empty() { "void".into() } else { nvidia.join(",") },
    );
    if !nvidia.is_empty() {
        env.insert("CUDA_VISIBLE_DEVICES".into(), first_numbers(nvidia.len()));
        // NVIDIA's toolkit adds the driver's libraries. It fails where cards have device files and no driver.
        let has_driver = own.is_empty() || Path::new(NVIDIA_CONTROL_FILES[0]).exists();
        match (has_driver, engine.is_podman) {
            (false, _) => {}
            (true, true) => {
                options.extend(nvidia.iter().map(|card| format!("--device=nvidia.com/gpu={card}")))
            }
            (true, false) => options.push(format!("--gpus=\"device={}\"", nvidia.join(","))),
        }
        // systemd takes back at its next reload whatever only the toolkit's hook has given.
        files.extend(NVIDIA_CONTROL_FILES.map(String::from));
    }

    let amd: Vec<_> = real(Vendor::Amd).collect();
    if !amd.is_empty() {
        files.push("/dev/kfd".into());
        match amd.iter().all(|card| !numbers.of(card).is_empty()) {
            true => _ = env.insert("ROCR_VISIBLE_DEVICES".into(), first_numbers(amd.len())),
            false => files.push("/dev/dri".into()),
        }
    }
    files.retain(|file| Path::new(file).exists());
    options.extend(files.iter().map(|file| format!("--device={file}")));
    options
}

/// The card's UUID, if that is wanted and its driver has given it one, and otherwise its index.
fn name(card: &Device, by_uuid: bool) -> Option<String> {
    let uuid = card.device_uuid.clone().filter(|uuid| !uuid.starts_with(Device::BY_ADDRESS));
    uuid.filter(|_| by_uuid).or(card.index.map(|index| index.to_string()))
}

#[cfg(test)]
mod tests {
    use accelbus_protocol::hardware::Sighting;

    use super::*;
    use crate::discovery::DeviceNumber;

    /// The host has the cards 0 to 3, and the device numbers of those below `numbered` are known.
    fn visibility(
        vendor: Vendor,
        indices: &[u32],
        first_lost_index: Option<u32>,
        numbered: u32,
    ) -> String {
        let card = |&index| Device::gpu(vendor, "X", None, format!("GPU-{index}"), index);
        let cards: Vec<_> = indices.iter().map(card).collect();
        let mut env =
            VISIBILITY_VARIABLES.iter().map(|name| (name.to_string(), "7".into())).collect();
        let devices = vec![Sighting::available(card(&0))];
        let mut found = Found { devices, first_lost_index, ..Default::default() };
        for index in 0..4 {
            let number = match vendor {
                Vendor::Amd => Some(DeviceNumber::render_node(128 + index)),
                _ => DeviceNumber::nvidia(index),
            };
            let numbers = Vec::from_iter(number.filter(|_| index < numbered));
            found.device_numbers.add(vendor, &format!("GPU-{index}"), numbers);
        }
        set_visibility(&mut env, &cards.iter().collect::<Vec<_>>(), &found, true);
        env.into_iter().map(|(name, value)| format!("{name}={value} ")).collect()
    }

    #[test]
    fn a_job_sees_its_own_cards_as_its_driver_numbers_them_whatever_it_inherited() {
        let cuda = |cards| format!("CUDA_DEVICE_ORDER=PCI_BUS_ID CUDA_VISIBLE_DEVICES={cards} ");
        let rocm = |hip, rocr| format!("HIP_VISIBLE_DEVICES={hip} ROCR_VISIBLE_DEVICES={rocr} ");
        assert_eq!(visibility(Vendor::Nvidia, &[3, 1], None, 0), cuda("1,3"));
        assert_eq!(visibility(Vendor::Nvidia, &[1], Some(2), 0), cuda("1"));
        assert_eq!(visibility(Vendor::Nvidia, &[1, 3], Some(2), 0), cuda("GPU-1,GPU-3"));
        assert_eq!(visibility(Vendor::Nvidia, &[1, 3], Some(2), 4), cuda("0,1"));
        assert_eq!(visibility(Vendor::Nvidia, &[3], None, 2), cuda("GPU-3"));
        assert_eq!(visibility(Vendor::Nvidia, &[], None, 4), cuda(""));
        assert_eq!(visibility(Vendor::Amd, &[2], Some(0), 0), rocm("0", "2"));
        assert_eq!(visibility(Vendor::Amd, &[2, 3], None, 4), rocm("0,1", "0,1"));
        assert_eq!(visibility(Vendor::Amd, &[], None, 0), cuda("") + &rocm("", ""));
    }

    #[test]
    fn a_container_gets_its_own_cards_by_uuid_and_counts_them_from_zero() {
        let confined = |indices: &[u32], is_podman| {
            let card =
                |&index| Device::gpu(Vendor::Nvidia, "X", None, format!("GPU-{index}"), index);
            let cards: Vec<_> = indices.iter().map(card).collect();
            let engine = serde_json::json!({"program": "", "is_podman": is_podman, "is_rootless": false, "env": {}});
            let mut env = Environment::from([("NVIDIA_VISIBLE_DEVICES".into(), "all".into())]);
            let options = confine(
                &mut env,
                &cards.iter().collect::<Vec<_>>(),
                &DeviceNumbers::default(),
                &serde_json::from_value(engine).unwrap(),
            );
            options.into_iter().chain(env.into_values()).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(confined(&[3, 5], false), r#"--gpus="device=GPU-3,GPU-5" 0,1 GPU-3,GPU-5"#);
        assert_eq!(confined(&[3], true), "--device=nvidia.com/gpu=GPU-3 0 GPU-3");
        assert_eq!(confined(&[], false), "void");
    }
}
