//! Jobs that wait for a time, for their owner's word, or for another job's start or failure.

use accelbus_protocol::Timestamp;
use serde_json::{Value, json};

use crate::lab::{Lab, UNTIL_GO};

#[tokio::test]
async fn held_jobs_and_those_with_a_time_to_begin_wait_across_a_restart() {
    let lab = Lab::new();
    let up = lab.up("").await;
    let (held, held_array) =
        (lab.submit("--held -- true").await, lab.submit("--held --array 1-3 -- true").await);
    let later = [
        lab.submit("--begin +4s -- true").await,
        lab.submit("--begin +4s --array 1-2 -- true").await + 1,
    ];
    let tomorrow = lab.submit("--begin +1d -- true").await;
    lab.ok(&format!("update {held_array}_2 --held false")).await;
    lab.ok(&format!("wait {held_array}_2")).await;

    up.kill().await;
    lab.up("").await;

    let admin = lab.admin().await;
    for id in later {
        let job = admin.wait(id, "completed").await;
        let time = |field: &str| job[field].as_str().unwrap().parse::<Timestamp>().unwrap();
        assert!(time("started_at") >= time("begin"), "{job}");
    }
    for (id, cause) in [(held, "held"), (held_array + 2, "held"), (tomorrow, "begin")] {
        admin.waits_because(id, cause).await;
    }
    lab.ok(&format!("update {held}-{} --held false", held_array + 2)).await;
    lab.ok(&format!("wait {held}-{}", held_array + 2)).await;
}

#[tokio::test]
async fn a_job_comes_after_the_start_or_the_failure_of_another() {
    let lab = Lab::new();
    let up = lab.up("--cpus 4").await;
    let failing = lab.submit(&format!("--held -- sh -c '{UNTIL_GO}; exit 1'")).await;
    let succeeding = lab.submit(&format!("-- sh -c '{UNTIL_GO}'")).await;
    let beside = lab.submit(&format!("--after-start {failing} -- true")).await;
    let rescue =
        lab.submit(&format!("--after-start {succeeding} --after-failure {failing} -- true")).await;
    let needless = lab.submit(&format!("--after-failure {succeeding} -- true")).await;
    up.kill().await;
    lab.up("--cpus 4").await;
    let admin = lab.admin().await;
    admin.waits_because(beside, "dependencies").await;

    lab.ok(&format!("update {failing} --held false")).await;

    lab.ok(&format!("wait {beside}")).await;
    admin.waits_because(rescue, "dependencies").await;
    lab.write("go", "");
    lab.ok(&format!("wait {rescue}")).await;
    let message = format!("not run, since job {succeeding} succeeded");
    assert_eq!(admin.wait(needless, "completed").await["message"], Value::from(message));
    let late = admin
        .call("tracker.submit", json!({"command": ["true"], "after_failure": [succeeding]}))
        .await;
    assert_eq!(late["warning_codes"], json!(["skipped"]));
}

#[tokio::test]
async fn a_job_keeps_off_the_hosts_that_it_excludes() {
    let lab = Lab::with("").await;
    lab.start("agent --name gpu-2").await;
    let admin = lab.admin().await;

    for (excluded, other) in [("gpu-1", "gpu-2"), ("gpu-2", "gpu-1")] {
        let id = admin
            .submit(json!({"command": ["true"], "resources": {"exclude": [excluded, "gone"]}}))
            .await;
        assert_eq!(admin.wait(id, "completed").await["host"], other);
    }

    let nowhere = lab.cli("submit --exclude gpu-1,gpu-2 -- true").await;
    assert!(nowhere.stderr.contains("it excludes gpu-1 and gpu-2"), "{}", nowhere.stderr);
}
