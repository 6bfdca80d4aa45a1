//! Arrays. However many jobs one has, it takes one record, one event and a set of ids until they are
//! touched. Untouched jobs that all end at once do so a few hundred to a commit.

use std::collections::BTreeSet;

use accelbus_protocol::{
    api::tracker::QueuedIndices,
    array::Tally,
    event::Draft,
    job::{JobId, State},
    limits,
};

use super::{Target, Tracker, release::keep_held, tick::timer_of_array};
use crate::job::{ArrayStatus, JobRecord, Phase, Predecessor, Template, Verdict, Waiting};

const MOST_JOBS_PER_DRAIN: usize = 500;
const MOST_BYTES_PER_DRAIN: usize = 4 << 20;

/// An array that has unfinished jobs.
pub struct OpenArray {
    pub template: Template,
    pub status: ArrayStatus,
    /// Its jobs that are queued, and have no record of their own.
    pub untouched: BTreeSet<JobId>,
}

impl OpenArray {
    pub fn as_predecessor(&self) -> Predecessor {
        let project = self.template.first.owner.project.clone();
        Predecessor::of_array(project, self.template.last(), &self.status.tally)
    }
}

impl Tracker {
    pub(super) fn add_array(&mut self, template: Template) {
        let (id, count) = (template.id(), template.indices.count());
        let tally = Tally {
            state: State::Queued,
            queued: count,
            running: 0,
            outcomes: Default::default(),
            first_failure: None,
            with_changed_code: 0,
            started_at: None,
            completed_at: None,
        };
        let untouched = (0..count).map(|offset| id.plus(offset)).collect();
        let status = ArrayStatus { tally, pending_verdict: None };
        self.open_array(OpenArray { template, status, untouched });
        self.changes.new_arrays.push(id);
        self.update_template(id, "queued", |_| {});
    }

    pub(super) fn open_array(&mut self, array: OpenArray) {
        self.use_texts(&array.template.first);
        self.timers.extend(timer_of_array(&array.template.first));
        self.arrays.insert(array.template.id(), array);
    }

    pub(super) fn array_with_untouched(&self, id: JobId) -> Option<&OpenArray> {
        let (_, array) = self.arrays.range(..=id).next_back()?;
        array.untouched.contains(&id).then_some(array)
    }

    /// Whether the job is untouched, and only waits for its turn to get its array's pending verdict.
    pub(super) fn is_ending_with_its_array(&self, id: JobId) -> bool {
        self.array_with_untouched(id).is_some_and(|array| array.status.pending_verdict.is_some())
    }

    /// Whether the job's array runs as many jobs as it may.
    pub(super) fn is_array_at_cap(&self, job: &JobRecord) -> bool {
        let Some(membership) = job.array else { return false };
        let running = self.arrays.get(&membership.id).map(|array| array.status.tally.running);
        membership.most_at_once.is_some_and(|most| running >= Some(most))
    }

    /// The ids of an open array's unfinished jobs that have records of their own.
    pub(super) fn touched(&self, id: JobId) -> Vec<JobId> {
        let Some(array) = self.arrays.get(&id) else { return Vec::new() };
        self.jobs.range(id..=array.template.last()).map(|(id, _)| *id).collect()
    }

    /// The indices of an array's queued jobs. A complete array has none.
    pub(super) fn queued_indices(&self, id: JobId) -> QueuedIndices {
        let mut runs: Vec<[u32; 2]> = Vec::new();
        let Some(array) = self.arrays.get(&id) else { return QueuedIndices { runs } };
        let touched =
            self.touched(id).into_iter().filter(|it| self.jobs[it].state() == State::Queued);
        let queued = touched.chain(array.untouched.iter().copied());
        let mut indices: Vec<_> =
            queued.filter_map(|it| array.template.indices.at(it.get() - id.get())).collect();
        indices.sort_unstable();
        for index in indices {
            match runs.last_mut() {
                Some([_, last]) if *last + 1 == index => *last = index,
                _ => runs.push([index, index]),
            }
        }
        QueuedIndices { runs }
    }

    /// Gives an untouched job its own record, which the caller must store.
    pub(super) fn touch(&mut self, id: JobId) -> Option<JobRecord> {
        let (_, array) = self.arrays.range_mut(..=id).next_back()?;
        let job = array.untouched.remove(&id).then(|| array.template.member(id))?;
        self.use_texts(&job);
        Some(job)
    }

