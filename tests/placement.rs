//! Which job gets which card, and why the others wait.

use std::{collections::BTreeSet, path::Path};

use serde_json::json;

use crate::lab::{Lab, in_repository, until};

#[tokio::test]
async fn twelve_jobs_on_four_cards_run_four_at_a_time_and_never_share_one() {
    twelve_jobs_share_four_cards(&in_repository("tests/data/four-t4.xml")).await;
}

pub async fn twelve_jobs_share_four_cards(report: &Path) {
    let lab = Lab::with(&format!("--gpus-from '{}'", report.display())).await;
    let admin = lab.admin().await;
    // The jobs keep the record themselves, so it does not rest on the broker's word.
    let script = "echo start $ACCELBUS_GPU_INDICES $ACCELBUS_JOB_ID >> trace
        until [ -e go ]; do sleep 0.02; done; sleep 0.1
        echo end $ACCELBUS_GPU_INDICES $ACCELBUS_JOB_ID >> trace";
    let mut ids = Vec::new();
    for _ in 0..12 {
        ids.push(admin.shell("1", script).await);
    }
    until("four jobs run", async || lab.lines("trace").len() >= 4).await;
    lab.write("go", "");
    assert_eq!(admin.outcomes(&ids).await, json!({"succeeded": 12}));

    let cards = lab.json("gpus").await;
    let mut cards = cards.as_array().unwrap().clone();
    cards.sort_by_key(|card| card["pci_address"].to_string());
    let (trace, mut busy, mut most) = (lab.lines("trace"), BTreeSet::new(), 0);
    for line in &trace {
        let [what, index, id] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
        let is_in_turn = if what == "start" { busy.insert(index) } else { busy.remove(index) };
        assert!(is_in_turn, "two jobs were on card {index}: {trace:#?}");
        most = most.max(busy.len());
        let job = admin.wait(id.parse().unwrap(), "completed").await;
        let card = &cards[index.parse::<usize>().unwrap()];
        assert_eq!(job["accelerators"][0]["device_uuid"], card["device_uuid"]);
    }
    assert_eq!((trace.len(), most), (24, 4));
}

#[tokio::test]
async fn a_job_that_can_never_fit_is_accepted_with_a_warning_and_holds_up_nobody() {
    let lab = Lab::with("--simulate-gpus T4,A100:80GB").await;
    let cause =
        "no host has a card with 96 GB; the largest card is the simulated A100 on gpu-1 (80 GB)";

    let submitted = lab.cli("submit --gpu 96GB --priority 255 -- true").await;

    assert!(submitted.stderr.contains(&format!("warning: the job will wait: {cause}")));
    assert_eq!(submitted.succeeded(), "2\n");
    assert_eq!(lab.ok("run --gpu 1 -- echo behind").await, "behind\n");
    assert!(lab.ok("why 2").await.contains(cause));
    assert_eq!(lab.json("show 2").await["state"], "queued");
}

#[tokio::test]
async fn a_job_that_fitted_nowhere_runs_when_a_host_for_it_joins() {
    let lab = Lab::with("--simulate-gpus T4").await;
    let admin = lab.admin().await;
    let id = admin.shell("H100:2", "test $CUDA_VISIBLE_DEVICES = 1,2").await;
    admin.waits_because(id, "never_fits").await;

    lab.start("agent --name gpu-2 --simulate-gpus T4,H100:2").await;

    let job = admin.wait(id, "completed").await;
    assert_eq!((&job["outcome"], &job["host"]), (&json!("succeeded"), &json!("gpu-2")));
}

#[tokio::test]
async fn why_and_gpus_name_the_job_that_holds_the_card() {
    let lab = Lab::with("--simulate-gpus H100:2").await;
    let holder = lab.submit("--gpu 1 -- sleep 1000").await;
    lab.admin().await.wait(holder, "running").await;
    lab.submit("--gpu 2 -- true").await;

    let why = "Job 3 waits for 2 cards.\nJob 2 holds the cards on gpu-1.\nIt is first in the queue. \
               Estimated start: unknown, since a job in its way has no time limit and reports no progress.\n\
               It would start now with --gpu 1.\n";
    assert_eq!(lab.ok("why last").await, why);
    assert_eq!(lab.json("why 3").await["blocked_by"], json!([2]));
    let table = lab.ok("gpus").await;
    let rows: Vec<Vec<_>> = table.lines().map(|row| row.split_whitespace().collect()).collect();
    assert_eq!(rows[1][..9], ["gpu-1", "0", "simulated", "H100", "80", "GB", "held", "2", "admin"]);
    assert_eq!(rows[2][6..], ["free", "-", "-", "-", "shared"]);
}

#[tokio::test]
async fn a_machine_without_cards_runs_jobs_within_its_cores_and_ram() {
    let lab = Lab::new();
    lab.write("none.xml", "<nvidia_smi_log></nvidia_smi_log>");
    lab.up("--gpus-from none.xml --cpus 4 --memory 8G").await;
    let admin = lab.admin().await;

    let holder = lab.submit("--cpus 2.5 --memory 6G -- sleep 1000").await;
    admin.wait(holder, "running").await;
    let cores = lab.submit("--cpus 2 -- true").await;
    let memory = lab.submit("--memory 4G -- true").await;

    assert!(admin.waits_because(cores, "busy").await.contains("the cores (1.5 cores free)"));
    assert!(admin.waits_because(memory, "busy").await.contains("the RAM (2 GB free)"));
    assert_eq!(lab.ok("run -- sh -c 'echo \"[${CUDA_VISIBLE_DEVICES-unset}]\"'").await, "[]\n");
    lab.ok("cancel 2").await;
    assert_eq!(admin.outcomes(&[cores, memory]).await, json!({"succeeded": 2}));
}

#[tokio::test]
async fn a_job_stays_on_the_host_that_has_its_files_unless_they_are_shared() {
    let lab = Lab::with("--simulate-gpus T4 --shared-path shared").await;
    lab.start("agent --name gpu-2 --simulate-gpus H100").await;
    lab.write("shared/file", "");
    let admin = lab.admin().await;
    let from = |cwd| json!({"command": ["true"], "resources": {"gpu": "H100"}, "submit_host": "gpu-1", "cwd": lab.path(cwd)});

    let (stays, roams) = (admin.submit(from("")).await, admin.submit(from("shared")).await);

    assert_eq!(admin.wait(roams, "completed").await["host"], "gpu-2");
    assert!(admin.waits_because(stays, "never_fits").await.contains("it stays on gpu-1"));
}

#[tokio::test]
async fn a_job_from_a_laptop_starts_at_home_with_only_what_it_named() {
    let lab = Lab::with("").await;
    let admin = lab.admin().await;
    let job = json!({
        "command": ["sh", "-c", "echo $PWD $INHERITED $NAMED"],
        "submit_host": "laptop", "cwd": "/Users/a", "env": {"INHERITED": "x", "NAMED": "y"}, "keep_env": ["NAMED"],
    });

    let reply = admin.call("tracker.submit", job).await;

    assert!(reply["warnings"][0].as_str().unwrap().starts_with("laptop is no host"), "{reply}");
    let home = lab.path("").components().collect::<std::path::PathBuf>();
    assert_eq!(lab.ok("logs -f 2").await, format!("{} y\n", home.display()));
}
