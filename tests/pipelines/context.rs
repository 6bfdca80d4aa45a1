//! Tags and trace context travel with a job.

use serde_json::{Value, json};

use super::{each, jobs};
use crate::{
    lab::{
        Lab, Ran,
        jetstream::{Worker, publish},
        until,
    },
    web::receiver::Receiver,
};

const PARENT: &str = "00-1234567890abcdef1234567890abcdef-fedcba0987654321-01";

#[tokio::test]
async fn a_submits_trace_reaches_the_job_and_each_of_its_events_posts_and_log_lines() {
    let (lab, receiver) = (Lab::new(), Receiver::down().start().await);
    let up = lab.up("--log-format json").await;
    let ann = lab.member("vision", "ann").await;
    lab.ok(&format!("webhook add mine --creds ann.creds --url {}", receiver.url("/mine"))).await;
    lab.ok("subscription create all --type job.completed --creds ann.creds").await;
    let job = json!({"command": ["sh", "-c", "echo $TRACEPARENT $TRACESTATE; touch $ACCELBUS_OUTPUT/model"]});
    let headers = [("Traceparent", PARENT), ("tracestate", "lab=7")];

    publish(&ann.nats, ann.subject("queue.submit"), &headers, job).await.unwrap();

    let delivery = Worker::bind(&ann.nats, "vision", "all").await.next().await;
    assert_eq!(
        delivery.message.headers.as_ref().unwrap().get("traceparent").unwrap().as_str(),
        PARENT
    );
    assert_eq!(lab.ok("logs 2").await, format!("{PARENT} lab=7\n"));
    assert_eq!(receiver.gets(1, "/mine").await[0].headers["traceparent"], PARENT);
    lab.ok("clean 2").await;
    let events = ann.feed("tracker", &[]).await;
    assert_eq!(each(&events, "/traceparent"), json!(vec![PARENT; 5]));
    assert_eq!(each(&events, "/tracestate"), json!(vec!["lab=7"; 5]));
    let log = up.ctrl_c().await.stderr;
    let lines = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let of_the_job: Vec<_> = lines.filter(|line| line["job"] == 2).collect();
    assert_eq!(each(&of_the_job, "/traceparent"), json!(vec![PARENT; 7]), "{log}");
}

#[tokio::test]
async fn a_request_takes_its_id_and_its_trace_from_headers_and_the_command_line_from_variables() {
    let lab = Lab::with("").await;
    let admin = lab.admin().await;
    let submit = async |parent: &str| {
        let mut headers = async_nats::HeaderMap::new();
        headers.insert("Nats-Msg-Id", "once");
        headers.insert("traceparent", parent);
        let body = r#"{"command": ["true"]}"#.into();
        admin
            .nats
            .request_with_headers(admin.subject("tracker.submit"), headers, body)
            .await
            .unwrap()
            .payload
    };

    assert_eq!(submit("garbled").await, submit(PARENT).await);
    let mut traced = lab.command("run --clean-env -- printenv TRACEPARENT");
    traced.env("TRACEPARENT", PARENT);

    assert_eq!(Ran::of(traced).await.succeeded().trim(), PARENT);
    let all = jobs(&admin, 2).await;
    assert_eq!(
        json!([all[0]["request_id"], each(&all, "/traceparent")]),
        json!(["once", [null, PARENT]])
    );
    let wrong = json!({"command": ["true"], "traceparent": "garbled"});
    assert_eq!(admin.refusal("tracker.submit", wrong).await["field"], "traceparent");
}

