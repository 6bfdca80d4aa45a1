//! Faults that the driver or the kernel's log reports.

use std::fs;

use serde_json::json;

use super::{Driver, states, sweep, until_the_states_are};
use crate::{
    lab::{Lab, UNTIL_GO, free_port, until},
    web::monitoring::Probe,
};

const MEMORY_ERRORS: &str =
    "<ecc_errors><volatile><dram_uncorrectable>2</dram_uncorrectable></volatile></ecc_errors>";
const NEEDS_A_RESET: &str = "<gpu_recovery_action>Reset</gpu_recovery_action>";
const FAILS_ON_CARD_0: &str = "[ $ACCELBUS_GPU_INDICES != 0 ] && sleep 0.2";

#[tokio::test]
async fn with_one_card_in_four_faulty_forty_jobs_succeed_and_the_fault_shows_everywhere() {
    let lab = Lab::new();
    let driver = Driver::with_cards(&lab, 4).await;
    driver.report(0, MEMORY_ERRORS);
    driver.report(1, "<ecc_errors><aggregate><dram_uncorrectable>9</dram_uncorrectable></aggregate></ecc_errors>");
    let metrics = Probe(free_port());
    driver.up(&format!("--discover-every 100ms {}", metrics.flag())).await;

    assert_eq!(sweep(&lab, 40, FAILS_ON_CARD_0).await, json!({"succeeded": 40}));

    let fault = "it has had 2 uncorrectable memory errors";
    assert_eq!(states(&lab).await, json!(["faulty", "free", "free", "free"]));
    for command in
        ["gpus", "hosts", "host show gpu-1", "accelerator get gpu-1:0", "events --all --no-follow"]
    {
        assert!(lab.ok(command).await.contains(fault), "{command}");
    }
    let four = lab.submit("--gpu 4 -- true").await;
    let why = lab.admin().await.waits_because(four, "never_fits").await;
    assert!(why.contains(&format!("1 card of gpu-1 is faulty ({fault})")), "{why}");

    fs::remove_file(lab.path("bin/card-3")).unwrap();
    until_the_states_are(&lab, &["faulty", "free", "free", "missing"]).await;
    assert!(lab.ok("hosts").await.contains("1 faulty, 1 missing"));
    assert!(lab.ok("gpus").await.contains("it was at 0000:04:00.0"));

    for state in ["faulty", "missing"] {
        metrics.reads(&format!("cards{{model=\"A10\",state=\"{state}\"}} 1.0")).await;
    }

    // A reset clears the counts.
    [0, 3].into_iter().for_each(|index| driver.report(index, ""));
    assert_eq!(lab.admin().await.wait(four, "completed").await["outcome"], "succeeded");
}

#[tokio::test]
async fn a_job_whose_card_fails_is_rerun_for_nothing_if_it_may_run_twice_and_else_blames_the_card()
{
    let lab = Lab::new();
    let driver = Driver::with_cards(&lab, 3).await;
    driver.up("--discover-every 1h").await;
    let admin = lab.admin().await;

    // No search is due, so only the failure itself can bring this fault to light.
    let breaks_its_card =
        format!("echo '{NEEDS_A_RESET}' > bin/card-$ACCELBUS_GPU_INDICES; exit 1");
    let job = admin.wait(admin.shell("1", &breaks_its_card).await, "completed").await;
    assert_eq!(json!([job["outcome"], job["end_cause"]]), json!(["failed", "card_fault"]));
    assert_eq!(job["message"], "its card on gpu-1 was at fault: it needs a reset");
    assert_eq!(states(&lab).await, json!(["faulty", "free", "free"]));

    // The first attempt hangs, the second uses up the one retry, and the third succeeds.
    let script = "echo $ACCELBUS_GPU_INDICES >> cards; case $ACCELBUS_ATTEMPT in 1) sleep 1000 ;; 2) exit 1 ;; esac";
    let id = lab.submit(&format!("--gpu 1 --retries 1 -- sh -c '{script}'")).await;
    lab.sees("cards").await;
    driver.log_xid(2, 31);
    driver.log_xid(1, 79);
    let job = admin.wait(id, "completed").await;
    assert_eq!(
        json!([job["outcome"], job["earlier_attempts"][0]["end_cause"]]),
        json!(["succeeded", "card_fault"])
    );
    assert_eq!(lab.lines("cards"), ["1", "2", "2"]);
    assert!(lab.ok("gpus").await.contains("Xid 79, it has fallen off the bus"));
}

