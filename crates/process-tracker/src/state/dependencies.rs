//! Jobs and arrays that come after others.
//!
//! An array's id stands for the whole array, unless more of its jobs are named beside it. None of this is stored: a failure
//! skips its dependents in its own commit, so a job that still waits has no failed predecessor.

use std::collections::{HashMap, VecDeque};

use accelbus_protocol::{
    Caller, Error,
    array::Failure,
    job::{Job, JobId, WaitsFor},
};

use super::{
    Lookups, Tracker, Whom,
    verdict::{Seen, judge},
};
use crate::record::Predecessor;

#[derive(Default)]
pub struct Dependencies {
    /// For how many predecessors each dependent still waits.
    awaited: HashMap<JobId, usize>,
    /// For each unfinished predecessor: its dependents, and whether each needs it to succeed.
    dependents: HashMap<Whom, Vec<(JobId, bool)>>,
    /// Not yet acted on. A queue, since a chain of skips can be longer than the stack is deep.
    news: VecDeque<(Whom, Predecessor)>,
    /// Those that have completed since the last commit, and so are neither in memory nor on disk.
    uncommitted: HashMap<Whom, Predecessor>,
}

impl Dependencies {
    /// It has completed or, as an array, has had its first failure.
    pub fn hear(&mut self, whom: Whom, news: Predecessor) {
        if news.is_complete {
            self.uncommitted.insert(whom, news.clone());
        }
        if self.dependents.contains_key(&whom) {
            self.news.push_back((whom, news));
        }
    }

    /// The job or the array has completed, whatever it waited for.
    pub fn withdraw(&mut self, id: JobId) {
        self.awaited.remove(&id);
    }

    pub fn forget_the_committed(&mut self) {
        self.uncommitted = HashMap::new();
    }
}

/// How a new job's predecessors stand.
pub enum Standing {
    Done,
    Unfinished,
    Failed(JobId, Failure),
}

/// Each with whether it must succeed. `last_of` gives the last id of an array. The lists are in order.
fn predecessors(job: &Job, last_of: impl Fn(JobId) -> Option<JobId>) -> Vec<(Whom, bool)> {
    let lists = [(&job.after, true), (&job.after_any, false)].into_iter();
    let each = lists.flat_map(|(ids, must_succeed)| {
        (0..ids.len()).map(move |at| (ids[at], ids.get(at + 1), must_succeed))
    });
    each.map(|(id, next, must_succeed)| match last_of(id) {
        Some(last) if next.is_none_or(|next| *next > last) => (Whom::Array(id), must_succeed),
        _ => (Whom::Job(id), must_succeed),
    })
    .collect()
}

impl Whom {
    fn id(self) -> JobId {
        let (Self::Job(id) | Self::Array(id)) = self;
        id
    }
}

impl Tracker {
    fn unfinished_predecessor(&self, whom: Whom) -> Option<Predecessor> {
        match whom {
            Whom::Array(id) => self.arrays.get(&id).map(|array| array.as_predecessor()),
            Whom::Job(id) => self.job_like(id).map(Into::into),
        }
    }

    /// Refuses a predecessor that the job's owner cannot see.
    pub(super) fn look_back(&self, job: &Job, lookups: &Lookups) -> Result<Standing, Error> {
        let owner = Caller { project: job.project.clone(), user: job.user.clone() };
        let mut standing = Standing::Done;
        let find = |whom| {
            let finished =
                || self.dependencies.uncommitted.get(&whom).or(lookups.predecessors.get(&whom));
            self.unfinished_predecessor(whom).or_else(|| finished().cloned())
        };
        for (whom, must_succeed) in predecessors(job, |id| Some(find(Whom::Array(id))?.last)) {
            let (id, found) = (whom.id(), find(whom));
            let field = if must_succeed { "after" } else { "after_any" };
            let found = found.filter(|found| owner.sees(&found.project)).ok_or_else(|| {
                Error::not_found(format!("there is no job {id} to come after")).at(field)
            })?;
            standing = match (standing, found.failure.filter(|_| must_succeed)) {
                (failed @ Standing::Failed(..), _) => failed,
                (_, Some(failure)) => Standing::Failed(id, failure),
                (_, None) if !found.is_complete => Standing::Unfinished,
                (standing, None) => standing,
            };
        }
        Ok(standing)
    }

    /// Does nothing unless the job or array `id` waits for its dependencies.
    pub(super) fn await_predecessors(&mut self, id: JobId) {
        let job = self.dependent(id).filter(|job| job.waits_for == Some(WaitsFor::Dependencies));
        let last_of = |id| Some(self.arrays.get(&id)?.template.last());
        let mut open = job.map(|job| predecessors(job, last_of)).unwrap_or_default();
        open.retain(|(predecessor, _)| self.unfinished_predecessor(*predecessor).is_some());
        for (predecessor, must_succeed) in open {
            *self.dependencies.awaited.entry(id).or_default() += 1;
            self.dependencies.dependents.entry(predecessor).or_default().push((id, must_succeed));
        }
    }

    /// The job `id` or, for an array that is not doomed, what its jobs are like.
    fn dependent(&self, id: JobId) -> Option<&Job> {
        match self.arrays.get(&id) {
            Some(array) => array.standing.doom.is_none().then_some(&array.template.first.job),
            None => self.job_like(id),
        }
    }

    /// Releases or skips whatever waited for those that have ended.
    pub(super) fn settle(&mut self) {
        while let Some((whom, news)) = self.dependencies.news.pop_front() {
            let dependents = match news.is_complete {
                true => self.dependencies.dependents.remove(&whom),
                false => self.dependencies.dependents.get(&whom).cloned(),
            };
            for (dependent, must_succeed) in dependents.into_iter().flatten() {
                let Some(left) = self.dependencies.awaited.get_mut(&dependent) else { continue };
                *left -= usize::from(news.is_complete);
                match news.failure.as_ref().filter(|_| must_succeed) {
                    Some(failure) => self.skip(dependent, whom.id(), failure),
                    None if *left == 0 => self.release(dependent),
                    None => {}
                }
            }
        }
    }

    pub(super) fn skip(&mut self, id: JobId, predecessor: JobId, failure: &Failure) {
        self.dependencies.awaited.remove(&id);
        let Some(job) = self.dependent(id) else { return };
        let verdict = judge(&Seen::PredecessorFailed(predecessor, failure), job);
        if !self.arrays.contains_key(&id) {
            return self.complete(id, verdict, |_| {});
        }
        for member in self.touched(id) {
            self.complete(member, verdict.clone(), |_| {});
        }
        self.doom(id, verdict);
    }

    fn release(&mut self, id: JobId) {
        self.dependencies.awaited.remove(&id);
        if self.dependent(id).is_none() {
            return;
        }
        if !self.arrays.contains_key(&id) {
            return self.make_ready(id);
        }
        let now = self.now;
        self.update_template(id, "ready", |job| (job.waits_for, job.ready_at) = (None, Some(now)));
        self.touched(id).into_iter().for_each(|member| self.make_ready(member));
    }

    /// From now on the job may be placed, and its time in the queue counts.
    pub(super) fn make_ready(&mut self, id: JobId) {
        let now = self.now;
        self.update(id, "ready", |record| {
            (record.job.waits_for, record.job.ready_at) = (None, Some(now))
        });
    }
}
