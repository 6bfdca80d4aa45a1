//! Whose job is next.

use serde_json::{Value, json};

use super::{UNTIL_ENDED, end};
use crate::lab::{Client, Lab, until};

async fn sweep(client: &Client, script: &str, indices: &str) -> u64 {
    let job = json!({"command": ["sh", "-c", script], "resources": {"gpu": 1}, "array": indices, "priority": 255});
    client.submit(job).await
}

#[tokio::test]
async fn with_a_sweep_of_a_thousand_queued_a_colleague_takes_the_next_free_card() {
    let lab = Lab::with("--simulate-gpus T4:2").await;
    let (ann, bob) = (lab.member("lab", "ann").await, lab.member("lab", "bob").await);
    let first = sweep(&ann, UNTIL_ENDED, "1-1002").await;
    ann.wait(first + 1, "running").await;
    let colleague = bob.shell("1", UNTIL_ENDED).await;
    assert!(bob.waits_because(colleague, "busy").await.contains("It is first in the queue"));

    end(&lab, first);

    bob.wait(colleague, "running").await;
    assert_eq!(ann.call("tracker.array.get", json!({"id": first})).await["queued"], 1000);
}

#[tokio::test]
async fn past_use_still_counts_after_the_mapper_restarts_and_usage_shows_it() {
    let lab = Lab::with("--simulate-gpus T4 --without mapper").await;
    let mapper = lab.start("serve mapper").await;
    let (ann, bob) = (lab.member("x", "ann").await, lab.member("y", "bob").await);
    let past = ann.wait(ann.shell("0.5", "sleep 0.4").await, "completed").await;
    mapper.kill().await;
    let ids =
        [ann.shell("1", "echo ann >> order").await, bob.shell("1", "echo bob >> order").await];

    lab.start("serve mapper").await;

    lab.admin().await.outcomes(&ids).await;
    assert_eq!(lab.lines("order"), ["bob", "ann"]);
    let ms = |job: &Value| {
        let [start, end] = ["started_at", "completed_at"]
            .map(|it| job[it].as_str().unwrap().parse::<jiff::Timestamp>().unwrap());
        (end.as_millisecond() - start.as_millisecond()) as f64
    };
    let expected = ms(&past) / 2.0 + ms(&ann.wait(ids[0], "completed").await);
    let own = lab.json("usage --by user,model --from 2d --creds ann.creds").await;
    assert_eq!((own.as_array().unwrap().len(), &own[0]["model"]), (1, &json!("T4")));
    assert!(
        (own[0]["gpu_hours"].as_f64().unwrap() * 3.6e6 - expected).abs() < 2.0,
        "{own} against {expected} ms"
    );
    let csv = lab.ok("usage --by project --csv").await;
    let cells: Vec<_> = csv.lines().map(|line| line.split(',').next().unwrap()).collect();
    assert_eq!(cells, ["\"project\"", "\"x\"", "\"y\""]);
    assert_eq!(lab.json("usage --to 2020-01-01").await, json!([]));
}

#[tokio::test]
async fn an_eight_card_job_starts_amid_a_stream_of_one_card_jobs() {
    let lab = Lab::with("--simulate-gpus H100:8").await;
    let (ann, bob) = (lab.member("lab", "ann").await, lab.member("lab", "bob").await);
    // Their lengths differ, so that the eight never happen to end together.
    let stream = sweep(&ann, "sleep 0.$((ACCELBUS_ARRAY_INDEX % 7 + 2))", "1-10000").await;
    ann.wait(stream + 12, "running").await;

    let large = bob.shell("8", "test $ACCELBUS_GPU_COUNT = 8").await;

    assert_eq!(bob.wait(large, "completed").await["outcome"], "succeeded");
    let queued = async || {
        ann.call("tracker.array.get", json!({"id": stream})).await["queued"].as_u64().unwrap()
    };
    let then = queued().await;
    until("the stream goes on", async || queued().await < then).await;
}

#[tokio::test]
async fn a_short_job_fills_in_before_a_large_one_and_why_goes_by_progress() {
    let lab = Lab::with("--simulate-gpus H100:2").await;
    let admin = lab.admin().await;
    let running = lab.submit("--gpu 1 --time-limit 10h -- sleep 1000").await;
    admin.wait(running, "running").await;
    let large = lab.submit("--gpu 2 -- true").await;
    let endless = lab.submit("--gpu 1 -- true").await;

    assert_eq!(lab.ok("run --gpu 1 --time-limit 1h -- echo in time").await, "in time\n");

    let why = admin.waits_because(endless, "reserved").await;
    assert!(
        why.contains("is kept for job 3") && why.contains("would start now with --time-limit 8h"),
        "{why}"
    );
    let hours_away = async || {
        let why = lab.json(&format!("why {large}")).await;
        let start: jiff::Timestamp = why["estimated_start"].as_str().unwrap().parse().unwrap();
        start.duration_since(jiff::Timestamp::now()).as_hours()
    };
    assert_eq!(hours_away().await, 9);
    let report = json!({"id": running, "name": "progress", "value": {"done": 1, "total": 2}});
    admin.call("tracker.property.set", report).await;
    assert_eq!(hours_away().await, 0);
}
