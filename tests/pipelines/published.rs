//! A restart of `up` loses no plain publish that its server has accepted.

use std::{cell::Cell, collections::BTreeSet, time::Duration};

use async_nats::ConnectOptions;
use serde_json::json;

use super::{each, jobs};
use crate::lab::{Lab, until};

#[tokio::test]
async fn every_submit_that_the_server_accepted_becomes_one_job_across_restarts() {
    let lab = Lab::new();
    let mut up = lab.up("--without agent").await;
    let ann = lab.member("vision", "ann").await;
    let (accepted, is_over) = (Cell::new(0), Cell::new(false));
    let mut confirmed = BTreeSet::new();

    // It connects anew for each submit and without a pause, so it gets in as soon as anyone can.
    let publish = async {
        for number in (0..).take_while(|_| !is_over.get()) {
            let options =
                ConnectOptions::with_credentials_file(lab.path("ann.creds")).await.unwrap();
            let options = options.custom_inbox_prefix("_INBOX.vision.ann").max_reconnects(1);
            let Ok(nats) =
                options.request_timeout(Some(Duration::from_secs(1))).connect(lab.url()).await
            else {
                tokio::time::sleep(Duration::from_millis(1)).await;
                continue;
            };
            let job = json!({"command": ["true"], "name": format!("{number}")});
            nats.publish(ann.subject("tracker.submit"), job.to_string().into()).await.unwrap();
            // The server says that nobody listens here only after it has read the submit.
            let answer = nats.request(ann.subject("nobody"), "".into()).await;
            if answer.is_err_and(|error| error.kind() == async_nats::RequestErrorKind::NoResponders)
            {
                confirmed.insert(format!("{number}"));
                accepted.set(accepted.get() + 1);
            }
        }
    };
    let restart = async {
        for _ in 0..3 {
            let goal = accepted.get() + 10;
            until("submits flow", async || accepted.get() >= goal).await;
            up.ctrl_c().await.succeeded();
            up = lab.up("--without agent").await;
        }
        is_over.set(true);
    };
    tokio::join!(publish, restart);

    let admin = lab.admin().await;
    until("each accepted submit is a job", async || {
        let names: Vec<String> =
            serde_json::from_value(each(&jobs(&admin, 0).await, "/name")).unwrap();
        let distinct = BTreeSet::from_iter(names.iter().cloned());
        assert_eq!(distinct.len(), names.len(), "a submit has made two jobs");
        distinct.is_superset(&confirmed)
    })
    .await;
}
