//! The memory and CPU time of `up`, with its nats-server and its keepers.

use std::{collections::HashMap, time::Duration};

use procfs::process::Process;
use serde_json::json;
use tokio::time;

use crate::{
    figures::{Rounds, at_most, verdict},
    lab::{Client, Lab},
    rate::{EIGHT_CARDS, as_an_array},
    submits::{clients, flood},
};

const ROUNDS: usize = 5;
const SHORT_QUEUE: usize = 10_000;
const LONG_QUEUE: usize = 100_000;
const JOBS_PER_ROUND: usize = 1000;
const BATCH: usize = 20_000;
const BATCHES: usize = 10;
const REST: Duration = Duration::from_secs(30);
/// Go collects every two minutes, and takes two turns to let go of nats-server's pooled buffers.
const SETTLING: Duration = Duration::from_secs(300);

pub async fn queue() -> bool {
    println!(
        "queue: {LONG_QUEUE} queued jobs against {SHORT_QUEUE}, each submitted alone; {ROUNDS} rounds"
    );
    let (short, long) = (Queue::of(SHORT_QUEUE).await, Queue::of(LONG_QUEUE).await);
    let each = (memory_mib(&long.lab) - memory_mib(&short.lab)) * 1024.0
        / (LONG_QUEUE - SHORT_QUEUE) as f64;
    let [mut in_long, mut in_short] = <[Rounds; 2]>::default();
    for _ in 0..ROUNDS {
        in_long.0.push(long.cpu_ms_per_job().await);
        in_short.0.push(short.cpu_ms_per_job().await);
    }
    println!("  to submit and run a job takes {in_long:.2} ms of CPU time, against {in_short:.2}");
    at_most("ratio", &in_long.over(&in_short), 1.3)
        & verdict(&format!("a queued job takes {each:.2} KiB"), "under 2 KiB", each < 2.0)
}

/// Its jobs fit, and wait behind one that holds every card.
struct Queue {
    lab: Lab,
    admin: Client,
    holder: std::cell::Cell<u64>,
}

impl Queue {
    async fn of(jobs: usize) -> Self {
        let lab = Lab::with(EIGHT_CARDS).await;
        let admin = lab.admin().await;
        let holder = Self::hold(&admin).await;
        admin.wait(holder, "running").await;
        flood(&clients(&lab).await, jobs, &Self::job(0)).await;
        // Once this has run, the mapper has read all that came before.
        admin.wait(admin.submit(json!({"command": ["true"]})).await, "completed").await;
        Self { lab, admin, holder: holder.into() }
    }

    fn job(priority: u8) -> serde_json::Value {
        let (name, command) = ("run-{n}", ["/bin/true", "--seed", "{n}"]);
        json!({"name": name, "command": command, "resources": {"gpu_count": 1}, "priority": priority})
    }

    async fn hold(admin: &Client) -> u64 {
        admin
            .submit(
                json!({"command": ["sleep", "1000"], "resources": {"gpu_count": 8}, "priority": 1}),
            )
            .await
    }

    /// Of jobs that go ahead of the queue, so that its length stays.
    async fn cpu_ms_per_job(&self) -> f64 {
        let before = cpu_ticks(&self.lab);
        flood(std::slice::from_ref(&self.admin), JOBS_PER_ROUND, &Self::job(2)).await;
        let last_holder = self.holder.replace(Self::hold(&self.admin).await);
        self.admin.call("tracker.cancel", json!({"id": last_holder})).await;
        self.admin.wait(self.holder.get(), "running").await;
        cpu_time_since(&before, &self.lab).as_secs_f64() * 1e3 / JOBS_PER_ROUND as f64
    }
}

pub async fn idle() -> bool {
    println!("idle: over {REST:?} without work, when new and after batches of {BATCH} jobs");
    let lab = Lab::with(EIGHT_CARDS).await;
    let new = rest(&lab, "new").await;
    as_an_array(&lab, BATCH).await;
    let warm = rest(&lab, "after one batch").await;
    for _ in 0..BATCHES {
        as_an_array(&lab, BATCH).await;
    }
    let old = rest(&lab, &format!("after {BATCHES} more")).await;
    time::sleep(SETTLING).await;
    let settled = rest(&lab, &format!("{SETTLING:?} later")).await;
    let share = [new, warm, old, settled].into_iter().map(|it| it.1).fold(0.0, f64::max);
    let (quiet, fresh, growth) = (new.0.max(settled.0), warm.0.max(old.0), old.0 - warm.0);
    let grown = format!("{growth:+.1} MiB over {} jobs", BATCH * BATCHES);
    verdict(&format!("{quiet:.1} MiB when new or settled"), "under 80 MiB", quiet < 80.0)
        & verdict(&format!("{fresh:.1} MiB just after work"), "under 80 MiB", fresh < 80.0)
        & verdict(&format!("at most {share:.2}% of a core"), "under 0.3%", share < 0.3)
        // The caches of SQLite and of nats-server come and go.
        & verdict(&grown, "none, to within 5 MiB", growth < 5.0)
}

/// Gives MiB, and the percentage of a core.
async fn rest(lab: &Lab, when: &str) -> (f64, f64) {
    time::sleep(REST / 2).await;
    let before = cpu_ticks(lab);
    time::sleep(REST).await;
    let share = 100.0 * cpu_time_since(&before, lab).div_duration_f64(REST);
    let (memory, server) =
        (memory_mib(lab), lab.processes_named("nats-server").into_iter().map(pss_mib).sum::<f64>());
    println!("  {when}: {memory:.1} MiB, of which nats-server {server:.1}; {share:.2}% of a core");
    (memory, share)
}

fn memory_mib(lab: &Lab) -> f64 {
    lab.processes().into_iter().map(|(pid, _)| pss_mib(pid)).sum()
}

/// Its proportional set size.
fn pss_mib(pid: i32) -> f64 {
    let rollup = Process::new(pid).and_then(|process| process.smaps_rollup());
    rollup.map_or(0, |it| it.memory_map_rollup.0[0].extension.map["Pss"]) as f64
        / f64::from(1 << 20)
}

fn cpu_ticks(lab: &Lab) -> HashMap<i32, u64> {
    let stats = lab.processes().into_iter().flat_map(|(pid, _)| Process::new(pid)?.stat());
    stats.map(|stat| (stat.pid, stat.utime + stat.stime)).collect()
}

/// By process, since a spare keeper that leaves would take its whole past out of a sum.
fn cpu_time_since(before: &HashMap<i32, u64>, lab: &Lab) -> Duration {
    let spent = cpu_ticks(lab).into_iter().map(|(pid, now)| now - before.get(&pid).unwrap_or(&0));
    Duration::from_millis(spent.sum::<u64>() * 1000 / procfs::ticks_per_second())
}
