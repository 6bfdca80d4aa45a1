//! The planner and its explanations, on views made of feed records.

use std::collections::HashSet;

use accelbus_bus::feed::Update;
use accelbus_protocol::{
    Caller, ProjectName, Timestamp,
    amount::{Amounts, Mebibytes},
    api::{
        inventory::ByUuid,
        mapper::Explanation,
        tracker::{Availability, JobOutline, Work},
    },
    gpu::{Model, Vendor},
    hardware::{Accelerator, Device, Host, HostFacts},
    item::{Change, Item},
    job::{JobId, State},
    people::Owner,
    resources::Resources,
};
use proptest::prelude::*;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::{
    explain::{Question, explain},
    plan::{heirs, plan},
    view::View,
};

const NOW: Timestamp = Timestamp::UNIX_EPOCH;

#[derive(Default)]
struct Lab {
    view: View,
    cards: Vec<Accelerator>,
}

fn news_of<R>(record: R) -> Update<R> {
    Update { records: vec![record], whole: false, cursor: Default::default() }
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
            let device = Device::gpu(Vendor::Nvidia, model, memory, index.to_string(), index);
            Accelerator { host: Some(name.clone()), device, discovered: true, ..Default::default() }
        };
        (0..).zip(models).map(card).for_each(|card| self.add(card));
        let facts = HostFacts { cpu: 8.0, memory_mib: Mebibytes(32768), ..Default::default() };
        self.put(Item::Host(Host { facts, joined: true, ..Host::new(name.clone(), NOW) }));
        self.set_online(name.as_str(), true);
        self
    }

    fn put(&mut self, item: Item) {
        self.view.update_hardware(news_of(Change::Put(item)));
    }

    fn add(&mut self, card: Accelerator) {
        let card = Accelerator { id: self.cards.len() as u64, uuid: Uuid::new_v4(), ..card };
        self.cards.push(card.clone());
        self.put(Item::Accelerator(card.into()));
    }

    fn change(&mut self, card: usize, change: impl FnOnce(&mut Accelerator)) {
        change(&mut self.cards[card]);
        self.put(Item::Accelerator(self.cards[card].clone().into()));
    }

    /// Its index stands for its name.
    fn add_fpga(&mut self, index: u32, capability: &str, host: Option<&str>, remotable: u8) {
        let (device_type, acc_capability) = ("FPGA".into(), capability.into());
        let device = Device {
            device_type,
            acc_capability,
            remotable,
            index: Some(index),
            ..Default::default()
        };
        self.add(Accelerator {
            host: host.map(|host| host.parse().unwrap()),
            device,
            ..Default::default()
        });
    }

    fn set_online(&mut self, host: &str, online: bool) {
        let news =
            Availability { host: host.parse().unwrap(), online, sick: None, withheld: Vec::new() };
        self.view.update_work(news_of(Work::Availability(news)));
    }

    fn queue_as(&mut self, resources: Value, change: impl FnOnce(&mut JobOutline)) -> JobId {
        let mut job = JobOutline {
            id: (self.view.jobs.len() as u64 + 2).try_into().unwrap(),
            project: "lab".parse().unwrap(),
            user: "ann".parse().unwrap(),
            state: State::Queued,
            attempt: 1,
            priority: 128,
            resources: serde_json::from_value::<Resources>(resources).unwrap().for_job().unwrap(),
            stays_on: None,
            array: None,
            needs: Default::default(),
            waits_for: None,
            returns_to: None,
            host: None,
            accelerators: Vec::new(),
            time_limit_ms: None,
            started_at: None,
        };
        change(&mut job);
        let id = job.id;
        self.view.update_work(news_of(Work::Job(Box::new(job))));
        id
    }

    fn queue(&mut self, resources: Value) -> JobId {
        self.queue_as(resources, |_| {})
    }

    /// Makes the plan's assignments, and gives each as `job host cards`.
    fn place(&mut self) -> Vec<String> {
        let mut placed = Vec::new();
        for assignment in plan(&self.view).assignments {
            let cards = self.cards.iter();
            let cards = cards.filter(|card| assignment.accelerators.contains(&card.uuid));
            let indices: Vec<_> = cards.filter_map(|card| card.device.index).collect();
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
        (json!({"hosts": ["c"]}), "there is no host named c, only a and b"),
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
    lab.set_online("a", false);
    assert!(lab.why(behind).contains("`accelbus host remove a` lets the job go"));
    assert!(
        lab.why(never).contains(
            "it stays on a, where it was submitted and its files are, and that host cannot"
        )
    );
}

#[test]
fn a_refused_proposal_frees_its_card_unless_an_event_has_confirmed_it_since() {
    let mut lab = Lab::default().host("a", &["T4", "T4"]);
    let jobs = [lab.queue(json!({"gpu": "1"})), lab.queue(json!({"gpu": "1"}))];
    assert_eq!(lab.place(), ["2 a [0]", "3 a [1]"]);
    let card = ByUuid { uuid: lab.cards[0].uuid };
    lab.queue_as(json!({"gpu": "1"}), |job| {
        (job.id, job.host, job.accelerators) = (jobs[0], Some("a".parse().unwrap()), vec![card]);
    });

    assert!(lab.view.take_back(jobs.into()));

    assert_eq!(lab.place(), ["3 a [1]"]);
}

#[test]
fn heirs_are_named_in_order_and_only_while_one_kind_of_job_waits() {
    let mut lab = Lab::default();
    lab.queue(json!({"gpu": "1"}));
    lab.queue_as(json!({"gpu": "1"}), |job| job.priority = 200);
    assert_eq!(heirs(&lab.view).iter().map(|heir| heir.job.get()).collect::<Vec<_>>(), [3, 2]);
    lab.queue_as(json!({"gpu": "1"}), |job| job.user = "bob".parse().unwrap());
    assert_eq!(heirs(&lab.view), []);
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

#[test]
fn an_owned_card_serves_only_its_owner() {
    let mut lab = Lab::default().host("a", &["T4", "T4", "T4"]);
    let [ours, theirs] = ["lab", "other"].map(|name| name.parse::<ProjectName>().unwrap());
    lab.change(0, |card| card.project_id = Some(theirs.uuid()));
    lab.change(1, |card| card.user_id = Some(Owner::new(&ours, &"bob".parse().unwrap()).user_id));
    lab.change(2, |card| card.project_id = Some(ours.uuid()));
    let never = lab.queue(json!({"gpu": "2"}));
    lab.queue(json!({"gpu": "1"}));
    lab.queue(json!({"gpu": "1"}));
    lab.queue_as(json!({"gpu": "1"}), |job| job.user = "bob".parse().unwrap());
    assert_eq!(lab.place(), ["3 a [2]", "5 a [1]"]);
    assert!(lab.why(never).contains("what would serve is owned by another project or user"));
}

#[test]
fn a_loose_request_leaves_a_strict_one_the_accelerator_that_it_needs() {
    let mut lab = Lab::default().host("a", &["T4"]);
    lab.add_fpga(7, "AES", Some("a"), 0);
    lab.add_fpga(8, "FFT", Some("a"), 0);
    let both = json!([{"device_type": "fpga"}, {"acc_capability": "aes"}]);
    lab.queue(json!({"gpu": "1", "accelerators": both}));
    let never = lab.queue(json!({"accelerators": [{"acc_capability": "AES", "count": 2}]}));
    assert_eq!(lab.place(), ["2 a [0, 7, 8]"]);
    assert!(lab.why(never).contains("no host has 2 x accelerator with AES, or can reach that"));
}

#[test]
fn only_a_remotable_accelerator_serves_from_afar_and_one_job_at_a_time() {
    let mut lab = Lab::default().host("a", &[]).host("b", &[]);
    for (index, host, remotable) in
        [(1, Some("b"), 0), (2, None, 0), (3, Some("b"), 1), (4, None, 1)]
    {
        lab.add_fpga(index, "AES", host, remotable);
    }
    let on = |host| json!({"accelerators": [{"device_type": "FPGA"}], "hosts": [host]});
    let last = ["a", "a", "b", "b"].map(|host| lab.queue(on(host)))[3];
    assert_eq!(lab.place(), ["2 a [3]", "3 a [4]", "4 b [1]"]);
    assert_eq!(
        lab.why(last),
        "Job 5 waits for 1 x FPGA and 1 core. Jobs 2, 3 and 4 hold the cards on b."
    );
}

#[test]
fn a_remotable_accelerator_needs_its_own_host_to_be_up() {
    let mut lab = Lab::default().host("a", &[]).host("b", &[]);
    lab.add_fpga(1, "AES", Some("b"), 1);
    lab.set_online("b", false);
    let job = lab.queue(json!({"accelerators": [{}], "hosts": ["a"]}));
    assert_eq!(lab.place(), [""; 0]);
    assert!(lab.why(job).contains("a needs an accelerator of b, which is offline"));
}

#[test]
fn a_job_gets_cards_that_can_work_together_and_a_whole_one_if_it_names_the_model() {
    let mut lab = Lab::default().host("a", &["A100", "A100", "MI100", "A100", "A100", "A100"]);
    for part in [0, 1] {
        lab.change(part, |card| {
            (card.device.partition, card.device.gpu_memory_gb) =
                (Some("MIG 1g.5gb".into()), Some(5))
        });
    }
    lab.change(2, |card| card.device.vendor_id = "AMD".into());
    for gpu in ["2", "A100", "1"] {
        lab.queue(json!({"gpu": gpu}));
    }
    assert_eq!(lab.place(), ["2 a [3, 4]", "3 a [5]", "4 a [0]"]);
}

#[test]
fn a_label_must_be_on_the_host_or_on_the_cards() {
    let mut lab = Lab::default().host("a", &["T4", "T4"]).host("b", &["T4"]);
    let host = lab.view.fleet.host(&"b".parse().unwrap()).unwrap().clone();
    lab.put(Item::Host(Host { labels: "room=b12".parse().unwrap(), ..host }));
    lab.change(1, |card| card.labels = "fast".parse().unwrap());
    lab.queue(json!({"gpu": "1", "labels": {"fast": ""}}));
    lab.queue(json!({"labels": {"room": "b12"}}));
    let never = lab.queue(json!({"labels": {"fast": ""}}));
    assert_eq!(lab.place(), ["2 a [1]", "3 b []"]);
    assert!(lab.why(never).contains("no host has 1 core, labelled fast. `accelbus hosts`"));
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
                let fitting = view.fleet.accepted_gpus(host, demand);
                prop_assert_eq!(fitting.filter(|card| booking.accelerators.contains(&card.uuid)).count(), demand.gpu_count);
                prop_assert!(booking.accelerators.iter().all(|card| held.insert(*card)));
                used = used + booking.amounts;
            }
            prop_assert!(host.capacity().covers(used));
            for demand in view.queues.keys() {
                let free = view.fleet.accepted_gpus(host, demand).filter(|card| !held.contains(&card.uuid));
                prop_assert!(free.count() < demand.gpu_count || !host.capacity().covers(used + demand.amounts));
            }
        }
        prop_assert_eq!(plan(view).waiting.len(), view.queues.len());
    }
}
