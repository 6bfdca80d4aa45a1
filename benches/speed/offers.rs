//! The search for offers beside gpuhunt, on the same catalogs and queries, and at ten times the rows.

use std::{
    hint::black_box,
    path::Path,
    process::Stdio,
    time::{Duration, Instant},
};

use accelbus_prices::{Prices, Scope};
use accelbus_protocol::api::mapper::{Offers, OffersRequest};
use serde::Deserialize;
use serde_json::json;
use tokio::{io::AsyncReadExt, process::Command};

use crate::{
    lab::{Lab, Ran, in_repository, outside_data},
    median, verdict,
};

const ROUNDS: usize = 21;
/// A whole process is timed on one query in so many.
const STEP: usize = 14;
const LEAST_LOADED_RATIO: f64 = 200.0;
const LEAST_PROCESS_RATIO: f64 = 5.0;
const MOST_MIB: f64 = 40.0;

#[derive(Deserialize)]
struct Case {
    args: Vec<String>,
}

pub async fn run() -> bool {
    let (lab, catalogs) = (Lab::new(), outside_data("catalogs"));
    let (tenfold, folder) = (lab.path("tenfold"), catalogs.to_str().unwrap());
    let cases = std::fs::read_to_string(catalogs.join("cheapest.jsonl")).unwrap();
    let cases: Vec<Case> = cases.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let requests: Vec<_> = cases.iter().map(Case::request).collect();
    let flat_rows = Ran::of(peer(&lab, ["flatten", folder, "flat"])).await.succeeded();
    Ran::of(peer(&lab, ["multiply", folder, "tenfold"])).await.succeeded();
    println!(
        "offers: {} queries; gpuhunt gets only the GPU offers, joined and folded: {} rows",
        cases.len(),
        flat_rows.trim()
    );

    let (ours, our_costs) = loaded(&catalogs, &requests).await;
    let printed = Ran::of(peer(&lab, ["loaded", "flat", &json!(requests).to_string()])).await;
    let (theirs, their_costs): (f64, Vec<Option<f64>>) =
        serde_json::from_str(&printed.succeeded()).unwrap();
    let agreed = our_costs.iter().zip(their_costs).filter(|(ours, theirs)| *ours == theirs).count();
    println!(
        "  loaded, a query: accelbus {:.1} us, gpuhunt {:.1} ms; {agreed} lowest costs agree",
        ours * 1e6,
        theirs * 1e3
    );
    let mut verdicts = vec![at_least(theirs / ours, LEAST_LOADED_RATIO)];

    // In turns, since a machine's speed drifts.
    let mut times = [(); 3].map(|()| Vec::new());
    for (case, request) in cases.iter().zip(&requests).step_by(STEP) {
        times[0].push(time(offers(&lab, &catalogs, &case.args)).await);
        times[1].push(time(peer(&lab, ["once", "flat", &json!(request).to_string()])).await);
        times[2].push(time(offers(&lab, &tenfold, &case.args)).await);
    }
    let [process, peers_process, tenfold_process] = times.map(|times| median(times).as_secs_f64());
    println!(
        "  a whole process: accelbus {:.0} ms, gpuhunt {:.0} ms",
        process * 1e3,
        peers_process * 1e3
    );
    verdicts.push(at_least(peers_process / process, LEAST_PROCESS_RATIO));
    let mib = peak_mib(&lab, &catalogs).await;
    verdicts.push(verdict(
        &format!("{mib:.1} MiB at its peak"),
        &format!("under {MOST_MIB}"),
        mib < MOST_MIB,
    ));

    for (what, growth) in [
        ("a loaded query's time", loaded(&tenfold, &requests).await.0 / ours),
        ("a process's time", tenfold_process / process),
        ("its memory", peak_mib(&lab, &tenfold).await / mib),
    ] {
        let figure = format!("ten times the rows: {growth:.1} times {what}");
        verdicts.push(verdict(&figure, "10 or less", growth <= 10.0));
    }
    !verdicts.contains(&false)
}

fn at_least(ratio: f64, least: f64) -> bool {
    verdict(&format!("ratio {ratio:.1}"), &format!("{least} or more"), ratio >= least)
}

impl Case {
    /// With its shorthand spelt out, for the peer.
    fn request(&self) -> OffersRequest {
        let has = |flag: &str| self.args.iter().position(|arg| arg == flag);
        let value = |flag| Some(self.args[has(flag)? + 1].as_str());
        let number = |flag| value(flag)?.trim_end_matches("GB").parse::<f64>().ok();
        let resources = json!({
            "gpu": value("--gpu"),
            "cpu": number("--cpus"),
            "memory_gb": number("--memory"),
            "providers": Vec::from_iter(value("--provider")),
            "max_hourly_cost": number("--max-price"),
            "allow_spot": has("--spot").is_some(),
        });
        let request = json!({"resources": resources, "exact": has("--exact").is_some()});
        let request: OffersRequest = serde_json::from_value(request).unwrap();
        OffersRequest { resources: request.resources.clone().for_offer().unwrap(), ..request }
    }
}

/// The seconds that a query takes on average, and each one's lowest cost.
async fn loaded(folder: &Path, requests: &[OffersRequest]) -> (f64, Vec<Option<f64>>) {
    let (prices, failures) = Prices::read_folder(folder, Scope::All).unwrap();
    assert_eq!(failures, []);
    let (mut times, mut costs) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        costs.clear();
        let start = Instant::now();
        for request in requests {
            let found = black_box(prices.answer::<Offers>(request.clone()).await.unwrap());
            costs.push(found.offers.first().map(|offer| offer.hourly_cost.into()));
        }
        times.push(start.elapsed());
    }
    (median(times).as_secs_f64() / requests.len() as f64, costs)
}

fn peer(lab: &Lab, args: [&str; 3]) -> Command {
    let mut python = lab.program(in_repository(".dev/venv/bin/python"));
    python.arg(in_repository("benches/speed/offers_peer.py")).args(args);
    python
}

fn offers(lab: &Lab, folder: &Path, args: &[String]) -> Command {
    let mut command = lab.command("offers --json --catalog");
    command.arg(folder).args(args);
    command
}

async fn time(command: Command) -> Duration {
    let start = Instant::now();
    let ran = Ran::of(command).await;
    assert!(!ran.stdout.is_empty(), "{ran:?}");
    start.elapsed()
}

/// With no GPU asked for, so that every row is held. A long answer fills the pipe, which keeps
/// the process while its peak is read.
async fn peak_mib(lab: &Lab, folder: &Path) -> f64 {
    let mut command = offers(lab, folder, &["--limit=1000".into()]);
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    child.stdout.as_mut().unwrap().read_u8().await.unwrap();
    let process = procfs::process::Process::new(child.id().unwrap() as i32).unwrap();
    let peak_kib = process.status().unwrap().vmhwm.unwrap();
    assert!(child.wait_with_output().await.unwrap().status.success());
    peak_kib as f64 / 1024.0
}
