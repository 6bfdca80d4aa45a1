//! Jobs and arrays that come after others.
//!
//! As a predecessor, an array's id stands for the whole array. It stands for the array's first job if more of that
//! array's jobs are named beside it, or if it is among the `first_jobs`.
//!
//! Who waits for whom is not stored. A job that can no longer run is skipped in the commit that decides so, and a job
//! that still waits after a restart therefore waits only for predecessors that are unfinished.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use accelbus_protocol::{Error, Timestamp, array::Failure, job::JobId, limits::DEPENDENCIES};

use super::{
    Lookups, Target, Tracker,
    verdict::{Observed, judge},
};
use crate::job::{Condition, Fulfilment, JobRecord, Phase, Predecessor, Waiting};

/// Which jobs and arrays wait for which others.
#[derive(Default)]
pub struct Dependencies {
    /// For how many predecessors each dependent still waits.
    awaited: HashMap<Target, usize>,
    /// For each unfinished predecessor: its dependents, and what each waits for.
    dependents: HashMap<Target, Vec<(Target, Condition)>>,
    /// Not yet acted on. A queue, since a chain of skips can be longer than the stack is deep.
    news: VecDeque<(Target, Predecessor)>,
    /// Those that have completed since the last commit, and so are neither in memory nor on disk.
    uncommitted: HashMap<Target, Predecessor>,
}

impl Dependencies {
    /// Notes that `target` has started, has completed or, as an array, has had its first failure.
    pub fn hear(&mut self, target: Target, news: Predecessor) {
        if news.is_complete {
            self.uncommitted.insert(target, news.clone());
        }
        if self.dependents.contains_key(&target) {
            self.news.push_back((target, news));
        }
    }

    pub fn is_awaited(&self, target: Target) -> bool {
        self.dependents.contains_key(&target)
    }

    /// The job or the array has completed, whatever it waited for.
    pub fn withdraw(&mut self, dependent: Target) {
        self.awaited.remove(&dependent);
    }

    pub fn forget_the_committed(&mut self) {
        self.uncommitted = HashMap::new();
    }
}

/// How a new job's predecessors stand.
pub enum PredecessorStatus {
    Done,
    Unfinished,
    Failed(JobId, Failure),
}

/// The jobs and arrays that `job` comes after, each with what it waits for there and the field that says so.
/// `last_of` gives the last id of an array.
fn predecessors(
    job: &JobRecord,
    last_of: impl Fn(JobId) -> Option<JobId>,
) -> Vec<(Target, Condition, &'static str)> {
    let mut all = Vec::new();
    for (ids, condition, field) in job.spec.scheduling.predecessors() {
        for (at, &id) in ids.iter().enumerate() {
            let is_first_alone = job.spec.scheduling.first_jobs.binary_search(&id).is_ok();
            let target = match last_of(id).filter(|_| !is_first_alone) {
                Some(last) if ids.get(at + 1).is_none_or(|next| *next > last) => Target::Array(id),
                _ => Target::Job(id),
            };
            all.push((target, condition, field));
        }
    }
    all
}

impl Target {
    fn id(self) -> JobId {
        let (Self::Job(id) | Self::Array(id)) = self;
        id
    }
}

impl Tracker {
    fn unfinished_predecessor(&self, target: Target) -> Option<Predecessor> {
        match target {
            Target::Array(id) => self.arrays.get(&id).map(|array| array.as_predecessor()),
            Target::Job(id) => self.job_or_template(id).map(Predecessor::of_job),
        }
    }

    /// Has `job` wait for the end of its owner's unfinished jobs and arrays of the same name.
    pub(super) fn come_after_namesakes(&self, job: &mut JobRecord) -> Result<(), Error> {
        let singles = self.jobs.values().map(|it| &**it).filter(|it| it.array.is_none());
        let all = singles.chain(self.arrays.values().map(|array| &array.template.first));
        let namesakes = all.filter(|it| it.spec.name == job.spec.name && it.owner == job.owner);
        let mut ids = Vec::from_iter(namesakes.map(|it| it.id));
        if ids.len() > DEPENDENCIES {
            let complaint = format!("takes at most {DEPENDENCIES} unfinished jobs of one name");
            return Err(Error::field("singleton", complaint));
        }
        if let Some(id) = job.spec.scheduling.first_jobs.iter().find(|id| ids.contains(id)) {
            let complaint =
                format!("waits for all of array {id}, so its first job cannot be named too");
            return Err(Error::field("singleton", complaint));
        }
        let scheduling = Arc::make_mut(&mut job.spec.scheduling);
        // A job that is named beside its array would make the array's id stand for its first job.
        let is_covered = |id: &JobId| {
            let array = self.arrays.range(..=id).next_back();
            array.is_some_and(|(first, array)| *id <= array.template.last() && ids.contains(first))
        };
        scheduling.after_any.retain(|id| !is_covered(id));
        ids.append(&mut scheduling.after_any);
        ids.sort();
        ids.dedup();
        scheduling.after_any = ids;
        Ok(())
    }

