//! The tracker as a state machine. It does no I/O and reads no clock.
//!
//! Memory holds unfinished jobs only. A job with a host is in that host's ledger from its assignment
//! until its agent has shown that it is over, so no card is given out twice. Every input may be
//! repeated or late, and then changes nothing.

mod arrays;
mod assign;
mod cancel;
mod claim;
mod clock_step;
mod dependencies;
mod ending;
mod heirs;
mod holdings;
mod host;
mod inventory;
mod io;
mod kept;
mod leases;
mod origin;
pub mod ownership;
mod preempt;
mod properties;
mod release;
mod rented;
mod report;
mod room;
mod submit;
#[cfg(test)]
mod tests;
mod tick;
mod update;
mod verdict;
mod watch;

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet, HashMap, VecDeque},
    ops::Deref,
    time::Duration,
};

use accelbus_placement::Fleet;
use accelbus_protocol::{
    Caller, Error, HostName, ProjectName, Timestamp,
    api::{agent::Action, tracker::Assignments},
    digest::Digest,
    event::Draft,
    job::{AttemptId, Job, JobId, State, WaitsFor},
};
use arrays::OpenArray;
use dependencies::Dependencies;
use holdings::Holdings;
pub use host::HOST_TIMEOUT;
use host::Host;
pub use io::*;
use kept::{Kept, Shapes};
pub use origin::FolderQuestion;
use ownership::owner_of;
use tick::{Timer, timer_of};

use crate::record::{JobRecord, PropertyMark, Verdict};

pub struct Tracker {
    /// Apart from the untouched jobs of arrays.
    jobs: BTreeMap<JobId, Kept>,
    shapes: Shapes,
    arrays: BTreeMap<JobId, OpenArray>,
    hosts: BTreeMap<HostName, Host>,
    host_timeout: Duration,
    fleet: Fleet,
    held: Holdings,
    /// How many unfinished jobs and arrays use each environment and script.
    texts: HashMap<Digest, usize>,
    properties: HashMap<JobId, HashMap<String, PropertyMark>>,
    dependencies: Dependencies,
    /// How long ago each lease was renewed.
    leases: HashMap<JobId, Duration>,
    timers: BTreeSet<(Timestamp, Timer)>,
    heirs: VecDeque<AttemptId>,
    next_id: JobId,
    held_below: Option<JobId>,
    was_restored: bool,
    /// The time of the input at hand.
    now: Timestamp,
    changes: Changes,
}

impl Tracker {
    pub fn new(
        Loaded { jobs, arrays, properties, hosts, fleet, next_id, held_below, was_restored }: Loaded,
    ) -> Self {
        let mut tracker = Self {
            jobs: BTreeMap::new(),
            shapes: Shapes::default(),
            arrays: BTreeMap::new(),
            hosts: hosts.into_iter().map(|host| (host.name().clone(), Host::new(host))).collect(),
            host_timeout: HOST_TIMEOUT,
            fleet,
            held: Holdings::default(),
            texts: HashMap::new(),
            properties: HashMap::new(),
            dependencies: Dependencies::default(),
            leases: HashMap::new(),
            timers: BTreeSet::new(),
            heirs: VecDeque::new(),
            next_id,
            held_below,
            was_restored,
            now: Timestamp::UNIX_EPOCH,
            changes: Changes::default(),
        };
        for (template, standing, untouched) in arrays {
            tracker.open_array(OpenArray { template, standing, untouched });
        }
        for record in jobs {
            tracker.use_texts(&record);
            tracker.remember(record);
        }
        for (id, name, mark) in properties {
            tracker.properties.entry(id).or_default().insert(name, mark);
        }
        let waits =
            |job: &Job| job.array.is_none() && job.waits_for == Some(WaitsFor::Dependencies);
        let singles = tracker.jobs.iter().filter(|(_, kept)| waits(&kept.shape().job));
        let ids = singles.map(|(id, _)| id).chain(tracker.arrays.keys()).copied();
        ids.collect::<Vec<_>>().into_iter().for_each(|id| tracker.await_predecessors(id));
        tracker
    }

    pub fn with_host_timeout(self, host_timeout: Duration) -> Self {
        Self { host_timeout, ..self }
    }

