//! Discovery as it repeats, against a scripted `nvidia-smi`.

use std::{fs, os::unix::fs::PermissionsExt};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::lab::{Lab, signal, until};

/// Each file in `cards` is one card's element. One named `broken` or `hung` spoils the whole query,
/// and `mismatch` every query. With `mending`, that ends just after the first card has been asked.
const SMI: &str = r#"#!/bin/sh
cd "$(dirname "$0")/../cards"
if [ -e ../mismatch ]; then
    [ -e ../mending ] && [ "$4" = 0000:01:00.0 ] && rm ../mismatch
    echo Driver/library version mismatch && exit 18
fi
case "$*" in
-L) cat ../list ;;
*-i*) cat "$4" > /dev/null && echo "<nvidia_smi_log>$(cat "$4")</nvidia_smi_log>" ;;
*)
    [ -e ../hung ] && echo $$ >> ../hung && exec sleep 1000
    [ -e ../broken ] && echo "Unable to determine the device handle: GPU is lost" && exit 255
    echo "<nvidia_smi_log>$(cat ./*)</nvidia_smi_log>" ;;
esac"#;

fn address(slot: u32) -> String {
    format!("0000:0{slot}:00.0")
}

fn plug(lab: &Lab, slot: u32, rest: &str) {
    let card = format!(
        "<gpu id=\"{}\"><product_name>NVIDIA A100-SXM4-40GB</product_name><uuid>GPU-{slot}</uuid>\
         <fb_memory_usage><total>40960 MiB</total></fb_memory_usage>{rest}</gpu>",
        address(slot)
    );
    fs::create_dir_all(lab.path("cards")).unwrap();
    fs::rename(lab.write("card", card), lab.path("cards").join(address(slot))).unwrap();
}

async fn with_two_cards() -> Lab {
    let lab = Lab::new();
    fs::set_permissions(lab.write("bin/nvidia-smi", SMI), fs::Permissions::from_mode(0o755))
        .unwrap();
    lab.write("sys/empty", "");
    [1, 2].into_iter().for_each(|slot| plug(&lab, slot, ""));
    lab.up("--sysfs sys --discover-every 50ms").await;
    lab
}

async fn until_the_records_are(lab: &Lab, expected: &[&str]) {
    let brief =
        |card: &Value| format!("{} {}", card["device_uuid"], card["status"]).replace('"', "");
    let admin = lab.admin().await;
    until(&format!("the records are {expected:?}"), async || {
        admin.records(json!({})).await.iter().map(brief).eq(expected.iter().copied())
    })
    .await
}

#[tokio::test]
async fn a_card_that_is_added_or_repartitioned_shows_up_and_edits_survive() {
    let lab = with_two_cards().await;
    lab.ok("accelerator update 1 --name 'the loud one'").await;

    plug(&lab, 0, "");
    until_the_records_are(&lab, &["GPU-1 available", "GPU-2 available", "GPU-0 available"]).await;
    let moved = lab.json("accelerator get 1").await;
    assert_eq!((&moved["name"], &moved["index"]), (&json!("the loud one"), &json!(1)));

    lab.write("list", "GPU 2: NVIDIA A100 (UUID: GPU-2)\n  MIG 1g.5gb Device 0: (UUID: MIG-a)\n");
    let instance = "<mig_device><index>0</index><gpu_instance_id>9</gpu_instance_id></mig_device>";
    plug(
        &lab,
        2,
        &format!(
            "<mig_mode><current_mig>Enabled</current_mig></mig_mode><mig_devices>{instance}</mig_devices>"
        ),
    );
    until_the_records_are(
        &lab,
        &["GPU-1 available", "GPU-2 missing", "GPU-0 available", "MIG-a available"],
    )
    .await;
    assert_eq!(lab.ok("run --gpu ..8GB -- printenv CUDA_VISIBLE_DEVICES").await, "MIG-a\n");
    assert_eq!(lab.ok("run --gpu 2 -- printenv CUDA_VISIBLE_DEVICES").await, "0,1\n");
}

#[tokio::test]
async fn a_lost_card_is_missing_gets_no_work_and_its_job_is_told() {
    let lab = with_two_cards().await;
    let admin = lab.admin().await;
    let mut news = admin.listen("admin.job.2.degraded").await;
    let mut run =
        lab.spawn("run --gpu 1 -- sh -c 'echo begun; until [ -e go ]; do sleep 0.02; done'");
    run.says("begun").await;

    lab.write("broken", "");
    fs::remove_file(lab.path("cards").join(address(1))).unwrap();

    until_the_records_are(&lab, &["GPU-1 missing", "GPU-2 available"]).await;
    assert_eq!(news.next().await["data"]["accelerators"][0]["missing"], true);
    run.says("accelbus: job 2: its A100 (GPU-1) has gone missing").await;
    lab.write("go", "");
    run.ended().await.succeeded();
    assert_eq!(lab.ok("run --gpu 1 -- printenv CUDA_VISIBLE_DEVICES").await, "GPU-2\n");
    assert_eq!(lab.json("gpus").await[0]["state"], "missing");
}

#[tokio::test]
async fn while_the_probe_fails_or_hangs_the_cards_are_faulty_and_other_jobs_go_on() {
    let lab = with_two_cards().await;

    lab.write("mismatch", "");
    until_the_records_are(&lab, &["GPU-1 faulty", "GPU-2 faulty"]).await;
    assert!(lab.json("hosts").await[0]["discovery_error"].to_string().contains("version mismatch"));

    lab.write("hung", "");
    lab.write("mending", "");
    let hung = lab.pid_in("hung").await;
    assert_eq!(lab.ok("run -- echo without a card").await, "without a card\n");

    fs::remove_file(lab.path("hung")).unwrap();
    signal(hung, Signal::KILL);
    until_the_records_are(&lab, &["GPU-1 available", "GPU-2 available"]).await;
    assert_eq!(lab.ok("run --gpu 2 -- printenv CUDA_VISIBLE_DEVICES").await, "0,1\n");
}

#[tokio::test]
async fn an_fpga_on_the_bus_is_found_and_given_out_and_a_gpu_without_a_driver_is_not() {
    let lab = Lab::new();
    for (slot, values) in
        [(1, ["0x120000", "0x10ee", "0x5004"]), (2, ["0x030200", "0x10de", "0x20b2"])]
    {
        for (name, value) in ["class", "vendor", "device"].into_iter().zip(values) {
            lab.write(&format!("sys/bus/pci/devices/{}/{name}", address(slot)), value);
        }
    }
    lab.write("none.xml", "<nvidia_smi_log/>");
    lab.up("--sysfs sys --gpus-from none.xml").await;

    until_the_records_are(&lab, &["PCI-0000:01:00.0 available", "PCI-0000:02:00.0 no_driver"])
        .await;
    lab.ok("accelerator update 1 --acc-capability AES").await;
    assert!(
        lab.ok("run --accelerator FPGA:AES -- printenv ACCELBUS_ACCELERATORS_JSON")
            .await
            .contains(&address(1))
    );
    lab.admin().await.waits_because(lab.submit("--gpu A100 -- true").await, "never_fits").await;
}

#[tokio::test]
async fn a_second_agent_on_the_machine_does_not_offer_the_same_cards() {
    let lab = with_two_cards().await;

    let mut second = lab.start("agent --name gpu-2 --sysfs sys").await;

    second.says("another agent on this machine offers it").await;
    let cards = lab.json("gpus").await;
    let hosts: Vec<_> = cards.as_array().unwrap().iter().map(|card| &card["host"]).collect();
    assert_eq!(hosts, ["gpu-1", "gpu-1"]);
}