    /// Changes every untouched job of the array, and announces that as `event`.
    pub(super) fn update_template(
        &mut self,
        id: JobId,
        event: &'static str,
        change: impl FnOnce(&mut JobRecord),
    ) {
        let Some(array) = self.arrays.get_mut(&id) else { return };
        let job = &mut array.template.first;
        if let Some(timer) = timer_of_array(job) {
            self.timers.remove(&timer);
        }
        change(job);
        super::deferral::defer(job, self.now);
        keep_held(job, self.held_below, &self.fleet);
        super::storage::hold_for_storage(job, &self.disk_holders);
        self.timers.extend(timer_of_array(job));
        self.changes.templates.insert(id, array.template.clone());
        self.changes.array_statuses.insert(id, array.status.clone());
        let view = array.template.view(array.status.clone());
        let subject = ("array", id, event);
        let (first, draft) = (
            &self.arrays[&id].template.first,
            Draft::new(view.project.clone(), subject, self.now, &view),
        );
        let ((actor, changes), trace) =
            (self.actor_of(first, event), first.spec.process.unpack().trace());
        self.changes.events.push(Draft { actor, changes, trace, ..draft });
        self.void_prefetched();
    }

    /// Updates the tally of the array of `job`, which has just changed and was in the state `before`.
    pub(super) fn count_in_array(&mut self, job: &JobRecord, before: State) {
        let Some(id) = job.array.map(|array| array.id) else { return };
        let Some(array) = self.arrays.get_mut(&id) else { return };
        let tally = &mut array.status.tally;
        match before {
            State::Queued => tally.queued -= 1,
            _ => tally.running -= 1,
        }
        match &job.phase {
            Phase::Queued(_) => tally.queued += 1,
            Phase::Placed(_) => {
                tally.running += 1;
                tally.state = tally.state.max(State::Running);
                tally.started_at.get_or_insert(self.now);
            }
            Phase::Completed(completion) => {
                *tally.outcomes.entry(completion.verdict.outcome).or_default() += 1;
                let most = job.spec.scheduling.max_failures;
                if most.is_some_and(|most| tally.failures() >= u64::from(most)) {
                    self.failing_arrays.push(id);
                }
            }
        }
        let failure = Predecessor::of_job(job).failure.filter(|_| tally.first_failure.is_none());
        let is_complete = tally.queued + tally.running == 0;
        if is_complete {
            tally.state = State::Completed;
            tally.completed_at = Some(self.now);
        }
        if is_complete || failure.is_some() {
            tally.first_failure = tally.first_failure.take().or(failure);
            self.dependencies.hear(Target::Array(id), array.as_predecessor());
        }
        self.changes.array_statuses.insert(id, array.status.clone());
        if is_complete {
            self.close_array(id);
        }
    }

    fn close_array(&mut self, id: JobId) {
        self.update_template(id, "completed", |job| {
            job.phase = Phase::Queued(Waiting::Room);
            // No timer may outlive the array.
            let scheduling = job.spec.scheduling_mut();
            scheduling.queue_timeout = None;
            scheduling.begin = None;
        });
        self.dependencies.withdraw(Target::Array(id));
        if let Some(array) = self.arrays.remove(&id) {
            self.release_texts(&array.template.first);
        }
    }

    /// Has every untouched job of the array end by `verdict`, the first of them at once.
    pub(super) fn end_untouched(&mut self, id: JobId, verdict: Verdict) {
        if let Some(array) = self.arrays.get_mut(&id) {
            let (is_new, cause) = (array.status.pending_verdict.is_none(), verdict.cause);
            let project = array.template.first.owner.project.clone();
            array.status.pending_verdict.get_or_insert(verdict);
            self.changes.array_statuses.insert(id, array.status.clone());
            if is_new {
                self.audit_array_policy(id, project, cause);
            }
            self.drain();
        }
        // The rest will take a while, and the mapper is not to keep cards for them meanwhile.
        if self.arrays.get(&id).is_some_and(|array| !array.untouched.is_empty()) {
            self.update_template(id, "updated", |_| {});
        }
    }

    /// Gives as many untouched jobs their array's pending verdict as one commit should hold.
    pub(super) fn drain(&mut self) {
        // What this commit holds already counts, so that many arrays cannot add up to a large one.
        let mut room = MOST_JOBS_PER_DRAIN.saturating_sub(self.changes.jobs.len());
        let mut ending = Vec::new();
        for array in self.arrays.values().filter(|array| !array.untouched.is_empty()) {
            let Some(verdict) = &array.status.pending_verdict else { continue };
            let size = limits::json_size(&array.template.first.spec);
            let weight = size.div_ceil(MOST_BYTES_PER_DRAIN / MOST_JOBS_PER_DRAIN);
            let count = room.div_ceil(weight).min(array.untouched.len());
            ending.extend(array.untouched.iter().take(count).map(|id| (*id, verdict.clone())));
            room = room.saturating_sub(count * weight);
            self.changes.wants_drain |= count < array.untouched.len();
        }
        for (id, verdict) in ending {
            self.complete(id, verdict, None);
        }
    }
}
