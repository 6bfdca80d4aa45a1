//! A deployment that remembers a million jobs, in turns with one that remembers a hundred.

use std::time::Duration;

use serde_json::json;

use crate::{
    figures::{Rounds, at_most, timed},
    lab::{Lab, Process},
    latency::median_ms,
    rate::one_by_one,
    submits::{clients, flood},
};

pub const JOBS: usize = 1_000_000;
const ROUNDS: usize = 5;
/// By default it would forget the oldest.
const UP: &str = "--simulate-gpus H100:8 --keep-jobs 2000000";
/// The last three look for what none of the million is.
const COMMANDS: [&str; 6] = [
    "submit -- true",
    "jobs",
    "show 50",
    "jobs --outcome failed",
    "--creds ann.creds jobs --all",
    "--creds ann.creds show last",
];

pub async fn run() -> bool {
    println!("history: with {JOBS} finished jobs, over the same with 100; {ROUNDS} rounds");
    let mut both = [with_history(JOBS).await, with_history(0).await];
    let mut all_met = true;
    let mut judge = |what: &str, [full, new]: [Rounds; 2]| {
        let what = format!("{what} takes {:.1} ms, over {:.1}", full.median(), new.median());
        all_met &= at_most(&what, &full.over(&new), 1.5);
    };
    for line in COMMANDS {
        let mut times = <[Rounds; 2]>::default();
        for _ in 0..ROUNDS {
            for ((lab, _), times) in both.iter().zip(&mut times) {
                times.0.push(median_ms(|| lab.command(line), Duration::ZERO).await);
            }
        }
        judge(&format!("`accelbus {line}`"), times);
    }
    let mut times = <[Rounds; 2]>::default();
    for _ in 0..ROUNDS {
        for ((lab, up), times) in both.iter_mut().zip(&mut times) {
            up.take().unwrap().ctrl_c().await.succeeded();
            let start = timed(async { *up = Some(lab.up(UP).await) });
            times.0.push(start.await.as_secs_f64() * 1e3);
        }
    }
    judge("the start of `up`", times);
    all_met
}

/// The many are skipped for a failure, since running them would take a quarter of an hour.
pub async fn with_history(many: usize) -> (Lab, Option<Process>) {
    let lab = Lab::new();
    let up = lab.up(UP).await;
    let (admin, ann) = (lab.admin().await, lab.member("vision", "ann").await);
    ann.wait(ann.submit(json!({"command": ["true"]})).await, "completed").await;
    one_by_one(&admin, 98).await;
    let failed = admin.submit(json!({"command": ["false"]})).await;
    admin.wait(failed, "completed").await;
    flood(&clients(&lab).await, many, &json!({"command": ["true"], "after": [failed]})).await;
    one_by_one(&admin, 1).await;
    (lab, Some(up))
}