#[tokio::test]
async fn lists_are_filtered_by_tags_and_those_are_forgotten_with_their_jobs() {
    let lab = Lab::on_sqlite();
    lab.up("--without agent --keep-jobs 1").await;
    let admin = lab.admin().await;
    lab.write("job.yaml", "command: 'true'\ntags: {run: 7, stage: overridden}\n");
    lab.ok("submit -f job.yaml --tag stage=train --tag \"note=it's 100%, a_b\"").await;
    lab.ok("submit --tag run=7 --tag stage=evaluate --array 1-3 -- true").await;
    lab.ok("submit --tag run=8 -- true").await;
    lab.ok("submit -- true").await;
    let ids = async |flags: &str| {
        each(lab.json(&format!("jobs {flags}")).await.as_array().unwrap(), "/id")
    };

    assert_eq!(
        lab.json("show 2").await["tags"],
        json!({"run": "7", "stage": "train", "note": "it's 100%, a_b"})
    );
    assert_eq!(ids("--tag run=7").await, json!([2, 3, 4, 5]));
    assert_eq!(ids("--tag run").await, json!([2, 3, 4, 5, 6]));
    assert_eq!(ids("--tag run=7 --tag stage=evaluate").await, json!([3, 4, 5]));
    assert_eq!(ids("--tag note=%").await, json!([]));
    let table = lab.ok("jobs --tag stage=evaluate").await;
    assert!(table.lines().count() == 2 && table.contains("3-5"), "{table}");
    let page = json!({"tags": {"run": ""}, "sort_dir": "desc", "marker": 5, "limit": 2});
    assert_eq!(
        each(admin.call("tracker.list", page).await["jobs"].as_array().unwrap(), "/id"),
        json!([4, 3])
    );
    lab.cli("jobs --tag run=7,stage=train").await.failed(2, "looks like several tags");
    lab.cli("submit --tag 'two words=x' -- true").await.failed(2, "needs a name of letters");

    lab.ok("cancel 2-7").await;
    until("the jobs are forgotten", async || ids("--all").await == json!([7])).await;
    let count = "import sqlite3; print(*sqlite3.connect('state/tracker/tracker.db').execute('SELECT count(*) FROM job_tag').fetchone())";
    lab.write("count.py", count);
    assert_eq!(crate::tracker::files::shell(&lab, "python3 count.py").await.trim(), "0");
}

#[tokio::test]
async fn a_members_webhook_tells_of_their_own_jobs_alone_and_only_while_they_are_a_member() {
    let (lab, receiver) = (Lab::with("").await, Receiver::down().start().await);
    lab.member("vision", "ann").await;
    lab.member("vision", "bob").await;
    let add = format!("webhook add mine --creds ann.creds --url {}", receiver.url("/mine"));
    lab.cli(&format!("{add} --project admin")).await.failed(1, "only admins");
    lab.cli(&format!("{add} --type user.updated")).await.failed(1, "only an admin's can have");
    lab.ok(&add).await;

    lab.ok("run --creds bob.creds -- true").await;
    lab.ok("run --creds ann.creds -- true").await;

    assert_eq!(receiver.gets(1, "/mine").await[0].json()["data"]["user"], "ann");
    lab.cli("webhook remove mine --creds bob.creds").await.failed(1, "is not yours");
    let left = lab.submit("--creds ann.creds --gpu 1 -- true").await;
    lab.ok("user revoke ann --project vision").await;
    lab.ok(&format!("cancel {left}")).await;
    until("it stops", async || lab.ok("webhook list").await.contains("ann, was revoked")).await;
    lab.ok("user add ann --project vision --out ann.creds").await;
    assert!(lab.cli("webhook test mine --creds ann.creds").await.status != 0);
    assert_eq!(receiver.posts("/mine").len(), 1);
}

#[tokio::test]
async fn a_member_cannot_post_to_the_loopback_of_a_broker_that_serves_other_machines() {
    let (lab, receiver) = (Lab::with("--listen 127.0.0.1").await, Receiver::down().start().await);
    lab.ok("user add ann --project vision --out ann.creds").await;
    let (by_address, add) = (receiver.url("/"), "webhook add mine --creds ann.creds --url");

    lab.cli(&format!("{add} {by_address}")).await.failed(1, "is local to the broker's machine");
    lab.ok(&format!("{add} {}", by_address.replace("127.0.0.1", "localhost"))).await;

    assert!(
        lab.cli("webhook test mine --creds ann.creds")
            .await
            .stdout
            .contains("is local to the broker's machine")
    );
    assert_eq!(receiver.posts("/").len(), 0);
}