#[tokio::test]
async fn a_logged_fault_outlasts_a_restart_and_an_uncordon_lasts_until_the_next_fault() {
    let lab = Lab::new();
    let driver = Driver::with_cards(&lab, 2).await;
    let up = driver.up("--discover-every 100ms").await;
    driver.log_xid(0, 48);
    driver.report(1, MEMORY_ERRORS);
    until_the_states_are(&lab, &["faulty", "faulty"]).await;
    up.ctrl_c().await;
    let up = driver.up("--discover-every 100ms").await;
    assert_eq!(states(&lab).await, json!(["faulty", "faulty"]));

    assert_eq!(lab.ok("accelerator uncordon gpu-1:0").await, "gpu-1:0 (A10) takes jobs again\n");
    assert!(lab.cli("doctor").await.stdout.contains("gpu-1:1 (A10) is faulty: it has had 2"));
    lab.ok("accelerator cordon 2").await;
    lab.cli("accelerator uncordon 2")
        .await
        .failed(1, "is not cordoned, and is faulty: it has had 2");
    lab.ok("accelerator uncordon 2").await;
    up.ctrl_c().await;
    driver.up("--discover-every 100ms").await;
    lab.ok("run --gpu 2 -- true").await;

    driver.log_xid(0, 48);
    driver.report(1, &MEMORY_ERRORS.replace('2', "3"));
    until_the_states_are(&lab, &["faulty", "faulty"]).await;
}

#[tokio::test]
async fn a_cordoned_card_keeps_its_job_and_gets_no_other() {
    let lab = Lab::with("--simulate-gpus T4:2").await;
    let admin = lab.admin().await;
    let running = admin.shell("1", UNTIL_GO).await;
    admin.wait(running, "running").await;

    lab.ok("accelerator cordon gpu-1:0 --reason 'it runs hot'").await;

    lab.write("go", "");
    assert_eq!(admin.wait(running, "completed").await["outcome"], "succeeded");
    assert_eq!(lab.ok("run --gpu 1 -- printenv ACCELBUS_GPU_INDICES").await, "1\n");
    assert_eq!(states(&lab).await, json!(["cordoned", "free"]));
    let hold = lab.submit("--gpu 1 -- sleep 1000").await;
    let why = admin.waits_because(lab.submit("--gpu 1 -- true").await, "busy").await;
    assert!(why.contains("1 card that it could use is out of use"), "{why}");
    lab.ok(&format!("cancel {hold}")).await;
    let both = lab.submit("--gpu 2 -- true").await;
    assert!(admin.waits_because(both, "never_fits").await.contains("is cordoned (it runs hot)"));
    lab.cli("accelerator uncordon gpu-1:2").await.failed(1, "gpu-1 has no GPU 2");
    lab.ok("accelerator uncordon gpu-1:0").await;
    assert_eq!(admin.wait(both, "completed").await["outcome"], "succeeded");
}

#[tokio::test]
async fn a_host_whose_driver_stops_working_gets_no_gpu_jobs_and_keeps_those_that_run() {
    let lab = Lab::new();
    let driver = Driver::with_cards(&lab, 2).await;
    driver.up("--discover-every 100ms").await;
    let admin = lab.admin().await;
    let running = admin.shell("1", UNTIL_GO).await;
    admin.wait(running, "running").await;
    lab.start("agent --name gpu-2 --simulate-gpus A10:4").await;

    lab.write("bin/failure", "Failed to initialize NVML: Driver/library version mismatch");

    until("the host says why", async || lab.ok("gpus").await.contains("version mismatch")).await;
    assert_eq!(sweep(&lab, 40, "[ $ACCELBUS_GPUS_SIMULATED = 1 ]").await, json!({"succeeded": 40}));
    lab.write("go", "");
    assert_eq!(admin.wait(running, "completed").await["outcome"], "succeeded");
    fs::remove_file(lab.path("bin/failure")).unwrap();
    until_the_states_are(&lab, &["free"; 6]).await;
}

#[tokio::test]
async fn a_job_is_neither_stopped_nor_excused_for_a_fault_that_is_not_its_own() {
    let lab = Lab::new();
    let driver = Driver::with_cards(&lab, 2).await;
    let up = driver.up("--discover-every 100ms").await;
    driver.log_xid(0, 94);
    driver.report(1, MEMORY_ERRORS);
    until_the_states_are(&lab, &["free", "faulty"]).await;
    lab.ok("accelerator uncordon gpu-1:1").await;
    let fpga =
        "--device-type FPGA --acc-type Crypto --acc-capability AES --vendor-id X --product-id Y";
    lab.ok(&format!("accelerator create --name crypto {fpga} --remotable 1")).await;
    let id =
        lab.submit(&format!("--gpu 2 --accelerator FPGA:AES -- sh -c '{UNTIL_GO}; exit 3'")).await;
    lab.admin().await.wait(id, "running").await;

    lab.write("bin/failure", "Unknown Error");
    until("the probe fails", async || lab.ok("gpus").await.contains("Unknown Error")).await;
    fs::remove_file(lab.path("bin/failure")).unwrap();
    up.ctrl_c().await;
    driver.up("--discover-every 100ms").await;
    lab.write("go", "");

    let job = lab.admin().await.wait(id, "completed").await;
    assert_eq!(json!([job["end_cause"], job["exit_code"]]), json!(["exit", 3]));
}
