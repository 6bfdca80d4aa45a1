//! One job through the whole command line, beside task-spooler, which keeps nothing on disk.

use std::time::Duration;

use tokio::{process::Command, time};

use crate::{
    figures::{Rounds, at_most, median, timed},
    lab::{Lab, Ran},
    rate::EIGHT_CARDS,
};

const ROUNDS: usize = 5;
const RUNS: usize = 51;

pub async fn run() -> bool {
    println!("latency: the whole process in ms, as the median of {RUNS}; {ROUNDS} rounds");
    let lab = Lab::with(EIGHT_CARDS).await;
    let spooler = || {
        let program = std::env::var("ACCELBUS_TASK_SPOOLER");
        let mut tsp = lab.program(program.expect("set ACCELBUS_TASK_SPOOLER, or use scripts/dev"));
        tsp.env("TMPDIR", lab.path("")).args(["-f", "true"]);
        tsp
    };
    let mut all_met = true;
    for (how, pause) in
        [("20 ms apart", Duration::from_millis(20)), ("back to back", Duration::ZERO)]
    {
        let [mut ours, mut theirs] = <[Rounds; 2]>::default();
        for _ in 0..ROUNDS {
            ours.0.push(median_ms(|| lab.command("run -- true"), pause).await);
            theirs.0.push(median_ms(spooler, pause).await);
        }
        println!("  {how}: `accelbus run -- true` {ours:.2}, `tsp -f true` {theirs:.2}");
        all_met &= at_most("ratio", &ours.over(&theirs), 5.0);
    }
    let mut stop = lab.program(spooler().as_std().get_program());
    stop.env("TMPDIR", lab.path("")).arg("-K");
    Ran::of(stop).await.succeeded();
    all_met
}

pub async fn median_ms(command: impl Fn() -> Command, pause: Duration) -> f64 {
    let mut times = Vec::new();
    for _ in 0..RUNS {
        if !pause.is_zero() {
            time::sleep(pause).await;
        }
        times.push(timed(async { Ran::of(command()).await.succeeded() }).await);
    }
    median(times).as_secs_f64() * 1e3
}
