//! Each test compares every event and order that an input causes.

mod arrays;
mod attempts;
mod life;
mod memory;
mod permits;
mod properties;
mod rented;
mod sharing;

use accelbus_protocol::{
    Caller, ErrorCode,
    amount::Mebibytes,
    api::agent::{Claimant, Ending, Exit, PROTOCOL, Progress, Report, StopCause},
    api::tracker::{Assignment, Assignments, Refusals},
    gpu::Vendor,
    hardware::{self, Accelerator, AcceleratorStatus, Device, HostFacts},
    item::{Change, Item, Key},
    job::{AttemptId, Job},
};
use serde_json::{Value, json};
use uuid::Uuid;

use super::*;
use crate::{stored, submission::Submission};

const NOTHING: [&str; 0] = [];

/// A tracker with the host `gpu-1`, which has four cores and two T4 cards, numbered 0 and 1.
struct Lab {
    tracker: Tracker,
    lookups: Lookups,
    now: Timestamp,
    token: Uuid,
    reports: u64,
    /// Every job as it was last written.
    stored: BTreeMap<JobId, JobRecord>,
}

fn host() -> HostName {
    "gpu-1".parse().unwrap()
}

fn attempt(job: u64, attempt: u32) -> AttemptId {
    AttemptId { job: job.try_into().unwrap(), attempt }
}

fn exited(code: i32, stopped: Option<StopCause>) -> Ending {
    let at = Timestamp::UNIX_EPOCH;
    Ending::Exited(Box::new(Exit {
        command_ended_at: None,
        at,
        code: Some(code),
        signal: None,
        stopped,
        tails: Default::default(),
        log_error: None,
        out_of_memory: false,
        failure: None,
        card_fault: None,
        clue: None,
        history: None,
        had_input: false,
        usage: None,
        output: None,
        results: None,
    }))
}

fn card(index: u32) -> Accelerator {
    let device =
        Device::gpu(Vendor::Nvidia, "T4", Some(Mebibytes(15360)), format!("GPU-{index}"), index);
    let uuid = Uuid::from_u128(index.into());
    Accelerator { uuid, host: Some(host()), device, discovered: true, ..Default::default() }
}

fn put(card: Accelerator) -> Change {
    Change::Put(Item::Accelerator(card.into()))
}

impl Lab {
    fn new() -> Self {
        let now = Timestamp::UNIX_EPOCH;
        let facts = HostFacts {
            cpu: 4.0,
            memory_mib: Mebibytes(8192),
            abilities: Some(hardware::Abilities::default()),
            ..Default::default()
        };
        let machine = hardware::Host { facts, joined: true, ..hardware::Host::new(host(), now) };
        let fleet =
            [put(card(0)), put(card(1)), Change::Put(Item::Host(machine))].into_iter().collect();
        let tracker = Tracker::new(Loaded { fleet, ..Default::default() });
        let mut lab = Self {
            tracker,
            lookups: Lookups::default(),
            now,
            token: Uuid::nil(),
            reports: 0,
            stored: BTreeMap::new(),
        };
        lab.claim("first");
        assert_eq!(lab.list(&[]), ["online"]);
        lab
    }

    fn apply(&mut self, input: Input) -> Vec<String> {
        let mut seen = match self.tracker.apply(&input, &mut self.lookups, self.now) {
            Ok(Output::Assign(Refusals { refused })) => {
                refused.into_iter().map(|(_, cause)| cause.to_string()).collect()
            }
            Ok(Output::Report(receipt)) => receipt
                .renewed
                .iter()
                .map(|id| format!("renew {}.{}", id.job, id.attempt))
                .collect(),
            Ok(Output::SetProperty(version)) => vec![format!("version {version}")],
            Ok(_) => Vec::new(),
            Err(error) => vec![format!("{:?}", error.code)],
        };
        let changes = self.tracker.take_changes();
        for event in changes.events {
            let data: Value = serde_json::from_str(event.data.get()).unwrap();
            seen.push(match event.kind {
                "job" => format!("{} {}", event.id, data["outcome"].as_str().unwrap_or(event.what)),
                "array" => format!("array {} {}", event.id, event.what),
                _ if data["sick"].is_string() => "sick".into(),
                _ if data["withheld"] != json!([]) => {
                    format!("withholding {}", data["withheld"][0]["attempt"]["job"])
                }
                _ => if data["online"] == true { "online" } else { "offline" }.into(),
            });
        }
        seen.extend(changes.orders.into_iter().map(|dispatch| match dispatch.order.action {
            Action::Start(start) => match start.follows {
                Some(before) => format!("permit {} after {}", start.id.job, before.job),
                None => format!("start {}.{}", start.id.job, start.id.attempt),
            },
            Action::Revoke(id) => format!("revoke {}", id.job),
            Action::Connect(..) => "connect".into(),
            Action::Go(_) => "go".into(),
            Action::Stop(id) => format!("stop {}.{}", id.job, id.attempt),
            Action::Account(id) => format!("account {}.{}", id.job, id.attempt),
            Action::Tell(_, text) => text,
            Action::Limit(id, limit) => format!("limit {}.{} {limit:?}", id.job, id.attempt),
            Action::List => "list".into(),
            Action::Rest(suspect, _) => format!("rest {suspect:?}"),
            Action::EndRest(suspect) => format!("end the rest of {suspect:?}"),
        }));
        let environments = changes.texts.values();
        seen.extend(
            environments.map(|kept| if kept.is_some() { "keep env" } else { "delete env" }.into()),
        );
        let jobs =
            changes.jobs.iter().map(|(id, record)| (Target::Job(*id), Predecessor::of_job(record)));
        let arrays = changes.templates.iter().map(|(id, template)| {
            (
                Target::Array(*id),
                Predecessor::of_array(
                    ProjectName::admin(),
                    template.last(),
                    &changes.array_statuses[id].tally,
                ),
            )
        });
        self.lookups.predecessors.extend(jobs.chain(arrays));
        for (id, job) in changes.jobs {
            let read_back = stored::read_job(&stored::write_job(&job).unwrap(), "", "").unwrap();
            assert_eq!(read_back, job);
            self.stored.insert(id, job);
        }
        seen
    }