    /// Refuses a predecessor that the job's owner cannot see.
    pub(super) fn check_predecessors(
        &self,
        job: &JobRecord,
        lookups: &Lookups,
    ) -> Result<PredecessorStatus, Error> {
        let mut status = PredecessorStatus::Done;
        let find = |target| {
            let finished =
                || self.dependencies.uncommitted.get(&target).or(lookups.predecessors.get(&target));
            self.unfinished_predecessor(target).or_else(|| finished().cloned())
        };
        for (target, condition, field) in
            predecessors(job, |id| Some(find(Target::Array(id))?.last))
        {
            let (id, found) = (target.id(), find(target));
            let found = found.filter(|found| job.owner.sees(&found.project)).ok_or_else(|| {
                Error::not_found(format!("there is no job {id} to come after")).at(field)
            })?;
            status = match (status, found.fulfilment(id, condition)) {
                (failed @ PredecessorStatus::Failed(..), _) => failed,
                (_, Fulfilment::Impossible(failure)) => PredecessorStatus::Failed(id, failure),
                (_, Fulfilment::Pending) => PredecessorStatus::Unfinished,
                (status, Fulfilment::Met) => status,
            };
        }
        Ok(status)
    }

    /// Does nothing unless the job or the array waits for its dependencies.
    pub(super) fn await_predecessors(&mut self, dependent: Target) {
        let job =
            self.dependent(dependent).filter(|job| job.waiting() == Some(Waiting::Dependencies));
        let last_of = |id| Some(self.arrays.get(&id)?.template.last());
        let mut open = job.map(|job| predecessors(job, last_of)).unwrap_or_default();
        open.retain(|&(target, condition, _)| {
            let predecessor = self.unfinished_predecessor(target);
            predecessor.is_some_and(|it| it.fulfilment(target.id(), condition) != Fulfilment::Met)
        });
        for (predecessor, condition, _) in open {
            *self.dependencies.awaited.entry(dependent).or_default() += 1;
            self.dependencies
                .dependents
                .entry(predecessor)
                .or_default()
                .push((dependent, condition));
        }
    }

    /// The job or, for an array whose jobs wait together and that has no pending verdict, its template.
    fn dependent(&self, target: Target) -> Option<&JobRecord> {
        match target {
            Target::Job(id) => self.job_or_template(id),
            Target::Array(id) => {
                let array =
                    self.arrays.get(&id).filter(|it| it.status.pending_verdict.is_none())?;
                Some(&array.template.first).filter(|job| !job.waits_by_itself())
            }
        }
    }

    /// Releases or skips whatever waited for those that have ended.
    pub(super) fn settle_dependents(&mut self) {
        while let Some((target, news)) = self.dependencies.news.pop_front() {
            let mut pending = Vec::new();
            for (dependent, condition) in
                self.dependencies.dependents.remove(&target).unwrap_or_default()
            {
                let Some(left) = self.dependencies.awaited.get_mut(&dependent) else { continue };
                match news.fulfilment(target.id(), condition) {
                    Fulfilment::Pending => pending.push((dependent, condition)),
                    Fulfilment::Impossible(failure) => self.skip(dependent, target.id(), &failure),
                    Fulfilment::Met if *left == 1 => self.release(dependent),
                    Fulfilment::Met => *left -= 1,
                }
            }
            if !pending.is_empty() {
                self.dependencies.dependents.insert(target, pending);
            }
        }
    }

    /// Has a new job or array wait, or skips it, as its predecessors stand.
    pub(super) fn follow_predecessors(&mut self, dependent: Target, status: PredecessorStatus) {
        match status {
            PredecessorStatus::Done => {}
            PredecessorStatus::Unfinished => self.await_predecessors(dependent),
            PredecessorStatus::Failed(id, failure) => self.skip(dependent, id, &failure),
        }
    }

    fn skip(&mut self, dependent: Target, predecessor: JobId, failure: &Failure) {
        self.dependencies.withdraw(dependent);
        let Some(job) = self.dependent(dependent) else { return };
        let verdict = judge(&Observed::PredecessorFailed(predecessor, failure), job);
        let Target::Array(id) = dependent else {
            return self.complete(dependent.id(), verdict, None);
        };
        for member in self.touched(id) {
            self.complete(member, verdict.clone(), None);
        }
        self.end_untouched(id, verdict);
    }

    fn release(&mut self, dependent: Target) {
        self.dependencies.withdraw(dependent);
        if self.dependent(dependent).is_none() {
            return;
        }
        let Target::Array(id) = dependent else { return self.make_ready(dependent.id()) };
        let now = self.now;
        self.update_template(id, "ready", |job| set_ready(job, now));
        for member in self.touched(id) {
            self.make_ready(member);
        }
    }

    /// From now on the job may be placed, and its time in the queue counts.
    pub(super) fn make_ready(&mut self, id: JobId) {
        let now = self.now;
        self.update(id, "ready", |job| set_ready(job, now));
    }
}

/// Ends the wait of a job that is queued.
pub fn set_ready(job: &mut JobRecord, now: Timestamp) {
    if let Phase::Queued(waiting) = &mut job.phase {
        *waiting = Waiting::Room;
        job.ready_at = Some(now);
    }
}
