//! The results and logs on a host are saved before it is removed or given back.

use serde_json::json;

use crate::{
    lab::{Lab, Relay, SHORT_HOST_TIMEOUT, until},
    renting::cloud::{Cloud, offer},
    tracker::files::{copies, is_copied, shell},
};

#[tokio::test]
async fn a_host_is_removed_only_once_its_last_copies_and_its_logs_are_saved() {
    let lab = Lab::with(&format!("--without agent --keep-files 0 {SHORT_HOST_TIMEOUT}")).await;
    let agent = lab.start("agent --name gpu-1").await;
    let (id, logger) = (lab.produce_model("", "5M").await, lab.produce("", "seq 20000").await);
    agent.kill().await;
    until("it is offline", async || lab.json("hosts").await[0]["state"] == "offline").await;
    lab.cli("host remove gpu-1").await.failed(1, &format!("has the only results of 1 job ({id})"));
    lab.start("agent --name gpu-1").await;
    until("it is back", async || lab.json("hosts").await[0]["state"] == "ready").await;

    lab.ok("host remove gpu-1").await;

    shell(&lab, "rm -r state/agents/_outputs state/agents/gpu-1/logs").await;
    lab.assert_has_model(id).await;
    assert_eq!(lab.ok(&format!("logs {logger}")).await.lines().count(), 20_000);
}

#[tokio::test]
async fn a_host_that_is_removed_by_force_takes_its_results_with_it_and_that_is_announced() {
    let lab = Lab::with("--without agent --keep-files 0").await;
    let agent = lab.start("agent --name gpu-1").await;
    let (id, admin) = (lab.produce_model("", "1K").await, lab.admin().await);
    agent.kill().await;

    lab.ok("host remove gpu-1 --force").await;

    until("the loss is announced", async || {
        admin.feed("tracker", &["results.lost"]).await.len() == 1
    })
    .await;
    lab.cli(&format!("download {id}")).await.failed(1, "gpu-1 went before they were all saved");
}

#[tokio::test]
async fn the_loss_of_a_host_is_announced_if_the_store_has_lost_its_copy_too() {
    let lab = Lab::with("--without agent").await;
    let agent = lab.start("agent --name gpu-1").await;
    let (id, admin) = (lab.produce_model("", "1M").await, lab.admin().await);
    is_copied(&admin, id).await;
    agent.kill().await;
    shell(&lab, "rm -r state/tracker/files/*/admin").await;

    lab.ok("host remove gpu-1 --force").await;

    until("the loss is announced", async || {
        admin.feed("tracker", &["results.lost"]).await.len() == 1
    })
    .await;
}

#[tokio::test]
async fn a_rented_machines_results_are_saved_whatever_the_caps_before_its_job_succeeds() {
    let lab = Lab::with("--keep-files 0").await;
    let cloud = Cloud::added(&lab, &[offer("one", json!({}))], "--idle 0").await;
    let script = format!(
        "head -c 30M /dev/urandom | tee $ACCELBUS_OUTPUT/model > {}/model-$ACCELBUS_JOB_ID; echo 0.9 > score",
        lab.path("").display()
    );

    let id = lab.rent("", &script).await;

    lab.ok(&format!("wait {id}")).await;
    assert_eq!(copies(&lab.admin().await, id).await[0], "store");
    lab.rentals(&["ended"]).await;
    assert_eq!(cloud.machines(), [""; 0]);
    lab.assert_has_model(id).await;
    lab.ok(&format!("download {id} _workdir --out part")).await;
    assert_eq!(lab.lines("part/_workdir/score"), ["0.9"]);
}

