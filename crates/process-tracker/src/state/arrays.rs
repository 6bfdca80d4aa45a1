//! Arrays. However many jobs one has, it takes one record, one event and a set of ids until they are
//! touched, and jobs that all end at once do so a few hundred to a commit.

use std::collections::BTreeSet;

use accelbus_protocol::{
    array::Tally,
    event::Draft,
    job::{Job, JobId, State},
    limits,
};

use super::{Tracker, Whom, release::keep_held, tick::timer_of_array};
use crate::record::{JobRecord, Predecessor, Standing, Template, Verdict};

const MOST_JOBS_PER_DRAIN: usize = 500;
const MOST_BYTES_PER_DRAIN: usize = 4 << 20;

pub struct OpenArray {
    pub template: Template,
    pub standing: Standing,
    /// Its jobs that are queued, and have no record of their own.
    pub untouched: BTreeSet<JobId>,
}

impl OpenArray {
    pub fn as_predecessor(&self) -> Predecessor {
        Predecessor::of_array(
            self.template.first.job.project.clone(),
            self.template.last(),
            &self.standing.tally,
        )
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
            started_at: None,
            completed_at: None,
        };
        let untouched = (0..count).map(|offset| id.plus(offset)).collect();
        self.open_array(OpenArray {
            template,
            standing: Standing { tally, doom: None },
            untouched,
        });
        self.changes.new_arrays.push(id);
        self.update_template(id, "queued", |_| {});
    }

    pub(super) fn open_array(&mut self, array: OpenArray) {
        self.use_texts(&array.template.first);
        self.timers.extend(timer_of_array(&array.template.first.job));
        self.arrays.insert(array.template.id(), array);
    }

    pub(super) fn array_with_untouched(&self, id: JobId) -> Option<&OpenArray> {
        let (_, array) = self.arrays.range(..=id).next_back()?;
        array.untouched.contains(&id).then_some(array)
    }

    /// Whether the job is untouched, and only waits for its turn to end.
    pub(super) fn is_doomed(&self, id: JobId) -> bool {
        self.array_with_untouched(id).is_some_and(|array| array.standing.doom.is_some())
    }

    /// The ids of an open array's unfinished jobs that have records of their own.
    pub(super) fn touched(&self, id: JobId) -> Vec<JobId> {
        let last = self.arrays.get(&id).map(|array| array.template.last());
        last.into_iter().flat_map(|last| self.jobs.range(id..=last)).map(|(id, _)| *id).collect()
    }

    /// Gives an untouched job its own record, which the caller must store.
    pub(super) fn touch(&mut self, id: JobId) -> Option<JobRecord> {
        let (_, array) = self.arrays.range_mut(..=id).next_back()?;
        let record = array.untouched.remove(&id).then(|| array.template.member(id))?;
        self.use_texts(&record);
        Some(record)
    }

    /// Changes every untouched job of the array, and announces that as `what`.
    pub(super) fn update_template(
        &mut self,
        id: JobId,
        what: &'static str,
        change: impl FnOnce(&mut Job),
    ) {
        let Some(array) = self.arrays.get_mut(&id) else { return };
        let job = &mut array.template.first.job;
        timer_of_array(job).iter().for_each(|timer| _ = self.timers.remove(timer));
        change(job);
        keep_held(job, self.held_below, &self.fleet);
        self.timers.extend(timer_of_array(job));
        self.heirs.clear();
        self.changes.templates.insert(id, array.template.clone());
        self.changes.standings.insert(id, array.standing.clone());
        let public = array.template.array(array.standing.clone());
        self.changes.events.push(Draft::new(
            public.project.clone(),
            ("array", id, what),
            self.now,
            &public,
        ));
    }

    /// `job` has just changed, and was in the state `before`.
    pub(super) fn count_in_array(&mut self, job: &Job, before: State) {
        let Some(id) = job.array.map(|array| array.id) else { return };
        let Some(array) = self.arrays.get_mut(&id) else { return };
        let tally = &mut array.standing.tally;
        match before {
            State::Queued => tally.queued -= 1,
            _ => tally.running -= 1,
        }
        match (job.outcome, &job.host) {
            (Some(outcome), _) => *tally.outcomes.entry(outcome).or_default() += 1,
            (None, Some(_)) => {
                tally.running += 1;
                tally.state = tally.state.max(State::Running);
                tally.started_at.get_or_insert(self.now);
            }
            (None, None) => tally.queued += 1,
        }
        let failure = Predecessor::from(job).failure.filter(|_| tally.first_failure.is_none());
        let is_complete = tally.queued + tally.running == 0;
        if is_complete {
            (tally.state, tally.completed_at) = (State::Completed, Some(self.now));
        }
        if is_complete || failure.is_some() {
            tally.first_failure = tally.first_failure.take().or(failure);
            self.dependencies.hear(Whom::Array(id), array.as_predecessor());
        }
        self.changes.standings.insert(id, array.standing.clone());
        if is_complete {
            self.update_template(id, "completed", |job| {
                (job.waits_for, job.queue_timeout_ms) = (None, None)
            });
            self.dependencies.withdraw(id);
            if let Some(array) = self.arrays.remove(&id) {
                self.release_texts(&array.template.first);
            }
        }
    }

    /// Has every untouched job of the array end by `verdict`, the first of them at once.
    pub(super) fn doom(&mut self, id: JobId, verdict: Verdict) {
        if let Some(array) = self.arrays.get_mut(&id) {
            array.standing.doom.get_or_insert(verdict);
            self.changes.standings.insert(id, array.standing.clone());
            self.drain();
        }
        // The rest will take a while, and the mapper is not to keep cards for them meanwhile.
        if self.arrays.get(&id).is_some_and(|array| !array.untouched.is_empty()) {
            self.update_template(id, "updated", |_| {});
        }
    }

    pub(super) fn drain(&mut self) {
        let doomed = self.arrays.values().filter(|array| !array.untouched.is_empty());
        let doomed = doomed.filter_map(|array| Some((array, array.standing.doom.as_ref()?)));
        // What this commit holds already counts, so that many arrays cannot add up to a large one.
        let mut room = MOST_JOBS_PER_DRAIN.saturating_sub(self.changes.jobs.len());
        let (mut ending, mut is_more) = (Vec::new(), false);
        for (array, verdict) in doomed {
            let size = limits::json_size(&array.template.first.job);
            let weight = size.div_ceil(MOST_BYTES_PER_DRAIN / MOST_JOBS_PER_DRAIN);
            let count = room.div_ceil(weight).min(array.untouched.len());
            ending.extend(array.untouched.iter().take(count).map(|id| (*id, verdict.clone())));
            room = room.saturating_sub(count * weight);
            is_more |= count < array.untouched.len();
        }
        self.changes.wants_drain |= is_more;
        ending.into_iter().for_each(|(id, verdict)| self.complete(id, verdict, |_| {}));
    }
}
