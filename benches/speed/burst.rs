//! A burst of jobs that do nothing, so that all their time is the broker's, beside `xargs`.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use serde_json::json;

use crate::{
    lab::{Client, Lab, Ran},
    median, verdict,
};

const JOBS: usize = 2000;
const ROUNDS: usize = 5;
const LEAST_RATIO: f64 = 0.35;

pub async fn run() -> bool {
    println!("burst: {JOBS} x /bin/true on 8 simulated GPUs; the median of {ROUNDS} rounds");
    let lab = Lab::with("--simulate-gpus H100:8").await;
    let admin = lab.admin().await;
    lab.write("numbers", "1\n".repeat(JOBS));
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    // In turns, since a machine's speed drifts.
    for _ in 0..ROUNDS {
        ours.push(through_the_broker(&admin).await);
        theirs.push(through_xargs(&lab).await);
    }

    let [ours, theirs] = [ours, theirs].map(|times| JOBS as f64 / median(times).as_secs_f64());
    println!("  accelbus   {ours:5.0} jobs/s, from the first submit to the last completion");
    println!("  xargs -P8  {theirs:5.0} jobs/s");
    let ratio = ours / theirs;
    verdict(&format!("ratio {ratio:.2}"), &format!("{LEAST_RATIO} or more"), ratio >= LEAST_RATIO)
}

async fn through_the_broker(admin: &Client) -> Duration {
    let job = json!({"command": ["/bin/true"], "resources": {"gpu_count": 1}});
    let start = Instant::now();
    let ids = join_all((0..JOBS).map(|_| admin.submit(job.clone()))).await;
    assert_eq!(admin.outcomes(&ids).await, json!({"succeeded": JOBS}));
    start.elapsed()
}

async fn through_xargs(lab: &Lab) -> Duration {
    let mut xargs = lab.program("xargs");
    xargs.args(["-a", "numbers", "-n1", "-P8", "/bin/true"]);
    let start = Instant::now();
    Ran::of(xargs).await.succeeded();
    start.elapsed()
}