#[tokio::test]
async fn a_job_whose_rented_machine_goes_before_its_results_are_saved_fails_and_names_them() {
    let lab = Lab::with(SHORT_HOST_TIMEOUT).await;
    let wire = Relay::to(lab.port).await;
    let cloud = Cloud::new(&lab, &[offer("one", json!({}))]);
    cloud.add(&format!("--broker-url {}", wire.url)).await.succeeded();
    lab.ok("budget set 100 --project admin --per day").await;
    wire.cut_after(20_000_000);
    let id = lab
        .rent("", "cd $ACCELBUS_OUTPUT; head -c 60M /dev/urandom > model; echo 0.9 > score")
        .await;
    wire.is_cut().await;

    cloud.take_away(&lab.rentals(&["ready"]).await[0]["machine_id"]).await;

    let job = lab.admin().await.wait(id, "completed").await;
    assert_eq!(json!([job["outcome"], job["end_cause"]]), json!(["failed", "results_lost"]));
    assert!(job["message"].as_str().unwrap().contains("`model`"), "{job:#}");
    until("the small file can be fetched", async || {
        let ran = lab.cli(&format!("download {id} --force --out rest")).await;
        ran.status == 1 && ran.stderr.contains("missing model")
    })
    .await;
    assert_eq!(lab.lines("rest/score"), ["0.9"]);
}

#[tokio::test]
async fn a_spot_machines_loss_costs_only_the_work_since_the_last_save() {
    let lab = Lab::with(&format!("--save-every 1s {SHORT_HOST_TIMEOUT}")).await;
    let cloud = Cloud::added(&lab, &[offer("spot", json!({"spot": true}))], "--idle 0").await;
    let script =
        "[ ! -e checkpoint ] || exec cat checkpoint; echo step 500 > checkpoint; sleep 1000";
    let (id, admin) = (lab.rent("--spot", script).await, lab.admin().await);
    until("the running job is saved", async || {
        admin.call("tracker.results.list", json!({"ids": [id]})).await["results"][0]["copies"][0]["files"] == 1
    })
    .await;

    cloud.take_away(&lab.rentals(&["ready"]).await[0]["machine_id"]).await;

    lab.ok(&format!("wait {id}")).await;
    let logs =
        lab.cli(&format!("logs {id}")).await.failed(0, "last saved while attempt 1 was running");
    assert_eq!(logs.stdout, "step 500\n");
}

#[tokio::test]
async fn a_file_that_is_rewritten_all_the_time_does_not_keep_a_newer_checkpoint_from_being_saved() {
    let lab = Lab::with(&format!("--save-every 1s {SHORT_HOST_TIMEOUT}")).await;
    let cloud = Cloud::added(&lab, &[offer("spot", json!({"spot": true}))], "--idle 0").await;
    let script = format!(
        "[ ! -e checkpoint ] || exec tail -n 1 checkpoint; seq 1000 > checkpoint; {}
         while :; do echo busy 1<> progress; done & seq 2000 > new; mv new checkpoint; wait",
        lab.until_there_is("go")
    );
    let (id, admin) = (lab.rent("--spot", &script).await, lab.admin().await);
    let has_saved = async |bytes: u64| {
        let page = admin.call("tracker.results.list", json!({"ids": [id]})).await;
        let mut copies = page["results"][0]["copies"].as_array().into_iter().flatten();
        copies.any(|copy| copy["bytes"].as_u64() >= Some(bytes))
    };
    until("the first checkpoint is saved", async || has_saved(3893).await).await;
    lab.write("go", "");
    until("the second is", async || has_saved(8893).await).await;

    cloud.take_away(&lab.rentals(&["ready"]).await[0]["machine_id"]).await;

    lab.ok(&format!("wait {id}")).await;
    assert_eq!(lab.cli(&format!("logs {id}")).await.stdout, "2000\n");
}

#[tokio::test]
async fn a_machine_that_is_given_back_by_hand_first_has_its_running_jobs_files_saved() {
    let lab = Lab::with("").await;
    let cloud = Cloud::added(&lab, &[offer("one", json!({}))], "").await;
    let began = lab.path("began");
    let script = format!(
        "seq 20000; echo step 500 > $ACCELBUS_OUTPUT/checkpoint; touch {}; sleep 1000",
        began.display()
    );
    let id = lab.rent("--preemptible", &script).await;
    lab.sees("began").await;
    lab.ok("budget set 0 --project admin --per day").await;

    lab.ok(&format!("rentals return {}", cloud.machines()[0])).await;

    lab.rentals(&["ended"]).await;
    assert_eq!(lab.json(&format!("show {id}")).await["state"], "queued");
    lab.cli(&format!("download {id} --out result")).await;
    assert_eq!(lab.lines("result/checkpoint"), ["step 500"]);
    assert_eq!(lab.cli(&format!("logs {id}")).await.stdout.lines().count(), 20_000);
}

