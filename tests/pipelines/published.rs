//! A restart of `up`, or of its server, loses no plain publish that the server has accepted.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    time::Duration,
};

use async_nats::{ConnectOptions, RequestErrorKind};
use rustix::process::Signal;
use serde_json::json;
use tokio::sync::Mutex;

use super::{each, jobs, on_each_server};
use crate::lab::{Lab, is_alive, signal, until};

/// Publishes numbered submits as the member ann. It connects anew without a pause, so it gets in as soon
/// as anyone can.
#[derive(Default)]
struct Publisher {
    /// The names of the submits that the server has read.
    accepted: RefCell<BTreeSet<String>>,
    /// Whoever holds this keeps it from publishing.
    turn: Mutex<()>,
    is_over: Cell<bool>,
}

impl Publisher {
    async fn run(&self, lab: &Lab) {
        let subject = |operation| format!("accelbus.v1.api.vision.ann.{operation}");
        let mut number = 0;
        while !self.is_over.get() {
            let _turn = self.turn.lock().await;
            let options =
                ConnectOptions::with_credentials_file(lab.path("ann.creds")).await.unwrap();
            let options = options.custom_inbox_prefix("_INBOX.vision.ann").max_reconnects(1);
            let Ok(nats) =
                options.request_timeout(Some(Duration::from_secs(1))).connect(lab.url()).await
            else {
                tokio::time::sleep(Duration::from_millis(1)).await;
                continue;
            };
            for _ in 0..10 {
                number += 1;
                let job = json!({"command": ["true"], "name": number.to_string()});
                let connections = nats.statistics();
                let count = || connections.connects.load(std::sync::atomic::Ordering::Relaxed);
                let sent = nats.publish(subject("tracker.submit"), job.to_string().into()).await;
                // The server says that nobody listens here only after it has read the submit.
                let answer = nats.request(subject("nobody"), "".into()).await;
                let is_read = answer.is_err_and(|it| it.kind() == RequestErrorKind::NoResponders);
                // An answer on a second connection says nothing about what was sent on the first.
                if sent.is_err() || !is_read || count() > 1 {
                    break;
                }
                self.accepted.borrow_mut().insert(number.to_string());
                // Without this, the test would take long to make jobs of all that is published.
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
        }
    }

    async fn publishes_more(&self) {
        let goal = self.accepted.borrow().len() + 20;
        until("submits flow", async || self.accepted.borrow().len() >= goal).await;
    }

    async fn each_accepted_submit_becomes_one_job(&self, lab: &Lab) {
        let admin = lab.admin().await;
        until("each accepted submit is a job", async || {
            let names: Vec<String> =
                serde_json::from_value(each(&jobs(&admin, 0).await, "/name")).unwrap();
            let distinct = BTreeSet::from_iter(names.iter().cloned());
            assert_eq!(distinct.len(), names.len(), "a submit has made two jobs");
            distinct.is_superset(&self.accepted.borrow())
        })
        .await;
    }
}

#[tokio::test]
async fn every_submit_that_the_server_accepted_becomes_one_job_across_restarts() {
    on_each_server(async |lab| {
        let mut up = lab.up("--without agent").await;
        let ann = lab.member("vision", "ann").await;
        // nats-server 2.9 cannot be told to close its users' connections first, so there the last
        // publish comes just before the stop. On later servers, publishing goes on throughout.
        let must_pause = !ann.nats.is_server_compatible(2, 10, 0);
        let publisher = Publisher::default();

        let restart = async {
            for _ in 0..3 {
                publisher.publishes_more().await;
                let pause = if must_pause { Some(publisher.turn.lock().await) } else { None };
                let stopped = up.ctrl_c().await;
                assert!(!stopped.stderr.contains("takes too long"), "{}", stopped.stderr);
                stopped.succeeded();
                drop(pause);
                up = lab.up("--without agent").await;
            }
            publisher.is_over.set(true);
        };
        tokio::join!(publisher.run(&lab), restart);

        publisher.each_accepted_submit_becomes_one_job(&lab).await;
    })
    .await;
}

#[tokio::test]
async fn a_server_that_has_died_accepts_no_submit_before_the_tracker_listens_again() {
    let lab = Lab::with("--without agent").await;
    lab.member("vision", "ann").await;
    let publisher = Publisher::default();

    let restart = async {
        for _ in 0..3 {
            publisher.publishes_more().await;
            // What the server has not passed on dies with it.
            let pause = publisher.turn.lock().await;
            publisher.each_accepted_submit_becomes_one_job(&lab).await;
            let server = lab.processes_named("nats-server")[0];
            signal(server, Signal::KILL);
            until("the server is gone", async || !is_alive(server)).await;
            drop(pause);
        }
        publisher.publishes_more().await;
        publisher.is_over.set(true);
    };
    tokio::join!(publisher.run(&lab), restart);

    publisher.each_accepted_submit_becomes_one_job(&lab).await;
}
