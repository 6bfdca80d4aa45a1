//! The planner and its explanations, on views made of feed records.

mod backfill;
mod explaining;
mod fitting;
mod lending;
mod nodes;
mod nodes_explaining;
mod nodes_turn;
mod order;
mod packing;
mod properties;

use std::{collections::BTreeMap, time::Duration};

use accelbus_protocol::{
    Caller, HostName, ProjectName, Timestamp,
    amount::Mebibytes,
    api::{
        mapper::{Cause, Explanation},
        tracker::{Availability, JobOutline, Outsider, Work},
    },
    booking::{Booked, CardBooking},
    gpu::{Model, Vendor},
    hardware::{Abilities, Accelerator, Device, Host, HostFacts},
    item::{Change, Item},
    job::{HeldCard, JobId, JobNode, State},
    people::{Owner, Project},
    policy::Policy,
    resources::Resources,
};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::{
    explain::{ExpectedEnds, explain},
    plan::{plan, prefetched},
    view::View,
};

const NOTHING: [&str; 0] = [];
const MINUTE: Duration = Duration::from_secs(60);
const NOW: Timestamp = Timestamp::UNIX_EPOCH;

#[derive(Default)]
struct Lab {
    view: View,
    cards: Vec<Accelerator>,
    /// As the tracker would have them.
    jobs: BTreeMap<JobId, JobOutline>,
    now: Timestamp,
}

impl Lab {
    /// A host of 8 cores and 32 GB.
    fn host(mut self, name: &str, models: &[&str]) -> Self {
        let name: HostName = name.parse().unwrap();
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
        let abilities = Some(Abilities::default());
        let facts =
            HostFacts { cpu: 8.0, memory_mib: Mebibytes(32768), abilities, ..Default::default() };
        self.put(Item::Host(Host { facts, joined: true, ..Host::new(name.clone(), NOW) }));
        self.set_online(name.as_str(), true);
        self
    }

    /// A host with these cards for each word of `names`.
    fn hosts(self, names: &str, models: &[&str]) -> Self {
        names.split(' ').fold(self, |lab, name| lab.host(name, models))
    }

    fn fabric(mut self, fabric: &str, hosts: &str) -> Self {
        for name in hosts.split(' ') {
            self.change_host(name, |host| {
                host.labels = format!("fabric={fabric}").parse().unwrap()
            });
        }
        self
    }