    pub fn apply(
        &mut self,
        input: &Input,
        lookups: &mut Lookups,
        now: Timestamp,
    ) -> Result<Output, Error> {
        self.now = now;
        let output = self.decide(input, lookups);
        self.settle();
        output
    }

    fn decide(&mut self, input: &Input, lookups: &mut Lookups) -> Result<Output, Error> {
        match input {
            Input::Submit(submission) => {
                if let Some(question) = self.folder_question(submission) {
                    return Ok(Output::AskFirst(question.into()));
                }
                return self.on_submit(submission, lookups).map(Output::Submitted);
            }
            Input::Assign(Assignments { assignments, heirs, newest, preemptions }) => {
                let is_current = newest.is_some_and(|newest| newest >= self.newest_unfinished());
                self.heirs = heirs.iter().copied().filter(|_| is_current).collect();
                let mut refusals = self.on_assign(assignments);
                refusals.refused.extend(self.on_preempt(preemptions));
                return Ok(Output::Assigned(refusals));
            }
            Input::Report { host, report } => {
                return self.on_report(host, report).map(Output::Reported);
            }
            Input::SetProperty { caller, request, request_key } => {
                return self.on_set_property(caller, request, request_key).map(Output::Version);
            }
            Input::ListUploads => {
                let templates = self.arrays.values().map(|array| &array.template.first);
                let jobs =
                    self.jobs.values().map(Kept::shape).chain(templates).map(|record| &record.job);
                let uploads =
                    jobs.filter_map(|job| job.upload.clone().map(|digest| (owner_of(job), digest)));
                return Ok(Output::Uploads(uploads.collect()));
            }
            Input::ListPaces => {
                let placed = self.hosts.values().flat_map(|host| host.ledger.keys());
                let pace =
                    |id: &JobId| Some((*id, self.jobs[id].job.progress.as_ref()?.expected_end?));
                return Ok(Output::Paces(placed.filter_map(pace).collect()));
            }
            Input::PlaceRented(placement) => self.on_place_rented(placement)?,
            Input::CloseRented(closure) => self.on_close_rented(closure),
            Input::Cancel { caller, id } => self.on_cancel(caller, *id, lookups)?,
            Input::CancelArray { caller, ids } => self.on_cancel_array(caller, ids.clone()),
            Input::Update { caller, whom, changes } => self.on_update(caller, *whom, *changes)?,
            Input::Claim { host, claimant, token } => self.on_claim(host, claimant, *token)?,
            Input::Inventory { records, whole } => self.on_inventory(records, *whole),
            Input::Tick { listened } => self.on_tick(*listened),
            Input::ClockStep(step) => self.on_clock_step(*step),
            Input::Release => return Ok(Output::Released(self.on_release())),
            Input::HoldRestored => self.apply_holds(),
            Input::Drain => self.drain(),
        }
        Ok(Output::Done)
    }

    pub fn take_changes(&mut self) -> Changes {
        self.dependencies.forget_the_committed();
        std::mem::take(&mut self.changes)
    }

    fn newest_unfinished(&self) -> JobId {
        let untouched = self.arrays.values().rev().find_map(|array| array.untouched.last());
        *self.jobs.keys().next_back().max(untouched).unwrap_or(&JobId::FIRST)
    }

    /// An unfinished job. For one that is untouched this is its array's first, with that one's id.
    fn job_like(&self, id: JobId) -> Option<&Job> {
        let template = || Some(&self.array_with_untouched(id)?.template.first);
        self.jobs.get(&id).map(Kept::deref).or_else(template).map(|record| &record.job)
    }

    /// Refuses a member of the owner's project who does not control job `id`.
    fn check_control(&self, caller: &Caller, id: JobId, owner: &Caller) -> Result<(), Error> {
        match ownership::controls(caller, owner, self.fleet.policy(&owner.project)) {
            true => Ok(()),
            false => Err(ownership::refusal(id, owner)),
        }
    }

    /// Takes an unfinished job into memory and its indexes.
    fn remember(&mut self, record: JobRecord) {
        let job = &record.job;
        if let Some(host) = job.host.as_ref().and_then(|name| self.hosts.get_mut(name)) {
            host.ledger.insert(job.id, record.booking());
        }
        self.held.add(job);
        if job.state == State::Queued {
            self.heirs.clear();
        }
        self.mind_lease(job);
        self.timers.extend(timer_of(job));
        self.jobs.insert(job.id, self.shapes.keep(record));
    }

