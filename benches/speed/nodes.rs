//! How quickly a job starts on many hosts, and how quickly one node's failure ends it.

use std::{collections::BTreeMap, time::Duration};

use serde_json::json;
use tokio::time::Instant;

use crate::{
    figures::{median, verdict},
    lab::{Lab, until},
    pretend,
};

const HOSTS: u32 = 64;
const ROUNDS: u32 = 21;

pub async fn run() -> bool {
    println!("nodes: a job on {HOSTS} pretend hosts, {ROUNDS} times");
    let lab = Lab::with("--without agent").await;
    let (admin, hosts) = (lab.admin().await, pretend::hosts(&lab, HOSTS).await);
    let (mut starts, mut stops) = (Vec::new(), Vec::new());
    for round in 0..ROUNDS {
        // A pretend host may have an outsider on its last card.
        let resources = json!({"gpu": 7});
        let obstacle = admin.submit(json!({"command": ["train"], "resources": resources})).await;
        admin.wait(obstacle, "running").await;
        // Only 50 pretend hosts in a row have one model.
        let job = json!({"command": ["train"], "resources": resources, "nodes": HOSTS, "mixed_gpus": true});
        let id = admin.submit(job).await;
        admin.waits_because(id, "busy").await;

        admin.call("tracker.cancel", json!({"id": obstacle})).await;
        until("all nodes have started", async || {
            hosts.moments_of(id).starts.len() == HOSTS as usize
        })
        .await;
        starts.push(last(hosts.moments_of(id).starts) - last(hosts.moments_of(obstacle).ends));

        hosts.fail(1 + round, id);
        assert_eq!(admin.wait(id, "completed").await["outcome"], "failed");
        let ends = hosts.moments_of(id).ends;
        let failure = ends[&(1 + round)];
        stops.push(last(ends) - failure);
    }
    let judge = |what: &str, times: Vec<Duration>, most_ms| {
        let longest = times.iter().copied().max().unwrap_or_default();
        let figure =
            format!("{what}: {:.0?} at the median, and {longest:.0?} at most", median(times));
        verdict(&figure, &format!("under {most_ms} ms"), longest < Duration::from_millis(most_ms))
    };
    judge("from the last card coming free to the last node's start", starts, 250)
        & judge("from one node's failure to the last node's stop", stops, 1000)
}

fn last(moments: BTreeMap<u32, Instant>) -> Instant {
    moments.into_values().max().unwrap()
}