    fn put(&mut self, item: Item) {
        self.view.apply_hardware(vec![Change::Put(item)], false);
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

    fn change_host(&mut self, name: &str, change: impl FnOnce(&mut Host)) {
        let mut host = self.view.fleet.host(&name.parse().unwrap()).unwrap().clone();
        change(&mut host);
        self.put(Item::Host(host));
    }

    fn set_policy(&mut self, project: &str, policy: Value) {
        let (name, policy): (ProjectName, Policy) =
            (project.parse().unwrap(), serde_json::from_value(policy).unwrap());
        self.put(Item::Project(Project {
            uuid: name.uuid(),
            name,
            description: None,
            policy,
            created_at: NOW,
        }));
    }

    /// Its times are in minutes.
    fn book(&mut self, project: &str, cards: &[usize], from: u32, until: u32) {
        let accelerators = cards.iter().map(|&card| self.cards[card].uuid).collect();
        self.put(Item::CardBooking(CardBooking {
            name: "class".parse().unwrap(),
            description: None,
            project: project.parse().unwrap(),
            user: None,
            booked: Booked {
                accelerators,
                starts_at: NOW + MINUTE * from,
                ends_at: NOW + MINUTE * until,
            },
        }));
    }

    fn apply(&mut self, work: Work) {
        self.view.apply_work(vec![work], false, self.now);
    }

    fn set_online(&mut self, host: &str, online: bool) {
        self.apply(Work::Availability(Availability {
            online,
            ..Availability::offline(host.parse().unwrap())
        }));
    }

    fn set_outsiders(&mut self, host: &str, indices: &[u32]) {
        let outsider = |index: &u32| Outsider {
            device_uuid: index.to_string(),
            pid: 812,
            account: Some("eve".into()),
            program: "python".into(),
        };
        let (outsiders, host) = (indices.iter().map(outsider).collect(), host.parse().unwrap());
        self.apply(Work::Availability(Availability {
            online: true,
            outsiders,
            ..Availability::offline(host)
        }));
    }

    fn queue_as(&mut self, resources: Value, change: impl FnOnce(&mut JobOutline)) -> JobId {
        let resources = serde_json::from_value::<Resources>(resources).unwrap().for_job().unwrap();
        let ann = Caller { project: "lab".parse().unwrap(), user: "ann".parse().unwrap() };
        let id = JobId::FIRST.plus(self.jobs.len() as u32);
        self.jobs.insert(id, JobOutline { grace_ms: 0, ..JobOutline::queued(id, &ann, resources) });
        self.update(id, change);
        id
    }

    fn queue(&mut self, resources: Value) -> JobId {
        self.queue_as(resources, |_| {})
    }

    /// `terms` are words: `project/user`, `preemptible`, `mixed`, `x4` for four nodes, or a time limit in minutes.
    fn submit(&mut self, gpu: &str, terms: &str) -> JobId {
        self.queue_as(json!({"gpu": gpu}), |job| set_terms(job, terms))
    }

    /// Starts a job on one host, which must have room for it.
    fn run_on(&mut self, host: &str, gpu: &str, terms: &str) -> JobId {
        let id = self.queue_as(json!({"gpu": gpu, "hosts": [host]}), |job| set_terms(job, terms));
        self.place();
        assert_eq!(self.jobs[&id].state, State::Running);
        id
    }

    fn update(&mut self, id: JobId, change: impl FnOnce(&mut JobOutline)) {
        let job = self.jobs.get_mut(&id).unwrap();
        change(job);
        let job = job.clone();
        self.apply(Work::Job(job.into()));
    }

    fn end(&mut self, id: JobId) {
        self.update(id, |job| job.state = State::Completed);
    }

    /// A job that was preempted has ended.
    fn give_way(&mut self, id: JobId) {
        assert_eq!(self.jobs[&id].state, State::Stopping);
        self.update(id, |job| {
            (job.state, job.attempt) = (State::Queued, job.attempt + 1);
            (job.host, job.accelerators, job.placements, job.started_at) = Default::default();
        });
    }

    fn pass(&mut self, minutes: u32) {
        self.now += MINUTE * minutes;
    }

    /// Carries out a plan. Gives each assignment as `job host cards`, with ` + ` between the
    /// nodes of a job on several hosts, and each preemption as `stop job`.
    fn place(&mut self) -> Vec<String> {
        self.view.settle(self.now);
        let proposal = plan(&self.view).proposal;
        self.view.assume(&proposal);
        let (mut done, now) = (Vec::new(), self.now);
        for (assignment, shares) in proposal.assignments {
            let (mut words, mut nodes) = (Vec::new(), Vec::new());
            for ((rank, place), share) in (0..).zip(assignment.places).zip(shares) {
                let cards = self.cards.iter();
                let cards = cards.filter(|card| place.accelerators.contains(&card.uuid));
                let indices: Vec<_> = cards.filter_map(|card| card.device.index).collect();
                words.push(format!("{} {indices:?}", place.host));
                let held = place.accelerators.iter().map(|&uuid| HeldCard { uuid, share });
                nodes.push(JobNode {
                    rank,
                    host: place.host,
                    address: None,
                    accelerators: held.collect(),
                    started_at: Some(now),
                    ended_at: None,
                    exit_code: None,
                    signal: None,
                    unreachable: false,
                });
            }
            done.push(format!("{} {}", assignment.attempt.job, words.join(" + ")));
            self.update(assignment.attempt.job, |job| {
                (job.state, job.started_at) = (State::Running, Some(now));
                job.host = Some(nodes[0].host.clone());
                job.accelerators = nodes[0].accelerators.clone();
                job.placements = if nodes.len() > 1 { nodes } else { Vec::new() };
            });
        }
        for preemption in proposal.preemptions {
            done.push(format!("stop {}", preemption.attempt.job));
            self.update(preemption.attempt.job, |job| job.state = State::Stopping);
        }
        done
    }

    fn ask_with(&mut self, project: &str, id: JobId, expected_ends: &ExpectedEnds) -> Explanation {
        self.view.settle(self.now);
        explain(
            &self.view,
            &Caller { project: project.parse().unwrap(), ..Caller::admin() },
            id,
            expected_ends,
            crate::explain::EFFORT,
        )
    }

    fn ask(&mut self, project: &str, id: JobId) -> Explanation {
        self.ask_with(project, id, &ExpectedEnds::new())
    }

    fn why(&mut self, id: JobId) -> String {
        self.ask("lab", id).reasons.join(" ")
    }
}

fn set_terms(job: &mut JobOutline, terms: &str) {
    for word in terms.split_whitespace() {
        match (word, word.split_once('/')) {
            ("preemptible", _) => job.preemptible = true,
            ("mixed", _) => job.mixed_gpus = true,
            (nodes, None) if nodes.starts_with('x') => job.nodes = nodes[1..].parse().ok(),
            (_, Some((project, user))) => {
                (job.project, job.user) = (project.parse().unwrap(), user.parse().unwrap())
            }
            (minutes, None) => job.time_limit_ms = Some(minutes.parse::<u64>().unwrap() * 60_000),
        }
    }
}
