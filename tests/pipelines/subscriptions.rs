//! Workers share a project's events through a pull consumer, which misses none.

use std::{collections::BTreeSet, fs};

use async_nats::jetstream::consumer::PullConsumer;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{each, on_each_server};
use crate::lab::{Lab, is_alive, jetstream::Worker, signal, until};

/// Kills the server, which `up` then starts again without its streams.
pub async fn lose_jetstream(lab: &Lab) {
    let server = lab.processes_named("nats-server")[0];
    signal(server, Signal::STOP);
    fs::remove_dir_all(lab.path("state/nats/jetstream")).unwrap();
    signal(server, Signal::KILL);
    until("the server is gone", async || !is_alive(server)).await;
    until("the broker is back", async || lab.cli("jobs").await.status == 0).await;
}

async fn until_lag_is(lab: &Lab, lags: Value) {
    until(&format!("the lags are {lags}"), async || {
        each(lab.json("subscription list").await.as_array().unwrap(), "/lag") == lags
    })
    .await;
}

#[tokio::test]
async fn workers_share_their_projects_completions_and_one_that_is_not_acknowledged_comes_again() {
    on_each_server(async |lab| {
        lab.up("").await;
        let (ann, bob) = (lab.member("vision", "ann").await, lab.member("vision", "bob").await);
        lab.member("speech", "cy").await;
        lab.ok("run --creds ann.creds --name too-early -- true").await;
        let create =
            "subscription create evaluate --type job.completed --ack-wait 1s --creds ann.creds";
        assert_eq!(lab.ok(create).await, lab.ok(create).await);
        lab.cli("subscription create evaluate --creds ann.creds")
            .await
            .failed(1, "with other settings");
        lab.ok("subscription create everything --creds bob.creds").await;
        for (user, name) in [("cy", "foreign"), ("ann", "first"), ("bob", "second")] {
            lab.ok(&format!("run --creds {user}.creds --name {name} -- true")).await;
        }
        let (anns, bobs) = (
            Worker::bind(&ann.nats, "vision", "evaluate").await,
            Worker::bind(&bob.nats, "vision", "evaluate").await,
        );

        let dropped = anns.next().await.event;
        let mut taken = vec![bobs.take().await, bobs.take().await];

        taken.sort_by_key(|event| event["data"]["id"].as_u64());
        assert_eq!(each(&taken, "/data/name"), json!(["first", "second"]));
        assert_eq!(taken[0], dropped);
        let everything = Worker::bind(&ann.nats, "vision", "everything").await;
        assert_eq!(everything.take().await["subject"], "accelbus.v1.event.vision.job.4.queued");
        // Each job was queued, assigned, running and completed.
        until_lag_is(&lab, json!([0, 7])).await;
        assert_eq!(lab.json("subscription list --creds cy.creds").await, json!([]));

        lab.cli("subscription delete everything --project vision --creds cy.creds")
            .await
            .failed(1, "only admins");
        assert!(
            lab.ok("subscription delete everything --creds ann.creds")
                .await
                .contains("7 unacknowledged")
        );
        let stream = async_nats::jetstream::new(ann.nats.clone())
            .get_stream("ACCELBUS_vision")
            .await
            .unwrap();
        let state = &stream.cached_info().state;
        assert_eq!((state.messages, state.consumer_count), (0, 1));
    })
    .await;
}

#[tokio::test]
async fn a_restart_repeats_nothing_and_the_loss_of_jetstreams_files_skips_nothing() {
    on_each_server(async |lab| {
        let up = lab.up("").await;
        lab.ok("subscription create evaluate --type job.completed").await;
        for name in ["taken", "waiting"] {
            lab.ok(&format!("run --name {name} -- true")).await;
        }
        let worker = Worker::bind(&lab.admin().await.nats, "admin", "evaluate").await;
        worker.take().await;
        until_lag_is(&lab, json!([1])).await;

        up.ctrl_c().await;
        lab.up("").await;
        lab.ok("run --name later -- true").await;
        until_lag_is(&lab, json!([2])).await;
        lose_jetstream(&lab).await;
        lab.ok("run --name last -- true").await;

        let worker = Worker::bind(&lab.admin().await.nats, "admin", "evaluate").await;
        let mut names = BTreeSet::new();
        while !names.contains("last") {
            names.insert(worker.take().await["data"]["name"].as_str().unwrap().to_owned());
        }
        // An event may come again if it was fed together with one that was not acknowledged.
        names.remove("taken");
        assert_eq!(Vec::from_iter(names), ["last", "later", "waiting"]);
        until_lag_is(&lab, json!([0])).await;
    })
    .await;
}

