//! A large array, a crowd of waiters, and a job that prints a gigabyte.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use serde_json::json;

use crate::{
    lab::{Client, Lab, Ran, peak_memory_mib},
    median, verdict,
};

const ARRAY: u32 = 100_000;
const WAITS: u64 = 10_000;
const ROUNDS: usize = 5;
const GIGABYTE: &str = "head -c 1G /dev/zero";

pub async fn run() -> bool {
    ![array().await, waits().await, loud_job().await].contains(&false)
}

async fn array() -> bool {
    println!("tracker: {ARRAY} jobs in one array, each round on a new deployment");
    let mut times = Vec::new();
    for _ in 0..ROUNDS {
        let lab = Lab::with("--simulate-gpus H100:8").await;
        let start = Instant::now();
        lab.ok(&format!("submit --gpu 1 --array 1-{ARRAY} -- sleep 1000")).await;
        times.push(start.elapsed());
    }
    let (slowest, median) = (*times.iter().max().unwrap(), median(times));
    let figure =
        format!("the whole of `accelbus submit` takes {median:.2?}, and at most {slowest:.2?}");
    verdict(&figure, "under 2 s", slowest < Duration::from_secs(2))
}

async fn waits() -> bool {
    println!("tracker: {WAITS} open waits, each for a job of its own, sent at once");
    let lab = Lab::with("--without tracker,agent").await;
    let tracker = lab.start("serve tracker").await;
    let admin = &lab.admin().await;
    admin.submit(json!({"command": ["true"], "array": format!("1-{WAITS}")})).await;
    // Requests for one operation are read in order, so this one is answered after the others are open.
    let last_is_read = || admin.call("tracker.wait", json!({"id": 2, "timeout_ms": 0}));
    last_is_read().await;
    let before = peak_memory_mib(tracker.pid);

    let all = join_all((2..2 + WAITS).map(|id| admin.wait(id, "completed")));
    let measure = async {
        tokio::time::sleep(Duration::from_secs(2)).await;
        last_is_read().await;
        let grown = peak_memory_mib(tracker.pid) - before;
        admin.call("tracker.array.cancel", json!({"id": 2})).await;
        grown
    };
    let (jobs, grown) = tokio::join!(all, measure);
    assert!(jobs.iter().all(|job| job["outcome"] == "cancelled"));
    verdict(
        &format!("the tracker's peak memory grows by {grown:.1} MiB"),
        "under 30 MiB",
        grown < 30.0,
    )
}

async fn loud_job() -> bool {
    println!("tracker: the time from submit to completion of `true`, beside 1 GB of output");
    let lab = Lab::new();
    let up = lab.up("--cpus 4").await;
    let admin = &lab.admin().await;
    let alone = short_jobs_during(admin, tokio::time::sleep(Duration::from_secs(1))).await;
    let before = peak_memory_mib(up.pid);
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        let job = admin.submit(json!({"command": ["sh", "-c", GIGABYTE]})).await;
        ours.extend(short_jobs_during(admin, admin.wait(job, "completed")).await);
        let mut plain = lab.program("sh");
        plain.args(["-c", &format!("{GIGABYTE} | cat > file; rm file")]);
        theirs.extend(short_jobs_during(admin, Ran::of(plain)).await);
    }
    let grown = peak_memory_mib(up.pid) - before;

    let medians =
        [("alone", alone), ("a job prints it", ours), ("a pipe writes it to a file", theirs)].map(
            |(what, times)| {
                let (count, slowest, median) =
                    (times.len(), *times.iter().max().unwrap(), median(times));
                println!("  {what:28} median {median:.1?}, at most {slowest:.1?}, of {count}");
                median.as_secs_f64()
            },
        );
    let ratio = medians[1] / medians[2];
    verdict(&format!("ratio of the last two {ratio:.2}"), "1.25 or less", ratio <= 1.25)
        & verdict(
            &format!("the peak memory of `up` grows by {grown:.1} MiB"),
            "under 5 MiB",
            grown < 5.0,
        )
}

async fn short_jobs_during(admin: &Client, load: impl Future) -> Vec<Duration> {
    let mut times = Vec::new();
    let measure = async {
        loop {
            let start = Instant::now();
            admin.wait(admin.submit(json!({"command": ["/bin/true"]})).await, "completed").await;
            times.push(start.elapsed());
        }
    };
    tokio::select! {
        _ = load => {}
        () = measure => {}
    }
    times
}
