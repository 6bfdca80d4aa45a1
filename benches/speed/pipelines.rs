//! Durable submits beside requests, and what a subscription costs the `array` benchmark.

use std::time::Duration;

use futures_util::{StreamExt, future::join_all};
use serde_json::json;
use tokio::time::sleep;

use crate::{
    figures::{Rounds, at_least, at_most, timed},
    lab::{Client, Lab, jetstream::Worker},
    rate::{ARRAY, EIGHT_CARDS, as_an_array},
    submits::{clients, flood, waiting_job},
};

const JOBS: usize = 16_000;
const ROUNDS: usize = 5;

pub async fn durable_submits() -> bool {
    println!(
        "durable-submits: {JOBS} from 64 connections, until all are jobs, in jobs a second; {ROUNDS} rounds"
    );
    let [mut requests, mut publishes] = <[Rounds; 2]>::default();
    for _ in 0..ROUNDS {
        let lab = Lab::with(EIGHT_CARDS).await;
        let clients = clients(&lab).await;
        requests
            .0
            .push(JOBS as f64 / timed(flood(&clients, JOBS, &waiting_job())).await.as_secs_f64());
        drop(lab);

        let lab = Lab::with(EIGHT_CARDS).await;
        publishes.0.push(
            JOBS as f64
                / timed(publish_all(&crate::submits::clients(&lab).await)).await.as_secs_f64(),
        );
    }
    println!("  publishes {publishes}, requests {requests}");
    at_least("publishes, over requests", &publishes.over(&requests), 0.7)
}

/// Each client waits for one acknowledgement before it sends the next, and for room if the queue is full.
async fn publish_all(clients: &[Client]) {
    let body = waiting_job().to_string();
    let each = async |client: &Client| {
        let subject = async_nats::Subject::from(client.subject("queue.submit"));
        for _ in 0..JOBS / clients.len() {
            while !client
                .nats
                .request(subject.clone(), body.clone().into())
                .await
                .unwrap()
                .payload
                .starts_with(b"{\"stream\"")
            {
                sleep(Duration::from_millis(100)).await;
            }
        }
    };
    join_all(clients.iter().map(each)).await;
    // Ids start at 2.
    while clients[0].ask("tracker.get", json!({"id": JOBS + 1})).await.is_err() {
        sleep(Duration::from_millis(10)).await;
    }
}

pub async fn subscription() -> bool {
    println!(
        "subscription: `array` with and without a worker that takes each completion, in jobs a second; {ROUNDS} rounds"
    );
    let lab = Lab::with(EIGHT_CARDS).await;
    let admin = lab.admin().await;
    let [mut with, mut without, mut behind] = <[Rounds; 3]>::default();
    for _ in 0..ROUNDS {
        without.0.push(as_an_array(&lab, ARRAY).await);
        lab.ok("subscription create evaluate --type job.completed").await;
        let mut completions =
            Worker::bind(&admin.nats, "admin", "evaluate").await.0.messages().await.unwrap();
        let work = async {
            for _ in 0..ARRAY {
                completions.next().await.unwrap().unwrap().ack().await.unwrap();
            }
        };
        let (rate, worked) = tokio::join!(as_an_array(&lab, ARRAY), timed(work));
        with.0.push(rate);
        behind.0.push(worked.as_secs_f64() - ARRAY as f64 / rate);
        lab.ok("subscription delete evaluate").await;
    }
    println!("  with {with}, without {without}");
    at_least("with, over without", &with.over(&without), 0.9)
        & at_most("seconds from the array's end until the worker has its last event", &behind, 1.0)
}
