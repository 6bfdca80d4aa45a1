//! Faults that only the failures of jobs show.

use serde_json::json;

use super::{Driver, states, sweep, until_the_states_are};
use crate::lab::{Lab, until};

#[tokio::test]
async fn a_card_that_fails_its_jobs_is_rested_and_tested_and_most_of_forty_jobs_succeed() {
    let lab = Lab::new();
    let driver = Driver::with_cards(&lab, 4).await;
    lab.write("bin/broken-0", "");
    let up = driver.up("").await;

    let outcomes = sweep(&lab, 40, "[ $ACCELBUS_GPU_INDICES != 0 ] && sleep 1").await;

    assert!(outcomes["succeeded"].as_u64() >= Some(35), "{outcomes}");
    assert_eq!(states(&lab).await, json!(["faulty", "free", "free", "free"]));
    let verdict =
        "it fails a test computation: 1 of the 16777216 numbers that it computed are wrong";
    until("the card is tested", async || lab.ok("gpus").await.contains(verdict)).await;
    up.ctrl_c().await;
    driver.up("").await;
    assert!(lab.ok("gpus").await.contains(verdict));
}

#[tokio::test]
async fn a_sweep_that_fails_everywhere_takes_no_card_and_no_host_out_of_use() {
    let lab = Lab::with("--simulate-gpus T4:4").await;
    lab.start("agent --name gpu-2 --simulate-gpus T4:2").await;

    assert_eq!(sweep(&lab, 100, "exit 1").await, json!({"failed": 100}));

    until_the_states_are(&lab, &["free"; 6]).await;
    assert_eq!(sweep(&lab, 12, "sleep 0.1").await, json!({"succeeded": 12}));
}

#[tokio::test]
async fn a_retry_avoids_the_card_on_which_the_job_has_failed_unless_no_other_is_free() {
    let lab = Lab::with("--simulate-gpus T4:2").await;
    let fails_once =
        "--gpu 1 --retries 1 -- sh -c 'echo $ACCELBUS_GPU_INDICES; [ $ACCELBUS_ATTEMPT = 2 ]'";

    assert_eq!(lab.ok(&format!("run {fails_once}")).await, "0\n1\n");

    lab.ok("hold --gpu 1 --time-limit 1h").await;
    let cards = lab.ok(&format!("run {fails_once}")).await;
    assert!(cards == "0\n0\n" || cards == "1\n1\n", "{cards}");
}

#[tokio::test]
async fn a_host_that_fails_its_jobs_is_rested() {
    let lab = Lab::with("--simulate-gpus T4:2").await;
    lab.start("agent --name gpu-2 --simulate-gpus A10:4").await;

    let script = "case $ACCELBUS_ACCELERATORS_JSON in *T4*) exit 1 ;; esac; sleep 1";
    let outcomes = sweep(&lab, 30, script).await;

    assert!(outcomes["succeeded"].as_u64() >= Some(20), "{outcomes}");
    assert!(
        lab.ok("gpus").await.contains("it is being rested")
            || lab.ok("hosts").await.contains("rested")
    );
    let cards = states(&lab).await;
    assert!(cards[0] != "free" && cards[1] != "free" && cards[2] == "free", "{cards}");
}

#[tokio::test]
async fn a_mistyped_sweep_rests_nothing_though_its_owners_other_jobs_do_well() {
    let lab = Lab::with("--simulate-gpus T4:4").await;
    for _ in 0..2 {
        lab.admin().await.wait(lab.submit("--gpu 1 -- sh -c 'sleep 1000'").await, "running").await;
    }

    assert_eq!(sweep(&lab, 40, "evalaute").await, json!({"failed": 40}));

    assert_eq!(states(&lab).await, json!(["held", "held", "free", "free"]));
}