#[tokio::test]
async fn a_backlog_waits_in_the_database_and_counts_towards_the_lag() {
    let lab = Lab::with("--without agent").await;
    let admin = lab.admin().await;
    lab.ok("subscription create evaluate --type job.completed").await;

    let first = admin.submit(json!({"command": ["true"], "array": "1-7000"})).await;
    admin.call("tracker.array.cancel", json!({"id": first})).await;

    until_lag_is(&lab, json!([7000])).await;
    let mut worker = Worker::bind(&admin.nats, "admin", "evaluate").await;
    assert!(worker.0.info().await.unwrap().num_pending <= 6000);
    let mut messages = worker.0.messages().await.unwrap();
    for id in first..first + 7000 {
        let message = futures_util::StreamExt::next(&mut messages).await.unwrap().unwrap();
        assert_eq!(serde_json::from_slice::<Value>(&message.payload).unwrap()["data"]["id"], id);
        message.ack().await.unwrap();
    }
    until_lag_is(&lab, json!([0])).await;
}

#[tokio::test]
async fn a_subscription_carries_other_services_events_and_outlives_a_restore() {
    let lab = Lab::new();
    let up = lab.up("").await;
    lab.ok("project create vision").await;
    lab.ok("subscription create settings --type project.updated,host.updated --project vision")
        .await;
    lab.cli("subscription create typo --project visoin")
        .await
        .failed(1, "there is no project visoin");
    lab.ok("backup saved.tgz").await;
    up.ctrl_c().await;
    lab.ok("restore saved.tgz --force").await;
    lab.up("").await;

    lab.ok("project update admin --quota 1").await;
    lab.ok("project update vision --quota 2").await;

    let worker = Worker::bind(&lab.admin().await.nats, "vision", "settings").await;
    let event = loop {
        match worker.take().await {
            event if event["type"] == "accelbus.host.updated" => {}
            event => break event,
        }
    };
    assert_eq!(json!([event["data"]["name"], event["data"]["quota"]]), json!(["vision", 2]));
    assert!(lab.ok("subscription list").await.contains("may have missed events"));
}

#[tokio::test]
async fn login_renews_a_credential_of_the_first_release_but_no_revoked_one() {
    let lab = Lab::with("").await;
    lab.member("vision", "ann").await;
    let claims = json!({
        "type": "user", "subs": -1, "data": -1, "payload": -1,
        "pub": {"allow": ["accelbus.v1.api.vision.ann.>"]},
        "sub": {"allow": ["_INBOX.vision.ann.>", "accelbus.v1.event.vision.>", "accelbus.v1.event.shared.>"]},
    });
    let released = crate::access::released_credential(&lab, "user.vision.ann", claims);
    for file in ["old.creds", "stolen.creds"] {
        lab.write(file, format!("{released}# accelbus server: {}\n", lab.url()));
    }
    lab.cli("subscription create evaluate --creds old.creds")
        .await
        .failed(0, "`accelbus login FILE` renews it");

    lab.cli("login old.creds").await.failed(0, "old.creds is renewed");

    lab.ok("run -- true").await;
    let ann =
        crate::lab::Client::connect(&lab.url(), &lab.path("old.creds"), "vision", "ann").await;
    assert_eq!(
        Worker::bind(&ann.nats, "vision", "evaluate").await.take().await["authid"],
        "vision.ann"
    );
    lab.ok("logout").await;
    lab.ok("user revoke ann --project vision").await;
    lab.ok("user add ann --project vision --out new.creds").await;
    for file in ["old.creds", "stolen.creds"] {
        lab.cli(&format!("login {file}")).await.failed(1, "refused the credential");
    }
}

#[tokio::test]
async fn a_subscription_that_a_restore_forgets_leaves_no_consumer_to_wait_on() {
    on_each_server(async |lab| {
        let up = lab.up("--without agent").await;
        lab.ok("project create vision").await;
        lab.ok("subscription create early").await;
        lab.ok("backup saved.tgz").await;
        lab.ok("subscription create late").await;
        lab.ok("subscription create late --project vision").await;
        up.ctrl_c().await;

        lab.ok("restore saved.tgz --force").await;
        lab.up("--without agent").await;

        let admin = lab.admin().await;
        let context = async_nats::jetstream::new(admin.nats.clone());
        for stream in ["ACCELBUS_admin", "ACCELBUS_vision"] {
            until(&format!("{stream} has lost the consumer"), async || {
                let found: Result<PullConsumer, _> =
                    context.get_consumer_from_stream("late", stream).await;
                found.is_err()
            })
            .await;
        }
        Worker::bind(&admin.nats, "admin", "early").await;
    })
    .await;
}
