//! Five times the fleet that Accelbus is made for, with a long queue.

use std::time::Duration;

use futures_util::future::join_all;
use serde_json::json;
use tokio::time;

use crate::{
    figures::{median, percentile, timed, verdict},
    lab::{Client, Lab, until},
    pretend,
    submits::flood,
};

const HOSTS: u32 = 1000;
/// Of the pretend hosts, these many have 80 GB cards.
const LARGE_HOSTS: usize = 750;
const QUEUED: usize = 100_000;
const PROBES: usize = 500;
const UP: &str = "--without agent";

pub async fn run() -> bool {
    println!(
        "crowd: {HOSTS} pretend hosts with 8 cards each, and {QUEUED} queued jobs of 10 users"
    );
    let lab = Lab::new();
    let up = lab.up(UP).await;
    let admin = &lab.admin().await;
    let mut users = Vec::new();
    for number in 0..10 {
        users.push(lab.member(&format!("project-{}", number % 5), &format!("user-{number}")).await);
    }
    let reports = pretend::hosts(&lab, HOSTS).await;
    let job = |cards| json!({"command": ["train"], "resources": {"gpu": format!("80GB:{cards}")}});
    // A few hosts have an outsider. The queue's first jobs take the cards that this leaves.
    let running = join_all((0..LARGE_HOSTS * 4 - 50).map(|_| admin.submit(job(2)))).await;
    join_all(running.iter().map(|&id| admin.wait(id, "running"))).await;
    let clients: Vec<_> = users.iter().cycle().take(60).cloned().collect();
    for cards in [1, 2, 4, 8] {
        flood(&clients, QUEUED / 4, &job(cards)).await;
    }

    // The first waits until the mapper has read the queue.
    let mut times = Vec::new();
    for user in users.iter().cycle().take(1 + PROBES) {
        times.push(timed(start_a_job(user)).await);
        time::sleep(Duration::from_millis(20)).await;
    }
    times.remove(0);
    let (usual, slow) = (median(times.clone()), percentile(times, 99));
    let figure =
        format!("of {PROBES} jobs that fit, half start in {usual:.1?}, and 99% in {slow:.1?}");
    let is_quick = verdict(&figure, "under 100 ms", slow < Duration::from_millis(100));

    up.ctrl_c().await.succeeded();
    let start = time::Instant::now();
    lab.up(UP).await;
    let ready = start.elapsed();
    until("all hosts have reported", async || reports.all_since(start)).await;
    let back = start.elapsed();
    start_a_job(&lab.admin().await).await;
    println!(
        "  restarted, `up` is ready after {ready:.1?}, and starts a job after {:.1?}",
        start.elapsed()
    );
    let figure = format!("the tracker has taken every host's report after {back:.1?}");
    is_quick & verdict(&figure, "under 15 s", back < Duration::from_secs(15))
}

/// Until the user has heard that its host has started it.
async fn start_a_job(user: &Client) {
    let id = user.submit(json!({"command": ["true"], "resources": {"gpu": "L40S"}})).await;
    user.wait(id, "running").await;
}
