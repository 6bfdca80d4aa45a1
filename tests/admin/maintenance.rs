//! `accelbus host maintain`

use serde_json::json;

use crate::lab::{Lab, UNTIL_GO};

#[tokio::test]
async fn jobs_that_would_run_into_a_window_stay_off_and_every_user_sees_why() {
    let lab = Lab::with("--simulate-gpus T4:2").await;
    let ann = lab.member("vision", "ann").await;
    let running = lab.submit(&format!("-- sh -c 'touch begun; {UNTIL_GO}'")).await;
    lab.sees("begun").await;

    let planned = lab.cli("host maintain gpu-1 --from +2h --for 4h --reason 'new driver'").await;

    assert!(
        planned.stderr.contains(&format!("may still be there then: {running}")),
        "{}",
        planned.stderr
    );
    assert!(lab.ok("hosts --creds ann.creds").await.contains("(new driver)"));
    lab.cli("host maintain gpu-1 --cancel --creds ann.creds").await.failed(1, "admin");
    let long = lab.submit("--creds ann.creds --gpu 1 --time-limit 3h -- true").await;
    let endless = lab.submit("--creds ann.creds --gpu 1 -- true").await;
    for (id, cause) in [(long, "starts before its time limit"), (endless, "no time limit")] {
        let why = ann.waits_because(id, "maintenance").await;
        assert!(why.contains("(new driver)") && why.contains(cause), "{why}");
    }
    lab.ok("run --creds ann.creds --gpu 2 --time-limit 1h -- true").await;

    lab.ok("host maintain gpu-1 --cancel").await;
    assert_eq!(ann.outcomes(&[long, endless]).await, json!({"succeeded": 2}));
}

#[tokio::test]
async fn a_host_takes_jobs_again_when_its_window_is_over() {
    let lab = Lab::with("").await;
    let planned = lab.json("host maintain gpu-1 --for 3s").await;

    let id = lab.submit("-- true").await;

    let job = lab.admin().await.wait(id, "completed").await;
    let time =
        |value: &serde_json::Value| value.as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    assert!(time(&job["started_at"]) >= time(&planned["maintenance"][0]["ends_at"]), "{job}");
}
