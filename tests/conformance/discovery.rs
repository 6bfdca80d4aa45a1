//! `accelbus discover` on every saved report and tree, against the facts in `expected.json`.

use std::{collections::BTreeSet, fs, path::Path};

use serde_json::{Value, json};

use crate::{
    lab::{Lab, outside_data},
    placement::twelve_jobs_share_four_cards,
};

#[tokio::test]
#[ignore = "needs the outside data"]
async fn a_real_hosts_four_k80s_are_shared_in_pci_order() {
    let file = outside_data("discovery/nvidia-xml/pai-nvidia_smi_out_of_order.xml");
    twelve_jobs_share_four_cards(&file).await;
}

#[tokio::test]
#[ignore = "needs the outside data"]
async fn discovery_agrees_with_the_facts_in_every_file() {
    let root = outside_data("discovery");
    let expected: Value =
        serde_json::from_slice(&fs::read(root.join("expected.json")).unwrap()).unwrap();
    let folders =
        fs::read_dir(&root).unwrap().flatten().filter_map(|kind| fs::read_dir(kind.path()).ok());
    let mut paths: BTreeSet<_> = folders.flatten().map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| !path.starts_with(root.join("newer")));
    assert_eq!(paths.len(), expected.as_object().unwrap().len());

    for path in &paths {
        let name = path.strip_prefix(&root).unwrap().to_str().unwrap();
        let (lab, facts) = (Lab::new(), &expected[name]);
        lab.write("none.xml", "<nvidia_smi_log/>");
        let found = match name.split('/').next().unwrap() {
            "amd-kfd" => check_kfd(&lab, path, facts).await,
            "lspci" => check_bus(&lab, path, facts).await,
            _ => check_nvidia(&lab, path, facts).await,
        };
        println!("{name}: {found}");
    }
    println!("discovery: all {} agree", paths.len());
}

#[tokio::test]
#[ignore = "needs the outside data"]
async fn each_of_the_drivers_names_is_a_known_model_and_newer_reports_are_read() {
    let lab = Lab::new();
    let names =
        fs::read_to_string(outside_data("discovery/newer/nvidia-driver-names.txt")).unwrap();
    let mut unknown = Vec::new();
    for name in names.lines() {
        let card = format!(
            "<gpu id=\"0000:01:00.0\"><product_name>{name}</product_name><uuid>GPU-0</uuid></gpu>"
        );
        lab.write("card.xml", format!("<nvidia_smi_log>{card}</nvidia_smi_log>"));
        let card = discover(&lab, "--gpus-from card.xml").await.remove(0);
        println!("{name}: {} {}", card["product_id"], card["compute_capability"]);
        unknown.extend(card["compute_capability"].is_null().then_some(name));
    }
    assert_eq!((names.lines().count(), unknown), (220, vec![]));

    for (file, facts) in [
        ("pro-6000-maxq-blackwell", json!(["RTXPRO6000", 96, "12.0", "available"])),
        ("rtx-4000-sff-ada", json!(["RTX4000-Ada", 20, "8.9", "available"])),
    ] {
        let path = outside_data(&format!("discovery/newer/telegraf-{file}-v13.xml"));
        let card = discover(&lab, &format!("--gpus-from '{}'", path.display())).await.remove(0);
        let fields = ["product_id", "gpu_memory_gb", "compute_capability", "status"];
        assert_eq!(json!(fields.map(|field| &card[field])), facts);
    }
}

async fn discover(lab: &Lab, flags: &str) -> Vec<Value> {
    lab.json(&format!("discover {flags}")).await.as_array().unwrap().clone()
}

