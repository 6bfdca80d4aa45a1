//! Benchmarks of the release build, on real processes. An argument picks them by name.

mod crowd;
mod figures;
mod files;
mod footprint;
mod history;
mod inventory;
#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../../tests/lab/mod.rs"]
mod lab;
mod latency;
mod nodes;
mod offers;
mod pipelines;
mod planner;
mod pretend;
mod rate;
mod sessions;
mod slurm;
mod submits;
mod syncs;
mod tracker;
mod web;

use std::process::ExitCode;

use figures::{median, verdict};
use futures_util::{FutureExt, future::LocalBoxFuture};

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let all: [(_, LocalBoxFuture<bool>); _] = [
        ("array", rate::array().boxed_local()),
        ("array-postgres", rate::array_on_postgres().boxed_local()),
        ("fence", rate::fence().boxed_local()),
        ("slow-disk", rate::slow_disk().boxed_local()),
        ("burst", rate::burst().boxed_local()),
        ("latency", latency::run().boxed_local()),
        ("submits", submits::run().boxed_local()),
        ("durable-submits", pipelines::durable_submits().boxed_local()),
        ("subscription", pipelines::subscription().boxed_local()),
        ("crowd", crowd::run().boxed_local()),
        ("nodes", nodes::run().boxed_local()),
        ("history", history::run().boxed_local()),
        ("slurm", slurm::run().boxed_local()),
        ("queue", footprint::queue().boxed_local()),
        ("idle", footprint::idle().boxed_local()),
        ("tracker", tracker::run().boxed_local()),
        ("large-file", files::large_file().boxed_local()),
        ("small-files", files::small_files().boxed_local()),
        ("second-upload", files::second_upload().boxed_local()),
        ("session-latency", sessions::latency().boxed_local()),
        ("session-bulk", sessions::bulk().boxed_local()),
        ("inventory", inventory::run().boxed_local()),
        ("offers", offers::run().boxed_local()),
        ("planner", planner::run().boxed_local()),
        ("web", web::run().boxed_local()),
    ];
    let known = all.each_ref().map(|(name, _)| *name);
    let wanted: Vec<_> = std::env::args().skip(1).filter(|name| !name.starts_with('-')).collect();
    if let Some(unknown) = wanted.iter().find(|name| !known.contains(&name.as_str())) {
        eprintln!("there is no benchmark named {unknown}; there are {}", known.join(", "));
        return ExitCode::from(2);
    }
    let mut all_met = true;
    for (name, benchmark) in all {
        if wanted.is_empty() || wanted.iter().any(|wanted| wanted == name) {
            all_met &= benchmark.await;
        }
    }
    ExitCode::from(u8::from(!all_met))
}
