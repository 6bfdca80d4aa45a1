//! Benchmarks of the release build, on real processes. An argument picks them by name.

mod burst;
mod inventory;
#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../../tests/lab/mod.rs"]
mod lab;
mod offers;
mod planner;
mod pretend;
mod tracker;
mod web;

use std::{process::ExitCode, time::Duration};

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let names: Vec<_> = std::env::args().skip(1).filter(|name| !name.starts_with('-')).collect();
    let is_wanted = |name: &str| names.is_empty() || names.iter().any(|wanted| wanted == name);
    let mut verdicts = Vec::new();
    if is_wanted("burst") {
        verdicts.push(burst::run().await);
    }
    if is_wanted("tracker") {
        verdicts.push(tracker::run().await);
    }
    if is_wanted("inventory") {
        verdicts.push(inventory::run().await);
    }
    if is_wanted("offers") {
        verdicts.push(offers::run().await);
    }
    if is_wanted("planner") {
        verdicts.push(planner::run().await);
    }
    if is_wanted("web") {
        verdicts.push(web::run().await);
    }
    if verdicts.is_empty() {
        eprintln!("there is no benchmark named {}", names.join(" or "));
    }
    ExitCode::from(u8::from(verdicts.is_empty() || verdicts.contains(&false)))
}

pub fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}

/// Prints a figure beside its target, and gives `is_met` back.
pub fn verdict(figure: &str, target: &str, is_met: bool) -> bool {
    println!("  {figure}; the target is {target}: {}", if is_met { "met" } else { "MISSED" });
    is_met
}
