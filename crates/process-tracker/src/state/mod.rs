//! The tracker as a state machine. It does no I/O and reads no clock.
//!
//! Memory holds unfinished jobs only. A job with a host is in that host's ledger from its assignment
//! until its agent has shown that it is over, so no card is given out twice. Every input may be
//! repeated or late, and then changes nothing.

mod assign;
mod cancel;
mod claim;
mod ending;
mod heirs;
mod host;
mod inventory;
mod report;
mod submit;
#[cfg(test)]
mod tests;
mod tick;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, VecDeque},
    time::Duration,
};

use accelbus_protocol::{
    Caller, Error, HostName, ProjectName, Timestamp,
    api::{
        agent::{Action, Claimant, Order, Report},
        tracker::{Assignments, Refusals, Submitted},
    },
    event::Draft,
    fit::Fleet,
    item::{Change, Item, Key},
    job::{AttemptId, Job, JobId, Outcome, State},
};
use host::Host;
use uuid::Uuid;

use crate::{
    record::{Digest, HostRecord, JobRecord, Receipt},
    submission::Submission,
};

pub enum Input {
    Submit(Box<Submission>),
    Cancel {
        caller: Caller,
        id: JobId,
    },
    Assign(Assignments),
    /// `token` is a fresh one, to be granted.
    Claim {
        host: HostName,
        claimant: Claimant,
        token: Uuid,
    },
    Report {
        host: HostName,
        report: Report,
    },
    /// The inventory's records: all of them if `whole`, else those that changed.
    Inventory {
        records: Vec<Change>,
        whole: bool,
    },
    /// The tracker has been able to hear agents for this much longer.
    Tick {
        listened: Duration,
    },
}

#[derive(Debug, PartialEq)]
pub enum Output {
    Done,
    Submitted(Submitted),
    Assigned(Refusals),
}

/// An order, with what must still be read from the database to complete it.
#[derive(Debug, PartialEq)]
pub struct Dispatch {
    pub host: HostName,
    pub order: Order,
    pub environment: Option<Digest>,
    /// If set, the only variables of the environment that the job gets.
    pub only: Option<Vec<String>>,
}

/// All that the inputs since the last commit come to.
#[derive(Debug, Default)]
pub struct Changes {
    pub jobs: BTreeMap<JobId, JobRecord>,
    /// Here and below, `None` deletes.
    pub hosts: BTreeMap<HostName, Option<HostRecord>>,
    pub environments: BTreeMap<Digest, Option<String>>,
    pub inventory: BTreeMap<Key, Option<Item>>,
    pub replaces_inventory: bool,
    pub events: Vec<Draft>,
    pub orders: Vec<Dispatch>,
}

pub struct Tracker {
    jobs: BTreeMap<JobId, JobRecord>,
    hosts: BTreeMap<HostName, Host>,
    fleet: Fleet,
    /// The unfinished job that holds each accelerator. A remotable one's may be on any host.
    held: HashMap<Uuid, JobId>,
    /// How many unfinished jobs use each.
    environments: HashMap<Digest, usize>,
    /// When the queued jobs that have a `queue_timeout_ms` give up.
    queue_deadlines: BTreeSet<(Timestamp, JobId)>,
    heirs: VecDeque<AttemptId>,
    next_id: JobId,
    /// The time of the input at hand.
    now: Timestamp,
    changes: Changes,
}

impl Tracker {
    pub fn new(
        unfinished: Vec<JobRecord>,
        hosts: Vec<HostRecord>,
        fleet: Fleet,
        next_id: JobId,
    ) -> Self {
        let mut tracker = Self {
            jobs: BTreeMap::new(),
            hosts: hosts.into_iter().map(|host| (host.name().clone(), Host::new(host))).collect(),
            fleet,
            held: HashMap::new(),
            environments: HashMap::new(),
            queue_deadlines: BTreeSet::new(),
            heirs: VecDeque::new(),
            next_id,
            now: Timestamp::UNIX_EPOCH,
            changes: Changes::default(),
        };
        unfinished.into_iter().for_each(|record| tracker.remember(record));
        tracker
    }

    /// `receipts` has the earlier answer for each submit that is a repeat.
    pub fn apply(
        &mut self,
        input: &Input,
        receipts: &mut HashMap<Digest, Receipt>,
        now: Timestamp,
    ) -> Result<Output, Error> {
        self.now = now;
        match input {
            Input::Submit(submission) => {
                return self.on_submit(submission, receipts).map(Output::Submitted);
            }
            Input::Assign(Assignments { assignments, heirs, newest }) => {
                let is_current = newest.is_some_and(|newest| newest >= self.newest_unfinished());
                self.heirs = heirs.iter().copied().filter(|_| is_current).collect();
                return Ok(Output::Assigned(self.on_assign(assignments)));
            }
            Input::Cancel { caller, id } => self.on_cancel(caller, *id),
            Input::Claim { host, claimant, token } => self.on_claim(host, claimant, *token)?,
            Input::Report { host, report } => self.on_report(host, report)?,
            Input::Inventory { records, whole } => self.on_inventory(records, *whole),
            Input::Tick { listened } => self.on_tick(*listened),
        }
        Ok(Output::Done)
    }

