//! The rules that hold throughout, where showing them takes a deployment of the test's own.

use std::time::Duration;

use async_nats::ConnectErrorKind;
use base64::{Engine, prelude::BASE64_STANDARD};
use futures_util::StreamExt;
use serde_json::{Value, json};

use super::deployment::own_lab;
use crate::lab::{DEADLINE, Lab, Ran, in_repository, until};

#[tokio::test]
async fn the_python_example_receives_its_completion_event_with_its_key() {
    let lab = own_lab();
    lab.up("--simulate-gpus H100").await;
    let mut example = lab.program(in_repository(".dev/venv/bin/python"));
    example.arg(in_repository("examples/submit_and_wait.py"));
    example.args(["state/admin.creds", "--gpu", "H100", "--", "sh", "-c", "exit 0"]);

    let ran = Ran::of(example).await;

    let key = ran.stderr.split_whitespace().last().unwrap_or_default().to_owned();
    let event: Value = serde_json::from_str(&ran.succeeded()).unwrap();
    assert_eq!(event["type"], "accelbus.job.completed");
    assert_eq!(event["data"]["completion_key"], key);
    assert_eq!(event["data"]["accelerators"][0]["simulated"], true);
}

#[tokio::test]
async fn live_events_and_the_reliable_feed_agree_and_hold_no_environment() {
    let lab = own_lab();
    lab.up("").await;
    let admin = lab.admin().await;
    let mut live = admin.listen("admin.job.>").await;

    let job = json!({"command": ["printenv", "TOKEN"], "env": {"TOKEN": "hunter2"}, "completion_key": "a.b *\n"});
    let id = admin.submit(job).await;

    let mut heard = Vec::new();
    for what in ["queued", "assigned", "running", "completed"] {
        let event = live.next().await;
        assert_eq!(event["type"], format!("accelbus.job.{what}"));
        assert_eq!(event["subject"], format!("accelbus.v1.event.admin.job.2.{what}"));
        assert_eq!(event["specversion"], "1.0");
        assert_eq!(event["sequence"].as_str().unwrap().len(), 20);
        assert!(!event.to_string().contains("hunter2"));
        heard.push(event);
    }
    assert_eq!(heard[3]["data"], admin.call("tracker.get", json!({"id": id})).await);
    assert_eq!(heard[3]["data"]["completion_key"], "a.b *\n");
    let mut kept = admin.feed("tracker", &[]).await;
    kept.retain(|event| event["data"]["id"] == id);
    assert_eq!(kept, heard);
    let printed = lab.ok("events --type job.completed --no-follow --json").await;
    assert_eq!(serde_json::from_str::<Value>(&printed).unwrap(), heard[3]);

    let log = admin.call("tracker.logs", json!({"id": id, "stream": "stdout"})).await;
    assert_eq!(BASE64_STANDARD.decode(log["data"].as_str().unwrap()).unwrap(), b"hunter2\n");
    assert_eq!((&log["next_offset"], &log["ended"]), (&json!(8), &json!(true)));
}

#[tokio::test]
async fn an_environment_is_gone_from_disk_once_its_job_is_complete() {
    // PostgreSQL keeps it until it vacuums.
    let lab = crate::lab::Lab::on_sqlite();
    lab.up("").await;
    let is_stored = async || {
        let mut grep = lab.program("grep");
        grep.args(["-rq", "hunter2", "state"]);
        Ran::of(grep).await.status == 0
    };
    let id = lab.submit("--env TOKEN=hunter2 -- sleep 1000").await;
    assert!(is_stored().await);

    lab.ok(&format!("cancel {id}")).await;

    until("no file holds the token", async || !is_stored().await).await;
}

