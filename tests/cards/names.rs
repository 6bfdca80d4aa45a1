//! Cards as their drivers name them, asked for as people do.

use serde_json::json;

use super::{states, until_the_states_are};
use crate::lab::{Lab, Ran};

fn report(cards: &[(&str, &str, &str)]) -> String {
    let cards = cards.iter().enumerate().map(|(index, (name, memory, rest))| {
        format!(
            "<gpu id=\"0000:0{index}:00.0\"><product_name>{name}</product_name><uuid>GPU-{index}</uuid>\
             <fb_memory_usage><total>{memory}</total></fb_memory_usage>{rest}</gpu>"
        )
    });
    format!("<nvidia_smi_log>{}</nvidia_smi_log>", String::from_iter(cards))
}

#[tokio::test]
async fn each_card_answers_to_its_model_its_size_its_generation_and_its_capability() {
    let lab = Lab::new();
    let cards = [
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition", "97887 MiB", ""),
        ("NVIDIA B300 SXM6 AC", "275040 MiB", ""),
        ("NVIDIA RTX 4000 SFF Ada Generation", "20475 MiB", ""),
        ("NVIDIA H200", "143771 MiB", ""),
        ("NVIDIA H100 80GB HBM3", "81559 MiB", ""),
        ("NVIDIA Z9", "8192 MiB", "<product_architecture>Ampere</product_architecture>"),
        ("Tesla V100-PCIE-16GB", "16384 MiB", ""),
    ];
    lab.write("cards.xml", report(&cards));
    lab.up("--gpus-from cards.xml").await;

    for (asked, given) in [
        ("RTXPRO6000", "0"),
        ("B300", "1"),
        ("288GB", "1"),
        ("RTX4000-Ada", "2"),
        ("H200-SXM", "3"),
        ("H100 (80 GB SXM5)", "4"),
        ("hopper:2", "3,4"),
        ("sm100:2", "0,1"),
        ("sm80:6", "0,1,2,3,4,5"),
        ("volta", "6"),
    ] {
        let indices =
            lab.ok(&format!("run --gpu '{asked}' -- printenv ACCELBUS_GPU_INDICES")).await;
        assert_eq!(indices.trim(), given, "{asked}");
    }
}

#[tokio::test]
async fn a_card_that_shares_the_hosts_memory_can_be_asked_for_by_size() {
    let lab = Lab::new();
    lab.write("cards.xml", report(&[("NVIDIA GB10", "N/A", "")]));
    lab.up("--gpus-from cards.xml --memory 120G").await;

    lab.ok("run --gpu 128GB -- true").await;
    lab.ok("run --gpu-slice 10G -- true").await;
}

#[tokio::test]
async fn a_desktops_programs_leave_its_card_free_until_one_of_them_does_real_work() {
    let lab = Lab::new();
    let show = |mib: u32| {
        let process = format!(
            "<processes><process_info><pid>{}</pid><type>C+G</type><process_name>/usr/bin/terminal\
             </process_name><used_memory>{mib} MiB</used_memory></process_info></processes>",
            std::process::id()
        );
        lab.write("cards.xml", report(&[("NVIDIA GeForce RTX 4090", "24564 MiB", &process)]));
    };
    show(51);
    lab.write("sys/empty", "");
    let mut install = lab.program("sh");
    install.args([
        "-ec",
        "mkdir bin; printf '#!/bin/sh\\ncat %s/cards.xml' $PWD > bin/nvidia-smi; chmod +x bin/*",
    ]);
    Ran::of(install).await.succeeded();
    lab.up("--sysfs sys --discover-every 50ms").await;

    lab.ok("run --gpu 1 -- sleep 0.5").await;
    assert_eq!(states(&lab).await, json!(["free"]));

    show(6000);
    until_the_states_are(&lab, &["outside"]).await;
}
