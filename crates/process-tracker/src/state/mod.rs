//! The tracker as a state machine. It does no I/O and reads no clock.
//!
//! Memory holds unfinished jobs only. A job is in its host's allocations from its assignment until its
//! agent has shown that it is over, so no card is given out twice. Every input may be repeated or late,
//! and then changes nothing.

mod actors;
mod addresses;
mod admission;
mod arrays;
mod assign;
mod cancel;
mod claim;
mod clock_step;
mod deferral;
mod dependencies;
mod ending;
mod findings;
mod gathering;
mod growth;
mod host;
mod inventory;
mod io;
mod leases;
mod matching;
mod max_failures;
mod nodes;
mod origin;
mod overrun;
pub mod ownership;
mod permits;
mod preempt;
mod prefetch;
mod properties;
mod release;
mod rented;
mod report;
mod requeue;
mod results;
mod selectors;
mod stall;
mod start;
mod storage;
mod submit;
mod suspects;
#[cfg(test)]
mod tests;
mod tick;
mod totals;
mod update;
mod verdict;
mod watch;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque},
    time::Duration,
};

use accelbus_placement::Fleet;
use accelbus_protocol::{
    Caller, Error, HostName, ProjectName, Timestamp,
    api::agent::Action,
    digest::Digest,
    event::{Draft, Kind},
    job::{AttemptId, JobId, State},
};
use arrays::OpenArray;
use dependencies::Dependencies;
pub use host::HOST_TIMEOUT;
use host::Host;
pub use io::*;
use permits::PermitStatus;
use tick::{Timer, timer_of};
use totals::Totals;

use crate::{
    job::{DiskWarning, JobRecord, Predecessor, SharedParts, Waiting},
    records::PropertyMark,
};

/// The unfinished jobs and the hosts, with the indexes that follow from them.
pub struct Tracker {
    /// The unfinished jobs, except the untouched ones of arrays. They are boxed to save memory, since ids
    /// that only rise leave the tree's nodes half empty.
    jobs: BTreeMap<JobId, Box<JobRecord>>,
    shared_parts: SharedParts,
    arrays: BTreeMap<JobId, OpenArray>,
    hosts: BTreeMap<HostName, Host>,
    host_timeout: Duration,
    fleet: Fleet,
    totals: Totals,
    /// How many unfinished jobs and arrays use each environment and script.
    texts: HashMap<Digest, usize>,
    properties: HashMap<JobId, HashMap<String, PropertyMark>>,
    dependencies: Dependencies,
    /// The arrays that have reached their `max_failures` in the input at hand.
    failing_arrays: Vec<JobId>,
    /// How long ago each lease was renewed.
    leases: HashMap<JobId, Duration>,
    timers: BTreeSet<(Timestamp, Timer)>,
    /// The queued attempts that the mapper has named to take the next places that come free.
    prefetched: VecDeque<AttemptId>,
    /// The queued jobs that have a permit.
    permits: BTreeMap<JobId, PermitStatus>,
    /// Where each kind of job has lately failed at once.
    suspicions: suspects::Suspicions,
    next_id: JobId,
    held_below: Option<JobId>,
    was_restored: bool,
    /// The users who have the most on a disk that is filling.
    disk_holders: HashMap<Caller, DiskWarning>,
    /// The time of the input at hand.
    now: Timestamp,
    /// Set if a person has asked for that input.
    request: Option<actors::UserRequest>,
    changes: Changes,
}

impl Tracker {
    pub fn new(
        Loaded { jobs, arrays, properties, hosts, fleet, next_id, held_below, was_restored }: Loaded,
    ) -> Self {
        let mut tracker = Self {
            jobs: BTreeMap::new(),
            shared_parts: SharedParts::default(),
            arrays: BTreeMap::new(),
            hosts: hosts.into_iter().map(|host| (host.name().clone(), Host::new(host))).collect(),
            host_timeout: HOST_TIMEOUT,
            fleet,
            totals: Totals::default(),
            texts: HashMap::new(),
            properties: HashMap::new(),
            dependencies: Dependencies::default(),
            failing_arrays: Vec::new(),
            leases: HashMap::new(),
            timers: BTreeSet::new(),
            prefetched: VecDeque::new(),
            permits: BTreeMap::new(),
            suspicions: Default::default(),
            next_id,
            held_below,
            was_restored,
            disk_holders: HashMap::new(),
            now: Timestamp::UNIX_EPOCH,
            request: None,
            changes: Changes::default(),
        };
        for (template, status, untouched) in arrays {
            tracker.open_array(OpenArray { template, status, untouched });
        }
        let mut dependents = Vec::new();
        for job in jobs {
            if job.waits_by_itself() && job.waiting() == Some(Waiting::Dependencies) {
                dependents.push(job.id);
            }
            if job.permit.is_some() {
                tracker.permits.insert(job.id, PermitStatus::of_unknown_age());
            }
            tracker.use_texts(&job);
            tracker.remember(job.into());
        }
        for (id, name, mark) in properties {
            tracker.properties.entry(id).or_default().insert(name, mark);
        }
        tracker.recall_disk_holders();
        dependents.sort();
        let arrays = Vec::from_iter(tracker.arrays.keys().map(|id| Target::Array(*id)));
        for dependent in dependents.into_iter().map(Target::Job).chain(arrays) {
            tracker.await_predecessors(dependent);
        }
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
        self.settle_consequences();
        output
    }

