//! Works out what a rerun comes after: the original's predecessors or, where those have been run again too, their reruns.

use std::collections::{BTreeMap, BTreeSet};

use accelbus_protocol::{
    Error, ErrorCode,
    array::Array,
    job::{JobId, Outcome},
    limits,
};

use super::Api;
use crate::{db, job::JobRecord, submission::Predecessors};

/// A rerun of some jobs of an array.
struct ArrayRerun {
    old: Array,
    new: Array,
    /// Some job of `old` has not succeeded, and is not in `new`.
    leaves_a_failure: bool,
}

/// The earlier reruns that a request names, by the ids of their originals.
#[derive(Default)]
struct Reruns {
    jobs: BTreeMap<JobId, JobId>,
    arrays: BTreeMap<JobId, ArrayRerun>,
}

impl Reruns {
    /// Adds to `new` what stands for the predecessor `id`, which is in `list`.
    fn renew(
        &self,
        id: JobId,
        list: &[JobId],
        job: &JobRecord,
        new: &mut Vec<JobId>,
        first_jobs: &mut Vec<JobId>,
    ) -> Result<(), Error> {
        let is_a_first_job = job.spec.scheduling.first_jobs.contains(&id);
        let rerun = self.arrays.range(..=id).next_back().map(|(_, rerun)| rerun);
        let Some(ArrayRerun { old, new: array, leaves_a_failure }) =
            rerun.filter(|it| id <= it.old.last())
        else {
            new.push(*self.jobs.get(&id).unwrap_or(&id));
            first_jobs.extend(is_a_first_job.then_some(id));
            return Ok(());
        };
        // An array's id stands for the whole array only if no other job of the array is named beside it.
        let is_alone =
            list.iter().filter(|other| (old.id..=old.last()).contains(other)).count() == 1;
        if id == old.id && is_alone && !is_a_first_job {
            if old.tally.completed_at.is_none() {
                let message = format!(
                    "job {} comes after array {id}, which is not complete; run it again once that is",
                    job.id
                );
                return Err(Error::new(ErrorCode::Conflict, message));
            }
            new.push(array.id);
            new.extend(leaves_a_failure.then_some(id));
        } else {
            let index = old.indices.at(id.get() - old.id.get());
            let member = index.and_then(|index| array.job_at(index).ok()).unwrap_or(id);
            new.push(member);
            first_jobs.extend([old.id, array.id].contains(&member).then_some(member));
        }
        Ok(())
    }
}

impl Api {
    /// `job` is a completed job or, if `is_array`, a template. `was_skipped` says whether it is one, or has one, that never ran for want of a predecessor.
    pub(super) async fn predecessors_of_rerun(
        &self,
        job: &JobRecord,
        is_array: bool,
        was_skipped: bool,
        earlier_reruns: &[JobId],
    ) -> Result<Predecessors, Error> {
        let scheduling = &job.spec.scheduling;
        // A single job of an array with `after_matching` has its own match in `after`.
        let matching = scheduling.after_matching.iter().filter(|_| is_array);
        let all = Vec::from_iter(scheduling.predecessor_ids().chain(matching.clone()).copied());
        if all.is_empty() {
            return Ok(Predecessors::default());
        }
        let known = self.read(|reader| db::outcomes(reader, &job.owner, &all)).await?;
        let is_known = |id: &&JobId| known.contains_key(&id.get());
        if was_skipped && !all.iter().all(|id| is_known(&id)) {
            let message = format!(
                "job {} cannot be run again, since a job that it came after is no longer on record",
                job.id
            );
            return Err(Error::invalid(message));
        }

        let reruns = self.reruns(job, earlier_reruns).await?;
        let mut new = Predecessors::default();
        for ((list, ..), renewed) in scheduling.predecessors().into_iter().zip(&mut new.lists) {
            for id in list.iter().filter(is_known) {
                reruns.renew(*id, list, job, renewed, &mut new.first_jobs)?;
            }
        }
        let renewed = |id: &JobId| reruns.arrays.get(id).map_or(*id, |rerun| rerun.new.id);
        new.after_matching = matching.filter(is_known).map(renewed).collect();
        Ok(new)
    }

    async fn reruns(&self, job: &JobRecord, ids: &[JobId]) -> Result<Reruns, Error> {
        limits::check_ids(ids)?;
        let mut reruns = Reruns::default();
        for &id in ids {
            let rerun = self.record(&job.owner, id).await?;
            let Some(original) = rerun.spec.submitter.original else {
                return Err(Error::field(
                    "earlier_reruns",
                    format!("has job {id}, which is no rerun"),
                ));
            };
            if rerun.array.is_none() {
                reruns.jobs.insert(original.id, id);
                continue;
            }
            let (old, new) =
                (self.array(&job.owner, original.id).await?, self.array(&job.owner, id).await?);
            let outcomes =
                self.read(|reader| db::outcomes_within(reader, old.id..=old.last())).await?;
            let renewed = BTreeSet::from_iter(new.indices.iter());
            let leaves_a_failure = (old.id.get()..).zip(old.indices.iter()).any(|(id, index)| {
                !renewed.contains(&index)
                    && outcomes.get(&id).is_some_and(|it| *it != Some(Outcome::Succeeded))
            });
            reruns.arrays.insert(old.id, ArrayRerun { old, new, leaves_a_failure });
        }
        Ok(reruns)
    }
}
