//! Jobs that do nothing, so that all their time is the broker's, beside `xargs` and HyperQueue.

use std::path::{Path, PathBuf};

use futures_util::future::join_all;
use serde_json::json;

use crate::{
    figures::{Rounds, at_least, timed},
    lab::{Client, Lab, Postgres, Ran, in_repository},
    syncs::Syncs,
};

/// Names the `hq` binary that HyperQueue's users run.
const HQ_VARIABLE: &str = "ACCELBUS_HQ";
pub const ARRAY: usize = 5000;
const BURST: usize = 2000;
const ROUNDS: usize = 5;
pub const EIGHT_CARDS: &str = "--simulate-gpus H100:8";

pub async fn array() -> bool {
    println!("array: {ARRAY} x /bin/true on 8 simulated GPUs, in jobs a second; {ROUNDS} rounds");
    let hq = named_program(HQ_VARIABLE);
    let lab = Lab::with(EIGHT_CARDS).await;
    let [mut ours, mut plain, mut peer] = <[Rounds; 3]>::default();
    for _ in 0..ROUNDS {
        ours.0.push(as_an_array(&lab, ARRAY).await);
        plain.0.push(through_xargs(&lab, ARRAY).await);
        if let Some(hq) = &hq {
            peer.0.push(through_hyperqueue(&lab, hq).await);
        }
    }
    println!("  accelbus {ours}, xargs -P8 {plain}");
    let is_met = at_least("over xargs", &ours.over(&plain), 0.66);
    if hq.is_none() {
        println!("  over HyperQueue: SKIPPED; set {HQ_VARIABLE} to the path of an `hq` binary");
        return is_met;
    }
    println!("  HyperQueue {peer}");
    is_met & at_least("over HyperQueue", &ours.over(&peer), 1.1)
}

/// The two deployments differ only in whether their cards have device numbers, and take turns.
pub async fn fence() -> bool {
    println!(
        "fence: `array` on 8 cards with and without a fence, in jobs a second; {ROUNDS} rounds"
    );
    let with_cards = async |minor: fn(u32) -> String| {
        let card = |index| {
            let (name, minor) = ("<product_name>NVIDIA H100 PCIe</product_name>", minor(index));
            format!(
                "<gpu id=\"0000:0{index}:00.0\">{name}<uuid>GPU-{index}</uuid><minor_number>{minor}</minor_number></gpu>"
            )
        };
        let (lab, cards) = (Lab::new(), String::from_iter((0..8).map(card)));
        lab.write("cards.xml", format!("<nvidia_smi_log>{cards}</nvidia_smi_log>"));
        lab.up("--gpus-from cards.xml").await;
        lab
    };
    let (fenced, open) =
        (with_cards(|index| index.to_string()).await, with_cards(|_| "N/A".into()).await);
    if fenced.json("hosts").await[0]["abilities"]["fences_cards"] != true {
        println!("  SKIPPED; a fence needs root and cgroups");
        return true;
    }
    let [mut with, mut without] = <[Rounds; 2]>::default();
    for _ in 0..ROUNDS {
        with.0.push(as_an_array(&fenced, ARRAY).await);
        without.0.push(as_an_array(&open, ARRAY).await);
    }
    println!("  with {with}, without {without}");
    at_least("with over without", &with.over(&without), 0.9)
}

/// The program that a variable names, if it is set. A relative path starts from the repository, where `scripts/dev` runs.
pub fn named_program(variable: &str) -> Option<PathBuf> {
    let named = std::env::var_os(variable)?;
    let found = which::which_in(&named, std::env::var_os("PATH"), in_repository(""));
    Some(
        found.unwrap_or_else(|_| {
            panic!("{variable} names {}, which is no program", named.display())
        }),
    )
}

/// It has no target.
pub async fn array_on_postgres() -> bool {
    println!("array-postgres: {ARRAY} x /bin/true, in jobs a second; {ROUNDS} rounds");
    let lab = Lab::new();
    let mut postgres = Postgres::new(&lab).await;
    postgres.start().await;
    lab.up(&format!("{EIGHT_CARDS} --database {}", postgres.url())).await;
    let [mut ours, mut plain] = <[Rounds; 2]>::default();
    for _ in 0..ROUNDS {
        ours.0.push(as_an_array(&lab, ARRAY).await);
        plain.0.push(through_xargs(&lab, ARRAY).await);
    }
    println!("  accelbus {ours}, xargs -P8 {plain}; over xargs: {:.2}", ours.over(&plain));
    true
}

pub async fn slow_disk() -> bool {
    println!("slow-disk: {ARRAY} x /bin/true, with each sync slowed by 5 ms; 3 rounds");
    let lab = Lab::new();
    let syncs = Syncs::of_up(&lab, EIGHT_CARDS, 5).await;
    let mut ours = Rounds::default();
    for _ in 0..3 {
        ours.0.push(as_an_array(&lab, ARRAY).await);
    }
    println!("  {:.2} syncs to a job", syncs.count() as f64 / (3 * ARRAY) as f64);
    at_least("jobs a second", &ours, 600.0)
}

pub async fn burst() -> bool {
    println!("burst: {BURST} x /bin/true, each submitted alone, in jobs a second; {ROUNDS} rounds");
    let lab = Lab::with(EIGHT_CARDS).await;
    let admin = lab.admin().await;
    let [mut ours, mut plain] = <[Rounds; 2]>::default();
    for _ in 0..ROUNDS {
        ours.0.push(one_by_one(&admin, BURST).await);
        plain.0.push(through_xargs(&lab, BURST).await);
    }
    println!("  accelbus {ours}, xargs -P8 {plain}");
    at_least("over xargs", &ours.over(&plain), 0.35)
}

/// From the start of `accelbus submit` to the end of `accelbus wait`, which fails unless all succeed.
pub async fn as_an_array(lab: &Lab, jobs: usize) -> f64 {
    let both = async {
        lab.ok(&format!("submit --gpu 1 --array 1-{jobs} -- /bin/true")).await;
        lab.ok("wait last").await;
    };
    jobs as f64 / timed(both).await.as_secs_f64()
}

pub async fn one_by_one(admin: &Client, jobs: usize) -> f64 {
    let job = json!({"command": ["/bin/true"], "resources": {"gpu_count": 1}});
    let all = async {
        let ids = join_all((0..jobs).map(|_| admin.submit(job.clone()))).await;
        assert_eq!(admin.outcomes(&ids).await, json!({"succeeded": jobs}));
    };
    jobs as f64 / timed(all).await.as_secs_f64()
}

async fn through_xargs(lab: &Lab, jobs: usize) -> f64 {
    lab.write("numbers", "1\n".repeat(jobs));
    let mut xargs = lab.program("xargs");
    xargs.args(["-a", "numbers", "-n1", "-P8", "/bin/true"]);
    jobs as f64 / timed(async { Ran::of(xargs).await.succeeded() }).await.as_secs_f64()
}

/// Its server listens on every address, so it gets a network of its own.
async fn through_hyperqueue(lab: &Lab, hq: &Path) -> f64 {
    let mut peer = lab.program("unshare");
    peer.args(["--map-root-user", "--net", "--uts"]).arg(in_repository(".dev/venv/bin/python"));
    peer.arg(in_repository("benches/speed/rate_peer.py")).arg(hq).arg(ARRAY.to_string());
    ARRAY as f64 / Ran::of(peer).await.succeeded().lines().last().unwrap().parse::<f64>().unwrap()
}