    pub fn take_changes(&mut self) -> Changes {
        std::mem::take(&mut self.changes)
    }

    fn newest_unfinished(&self) -> JobId {
        self.jobs.last_key_value().map_or(JobId::FIRST, |(id, _)| *id)
    }

    /// Takes an unfinished job into memory and its indexes.
    fn remember(&mut self, record: JobRecord) {
        let job = &record.job;
        if let Some(environment) = &record.detail.environment {
            *self.environments.entry(environment.clone()).or_default() += 1;
        }
        if let Some(host) = job.host.as_ref().and_then(|name| self.hosts.get_mut(name)) {
            host.ledger.insert(job.id, record.booking());
        }
        self.held.extend(job.accelerators.iter().map(|card| (card.uuid, job.id)));
        if job.state == State::Queued {
            self.heirs.clear();
        }
        self.queue_deadlines.extend(queue_deadline(job));
        self.jobs.insert(job.id, record);
    }

    /// The only way in which an unfinished job changes: `change` it, and announce that as `what`.
    /// The ledger and the indexes follow from the job's new state.
    fn update(&mut self, id: JobId, what: &'static str, change: impl FnOnce(&mut JobRecord)) {
        let Some(mut record) = self.jobs.remove(&id) else { return };
        if let Some(host) = record.job.host.as_ref().and_then(|name| self.hosts.get_mut(name)) {
            host.ledger.remove(&id);
        }
        record.job.accelerators.iter().for_each(|card| _ = self.held.remove(&card.uuid));
        if let Some(deadline) = queue_deadline(&record.job) {
            self.queue_deadlines.remove(&deadline);
        }
        let environment = record.detail.environment.clone();
        let users =
            environment.as_ref().and_then(|environment| self.environments.get_mut(environment));
        let was_last_user = users.is_some_and(|users| {
            *users -= 1;
            *users == 0
        });

        change(&mut record);

        self.announce(&record, what);
        if record.job.state != State::Completed {
            self.remember(record);
        } else if let Some(environment) = environment.filter(|_| was_last_user) {
            // It may hold tokens, so it goes with the last job that needs it.
            self.environments.remove(&environment);
            self.changes.environments.insert(environment, None);
        }
    }

    fn announce(&mut self, record: &JobRecord, what: &'static str) {
        let job = &record.job;
        self.changes.events.push(Draft::new(
            job.project.clone(),
            ("job", job.id, what),
            self.now,
            job,
        ));
        self.changes.jobs.insert(job.id, record.clone());
    }

    /// Gives the job its one completion, and frees what it held.
    fn complete(
        &mut self,
        id: JobId,
        outcome: Outcome,
        message: String,
        details: impl FnOnce(&mut JobRecord),
    ) {
        let now = self.now;
        self.update(id, "completed", |record| {
            let job = &mut record.job;
            (job.state, job.outcome, job.message) =
                (State::Completed, Some(outcome), Some(message));
            (job.completed_at, job.unreachable) = (Some(now), false);
            details(record);
        });
    }

    fn order(&mut self, name: &HostName, action: Action) {
        let order = self.hosts.get(name).map(|host| host.order(action));
        let dispatch =
            |order| Dispatch { host: name.clone(), order, environment: None, only: None };
        self.changes.orders.extend(order.map(dispatch));
    }

    /// The only way in which a host changes. Whatever is stored or published of it follows.
    fn update_host(&mut self, name: &HostName, change: impl FnOnce(&mut Host)) {
        let Some(host) = self.hosts.get_mut(name) else { return };
        let before = host.record.clone();
        change(host);
        host.record.availability.online = host.is_online();
        if host.record.availability != before.availability {
            let subject = ("availability", name, "changed");
            self.changes.events.push(Draft::new(
                // What is withheld tells of any project's jobs.
                ProjectName::admin(),
                subject,
                self.now,
                &host.record.availability,
            ));
        }
        if host.record != before {
            self.changes.hosts.insert(name.clone(), Some(host.record.clone()));
        }
    }
}

fn queue_deadline(job: &Job) -> Option<(Timestamp, JobId)> {
    let timeout =
        Duration::from_millis(job.queue_timeout_ms.filter(|_| job.state == State::Queued)?);
    Some((job.submitted_at.checked_add(timeout).ok()?, job.id))
}