fn each(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

async fn check_nvidia(lab: &Lab, path: &Path, facts: &Value) -> usize {
    let found = discover(lab, &format!("--gpus-from '{}'", path.display())).await;
    let mut gpus = each(&facts["gpus"]).to_vec();
    gpus.sort_by_key(|gpu| gpu["bus_id"].to_string());
    let mut expected = Vec::new();
    for gpu in &gpus {
        let address = gpu["bus_id"].as_str().map(|id| id[4..].to_lowercase());
        for instance in each(&gpu["mig_devices"]) {
            let by_ids = format!(
                "MIG-{}/{}/{}",
                gpu["uuid"].as_str().unwrap(),
                instance["gi"],
                instance["ci"]
            );
            let uuid = instance["uuid"].as_str().unwrap_or(&by_ids);
            expected.push((&gpu["name"], json!([uuid, address, instance["memory_total_mib"]])));
        }
        if each(&gpu["mig_devices"]).is_empty() && gpu["mig_mode"] != "Enabled" {
            expected.push((&gpu["name"], json!([gpu["uuid"], address, gpu["memory_total_mib"]])));
        }
    }
    assert_eq!(found.len(), expected.len(), "{path:?}");
    for (device, (name, facts)) in found.iter().zip(expected) {
        assert_eq!(
            json!([device["device_uuid"], device["pci_address"], device["memory_mib"]]),
            facts
        );
        assert!(device["name"].as_str().unwrap().starts_with(name.as_str().unwrap()), "{device}");
    }
    if let [Value::Object(gpu)] = gpus.as_slice()
        && let Some(capability) = gpu.get("compute_cap")
    {
        // A table does not list instances, so it is read beside the same host's list.
        let list =
            path.with_extension("txt").to_string_lossy().replace("nvidia-csv", "nvidia-list");
        let both =
            discover(lab, &format!("--gpus-from '{}' --gpus-from '{list}'", path.display())).await;
        assert_eq!(both.len(), fs::read_to_string(list).unwrap().matches("MIG-").count().max(1));
        assert!(both.iter().all(|device| device["compute_capability"] == *capability));
    }
    found.len()
}

async fn check_kfd(lab: &Lab, topology: &Path, facts: &Value) -> usize {
    fs::create_dir_all(lab.path("sys/class/kfd/kfd")).unwrap();
    std::os::unix::fs::symlink(topology, lab.path("sys/class/kfd/kfd/topology")).unwrap();
    let found = discover(lab, "--gpus-from none.xml --sysfs sys").await;

    let uuids: BTreeSet<_> = found.iter().map(|device| device["device_uuid"].to_string()).collect();
    assert_eq!((found.len(), uuids.len()), (each(&facts["gpus"]).len(), found.len()));
    for (index, (device, gpu)) in found.iter().zip(each(&facts["gpus"])).enumerate() {
        let id: u64 = gpu["unique_id"].as_str().unwrap().parse().unwrap();
        assert!(device["device_uuid"].as_str().unwrap().starts_with(&format!("GPU-{id:016x}")));
        assert_eq!(
            (&device["index"], &device["memory_mib"]),
            (&json!(index), &gpu["memory_total_mib"])
        );
        assert!(device["product_id"].as_str().unwrap().contains("MI"), "{device}");
    }
    found.len()
}

/// Builds the tree that the kernel would show for the output of `lspci -nn`.
async fn check_bus(lab: &Lab, listing: &Path, facts: &Value) -> usize {
    let text = fs::read_to_string(listing).unwrap();
    for line in text.lines() {
        let address = line.split(' ').next().unwrap();
        let address = format!("{}{address}", if address.len() < 12 { "0000:" } else { "" });
        let class = line.split_once("]: ").unwrap().0.rsplit('[').next().unwrap();
        let (vendor, device) = line.rsplit('[').next().unwrap()[..9].split_once(':').unwrap();
        for (name, value) in
            [("class", &*format!("{class}00")), ("vendor", vendor), ("device", device)]
        {
            lab.write(&format!("sys/bus/pci/devices/{address}/{name}"), format!("0x{value}\n"));
        }
    }
    let found = discover(lab, "--gpus-from none.xml --sysfs sys").await;

    assert_eq!(text.matches("[10de:").count(), facts["nvidia_functions"]);
    assert_eq!(found.len(), facts["gpu_count"]);
    assert!(
        found
            .iter()
            .all(|device| device["vendor_id"] == "NVIDIA" && device["device_type"] == "GPU")
    );
    found.len()
}
