//! The planner, on Alibaba's trace: how well it packs, and how long a replay and a pass take.

use std::{
    collections::HashMap,
    fs,
    time::{Duration, Instant},
};

use accelbus_mapper::offline::{Planner, TraceHost, TraceJob, read_hosts, read_jobs, replay};
use accelbus_protocol::{
    Caller, Timestamp,
    api::tracker::{JobOutline, Work},
    item::{Change, Item},
    job::{JobId, State},
    resources::Resources,
};

use crate::{
    lab::{Lab, outside_data},
    median, verdict,
};

const HOSTS: &str = "packing/openb_node_list_gpu_node.csv";
/// Each with the least percentage of the cards that is to be allocated.
const LISTS: [(&str, f64); 5] = [
    ("default", 96.0),
    ("gpushare100", 87.9),
    ("multigpu50", 97.25),
    ("gpuspec33", 94.8),
    ("cpu250", 95.0),
];
const SEEDS: u64 = 10;
const QUEUED: usize = 100_000;
const USERS: usize = 20;
const COMPLETIONS: usize = 500;
/// How many jobs on several hosts are queued, each of a kind of its own.
const WIDE_JOBS: usize = 100;
const FABRICS: usize = 4;

fn list(name: &str) -> String {
    format!("packing/openb_pod_list_{name}.csv")
}

pub async fn run() -> bool {
    let hosts = read_hosts(&fs::read(outside_data(HOSTS)).unwrap()).unwrap();
    let jobs = |name| read_jobs(&fs::read(outside_data(&list(name))).unwrap()).unwrap();
    println!("planner: cards allocated, as the mean of {SEEDS} seeds");
    let mut verdicts = Vec::new();
    for (name, least) in LISTS {
        let jobs = jobs(name);
        let scores = (1..=SEEDS).map(|seed| replay(&hosts, &jobs, Some(seed)));
        let mean = scores.map(|it| 100.0 * it.allocated as f64 / it.capacity as f64).sum::<f64>()
            / SEEDS as f64;
        verdicts.push(verdict(&format!("{name}: {mean:.2}%"), &format!("{least}%"), mean >= least));
    }
    verdicts.push(whole_replay().await);
    verdicts.extend(
        [false, true].map(|has_limits| passes(&hosts[..1000], &jobs("default"), has_limits)),
    );
    verdicts.extend(
        [Running::Endless, Running::Limited, Running::Preemptible]
            .map(|running| passes_with_wide_jobs(&hosts[..1000], &jobs("default"), running)),
    );
    !verdicts.contains(&false)
}

async fn whole_replay() -> bool {
    let (lab, mut times) = (Lab::on_sqlite(), Vec::new());
    let [hosts, jobs] = [HOSTS, &list("default")].map(outside_data);
    for seed in 1..=5 {
        let start = Instant::now();
        lab.ok(&format!(
            "replay --hosts '{}' --jobs '{}' --seed {seed}",
            hosts.display(),
            jobs.display()
        ))
        .await;
        times.push(start.elapsed());
    }
    let time = median(times);
    verdict(
        &format!("`accelbus replay` of the default list: {time:.2?}"),
        "under 2 s",
        time < Duration::from_secs(2),
    )
}

/// The fleet is full, and each pass follows the end of one running job.
fn passes(hosts: &[TraceHost], trace: &[TraceJob], has_limits: bool) -> bool {
    let (mut planner, mut now) = (Planner::default(), Timestamp::UNIX_EPOCH);
    for (number, host) in hosts.iter().enumerate() {
        let (hardware, state) = host.records(number);
        planner.apply_hardware(hardware);
        planner.apply_work(vec![state], now);
    }
    let (mut jobs, mut running) = (HashMap::new(), Vec::new());
    while jobs.len() - running.len() < QUEUED {
        for number in jobs.len()..QUEUED + running.len() {
            let (user, id) = (number % USERS, JobId::FIRST.plus(number as u32));
            let caller = caller(user);
            let job =
                JobOutline::queued(id, &caller, trace[number % trace.len()].resources.clone());
            let job = JobOutline {
                time_limit_ms: has_limits.then_some((user as u64 + 1) * 3_600_000),
                ..job
            };
            planner.apply_work(vec![Work::Job(job.clone().into())], now);
            jobs.insert(id, job);
        }
        while let placed @ [_, ..] = planner.pass(now).as_slice() {
            running.extend(placed.iter().map(|assignment| assignment.attempt.job));
        }
    }

    let mut times = Vec::new();
    for round in 0..COMPLETIONS {
        now += Duration::from_secs(1);
        let which = round * 7919 % running.len();
        let ended =
            JobOutline { state: State::Completed, ..jobs[&running.swap_remove(which)].clone() };
        let start = Instant::now();
        planner.apply_work(vec![Work::Job(ended.into())], now);
        let placed = planner.pass(now);
        times.push(start.elapsed());
        running.extend(placed.iter().map(|assignment| assignment.attempt.job));
    }
    times.sort();
    let (time, slow, with) = (
        times[COMPLETIONS / 2],
        times[COMPLETIONS * 99 / 100],
        if has_limits { "with" } else { "without" },
    );
    let figure = format!(
        "a pass with {} hosts and {QUEUED} queued jobs, {with} time limits: {time:.2?}, and {slow:.2?} at p99",
        hosts.len()
    );
    verdict(&figure, "under 10 ms", time < Duration::from_millis(10))
}

