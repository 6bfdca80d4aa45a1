//! What a job has used of its cards.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::{Value, json};

use super::{completed, ended};
use crate::lab::{Lab, UNTIL_GO, until};

/// Has `nvidia-smi` show one T4 with this load, and with these processes and their MiB.
pub fn show_card(lab: &Lab, load: u8, processes: &[(i32, u32)]) {
    let used: u32 = processes.iter().map(|(_, mib)| mib).sum();
    let process = |(pid, mib): &(i32, u32)| {
        format!(
            "<process_info><pid>{pid}</pid><type>C</type><process_name>python</process_name><used_memory>{mib} MiB</used_memory></process_info>"
        )
    };
    let processes: String = processes.iter().map(process).collect();
    let xml = format!(
        "<?xml version=\"1.0\" ?>\n<nvidia_smi_log><gpu id=\"00000000:10:00.0\"><product_name>Tesla T4</product_name>\
         <uuid>GPU-aaaaaaaa-0000-4000-8000-000000000000</uuid>\
         <fb_memory_usage><total>15360 MiB</total><used>{used} MiB</used></fb_memory_usage>\
         <utilization><gpu_util>{load} %</gpu_util></utilization><processes>{processes}</processes></gpu></nvidia_smi_log>"
    );
    let xml = lab.write("cards.xml", xml);
    if !lab.path("bin/nvidia-smi").exists() {
        let script = format!("#!/bin/sh\n[ \"$1\" = -q ] && exec cat {}", xml.display());
        fs::set_permissions(lab.write("bin/nvidia-smi", script), fs::Permissions::from_mode(0o755))
            .unwrap();
    }
}

async fn history(lab: &Lab, id: u64) -> Value {
    lab.admin().await.call("tracker.usage.history", json!({"id": id})).await["attempts"][0].clone()
}

/// Waits until the job's history has this many points of this much GPU memory.
async fn until_sampled(lab: &Lab, id: u64, mib: u32, count: usize) {
    until("the card has been read", async || {
        let history = history(lab, id).await;
        let points = history["gpu_memory_mib"].as_array().into_iter().flatten();
        points.filter(|point| point[1] == f64::from(mib)).count() >= count
    })
    .await
}

#[tokio::test]
async fn a_jobs_peak_and_history_outlast_a_restart_of_its_agent_and_say_what_would_have_been_enough()
 {
    let lab = Lab::new();
    show_card(&lab, 0, &[]);
    lab.up("--without agent").await;
    let agent = lab.start("agent --name gpu-1 --discover-every 100ms").await;
    let script = format!(
        "$ACCELBUS_BIN progress 1/2 loss 0.5; $ACCELBUS_BIN progress 2/2 loss=0.25; echo $$ > pid; {UNTIL_GO}"
    );
    lab.submit(&format!("--gpu 1 --cpus 1 --memory 8G -- sh -c '{script}'")).await;
    let pid = lab.pid_in("pid").await;
    show_card(&lab, 40, &[(pid, 3000)]);
    until_sampled(&lab, 2, 3000, 1).await;
    assert!(lab.ok("show 2").await.contains("peak GPU memory  2.9 GB"));
    agent.kill().await;
    show_card(&lab, 40, &[(pid, 1000)]);
    lab.start("agent --name gpu-1 --discover-every 100ms").await;
    until_sampled(&lab, 2, 1000, 5).await;
    lab.write("go", "");

    let usage = ended(&lab, 2).await["usage"].take();

    assert_eq!(
        json!([usage["gpu_memory_peak_mib"], usage["gpu_memory_held_mib"]]),
        json!([3000, 15360])
    );
    let load = usage["gpu_load_mean_percent"].as_f64().unwrap();
    assert!((1.0..=40.0).contains(&load), "{usage}");
    let loss = history(&lab, 2).await["numbers"][0].take();
    assert_eq!(
        json!([loss["name"], loss["points"][0][1], loss["points"][1][1]]),
        json!(["loss", 0.5, 0.25])
    );
    let shown = lab.ok("show 2").await;
    for part in
        ["peak RAM", "--gpu-slice 4G would have been enough", "--memory 1G would have been enough"]
    {
        assert!(shown.contains(part), "{shown}");
    }
    let row = lab.json("usage --by month").await[0].take();
    let hours = |name: &str| row[name].as_f64().unwrap();
    assert!((hours("used_gpu_hours") / hours("gpu_hours") - load / 100.0).abs() < 0.01, "{row}");
    assert_eq!(
        (hours("core_hours"), row["month"].as_str().unwrap().len()),
        (hours("gpu_hours"), 7)
    );
}

