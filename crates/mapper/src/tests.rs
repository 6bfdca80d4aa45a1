//! The planner and its explanations, on views made of feed records.

use std::collections::HashSet;

use accelbus_bus::feed::Update;
use accelbus_protocol::{
    Caller, Timestamp,
    amount::{Amounts, Mebibytes},
    api::{
        mapper::Explanation,
        tracker::{Availability, JobOutline, Work},
    },
    gpu::{Model, Vendor},
    hardware::{Accelerator, AcceleratorStatus, Device, Hardware, Host, HostFacts},
    job::{JobId, State},
    resources::Resources,
};
use proptest::prelude::*;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::{
    explain::{Question, explain},
    plan::plan,
    view::View,
};

const NOW: Timestamp = Timestamp::UNIX_EPOCH;

#[derive(Default)]
struct Lab {
    view: View,
}

impl Lab {
    /// A host of 8 cores and 32 GB.
    fn host(mut self, name: &str, models: &[&str]) -> Self {
        let name: accelbus_protocol::HostName = name.parse().unwrap();
        let card = |(index, model): (u32, &&str)| {
            let memory = model
                .parse::<Model>()
                .unwrap()
                .usual_size_gb()
                .map(|gb| Mebibytes::from_gb(gb.into()));
            Hardware::Accelerator(Accelerator {
                id: 0,
                uuid: Uuid::new_v4(),
                host: Some(name.clone()),
                device: Device::gpu(Vendor::Nvidia, model, memory, index.to_string(), index),
                status: AcceleratorStatus::Available,
                revision: 1,
                created_at: NOW,
                updated_at: NOW,
            })
        };
        let facts = HostFacts {
            machine: None,
            cpu: 8.0,
            memory_mib: Mebibytes(32768),
            discovery_error: None,
        };
        let host =
            Host { name: name.clone(), facts, revision: 1, created_at: NOW, updated_at: NOW };
        let records = (0..).zip(models).map(card).chain([Hardware::Host(host)]).collect();
        self.view.update_hardware(Update::Changes(records));
        self.set_online(name.as_str(), true);
        self
    }

    fn set_online(&mut self, host: &str, online: bool) {
        let news =
            Availability { host: host.parse().unwrap(), online, sick: None, withheld: Vec::new() };
        self.view.update_work(Update::Changes(vec![Work::Availability(news)]));
    }

    fn queue_as(&mut self, resources: Value, change: impl FnOnce(&mut JobOutline)) -> JobId {
        let mut job = JobOutline {
            id: (self.view.jobs.len() as u64 + 2).try_into().unwrap(),
            project: "lab".parse().unwrap(),
            state: State::Queued,
            attempt: 1,
            priority: 128,
            resources: serde_json::from_value::<Resources>(resources).unwrap().for_job().unwrap(),
            stays_on: None,
            host: None,
            accelerators: Vec::new(),
            time_limit_ms: None,
            started_at: None,
        };
        change(&mut job);
        let id = job.id;
        self.view.update_work(Update::Changes(vec![Work::Job(Box::new(job))]));
        id
    }

    fn queue(&mut self, resources: Value) -> JobId {
        self.queue_as(resources, |_| {})
    }

    /// Makes the plan's assignments, and gives each as `job host cards`.
    fn place(&mut self) -> Vec<String> {
        let mut placed = Vec::new();
        for assignment in plan(&self.view).assignments {
            let cards = self.view.fleet.cards(&assignment.host).iter();
            let cards = cards.filter(|card| assignment.accelerators.contains(&card.uuid));
            let indices: Vec<_> = cards.map(|card| card.device.index).collect();
            placed.push(format!("{} {} {indices:?}", assignment.attempt.job, assignment.host));
            self.view.assume(assignment);
        }
        placed
    }

    fn ask(&self, project: &str, id: JobId) -> Explanation {
        let (job, caller) =
            (&self.view.jobs[&id], Caller { project: project.parse().unwrap(), ..Caller::admin() });
        explain(
            &self.view,
            &Question {
                caller: &caller,
                demand: &job.demand,
                job: Some(id),
                rank: job.rank,
                now: NOW,
            },
        )
    }

    fn why(&self, id: JobId) -> String {
        self.ask("lab", id).reasons.join(" ")
    }
}

#[test]
fn jobs_go_by_priority_and_then_by_age() {
    let mut lab = Lab::default().host("a", &["T4", "T4"]);
    lab.queue(json!({"gpu": "1"}));
    lab.queue(json!({"gpu": "T4"}));
    lab.queue_as(json!({"gpu": "1"}), |job| job.priority = 200);
    assert_eq!(lab.place(), ["4 a [0]", "2 a [1]"]);
    assert_eq!(lab.place(), [""; 0]);
}

#[test]
fn a_job_gets_a_preferred_card_or_else_the_smallest_that_serves() {
    let mut lab = Lab::default().host("a", &["H100", "T4"]).host("b", &["L4", "H100"]);
    lab.queue(json!({"gpu": "20GB"}));
    lab.queue(json!({"gpu": "1", "prefer": ["H100"]}));
    lab.queue(json!({"gpu": "1"}));
    assert_eq!(lab.place(), ["2 b [0]", "3 b [1]", "4 a [1]"]);
}