    /// Applies what follows for other jobs from the ends of some. Skipped and cancelled jobs count as no failures.
    fn settle_consequences(&mut self) {
        self.cancel_failing_arrays();
        self.settle_dependents();
    }

    fn decide(&mut self, input: &Input, lookups: &mut Lookups) -> Result<Output, Error> {
        match input {
            Input::Submit(submission) => {
                let submit = |tracker: &mut Self| tracker.on_submit(submission, lookups);
                return self.act_for(&submission.job.owner, submit).map(Output::Submit);
            }
            Input::Assign(proposals) => return Ok(Output::Assign(self.on_proposals(proposals))),
            Input::Report(report) => return self.on_report(report).map(Output::Report),
            Input::SetProperty(write) => {
                return self.on_set_property(write).map(Output::SetProperty);
            }
            Input::ListUploads(_) => return Ok(Output::ListUploads(self.uploads())),
            Input::ListQueued(QueuedInArray(id)) => {
                return Ok(Output::ListQueued(self.queued_indices(*id)));
            }
            Input::ListPaces(_) => return Ok(Output::ListPaces(self.paces())),
            Input::Release(ReleaseHeld(caller)) => {
                return Ok(Output::Release(self.act_for(caller, Self::on_release)));
            }
            Input::PlaceRented(assignment) => self.on_place_rented(assignment)?,
            Input::CloseRented(closure) => self.on_close_rented(closure),
            Input::Saved(attempt, outcome) => self.on_saved(*attempt, outcome),
            Input::Notice(attempt, notice) => self.on_notice(*attempt, notice),
            Input::Announce(events) => {
                let changes = events.iter().filter(|event| event.kind != Kind::REQUEST.name);
                self.changes.audit.extend(changes.filter_map(Draft::audit_entry));
                self.changes.events.extend_from_slice(events);
            }
            Input::DiskHolders(holders) => self.on_disk_holders(holders),
            Input::Cancel { caller, id } => {
                self.act_for(caller, |it| it.on_cancel(caller, *id, lookups))?
            }
            Input::CancelArray { caller, ids } => {
                self.act_for(caller, |it| it.on_cancel_array(caller, ids.clone()))
            }
            Input::Requeue { caller, request } => {
                self.act_for(caller, |it| it.on_requeue(caller, *request))?
            }
            Input::Signalled { caller, id, project, signal } => {
                self.audit_signal(caller, *id, project.clone(), *signal)
            }
            Input::Update { caller, target, changes } => {
                self.act_for(caller, |it| it.on_update(caller, *target, *changes))?
            }
            Input::Entered { caller, id, project, kind } => {
                self.audit_session(caller, *id, project.clone(), kind)
            }
            Input::Claim { host, claimant, token } => self.on_claim(host, claimant, *token)?,
            Input::Inventory { records, whole } => self.on_inventory(records, *whole),
            Input::Tick { listened } => self.on_tick(*listened),
            Input::ClockStep(step) => self.on_clock_step(*step),
            Input::HoldRestored => self.apply_holds(),
            Input::Drain => self.drain(),
        }
        Ok(Output::Done)
    }

    pub fn take_changes(&mut self) -> Changes {
        self.dependencies.forget_the_committed();
        std::mem::take(&mut self.changes)
    }

    /// The uploads that unfinished jobs need, with their owners.
    fn uploads(&self) -> HashSet<(Caller, Digest)> {
        let templates = self.arrays.values().map(|array| &array.template.first);
        let jobs = self.jobs.values().map(Box::as_ref).chain(templates);
        jobs.filter_map(|job| {
            let upload = job.spec.attachments.upload.clone()?;
            Some(((*job.owner).clone(), upload))
        })
        .collect()
    }

    /// When the placed jobs that report progress expect to end.
    fn paces(&self) -> Vec<(JobId, Timestamp)> {
        let placed = self.hosts.values().flat_map(|host| host.allocations.keys());
        let pace =
            |id: &JobId| Some((*id, self.jobs[id].attempt()?.progress.as_ref()?.expected_end?));
        placed.filter_map(pace).collect()
    }

    /// An unfinished job's record. For an untouched job it is its array's template, whose id differs.
    fn job_or_template(&self, id: JobId) -> Option<&JobRecord> {
        let template = || Some(&self.array_with_untouched(id)?.template.first);
        self.jobs.get(&id).map(Box::as_ref).or_else(template)
    }

