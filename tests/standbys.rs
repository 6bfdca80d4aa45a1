//! A second copy of each service waits, and takes over.

use futures_util::{FutureExt, StreamExt, future::join_all};
use rustix::process::Signal;
use serde_json::json;

use crate::lab::{Client, Lab, Process, signal, until};

const SERVICES: [&str; 3] = ["inventory", "tracker", "mapper"];

async fn standby(lab: &Lab, service: &str) -> Process {
    let mut standby = lab.spawn(&format!("serve {service} --heartbeat-file {service}.beat"));
    standby.says("its standby").await;
    standby
}

/// The leader and the standby of each.
async fn pairs(lab: &Lab) -> Vec<(Process, Process)> {
    lab.up("--without inventory,tracker,mapper,agent").await;
    let mut pairs = Vec::new();
    for service in SERVICES {
        pairs.push((lab.start(&format!("serve {service}")).await, standby(lab, service).await));
    }
    lab.start("agent --simulate-gpus T4:2").await;
    pairs
}

/// Each fails if it runs twice, or beside another on its card.
async fn submit(admin: &Client, round: &str) -> Vec<u64> {
    let script = "mkdir ran-$ACCELBUS_JOB_ID card-$CUDA_VISIBLE_DEVICES || exit
        sleep 0.05; rmdir card-$CUDA_VISIBLE_DEVICES";
    let job = |number| json!({"command": ["sh", "-c", script], "resources": {"gpu": 1}, "request_id": format!("{round} {number}")});
    let answers =
        join_all((0..10).map(|number| admin.persist("tracker.submit", job(number)))).await;
    answers.iter().map(|answer| answer["id"].as_u64().unwrap()).collect()
}

async fn each_ran_once(admin: &Client, ids: &[u64]) {
    until("all are complete", async || {
        admin.persist("tracker.wait_many", json!({"ids": ids, "timeout_ms": 1000})).await["timed_out"] == false
    })
    .await;
    assert_eq!(admin.outcomes(ids).await, json!({"succeeded": ids.len()}));
    assert_eq!(admin.feed("tracker", &["job.completed"]).await.len(), ids.len());
}

#[tokio::test]
async fn each_standby_takes_over_from_a_killed_leader_and_no_job_is_lost_or_repeated() {
    let lab = Lab::new();
    let (pairs, mut ids) = (pairs(&lab).await, Vec::new());
    let admin = lab.admin().await;
    lab.member("lab", "ann").await;
    lab.ok("user revoke ann --project lab").await;

    for ((leader, mut standby), service) in pairs.into_iter().zip(SERVICES) {
        assert_eq!(lab.lines(&format!("{service}.beat")), ["standby"]);
        ids.extend(submit(&admin, service).await);
        leader.kill().await;
        standby.says("has taken over").await;
        until("it says that it leads", async || {
            lab.lines(&format!("{service}.beat")) == ["leader"]
        })
        .await;
    }
    ids.extend(submit(&admin, "last").await);

    each_ran_once(&admin, &ids).await;
    lab.cli("jobs --creds ann.creds").await.failed(1, "refused the credential");
    lab.member("lab", "ann").await.call("tracker.list", json!({})).await;
}

#[tokio::test]
async fn a_paused_leader_that_wakes_commits_nothing_and_becomes_the_standby() {
    let lab = Lab::new();
    let mut pairs = pairs(&lab).await;
    let admin = lab.admin().await;
    lab.member("lab", "ann").await;
    let mut ids = submit(&admin, "before").await;
    // SQLite lets nobody past a writer that is paused within its commit.
    each_ran_once(&admin, &ids).await;
    let mut replies = admin.nats.subscribe("_INBOX.late").await.unwrap();

    pairs.iter().for_each(|(leader, _)| signal(leader.pid, Signal::STOP));
    // Only the paused leaders get these, and read them when they wake.
    for (operation, body) in [
        ("tracker.submit", json!({"command": ["true"]})),
        ("inventory.project.create", json!({"name": "late"})),
        ("inventory.user.revoke", json!({"project": "lab", "name": "ann"})),
    ] {
        admin
            .nats
            .publish_with_reply(admin.subject(operation), "_INBOX.late", body.to_string().into())
            .await
            .unwrap();
    }
    for (_, standby) in &mut pairs {
        standby.says("has taken over").await;
    }
    pairs.iter().for_each(|(leader, _)| signal(leader.pid, Signal::CONT));

    for (leader, _) in &mut pairs {
        leader.says("is a standby again").await;
    }
    ids.extend(submit(&admin, "after").await);
    assert_eq!(ids.iter().max(), Some(&21));
    each_ran_once(&admin, &ids).await;
    assert!(!lab.ok("project list").await.contains("late"));
    lab.ok("jobs --creds ann.creds").await;
    while let Some(Some(reply)) = replies.next().now_or_never() {
        assert!(String::from_utf8_lossy(&reply.payload).contains("unavailable"), "{reply:?}");
    }

    let (mut first, second) = pairs.remove(1);
    second.ctrl_c().await.succeeded();
    first.says("has taken over, and is ready").await;
    lab.ok("run -- true").await;
}

#[tokio::test]
async fn a_standby_with_another_database_than_its_leaders_is_refused() {
    let lab = Lab::with("").await;

    lab.cli("serve tracker --database sqlite://other.db")
        .await
        .failed(1, "a standby needs its leader's --database");

    assert!(!lab.path("other.db").exists());
}

#[tokio::test]
async fn a_standby_with_an_empty_database_does_not_take_over_from_a_paused_leader() {
    let lab = Lab::with("--without tracker,agent").await;
    let leader = lab.start("serve tracker").await;

    signal(leader.pid, Signal::STOP);
    let mut standby = lab.spawn("serve tracker --database sqlite://other.db");
    standby.says("other.db is empty").await;
    signal(leader.pid, Signal::CONT);

    standby.ended().await.failed(1, "a standby needs its leader's --database");
}
