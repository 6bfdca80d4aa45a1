//! A step of the wall clock, in either direction, changes the length of no pause, limit or timeout.

use std::fs;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    lab::{ACCELBUS, Client, Lab, Process, Ran, UNTIL_GO, answer, assert_root, http, until},
    renting::cloud::{Cloud, offer},
};

const HOUR: i64 = 3600;

/// Builds `step.so` in the lab.
async fn build_library(lab: &Lab) {
    lab.write("step.c", include_str!("step.c"));
    let mut compiler = lab.program("cc");
    compiler.arg(format!("-DSTEP_FILE={:?}", lab.path("step")));
    compiler.args(["-shared", "-fPIC", "-o", "step.so", "step.c"]);
    Ran::of(compiler).await.succeeded();
}

/// Starts `up` with a wall clock that [`set_clock`] controls. Keepers inherit no variables, so they
/// keep the true time, as they would on another host.
async fn up_with_own_clock(lab: &Lab, flags: &str) -> Process {
    build_library(lab).await;
    let mut up = lab.command(&format!("up --name gpu-1 {flags}"));
    up.env("LD_PRELOAD", lab.path("step.so"));
    let mut up = Process::spawn(up, &lab.path(""));
    up.says("ready").await;
    up
}

/// Puts the deployment's clock this many seconds ahead of the true one.
fn set_clock(lab: &Lab, seconds: i64) {
    fs::rename(lab.write("step.new", seconds.to_string()), lab.path("step")).unwrap();
}

fn seconds(time: &Value) -> i64 {
    time.as_str().unwrap().parse::<Timestamp>().unwrap().as_second()
}

/// Submits a job that succeeds at its third attempt, and waits until its second pause, of 2 s, has begun.
async fn in_a_pause(lab: &Lab, admin: &Client) -> u64 {
    let id = lab.submit("--retries 2 -- sh -c 'test $ACCELBUS_ATTEMPT = 3'").await;
    until("it has failed twice", async || {
        admin.call("tracker.get", json!({"id": id})).await["attempt"] == 3
    })
    .await;
    id
}

#[tokio::test]
async fn a_step_back_lengthens_no_retry_pause_or_queue_timeout() {
    let lab = Lab::new();
    up_with_own_clock(&lab, "").await;
    let admin = lab.admin().await;
    let single = lab.submit("--gpu 1 --queue-timeout 4s -- true").await;
    let array = lab.submit("--gpu 1 --queue-timeout 4s --array 1-2 -- true").await;
    let retried = in_a_pause(&lab, &admin).await;

    set_clock(&lab, -2 * HOUR);

    assert_eq!(
        admin.outcomes(&[retried, single, array + 1]).await,
        json!({"succeeded": 1, "unschedulable": 2})
    );
}

#[tokio::test]
async fn a_step_back_while_the_broker_is_down_does_not_lengthen_a_retry_pause() {
    let lab = Lab::new();
    let up = up_with_own_clock(&lab, "").await;
    let retried = in_a_pause(&lab, &lab.admin().await).await;
    up.kill().await;

    set_clock(&lab, -2 * HOUR);
    up_with_own_clock(&lab, "").await;

    assert_eq!(lab.admin().await.wait(retried, "completed").await["outcome"], "succeeded");
}

#[tokio::test]
async fn a_step_forward_ends_no_wait_limit_lease_or_link_early() {
    let lab = Lab::new();
    up_with_own_clock(&lab, "--simulate-gpus T4").await;
    let admin = lab.admin().await;
    let flags = "--gpu 1 --time-limit 1h --rerun-when-lost --lost-after 10m";
    let running = lab.submit(&format!("{flags} -- sh -c '{UNTIL_GO}'")).await;
    admin.wait(running, "running").await;
    let single = lab.submit("--gpu 1 --queue-timeout 1h -- true").await;
    let array = lab.submit("--gpu 1 --queue-timeout 1h --array 1-2 -- true").await;
    let link = lab.ok("web").await;

    set_clock(&lab, 2 * HOUR);
    // Once a pause has ended, the tracker has looked at its timers since the step.
    lab.ok("run --retries 1 -- sh -c 'test $ACCELBUS_ATTEMPT = 2'").await;
    lab.write("go", "");

    assert_eq!(admin.outcomes(&[running, single, array + 1]).await, json!({"succeeded": 3}));
    assert_eq!(admin.wait(running, "completed").await["attempt"], 1);
    let (status, page) = answer(http().get(link.trim())).await;
    assert!(status < 400, "{page}");
}

