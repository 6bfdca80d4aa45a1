//! The dashboard of a large deployment, all in one `up`: how long a page takes, and what open pages cost.
//!
//! `ACCELBUS_BENCH_JOBS` gives another number of jobs. With `ACCELBUS_BENCH_STAY`, the deployment stays up to be
//! looked at.

use std::{
    env,
    time::{Duration, Instant},
};

use futures_util::{StreamExt, future::join_all, stream};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::{task::JoinSet, time};

use crate::{
    figures::Rounds,
    lab::{Client, Lab, Visitor, outside_data, until},
    median, pretend, verdict,
};

const HOSTS: u32 = 200;
const PROJECTS: [(&str, [&str; 2]); 5] = [
    ("vision", ["ann", "ben"]),
    ("speech", ["cy", "dee"]),
    ("language", ["eli", "fay"]),
    ("robotics", ["gus", "hana"]),
    ("biology", ["ivo", "jo"]),
];
const TASKS: [&str; 6] = ["pretrain", "finetune", "distill", "evaluate", "embed", "ablation"];
const OPEN_PAGES: usize = 50;
const LOADS: usize = 11;
const ROUNDS: usize = 5;
/// The longest pause between two drawings of a page, so that opening it is not all that a round measures.
const ROUND: Duration = Duration::from_secs(30);

pub async fn run() -> bool {
    let jobs = env::var("ACCELBUS_BENCH_JOBS").map_or(100_000, |jobs| jobs.parse().unwrap());
    println!(
        "web: {HOSTS} pretend hosts with 8 cards each, {jobs} jobs, and 10 users in 5 projects"
    );
    let lab = Lab::new();
    lab.start("up --name local --simulate-gpus T4:8").await;
    let (admin, mut members, mut visitors) =
        (lab.admin().await, Vec::new(), vec![lab.visitor("").await]);
    for (project, user) in
        PROJECTS.iter().flat_map(|(project, users)| users.map(|user| (project, user)))
    {
        members.push(lab.member(project, user).await);
        visitors.push(lab.visitor(&format!("--creds {user}.creds")).await);
    }
    lab.ok(&format!("catalog import {}", outside_data("catalogs").display())).await;
    let _hosts = pretend::hosts(&lab, HOSTS).await;
    let (running, queued) = fill(&admin, &members, jobs).await;
    if env::var_os("ACCELBUS_BENCH_STAY").is_some() {
        println!("  until Ctrl-C: ACCELBUS_HOME={} accelbus web", lab.path("state").display());
        return tokio::signal::ctrl_c().await.is_ok();
    }

    let (running, queued) = (format!("/jobs/{running}"), format!("/jobs/{queued}"));
    let paths = ["/", "/jobs", &running, "/usage", "/prices"];
    let others =
        ["/?host=gpu-7", "/jobs?show=queued", "/jobs?show=failed", "/jobs?user=nobody", &queued];
    let is_quick = page_times(&visitors[0], &[paths, others].concat()).await;
    // Each member watches a job of their own.
    let mut pages = Vec::new();
    for (number, visitor) in visitors[1..].iter().cycle().take(OPEN_PAGES).enumerate() {
        let path = match paths[number / members.len()] {
            path if path == running => {
                let member = number % members.len();
                let user = PROJECTS[member / 2].1[member % 2];
                let request = json!({"state": "running", "user": user, "limit": 1});
                let own = members[member].call("tracker.list", request).await;
                format!("/jobs/{}", own["jobs"][0]["id"])
            }
            path => path.into(),
        };
        pages.push((visitor.clone(), path));
    }
    is_quick & cost_of_open_pages(&admin, &pages).await
}

/// Of the jobs, 60% are complete, 1% run or wait singly, and the rest wait in arrays. Gives one that runs,
/// and one that waits.
async fn fill(admin: &Client, members: &[Client], jobs: usize) -> (u64, u64) {
    let submit = async |count: usize, job: &dyn Fn(usize) -> Value| -> Vec<u64> {
        let submits = stream::iter(0..count)
            .map(|number| members[number * 7 % 11 % members.len()].submit(job(number)));
        submits.buffered(200).collect().await
    };
    let job = |number: usize, command: &str, cards: usize| {
        let name = format!("{}-{}", TASKS[number % TASKS.len()], number % 97);
        let limit = 3_600_000 * (1 + number % 12);
        json!({"name": name, "command": [command], "time_limit_ms": limit, "resources": {"gpu": format!("48GB:{cards}")}})
    };
    let complete = jobs * 6 / 10;
    for _ in 0..10 {
        let command = |number: usize| if number.is_multiple_of(20) { "false" } else { "true" };
        admin
            .outcomes(&submit(complete / 10, &|number| job(number, command(number), 1)).await)
            .await;
    }
    // Nearly enough to fill the fleet, and then larger ones, of which most must wait.
    let command = |number: usize| if number % 41 == 7 { "jupyter" } else { "train" };
    let running =
        submit(480, &|number| job(number, command(number), [1, 2, 4, 1, 8, 2][number % 6])).await;
    join_all(running.iter().map(|&id| admin.wait(id, "running"))).await;
    let queued = submit((jobs / 200).max(40), &|number| job(number, "train", 8)).await;
    let left = jobs.saturating_sub(complete + running.len() + queued.len()).max(40);
    let array = |number| {
        let mut array = job(number, "train", 1);
        array["array"] = format!("1-{}%2", left / 20).into();
        array
    };
    submit(20, &array).await;
    let last = queued[queued.len() - 1];
    until("the mapper has all jobs", async || {
        admin.call("mapper.queue", json!({"limit": 1})).await["count"].as_u64()
            > Some(left as u64 / 2)
    })
    .await;
    (running[0], last)
}