#[tokio::test]
async fn each_bad_request_gets_its_cause_and_the_service_goes_on() {
    let lab = own_lab();
    lab.up("--simulate-gpus H100").await;
    let admin = lab.admin().await;
    let with = |resources| json!({"command": ["true"], "resources": resources}).to_string();

    for (body, field, cause) in [
        (r#"{"command": ["true"]"#.into(), None, "the body is not valid JSON"),
        ("[]".into(), None, "must be a JSON object"),
        (r#"{"command": ["true"], "colour": 1}"#.into(), Some("colour"), "unknown field `colour`"),
        (r#"{"command": []}"#.into(), Some("command"), "`command` is empty"),
        (String::new(), Some("command"), "`command` is required"),
        (with(json!({"cpu": -1})), Some("resources.cpu"), "cannot be negative"),
        (with(json!({"gpu_count": -1})), Some("resources.gpu_count"), "0 or more"),
        (with(json!({"gpu": "H1OO"})), Some("resources.gpu_models"), "the nearest is H100"),
        (with(json!({"hosts": ["a\r\nb"]})), Some("resources.hosts[0]"), "is no host name"),
    ] {
        let error = admin.refusal("tracker.submit", &body).await;
        assert_eq!((&error["code"], error["field"].as_str()), (&json!("invalid"), field), "{body}");
        assert!(error["message"].as_str().unwrap().contains(cause), "{error}");
    }
    let huge = json!({"command": ["x".repeat(900_000)]});
    assert_eq!(admin.refusal("tracker.submit", huge).await["code"], "too_large");
    let headers = admin.send("tracker.get", r#"{"id": 99}"#).await.headers.unwrap();
    assert_eq!(headers.get("Nats-Service-Error").unwrap().as_str(), "there is no job 99");
    assert_eq!(headers.get("Nats-Service-Error-Code").unwrap().as_str(), "404");
    lab.cli("submit --gpu a1009 -- true").await.failed(1, "the nearest is A100");
    lab.cli("submit --cpus -1 -- true").await.failed(2, "cannot be negative");

    assert_eq!(admin.shell("1", "true").await, 2);
    assert_eq!(admin.outcomes(&[2]).await, json!({"succeeded": 1}));
}

#[tokio::test]
async fn a_client_without_this_deployments_credential_cannot_connect() {
    let lab = own_lab();
    let (_, other) = (lab.up("").await, Lab::with("").await);

    let error = async_nats::connect(lab.url()).await.unwrap_err();

    assert_eq!(error.kind(), ConnectErrorKind::AuthorizationViolation);
    other.cli(&format!("jobs --server {}", lab.url())).await.failed(1, "refused the credential");
}

#[tokio::test]
async fn a_request_id_gives_the_first_answer_even_after_the_job_and_a_restart() {
    let lab = own_lab();
    let up = lab.up("").await;
    let job = json!({"command": ["true"], "request_id": "once"});
    let first = lab.admin().await.call("tracker.submit", job.clone()).await;
    lab.ok("wait 2").await;
    up.kill().await;
    lab.up("").await;

    let admin = lab.admin().await;
    assert_eq!(first, json!({"id": 2, "count": 1, "warnings": []}));
    assert_eq!(admin.call("tracker.submit", job).await, first);
    let changed = json!({"command": ["false"], "request_id": "once"});
    assert_eq!(admin.refusal("tracker.submit", changed).await["code"], "conflict");
}

#[tokio::test]
async fn a_request_without_a_reply_subject_is_carried_out_or_its_refusal_announced() {
    let lab = own_lab();
    lab.up("").await;
    let admin = lab.admin().await;
    let mut completions = admin.listen("admin.job.*.completed").await;
    let mut refusals = admin.listen("admin.request.admin.refused").await;

    for command in [json!(["true"]), json!([])] {
        let body = json!({"command": command, "completion_key": "k"}).to_string();
        admin.nats.publish(admin.subject("tracker.submit"), body.into()).await.unwrap();
    }

    assert_eq!(completions.next().await["data"]["outcome"], "succeeded");
    let refusal = refusals.next().await["data"].take();
    assert_eq!(refusal["error"]["field"], "command");
    assert_eq!(refusal["completion_key"], "k");
}

#[tokio::test]
async fn lists_page_by_marker_and_a_wait_that_runs_out_is_a_normal_reply() {
    let lab = own_lab();
    lab.up("--without agent").await;
    let admin = lab.admin().await;
    for _ in 0..3 {
        admin.submit(json!({"command": ["true"]})).await;
    }

    let first = admin.call("tracker.list", json!({"limit": 2, "state": "queued"})).await;
    let last = admin.call("tracker.list", json!({"marker": first["next_marker"]})).await;

    assert_eq!((&first["jobs"][1]["id"], &last["jobs"][0]["id"]), (&json!(3), &json!(4)));
    assert_eq!(last["next_marker"], Value::Null);
    let waited = admin.call("tracker.wait", json!({"id": 2, "timeout_ms": 0})).await;
    assert_eq!((&waited["timed_out"], &waited["job"]["state"]), (&json!(true), &json!("queued")));
    assert_eq!(admin.call("tracker.cancel", json!({"id": 2})).await["outcome"], "cancelled");
    let many = admin.call("tracker.wait_many", json!({"ids": [2, 3], "timeout_ms": 0})).await;
    assert_eq!(many, json!({"timed_out": true, "pending": [3], "outcomes": {"cancelled": 1}}));
}

#[tokio::test]
async fn admins_find_the_services_and_the_copy_of_the_events_in_the_usual_places() {
    let lab = own_lab();
    lab.up("").await;
    let nats = lab.admin().await.nats;
    let inbox = nats.new_inbox();
    let answers = nats.subscribe(inbox.clone()).await.unwrap();

    nats.publish_with_reply("$SRV.PING", inbox, "".into()).await.unwrap();

    let answers = tokio::time::timeout(DEADLINE, answers.take(5).collect::<Vec<_>>()).await;
    let name = |answer: &async_nats::Message| {
        serde_json::from_slice::<Value>(&answer.payload).unwrap()["name"].to_string()
    };
    let mut names: Vec<_> = answers.unwrap().iter().map(name).collect();
    names.sort();
    assert_eq!(
        names.concat(),
        r#""accelbus-inventory""accelbus-mapper""accelbus-renter""accelbus-tracker""accelbus-web""#
    );

    let mut streams = async_nats::jetstream::new(nats);
    streams.set_timeout(Duration::from_secs(30));
    until("a completion is in the stream", async || {
        lab.ok("run -- true").await;
        let Ok(stream) = streams.get_stream("ACCELBUS_EVENTS").await else { return false };
        stream.get_last_raw_message_by_subject("accelbus.v1.event.*.job.*.completed").await.is_ok()
    })
    .await;
}