#[tokio::test]
async fn what_a_rented_job_wrote_through_a_memory_map_after_its_last_periodic_save_is_kept() {
    let lab = Lab::with("--save-every 1s").await;
    Cloud::added(&lab, &[offer("one", json!({}))], "--idle 0").await;
    let program = "import mmap, os, sys, time
with open('table', 'w+b') as file, (file.truncate(5) and mmap.mmap(file.fileno(), 5)) as table:
    table[:] = b'early'
    while not os.path.exists(sys.argv[1]):
        time.sleep(0.02)
    table[:] = b'final'";
    lab.write("work/map.py", program);
    let id = lab.rent("", &format!("python3 map.py {}", lab.path("go").display())).await;
    let admin = lab.admin().await;
    until("the running job is saved", async || {
        admin.call("tracker.results.list", json!({"ids": [id]})).await["results"][0]["copies"][0]["bytes"] == 5
    })
    .await;
    // A second save follows, by which time the file's hash is remembered.
    tokio::time::sleep(std::time::Duration::from_secs(2)).await;

    lab.write("go", "");

    lab.rentals(&["ended"]).await;
    lab.ok(&format!("download {id} --out result")).await;
    assert_eq!(lab.lines("result/_workdir/table"), ["final"]);
}

/// With a job whose command has succeeded on a rented machine, while the file store refuses to be written.
async fn saving_into_a_broken_store(lab: &Lab, flags: &str) -> u64 {
    let id = lab
        .rent(flags, &format!("{}; echo 0.9 > $ACCELBUS_OUTPUT/score", lab.until_there_is("go")))
        .await;
    lab.admin().await.wait(id, "running").await;
    shell(lab, "cd state/tracker/files/*; mv admin ../../moved; touch admin").await;
    lab.write("go", "");
    until("`why` says that it is being saved", async || {
        lab.ok(&format!("why {id}")).await.contains("its command has succeeded")
    })
    .await;
    id
}

#[tokio::test]
async fn a_job_can_be_cancelled_while_it_is_being_saved_and_its_results_still_arrive() {
    let lab = Lab::with("").await;
    Cloud::added(&lab, &[offer("one", json!({}))], "--idle 0").await;
    let id = saving_into_a_broken_store(&lab, "--retries 1").await;

    lab.ok(&format!("cancel {id}")).await;

    assert_eq!(lab.admin().await.wait(id, "completed").await["outcome"], "cancelled");
    shell(&lab, "cd state/tracker/files/*; rm admin; mv ../../moved admin").await;
    lab.rentals(&["ended"]).await;
    lab.ok(&format!("download {id} --out result")).await;
    assert_eq!(lab.lines("result/score"), ["0.9"]);
}

#[tokio::test]
#[ignore = "waits out a reservation, which takes minutes: scripts/dev training"]
async fn saving_ends_with_the_budget_and_the_job_then_fails_and_names_its_files() {
    let lab = Lab::with("").await;
    let cloud = Cloud::added(&lab, &[offer("one", json!({}))], "--idle 0 --boot-timeout 10s").await;
    lab.ok("budget set 1 --project admin --per day").await;
    let id = lab.submit(&format!("--gpu 1 --rent now --time-limit 10s --grace 1s --upload --cwd work -- sh -c '{}; echo 0.9 > score'", lab.until_there_is("go"))).await;
    let admin = lab.admin().await;
    admin.wait(id, "running").await;
    shell(&lab, "cd state/tracker/files/*; mv admin ../../moved; touch admin").await;

    lab.write("go", "");

    while admin.call("tracker.wait", json!({"id": id})).await["timed_out"] == true {}
    let job = admin.wait(id, "completed").await;
    assert_eq!(job["end_cause"], "results_lost");
    assert!(job["message"].as_str().unwrap().contains("`_workdir/score`"), "{job:#}");
    assert!(
        lab.rentals(&["ended"]).await[0]["cost"].as_f64().unwrap() <= 1.0
            && cloud.machines().is_empty()
    );
}