    /// Refuses a member of the owner's project who does not control job `id`.
    fn check_control(&self, caller: &Caller, id: JobId, owner: &Caller) -> Result<(), Error> {
        match ownership::controls(caller, owner, self.fleet.policy(&owner.project)) {
            true => Ok(()),
            false => Err(ownership::refusal(id, owner)),
        }
    }

    /// Takes an unfinished job into memory and its indexes.
    fn remember(&mut self, mut job: Box<JobRecord>) {
        let is_queued = job.state() == State::Queued;
        if is_queued {
            self.shared_parts.share(&mut job);
        }
        self.index(job);
        if is_queued {
            self.void_prefetched();
        }
    }

    /// Like [`Self::remember`], for a change that cannot alter which job is to start next.
    fn index(&mut self, job: Box<JobRecord>) {
        for placement in job.open_placements() {
            if let Some(host) = self.hosts.get_mut(&placement.host) {
                host.allocations.insert(job.id, job.allocation(placement));
            }
        }
        self.totals.add(&job);
        self.track_lease(&job);
        self.timers.extend(timer_of(&job));
        self.jobs.insert(job.id, job);
    }

    /// Takes a job out of memory and its indexes. An untouched job gets a record of its own.
    fn take(&mut self, id: JobId) -> Option<Box<JobRecord>> {
        let Some(job) = self.jobs.remove(&id) else { return self.touch(id).map(Box::new) };
        for placement in job.open_placements() {
            if let Some(host) = self.hosts.get_mut(&placement.host) {
                host.allocations.remove(&id);
            }
        }
        self.totals.remove(&job);
        if let Some(timer) = timer_of(&job) {
            self.timers.remove(&timer);
        }
        Some(job)
    }

    /// Changes an unfinished job, and announces that as `event`. The hosts' allocations, the indexes and
    /// its array's tally follow from the job's new phase.
    fn update(&mut self, id: JobId, event: &'static str, change: impl FnOnce(&mut JobRecord)) {
        let Some(mut job) = self.take(id) else { return };
        let before = job.state();
        change(&mut job);
        deferral::defer(&mut job, self.now);
        release::keep_held(&mut job, self.held_below, &self.fleet);
        storage::hold_for_storage(&mut job, &self.disk_holders);

        self.announce(&job, event);
        self.count_in_array(&job, before);
        if job.completion().is_none() {
            if before < State::Running && job.state() >= State::Running {
                self.dependencies.hear(Target::Job(id), Predecessor::of_job(&job));
            }
            return self.remember(job);
        }
        self.release_texts(&job);
        self.properties.remove(&id);
        self.leases.remove(&id);
        self.dependencies.withdraw(Target::Job(id));
        self.dependencies.hear(Target::Job(id), Predecessor::of_job(&job));
    }

    /// Changes a placed job and the indexes, without an event. The caller announces the job in the same commit.
    fn update_silently(&mut self, id: JobId, change: impl FnOnce(&mut JobRecord)) {
        let Some(mut job) = self.take(id) else { return };
        change(&mut job);
        self.remember(job);
    }

    /// Changes a job without an event. No index may depend on the change.
    fn amend(&mut self, id: JobId, change: impl FnOnce(&mut JobRecord)) {
        if let Some(job) = self.jobs.get_mut(&id) {
            change(job);
            self.changes.jobs.insert(id, (**job).clone());
        }
    }

    /// Has the job stored, and an event about it published.
    fn announce(&mut self, job: &JobRecord, event: &'static str) {
        // Every member of the project receives the event, and so do its webhooks.
        let process = job.spec.process.unpack();
        let (trace, mut view) = (process.trace(), job.view_with(process));
        ownership::withhold_private_text(&mut view);
        let project = job.owner.project.clone();
        let (actor, changes) = self.actor_of(job, event);
        let draft = Draft::new(project, ("job", job.id, event), self.now, &view);
        self.changes.events.push(Draft { actor, changes, trace, ..draft });
        self.audit_policy(job, event);
        self.changes.jobs.insert(job.id, job.clone());
    }

    /// Called once for each job or array that comes into memory.
    fn use_texts(&mut self, job: &JobRecord) {
        self.totals.add_bytes(job);
        for digest in job.spec.attachments.texts() {
            *self.texts.entry(digest.clone()).or_default() += 1;
        }
    }

    /// An environment or a script may hold tokens, so it is deleted with the last job that needs it.
    fn release_texts(&mut self, job: &JobRecord) {
        self.totals.remove_bytes(job);
        for digest in job.spec.attachments.texts() {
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
        if let Some(host) = self.hosts.get(name) {
            let order = host.order(action);
            self.changes.orders.push(Dispatch {
                host: name.clone(),
                order,
                texts: Texts::default(),
            });
        }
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