#[tokio::test]
async fn a_step_forward_neither_rents_early_nor_ends_a_rental_nor_adds_to_its_cost() {
    let lab = Lab::new();
    up_with_own_clock(&lab, "--simulate-gpus T4").await;
    let cloud = Cloud::added(&lab, &[offer("one", json!({}))], "--idle 0").await;
    let admin = lab.admin().await;
    let hog = lab.submit(&format!("--gpu 1 -- sh -c '{UNTIL_GO}'")).await;
    admin.wait(hog, "running").await;
    let rented = lab.rent("", &lab.until_there_is("go")).await;
    admin.wait(rented, "running").await;
    let flags = "--gpu 1 --rent 1h --time-limit 10m --upload --cwd work";
    let patient = lab.submit(&format!("{flags} -- true")).await;

    set_clock(&lab, 2 * HOUR);
    until("the rental has moved with the clock", async || {
        let rental = lab.json("rentals").await[0].take();
        seconds(&rental["started_at"]) > Timestamp::now().as_second() + HOUR
    })
    .await;
    // This one is rented for only after the renter has had every chance to rent for the patient one.
    lab.ok(&format!("wait {}", lab.rent("", "true").await)).await;
    assert_eq!(lab.json(&format!("show {patient}")).await["state"], "queued");
    lab.write("go", "");

    assert_eq!(admin.outcomes(&[rented, patient]).await, json!({"succeeded": 2}));
    // A machine costs $36 an hour.
    let rentals = lab.rentals(&["ended", "ended"]).await;
    assert!(rentals.iter().all(|rental| rental["cost"].as_f64() < Some(18.0)), "{rentals:?}");
    assert_eq!(cloud.log("made").len(), 2);
}

#[tokio::test]
async fn a_step_back_does_not_keep_a_machine_that_never_joins() {
    let lab = Lab::new();
    up_with_own_clock(&lab, "").await;
    let cloud = Cloud::added(&lab, &[offer("one", json!({}))], "--boot-timeout 4s").await;
    cloud.hold("boot");
    lab.rent("", "true").await;
    until("it is made", async || !cloud.log("made").is_empty()).await;

    set_clock(&lab, -2 * HOUR);

    until("it is given back", async || !cloud.log("deleted").is_empty()).await;
    assert_eq!(lab.json("rentals").await[0]["end_cause"], "never_joined");
}

#[tokio::test]
async fn as_root_a_step_of_a_keepers_clock_changes_neither_a_time_limit_nor_a_run_time() {
    assert_root();
    let lab = Lab::new();
    build_library(&lab).await;
    // In a mount namespace with its own /etc, every process gets the library, keepers included.
    let script = format!(
        "cp -a /etc etc && echo $PWD/step.so > etc/ld.so.preload && mount --bind etc /etc && \
         exec {ACCELBUS} up --name gpu-1"
    );
    let mut up = lab.program("unshare");
    up.args(["--mount", "sh", "-c", &script]);
    Process::spawn(up, &lab.path("")).says("ready").await;
    let admin = lab.admin().await;

    for (flags, clock, outcome) in
        [("--time-limit 3s", -2 * HOUR, "timed_out"), ("--time-limit 1h", 0, "succeeded")]
    {
        let id = lab.submit(&format!("{flags} -- sh -c '{UNTIL_GO}'")).await;
        admin.wait(id, "running").await;
        set_clock(&lab, clock);
        if outcome == "succeeded" {
            lab.write("go", "");
        }

        let job = admin.wait(id, "completed").await;
        let (start, end) = (seconds(&job["started_at"]), seconds(&job["completed_at"]));
        assert_eq!(job["outcome"], outcome);
        assert!((end - Timestamp::now().as_second() - clock).abs() < HOUR, "{job:#}");
        assert!((start..start + HOUR).contains(&end), "{job:#}");
    }
}