#[test]
fn a_job_without_cards_goes_to_a_host_without_cards() {
    let mut lab = Lab::default().host("a", &["T4"]).host("b", &[]);
    lab.queue(json!({}));
    assert_eq!(lab.place(), ["2 b []"]);
}

#[test]
fn a_job_that_never_fits_says_what_is_lacking_and_holds_up_nobody() {
    for (resources, cause) in [
        (
            json!({"gpu": "96GB"}),
            "no host has a card with 96 GB; the largest card is the A100 on b (80 GB), and there is also T4. Ask for less, or add a host",
        ),
        (
            json!({"gpu": "T4:3"}),
            "no host has 3 x T4; the most is 2 on a, and the largest card is the A100 on b (80 GB), and there is also T4. Ask for less, or add a host",
        ),
        (json!({"cpu": 9}), "no host has 9 cores; the most is 8 cores on a. Ask for less"),
        (
            json!({"gpu": "A100", "memory_gb": 64}),
            "no host has 64 GB of RAM beside 1 x A100; the most is 32 GB on b. Ask for less",
        ),
        (json!({"hosts": ["c"]}), "there is no host named c; there is a and b"),
    ] {
        let mut lab = Lab::default().host("a", &["T4", "T4"]).host("b", &["A100-80GB"]);
        let job = lab.queue(resources);
        lab.queue(json!({"gpu": "T4"}));
        assert_eq!(lab.place(), ["3 a [0]"]);
        assert_eq!(lab.ask("lab", job).reasons[1], format!("It cannot start: {cause}."));
    }
}

#[test]
fn a_wait_names_the_jobs_in_the_way_but_not_another_projects() {
    let mut lab = Lab::default().host("a", &["H100", "H100", "T4"]);
    let holder = lab.queue(json!({"gpu": "H100"}));
    lab.queue(json!({"gpu": "T4"}));
    lab.queue(json!({"gpu": "H100:2"}));
    let job = lab.queue(json!({"gpu": "H100:2"}));
    lab.place();
    assert_eq!(
        lab.why(job),
        "Job 5 waits for 2 x H100. Job 2 holds the cards on a. Ahead of it in the queue: 1 job with the same needs."
    );
    assert_eq!(lab.ask("lab", job).blocked_by, [holder]);
    let outsider = lab.ask("other", job);
    assert_eq!(
        (outsider.reasons[1].as_str(), outsider.blocked_by),
        ("Other projects hold the cards on a.", vec![])
    );
}

#[test]
fn a_job_stays_with_its_files_and_says_so() {
    let mut lab = Lab::default().host("a", &["T4"]).host("b", &["T4", "H100"]);
    let on_a = |job: &mut JobOutline| job.stays_on = Some("a".parse().unwrap());
    lab.queue_as(json!({"gpu": "1"}), on_a);
    let behind = lab.queue_as(json!({"gpu": "1"}), on_a);
    let never = lab.queue_as(json!({"gpu": "H100"}), on_a);
    assert_eq!(lab.place(), ["2 a [0]"]);
    assert!(
        lab.why(behind)
            .contains("It stays on a, where it was submitted and its files are. b is free")
    );
    assert!(
        lab.why(never).contains(
            "it stays on a, where it was submitted and its files are, and that host cannot"
        )
    );
}

#[test]
fn an_offline_host_gets_no_work() {
    let mut lab = Lab::default().host("a", &["T4"]);
    lab.set_online("a", false);
    let job = lab.queue(json!({"gpu": "1"}));
    assert_eq!(lab.place(), [""; 0]);
    assert_eq!(
        lab.why(job),
        "Job 2 waits for a card. a could hold it, but is offline: its agent is stopped or silent."
    );
}

proptest! {
    #[test]
    fn no_plan_over_commits_and_what_it_leaves_fits_nowhere(
        hosts in prop::collection::vec(prop::collection::vec(prop::sample::select(&["T4", "L4", "H100"][..]), 0..5), 1..4),
        jobs in prop::collection::vec((0..4_u32, 0..50_u32, 0..10_u32, 0..40_u32), 0..30),
    ) {
        let mut lab = Lab::default();
        for (number, models) in hosts.iter().enumerate() {
            lab = lab.host(&number.to_string(), models);
        }
        for (count, gb, cpu, memory) in jobs {
            lab.queue(json!({"gpu_count": count, "gpu_memory_gb": gb * count.min(1), "cpu": cpu, "memory_gb": memory}));
        }
        lab.place();

        let view = &lab.view;
        for host in view.fleet.hosts() {
            let (mut used, mut held) = (Amounts::default(), HashSet::new());
            for (id, booking) in view.holders(&host.name) {
                let demand = &view.jobs[&id].demand;
                let fitting = view.fleet.accepted_cards(&host.name, demand);
                prop_assert_eq!(fitting.filter(|card| booking.accelerators.contains(&card.uuid)).count(), demand.gpu_count);
                prop_assert!(booking.accelerators.iter().all(|card| held.insert(*card)));
                used = used + booking.amounts;
            }
            prop_assert!(host.capacity().covers(used));
            for demand in view.queues.keys() {
                let free = view.fleet.accepted_cards(&host.name, demand).filter(|card| !held.contains(&card.uuid));
                prop_assert!(free.count() < demand.gpu_count || !host.capacity().covers(used + demand.amounts));
            }
        }
        prop_assert_eq!(plan(view).waiting.len(), view.queues.len());
    }
}