    fn submit(&mut self, mut body: Value) -> Vec<String> {
        body["command"] = json!(["true"]);
        let request = serde_json::from_value(body).unwrap();
        let submission = Submission::new(Caller::admin(), request, &[], Uuid::new_v4()).unwrap();
        self.apply(Input::Submit(Box::new(submission)))
    }

    fn queue(&mut self, gpu: &str) {
        self.submit(json!({"resources": {"gpu": gpu}}));
    }

    fn assign(&mut self, attempt: AttemptId, cards: &[u128]) -> Vec<String> {
        let accelerators = cards.iter().copied().map(Uuid::from_u128).collect();
        self.apply(Input::Assign(Assignments {
            assignments: vec![Assignment::on_one_host(attempt, host(), accelerators)],
            ..Default::default()
        }))
    }

    /// Job 2, running on card 0.
    fn with_a_running_job() -> Self {
        let mut lab = Self::new();
        lab.queue("1");
        assert_eq!(lab.assign(attempt(2, 1), &[0]), ["2 assigned", "start 2.1"]);
        let progress = Progress { started_at: Some(lab.now), ..Progress::new(attempt(2, 1)) };
        assert_eq!(lab.report(|report| report.attempts.push(progress)), ["2 running"]);
        lab
    }

    fn prefetch(&mut self, jobs: &[u64], newest: u64) {
        let (prefetched, newest) =
            (jobs.iter().map(|&job| attempt(job, 1)).collect(), newest.try_into().ok());
        assert_eq!(
            self.apply(Input::Assign(Assignments {
                assignments: Vec::new(),
                prefetched,
                newest,
                preemptions: Vec::new()
            })),
            NOTHING
        );
    }

    fn cancel(&mut self, job: u64) -> Vec<String> {
        self.apply(Input::Cancel { caller: Caller::admin(), id: job.try_into().unwrap() })
    }

    /// Lineages with the same first letter are in the same boot.
    fn claim(&mut self, lineage: &str) -> Vec<String> {
        self.claim_speaking(PROTOCOL, lineage)
    }

    fn claim_speaking(&mut self, protocol: u32, lineage: &str) -> Vec<String> {
        (self.token, self.reports) = (Uuid::new_v4(), 0);
        let claimant = Claimant {
            lineage: lineage.into(),
            boot: lineage[..1].into(),
            description: lineage.into(),
            protocol,
        };
        self.apply(Input::Claim { host: host(), claimant, token: self.token })
    }

    fn report(&mut self, fill: impl FnOnce(&mut Report)) -> Vec<String> {
        self.reports += 1;
        let mut report = Report {
            token: self.token,
            number: self.reports,
            attempts: Vec::new(),
            holding: None,
            sick: None,
            leaving: false,
            returned: Vec::new(),
            watch: Default::default(),
        };
        fill(&mut report);
        self.apply(HostReport { host: host(), report }.into())
    }

    fn list(&mut self, holding: &[AttemptId]) -> Vec<String> {
        self.report(|report| report.holding = Some(holding.to_vec()))
    }

    fn end(&mut self, id: AttemptId, ending: Ending) -> Vec<String> {
        self.report(|report| {
            report.attempts.push(Progress { ending: Some(ending), ..Progress::new(id) })
        })
    }

    fn hear(&mut self, change: Change) -> Vec<String> {
        self.apply(Input::Inventory { records: vec![change], whole: false })
    }

    fn pass(&mut self, listened: Duration) -> Vec<String> {
        self.now += listened;
        self.apply(Input::Tick { listened })
    }

    /// As after `kill -9` of the tracker.
    fn restart(&mut self) {
        let unfinished =
            self.stored.values().filter(|record| record.state() != State::Completed).cloned();
        let hosts = self.tracker.hosts.values().map(|host| host.record.clone()).collect();
        let arrays = std::mem::take(&mut self.tracker.arrays).into_values();
        self.tracker = Tracker::new(Loaded {
            jobs: unfinished.collect(),
            arrays: arrays.map(|array| (array.template, array.status, array.untouched)).collect(),
            properties: Vec::new(),
            hosts,
            fleet: self.tracker.fleet.clone(),
            next_id: self.tracker.next_id,
            held_below: self.tracker.held_below,
            was_restored: self.tracker.was_restored,
        });
    }

    fn job(&self, id: u64) -> Job {
        self.stored[&id.try_into().unwrap()].view()
    }

    /// Assigns an attempt that needs no card, and has it start.
    fn run(&mut self, id: AttemptId) {
        let (job, number) = (id.job, id.attempt);
        assert_eq!(
            self.assign(id, &[]),
            [format!("{job} assigned"), format!("start {job}.{number}")]
        );
        let progress = Progress { started_at: Some(self.now), ..Progress::new(id) };
        assert_eq!(
            self.report(|report| report.attempts.push(progress)),
            [format!("{job} running")]
        );
    }

    /// Runs an attempt to its exit, and gives what that causes.
    fn exit(&mut self, id: AttemptId, code: i32) -> Vec<String> {
        self.run(id);
        self.end(id, exited(code, None))
    }
}