async fn page_times(visitor: &Visitor, paths: &[&str]) -> bool {
    println!(
        "  as an admin, from the request to the last byte; the median of {LOADS} loads, and the slowest"
    );
    let mut slowest = Duration::ZERO;
    for path in paths {
        let (mut times, mut size) = (Vec::new(), 0);
        for _ in 0..LOADS {
            let start = Instant::now();
            let (status, page) = visitor.get(path).await;
            times.push(start.elapsed());
            assert_eq!(status, 200, "{path}: {page}");
            size = page.len() / 1024;
        }
        let (worst, median) = (*times.iter().max().unwrap(), median(times));
        println!("  {path:20} {median:8.1?} {worst:8.1?} {size:5} KB");
        slowest = slowest.max(median);
    }
    verdict(
        &format!("the slowest page takes {slowest:.1?}"),
        "under 100 ms",
        slowest < Duration::from_millis(100),
    )
}

async fn cost_of_open_pages(admin: &Client, pages: &[(Visitor, String)]) -> bool {
    println!("  /bin/true on 8 simulated GPUs of one real agent; {ROUNDS} rounds of {ROUND:?}");
    let (mut alone, mut watched, mut updates) = (Rounds::default(), Rounds::default(), 0);
    let mut open = JoinSet::new();
    // In turns, since a machine's speed drifts.
    for _ in 0..ROUNDS {
        alone.0.push(job_rate(admin).await);
        let end = time::Instant::now() + ROUND;
        for (number, (visitor, path)) in (0..).zip(pages.iter().cloned()) {
            open.spawn(keep_open(
                visitor,
                path,
                Duration::from_secs(1) * number / OPEN_PAGES as u32,
                end,
            ));
        }
        watched.0.push(job_rate(admin).await);
        updates += std::mem::take(&mut open).join_all().await.iter().sum::<usize>();
    }
    let every = ROUND * (ROUNDS * OPEN_PAGES) as u32 / updates.max(1) as u32;
    println!(
        "  {alone} jobs/s, and {watched} with {OPEN_PAGES} open pages, each of which changed every {every:.1?} on average"
    );
    let cost = Rounds(watched.over(&alone).0.iter().map(|left| 100.0 * (1.0 - left)).collect());
    verdict(&format!("their cost in percent: {cost:.1}"), "under 10", cost.median() < 10.0)
}

async fn job_rate(admin: &Client) -> f64 {
    const BATCH: u32 = 200;
    let job = json!({"command": ["/bin/true"], "resources": {"gpu": "T4"}});
    let (start, mut done) = (Instant::now(), 0);
    while start.elapsed() < ROUND {
        let ids = join_all((0..BATCH).map(|_| admin.submit(job.clone()))).await;
        assert_eq!(admin.outcomes(&ids).await, json!({"succeeded": BATCH}));
        done += BATCH;
    }
    f64::from(done) / start.elapsed().as_secs_f64()
}

/// Asks what the page's script asks, as often. Gives the number of changes that it got.
async fn keep_open(visitor: Visitor, path: String, delay: Duration, end: time::Instant) -> usize {
    let (mut version, mut updates) = ("0".to_owned(), 0);
    time::sleep(delay).await;
    while time::Instant::now() < end {
        let response =
            visitor.request(Method::GET, &path).header("accelbus-version", &version).send().await;
        let response = response.unwrap();
        // As the script does, it goes on when the broker is too busy. That is then no change.
        assert!([200, 204, 503].contains(&response.status().as_u16()), "{response:?}");
        if let Some(new) = response.headers().get("accelbus-version") {
            (version, updates) = (new.to_str().unwrap().into(), updates + 1);
        }
        response.bytes().await.unwrap();
        for stream in ["stdout", "stderr"].iter().filter(|_| path.starts_with("/jobs/")) {
            let (status, text) = visitor.get(&format!("{path}/log?stream={stream}&offset=0")).await;
            assert!([200, 503].contains(&status), "{text}");
        }
        time::sleep(Duration::from_secs(1)).await;
    }
    updates
}