    /// Takes it out of them again.
    fn take(&mut self, id: JobId) -> Option<JobRecord> {
        let Some(record) = self.jobs.remove(&id).map(Kept::into_record) else {
            return self.touch(id);
        };
        if let Some(host) = record.job.host.as_ref().and_then(|name| self.hosts.get_mut(name)) {
            host.ledger.remove(&id);
        }
        self.held.remove(&record.job);
        if let Some(timer) = timer_of(&record.job) {
            self.timers.remove(&timer);
        }
        Some(record)
    }

    /// The way in which an unfinished job changes: `change` it, and announce that as `what`.
    /// The ledger, the indexes and its array's tally follow from the job's new state.
    fn update(&mut self, id: JobId, what: &'static str, change: impl FnOnce(&mut JobRecord)) {
        let Some(mut record) = self.take(id) else { return };
        let before = record.job.state;
        change(&mut record);
        release::keep_held(&mut record.job, self.held_below, &self.fleet);

        self.announce(&record, what);
        self.count_in_array(&record.job, before);
        if record.job.state != State::Completed {
            return self.remember(record);
        }
        self.release_texts(&record);
        self.properties.remove(&id);
        self.leases.remove(&id);
        if record.job.array.is_none() {
            self.dependencies.withdraw(id);
        }
        self.dependencies.hear(Whom::Job(id), (&record.job).into());
    }

    /// For a change that is worth no event, and that no index depends on.
    fn amend(&mut self, id: JobId, change: impl FnOnce(&mut JobRecord)) {
        if let Some(mut record) = self.jobs.remove(&id).map(Kept::into_record) {
            change(&mut record);
            self.changes.jobs.insert(id, record.clone());
            self.jobs.insert(id, self.shapes.keep(record));
        }
    }

    fn announce(&mut self, record: &JobRecord, what: &'static str) {
        // Every member of the project receives the event, and so do its webhooks.
        let mut job = Cow::Borrowed(&record.job);
        if ownership::has_private_text(&job) {
            ownership::withhold_private_text(job.to_mut());
        }
        self.changes.events.push(Draft::new(
            job.project.clone(),
            ("job", job.id, what),
            self.now,
            &job,
        ));
        self.changes.jobs.insert(job.id, record.clone());
    }

    /// Gives the job its one completion, and frees what it held.
    fn complete(&mut self, id: JobId, verdict: Verdict, details: impl FnOnce(&mut JobRecord)) {
        let now = self.now;
        self.update(id, "completed", |record| {
            let job = &mut record.job;
            (job.state, job.outcome) = (State::Completed, Some(verdict.outcome));
            (job.end_cause, job.message) = (Some(verdict.cause), Some(verdict.message));
            (job.completed_at, job.unreachable) = (Some(now), false);
            (job.waits_for, job.socket, job.stop_cause, job.idle_since) = (None, None, None, None);
            job.progress.iter_mut().for_each(|progress| progress.expected_end = None);
            details(record);
        });
    }

    fn use_texts(&mut self, record: &JobRecord) {
        self.held.weigh(record, usize::saturating_add);
        record.texts().for_each(|digest| *self.texts.entry(digest.clone()).or_default() += 1);
    }

    /// They may hold tokens, so each goes with the last job that needs it.
    fn release_texts(&mut self, record: &JobRecord) {
        self.held.weigh(record, usize::saturating_sub);
        for digest in record.texts() {
            match self.texts.get_mut(digest) {
                Some(users @ 2..) => *users -= 1,
                _ => {
                    self.texts.remove(digest);
                    self.changes.texts.insert(digest.clone(), None);
                }
            }
        }
    }

    fn order(&mut self, name: &HostName, action: Action) {
        let order = self.hosts.get(name).map(|host| host.order(action));
        let dispatch = |order| Dispatch { host: name.clone(), order, texts: Texts::default() };
        self.changes.orders.extend(order.map(dispatch));
    }

    /// The only way in which a host changes. Whatever is stored or published of it follows.
    fn update_host(&mut self, name: &HostName, change: impl FnOnce(&mut Host)) {
        let Some(host) = self.hosts.get_mut(name) else { return };
        let before = host.record.clone();
        change(host);
        host.record.availability.online = host.is_online(self.host_timeout);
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