#[tokio::test]
async fn a_job_that_takes_most_of_its_card_at_once_is_not_told_that_it_needs_it() {
    let lab = Lab::new();
    show_card(&lab, 0, &[]);
    lab.up("--discover-every 100ms").await;
    lab.submit(&format!("--gpu 1 -- sh -c 'echo $$ > pid; {UNTIL_GO}'")).await;
    show_card(&lab, 5, &[(lab.pid_in("pid").await, 11_520)]);
    until_sampled(&lab, 2, 11_520, 4).await;
    lab.write("go", "");
    ended(&lab, 2).await;

    let shown = lab.ok("show 2").await;

    assert!(
        shown.contains("JAX, TensorFlow and vLLM take most of a card") && !shown.contains("enough"),
        "{shown}"
    );
}

#[tokio::test]
async fn an_amd_card_is_read_from_sysfs_and_a_job_that_leaves_it_idle_is_flagged() {
    let lab = Lab::new();
    let node = "sys/class/kfd/kfd/topology/nodes/1";
    let properties =
        "simd_count 1216\ndevice_id 29857\nlocation_id 1280\nunique_id 7\ndrm_render_minor 128\n";
    lab.write(&format!("{node}/properties"), properties);
    lab.write(&format!("{node}/gpu_id"), "4242\n");
    lab.write(
        &format!("{node}/mem_banks/0/properties"),
        format!("size_in_bytes {}\n", 192_u64 << 30),
    );
    lab.write("sys/class/drm/renderD128/device/gpu_busy_percent", "90\n");
    lab.write("sys/class/drm/renderD128/device/mem_info_vram_used", "0\n");
    lab.up("--sysfs sys --discover-every 100ms").await;
    lab.ok("project update admin --idle-after 1s").await;
    lab.submit(&format!("--gpu amd -- sh -c 'echo $$ > pid; {UNTIL_GO}'")).await;
    let pid = lab.pid_in("pid").await;

    lab.write(&format!("sys/class/kfd/kfd/proc/{pid}/vram_4242"), format!("{}\n", 5_u64 << 30));
    until_sampled(&lab, 2, 5120, 1).await;
    assert_eq!(lab.json("show 2").await["idle_since"], json!(null));
    lab.write("sys/class/drm/renderD128/device/gpu_busy_percent", "0\n");

    until("it is idle", async || lab.json("show 2").await["idle_since"].is_string()).await;
    lab.write("go", "");
    assert_eq!(ended(&lab, 2).await["usage"]["gpu_memory_peak_mib"], 5120);
}

#[tokio::test]
async fn a_job_without_cards_counts_its_cores_and_its_wait_and_cards_that_are_never_read_do_not_look_idle()
 {
    let lab = Lab::with("--simulate-gpus T4").await;
    lab.submit("--gpu 1 -- sleep 1").await;
    let waited = completed(&lab, "--gpu 1 -- true").await;
    completed(&lab, "--cpus 2 -- sleep 0.5").await;

    let rows = lab.json("usage --by model").await;

    let seconds = |row: usize, name: &str| rows[row][name].as_f64().unwrap() * 3600.0;
    assert_eq!(
        json!([rows[0]["model"], rows[1]["model"], waited["usage"]["gpu_memory_peak_mib"]]),
        json!(["T4", "none", null])
    );
    assert!(seconds(0, "waiting_hours") > 0.0 && seconds(1, "core_hours") >= 0.99, "{rows}");
    assert_eq!((seconds(0, "measured_gpu_hours"), seconds(1, "gpu_hours")), (0.0, 0.0));
    let csv = lab.ok("usage --by model --csv").await;
    assert!(csv.lines().nth(1).unwrap().contains(r#","","","#), "{csv}");
}
