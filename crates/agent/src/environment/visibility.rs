//! How a job is shown its own cards, and no others.

use accelbus_protocol::{
    gpu::{VISIBILITY_VARIABLES, Vendor},
    hardware::Device,
};
use itertools::Itertools;

use super::Environment;
use crate::{discovery::Found, system::engine::Engine};

/// Cards are given as indices where those can be trusted, because some programs parse them as integers.
pub fn set_visibility(env: &mut Environment, gpus: &[&Device], found: &Found) {
    env.retain(|name, _| !VISIBILITY_VARIABLES.contains(&name.as_str()));
    let names = |vendor: Vendor, by_uuid: bool| {
        let cards = gpus.iter().filter(|card| card.vendor_id == vendor.id());
        cards.filter_map(|card| name(card, by_uuid)).join(",")
    };
    let (nvidia, amd) =
        (names(Vendor::Nvidia, found.has_doubtful_indices), names(Vendor::Amd, false));
    // On AMD the CUDA variable would index into what ROCR's leaves.
    if amd.is_empty() || !nvidia.is_empty() {
        env.insert("CUDA_VISIBLE_DEVICES".into(), nvidia);
        env.insert("CUDA_DEVICE_ORDER".into(), "PCI_BUS_ID".into());
    }
    // Only there, since some programs refuse to see both variables.
    if found.all_usable().any(|device| device.vendor_id == Vendor::Amd.id()) {
        env.insert("ROCR_VISIBLE_DEVICES".into(), amd);
    }
}

/// For a container: gives the engine's options that put the cards in it, and mends `env`, since inside
/// they are the only ones.
pub fn confine(env: &mut Environment, gpus: &[&Device], engine: &Engine) -> Vec<String> {
    let real = |vendor: Vendor| {
        gpus.iter().filter(move |card| card.vendor_id == vendor.id() && !card.simulated)
    };
    let mut options = Vec::new();

    let nvidia: Vec<_> = real(Vendor::Nvidia).filter_map(|card| name(card, true)).collect();
    // An image may ask for all cards in this variable, and NVIDIA's runtime would give them.
    env.insert(
        "NVIDIA_VISIBLE_DEVICES".into(),
        if nvidia.is_empty() { "void".into() } else { nvidia.join(",") },
    );
    if !nvidia.is_empty() {
        env.insert("CUDA_VISIBLE_DEVICES".into(), (0..nvidia.len()).join(","));
        match engine.is_podman {
            true => {
                options.extend(nvidia.iter().map(|card| format!("--device=nvidia.com/gpu={card}")))
            }
            false => options.push(format!("--gpus=\"device={}\"", nvidia.join(","))),
        }
    }

    let node = |card: &&Device| {
        let address = card.pci_address.as_ref().filter(|_| card.partition.is_none())?;
        std::fs::canonicalize(format!("/dev/dri/by-path/pci-{address}-render")).ok()
    };
    let amd: Vec<_> = real(Vendor::Amd).map(node).collect();
    if !amd.is_empty() {
        options.push("--device=/dev/kfd".into());
        match amd.into_iter().collect::<Option<Vec<_>>>() {
            Some(nodes) => {
                env.insert("ROCR_VISIBLE_DEVICES".into(), (0..nodes.len()).join(","));
                options.extend(nodes.iter().map(|node| format!("--device={}", node.display())));
            }
            // A partition's node is not known by its address, so only the variable narrows them down.
            None => options.push("--device=/dev/dri".into()),
        }
    }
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

    fn visibility(vendor: Vendor, indices: &[u32], has_doubtful_indices: bool) -> String {
        let card = |&index| Device::gpu(vendor, "X", None, format!("GPU-{index}"), index);
        let cards: Vec<_> = indices.iter().map(card).collect();
        let mut env =
            VISIBILITY_VARIABLES.iter().map(|name| (name.to_string(), "7".into())).collect();
        let devices = vec![Sighting { device: card(&9), status: Default::default() }];
        let found = Found { devices, has_doubtful_indices, ..Default::default() };
        set_visibility(&mut env, &cards.iter().collect::<Vec<_>>(), &found);
        env.into_iter().map(|(name, value)| format!("{name}={value} ")).collect()
    }

    #[test]
    fn a_job_sees_its_own_cards_and_no_others_whatever_it_inherited() {
        let cuda = |cards| format!("CUDA_DEVICE_ORDER=PCI_BUS_ID CUDA_VISIBLE_DEVICES={cards} ");
        assert_eq!(visibility(Vendor::Nvidia, &[1, 3], false), cuda("1,3"));
        assert_eq!(visibility(Vendor::Nvidia, &[1, 3], true), cuda("GPU-1,GPU-3"));
        assert_eq!(visibility(Vendor::Nvidia, &[], false), cuda(""));
        assert_eq!(visibility(Vendor::Amd, &[2], true), "ROCR_VISIBLE_DEVICES=2 ");
        assert_eq!(visibility(Vendor::Amd, &[], false), cuda("") + "ROCR_VISIBLE_DEVICES= ");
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
                &serde_json::from_value(engine).unwrap(),
            );
            options.into_iter().chain(env.into_values()).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(confined(&[3, 5], false), r#"--gpus="device=GPU-3,GPU-5" 0,1 GPU-3,GPU-5"#);
        assert_eq!(confined(&[3], true), "--device=nvidia.com/gpu=GPU-3 0 GPU-3");
        assert_eq!(confined(&[], false), "void");
    }
}
