//! The three ways to learn of a completion, and waits that race with everything.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::lab::{Client, Lab, UNTIL_GO};

const JOBS: u64 = 300;
const STATES: [&str; 5] = ["queued", "assigned", "running", "stopping", "completed"];

/// Every third job fails, with its id as its status.
fn status_of(id: u64) -> u64 {
    if id.is_multiple_of(3) { id % 250 + 1 } else { 0 }
}

fn rank(state: &Value) -> usize {
    STATES.iter().position(|known| state == known).unwrap()
}

/// A wait that times out when its job is there has missed the change.
async fn wait(client: &Client, id: u64, state: &str, timeout_ms: u64) {
    loop {
        let reply = client
            .persist("tracker.wait", json!({"id": id, "state": state, "timeout_ms": timeout_ms}))
            .await;
        let (job, has_reached) =
            (&reply["job"], rank(&reply["job"]["state"]) >= rank(&json!(state)));
        assert_eq!(
            (&job["id"], &reply["timed_out"]),
            (&json!(id), &json!(!has_reached)),
            "{state}: {reply}"
        );
        if job["state"] == "completed" {
            assert_eq!(job["exit_code"], status_of(id));
        }
        if has_reached {
            return;
        }
    }
}

async fn wait_for_three(client: &Client, id: u64, until: &str) {
    let ids = [id, 2 + (id + 7) % JOBS, 2 + (id + 100) % JOBS];
    loop {
        let reply = client
            .persist("tracker.wait_many", json!({"ids": ids, "until": until, "timeout_ms": 3000}))
            .await;
        let pending = reply["pending"].as_array().unwrap();
        let mut expected = BTreeMap::<_, u64>::new();
        for id in ids.into_iter().filter(|id| !pending.contains(&json!(id))) {
            *expected
                .entry(if status_of(id) == 0 { "succeeded" } else { "failed" })
                .or_default() += 1;
        }
        let is_done = if until == "all" { pending.is_empty() } else { pending.len() < 3 };
        assert_eq!(
            (&reply["outcomes"], &reply["timed_out"]),
            (&json!(expected), &json!(!is_done)),
            "{reply}"
        );
        if is_done {
            return;
        }
    }
}

#[tokio::test]
async fn thousands_of_waits_race_with_completions_and_restarts_and_each_gets_the_right_answer() {
    let lab = Lab::with("--without tracker,agent").await;
    let mut tracker = lab.start("serve tracker").await;
    lab.start("agent --cpus 4").await;
    let admin = &lab.admin().await;
    let script =
        "id=$ACCELBUS_JOB_ID; echo $id >> ran; sleep 0.02; exit $((id % 3 ? 0 : id % 250 + 1))";
    admin.submit(json!({"command": ["sh", "-c", script], "array": format!("1-{JOBS}")})).await;

    let waits = (2..2 + JOBS).map(async |id| {
        let singles =
            STATES.iter().flat_map(|state| [2000, 3000].map(|ms| wait(admin, id, state, ms)));
        tokio::join!(
            join_all(singles),
            wait_for_three(admin, id, "any"),
            wait_for_three(admin, id, "all")
        );
    });
    let restarts = async {
        for id in [50, 150, 250] {
            wait(admin, id, "running", 1000).await;
            tracker.kill().await;
            tracker = lab.start("serve tracker").await;
        }
    };
    tokio::join!(join_all(waits), restarts);

    assert_eq!(lab.lines("ran").len() as u64, JOBS);
    assert_eq!(admin.feed("tracker", &["job.completed"]).await.len() as u64, JOBS);
}

/// Each wait may last longer than the test does, so only a wake-up can end it.
#[tokio::test]
async fn no_wait_misses_a_change_that_comes_as_it_begins() {
    let lab = Lab::with("--without agent").await;
    let admin = &lab.admin().await;
    admin.submit(json!({"command": ["true"], "array": "1-500"})).await;

    let race = async |id: u64| {
        let long = 300_000;
        let (waited, many, property, _) = tokio::join!(
            admin.call("tracker.wait", json!({"id": id, "timeout_ms": long})),
            admin.call("tracker.wait_many", json!({"ids": [id], "timeout_ms": long})),
            admin.call(
                "tracker.property.get",
                json!({"id": id, "name": "a", "after_version": 0, "timeout_ms": long})
            ),
            admin.call("tracker.cancel", json!({"id": id})),
        );
        let answers = json!([waited["job"]["outcome"], many["outcomes"], property["ended"]]);
        assert_eq!(answers, json!(["cancelled", {"cancelled": 1}, true]));
    };
    for id in 2..102 {
        race(id).await;
    }
    join_all((102..502).map(race)).await;
}

