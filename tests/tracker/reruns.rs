//! A job that is rerun when lost never runs twice at once.

use rustix::process::Signal;
use serde_json::json;

use crate::lab::{Lab, is_alive, signal, until};

/// It ignores TERM, and a second copy of it that overlaps the first fails at the lock.
const JOB: &str = "trap '' TERM; exec 9> lock; flock -n 9 || exit 99
    echo attempt $ACCELBUS_ATTEMPT; echo $PPID > keeper; echo $$ > pid-$ACCELBUS_ATTEMPT
    [ $ACCELBUS_ATTEMPT = 1 ] && exec sleep 1000; true";

#[tokio::test]
async fn a_job_on_a_silent_host_is_stopped_by_its_keeper_and_then_rerun_on_another() {
    let lab = Lab::with("--without agent").await;
    let admin = lab.admin().await;
    let silent = lab.start("agent --name gpu-1").await;
    lab.write("job.sh", JOB);
    lab.submit("--host gpu-1,gpu-2 --rerun-when-lost --lost-after 8s --grace 1h -- sh job.sh")
        .await;
    let plain = lab.submit("--host gpu-1 -- sh -c 'echo $$ > plain; exec sleep 1000'").await;
    let (first, plain_pid) = (lab.pid_in("pid-1").await, lab.pid_in("plain").await);
    lab.start("agent --name gpu-2").await;
    // It outlasts its first lease, by being renewed.
    lab.ok("run --host gpu-2 -- sleep 9").await;
    assert!(is_alive(first));

    signal(silent.pid, Signal::STOP);

    until("the keeper has stopped it", async || !is_alive(first)).await;
    assert_eq!(admin.call("tracker.get", json!({"id": 2})).await["attempt"], 1);
    let job = admin.wait(2, "completed").await;
    assert_eq!(
        json!([job["outcome"], job["attempt"], job["host"]]),
        json!(["succeeded", 2, "gpu-2"])
    );
    assert_eq!(admin.call("tracker.get", json!({"id": plain})).await["unreachable"], true);
    assert!(is_alive(plain_pid));

    signal(silent.pid, Signal::CONT);
    lab.ok("run --host gpu-1 -- true").await;
    assert_eq!(admin.log(2, "stdout").await, b"attempt 1\nattempt 2\n");
    assert_eq!(
        admin
            .feed("tracker", &["job.completed"])
            .await
            .iter()
            .filter(|it| it["data"]["id"] == 2)
            .count(),
        1
    );
}

#[tokio::test]
async fn what_a_killed_keeper_left_is_ended_before_the_rerun() {
    let lab = Lab::with("").await;
    lab.write("job.sh", JOB);
    let run = lab.spawn("run --rerun-when-lost --grace 100ms -- sh job.sh");
    let first = lab.pid_in("pid-1").await;
    lab.admin().await.wait(2, "running").await;

    signal(lab.pid_in("keeper").await, Signal::KILL);

    assert_eq!(run.ended().await.succeeded(), "attempt 1\nattempt 2\n");
    assert!(!is_alive(first));
    // The dashboard does not take the leap in offsets for a long log.
    let (_, shown) = lab.visitor("").await.get("/jobs/2/log").await;
    assert!(shown.starts_with(r#"["attempt 1\n"#), "{shown}");
}

#[tokio::test]
async fn an_outage_of_the_broker_that_outlasts_the_lease_costs_the_job_one_rerun() {
    let lab = Lab::new();
    let up = lab.up("").await;
    lab.write("job.sh", JOB);
    lab.submit("--rerun-when-lost --lost-after 6s -- sh job.sh").await;
    let first = lab.pid_in("pid-1").await;

    up.kill().await;
    until("the keeper has stopped it", async || !is_alive(first)).await;
    lab.up("").await;

    let job = lab.admin().await.wait(2, "completed").await;
    assert_eq!(json!([job["outcome"], job["attempt"]]), json!(["succeeded", 2]));
    assert_eq!(
        job["earlier_attempts"][0]["message"],
        "gpu-1 stopped it, as its lease of 6s could not be renewed"
    );
}