fn caller(user: usize) -> Caller {
    Caller {
        project: format!("p{}", user % 5).parse().unwrap(),
        user: format!("u{user}").parse().unwrap(),
    }
}

/// What the jobs on one host are like that keep the fleet busy.
#[derive(Clone, Copy, PartialEq)]
enum Running {
    Endless,
    Limited,
    Preemptible,
}

/// A job on 2 to 32 hosts. No two of any `WIDE_JOBS` successive numbers have the same demand.
fn wide_job(id: JobId, number: usize) -> JobOutline {
    let resources = Resources {
        gpu_count: Some([8, 4, 8, 2][number % 4]),
        cpu: Some(8.0),
        memory_gb: Some(32.0 + (number % WIDE_JOBS) as f64),
        ..Resources::default()
    };
    JobOutline {
        nodes: Some([2, 4, 8, 2, 16, 4, 32][number % 7]),
        mixed_gpus: number.is_multiple_of(5),
        ..JobOutline::queued(id, &caller(number % USERS), resources)
    }
}

/// The fleet is full of the trace's jobs, and `WIDE_JOBS` jobs on several hosts wait. Each pass follows the
/// end of one running job, and a wide job that starts is replaced by a new one.
fn passes_with_wide_jobs(hosts: &[TraceHost], trace: &[TraceJob], kind: Running) -> bool {
    let (mut planner, mut now) = (Planner::default(), Timestamp::UNIX_EPOCH);
    for (number, host) in hosts.iter().enumerate() {
        let (mut hardware, state) = host.records(number);
        for change in &mut hardware {
            if let Change::Put(Item::Host(host)) = change {
                host.labels = format!("fabric=ib{}", number % FABRICS).parse().unwrap();
            }
        }
        planner.apply_hardware(hardware);
        planner.apply_work(vec![state], now);
    }
    let end = |job: JobOutline| Work::Job(JobOutline { state: State::Completed, ..job }.into());
    let mut ids = (0..).map(|number| JobId::FIRST.plus(number));
    let mut running = Vec::new();
    for (number, job) in trace.iter().cycle().take(2 * trace.len()).enumerate() {
        let user = number % USERS;
        let job = JobOutline {
            time_limit_ms: (kind == Running::Limited).then_some((user as u64 + 1) * 3_600_000),
            preemptible: kind == Running::Preemptible,
            ..JobOutline::queued(ids.next().unwrap(), &caller(user), job.resources.clone())
        };
        planner.apply_work(vec![Work::Job(job.clone().into())], now);
        match planner.pass(now).is_empty() {
            true => planner.apply_work(vec![end(job)], now),
            false => running.push(job),
        }
    }

    let (mut waiting, mut numbers, mut times) = (HashMap::new(), 0.., Vec::new());
    for round in 0..COMPLETIONS {
        now += Duration::from_secs(1);
        while waiting.len() < WIDE_JOBS {
            let job = wide_job(ids.next().unwrap(), numbers.next().unwrap());
            planner.apply_work(vec![Work::Job(job.clone().into())], now);
            waiting.insert(job.id, job);
        }
        let ended = running.swap_remove(round * 7919 % running.len());
        let start = Instant::now();
        planner.apply_work(vec![end(ended)], now);
        let placed = planner.pass(now);
        times.push(start.elapsed());
        running.extend(placed.iter().filter_map(|it| waiting.remove(&it.attempt.job)));
    }
    times.sort();
    let (time, slow) = (times[COMPLETIONS / 2], times[COMPLETIONS * 99 / 100]);
    let behind = match kind {
        Running::Endless => "jobs without time limits",
        Running::Limited => "jobs with time limits",
        Running::Preemptible => "preemptible jobs",
    };
    let figure = format!(
        "a pass with {} hosts and {WIDE_JOBS} queued jobs on several hosts, behind {behind}: {time:.2?}, and {slow:.2?} at p99",
        hosts.len()
    );
    verdict(&figure, "under 10 ms", time < Duration::from_millis(10))
}