#[tokio::test]
async fn the_reply_the_live_event_and_the_feed_of_a_client_that_was_away_agree_on_every_outcome() {
    let lab = Lab::with("").await;
    let admin = lab.admin().await;
    let mut live = admin.listen("admin.job.*.completed").await;
    let before =
        admin.call("tracker.events", json!({"after": "now", "timeout_ms": 0})).await["next"].take();
    let jobs = [
        ("succeeded", json!({"command": ["true"]})),
        ("failed", json!({"command": ["false"], "retries": 1})),
        ("skipped", json!({"command": ["true"], "after": [3]})),
        ("timed_out", json!({"command": ["sleep", "1000"], "time_limit_ms": 1})),
        (
            "unschedulable",
            json!({"command": ["true"], "resources": {"gpu": "1"}, "queue_timeout_ms": 1}),
        ),
        ("cancelled", json!({"command": ["sleep", "1000"]})),
    ];
    let mut replies = BTreeMap::new();
    for (outcome, mut job) in jobs.clone() {
        job["completion_key"] = json!(outcome);
        admin.submit(job).await;
    }
    admin.call("tracker.cancel", json!({"id": 7})).await;
    for (id, (outcome, _)) in (2..).zip(&jobs) {
        let job = admin.wait(id, "completed").await;
        assert_eq!((&job["outcome"], &job["completion_key"]), (&json!(outcome), &json!(outcome)));
        replies.insert(id, job);
    }

    let away =
        admin.call("tracker.events", json!({"after": before, "types": ["job.completed"]})).await;
    assert_eq!(away["events"].as_array().unwrap().len(), jobs.len());
    for kept in away["events"].as_array().unwrap() {
        assert_eq!(*kept, live.next().await);
        assert_eq!(kept["data"], replies[&kept["data"]["id"].as_u64().unwrap()]);
    }
}

#[tokio::test]
async fn id_0_and_id_1_from_outside_a_job_get_clear_errors() {
    let lab = Lab::with("").await;
    let admin = lab.admin().await;
    for (id, cause) in [
        (json!(0), "0 is no job id"),
        (json!(1), "only inside a job"),
        (json!("self"), "only inside a job"),
    ] {
        for (operation, body) in [
            ("get", json!({"id": id})),
            ("cancel", json!({"id": id})),
            ("wait", json!({"id": id})),
            ("wait_many", json!({"ids": [id]})),
            ("logs", json!({"id": id})),
            ("property.get", json!({"id": id, "name": "a"})),
            ("property.set", json!({"id": id, "name": "a", "value": 1})),
            ("submit", json!({"command": ["true"], "after": [id]})),
        ] {
            let error = admin.refusal(&format!("tracker.{operation}"), body).await;
            assert!(
                error["code"] == "invalid" && error["message"].as_str().unwrap().contains(cause),
                "{error}"
            );
        }
        lab.cli(&format!("property get {id} a")).await.failed(2, cause);
    }
    lab.cli("progress 1/2").await.failed(2, "for a job to run");
}

#[tokio::test]
async fn the_command_lines_waits_ride_out_a_restart_and_tell_a_timeout_from_a_failure() {
    let lab = Lab::new();
    let up = lab.up("").await;
    lab.ok(&format!("submit --array 1-2 -- sh -c 'touch $ACCELBUS_JOB_ID; {UNTIL_GO}; exit $((ACCELBUS_ARRAY_INDEX - 1))'")).await;
    let mut waits =
        ["wait last", "wait 2", "property get 2 a --after-version 0"].map(|line| lab.spawn(line));
    lab.cli("wait 2-3 --timeout 1s").await.failed(124, "not complete: 2-3");
    lab.cli("property get 2 a --after-version 0 --timeout 10ms").await.failed(124, "timed out");

    up.ctrl_c().await;
    for wait in &mut waits {
        wait.says("still waiting").await;
    }
    lab.up("").await;
    lab.ok("property set 2 a b").await;
    lab.write("go", "");

    let ended = join_all(waits.map(|wait| wait.ended())).await;
    let ended: Vec<_> = ended.iter().map(|ran| (ran.status, ran.stdout.as_str())).collect();
    let summary = "2-3: 1 succeeded and 1 failed; the first that did not succeed is job 3 (2_2)\n  1 x exit: exited with status 1\n    index: 2\n    \
        advice: The cause is not a known one, so read its log. To run it again: `accelbus rerun 2_2`.\n";
    assert_eq!(ended, [(1, summary), (0, "2 succeeded: exited with status 0\n"), (0, "b\n")]);
}
