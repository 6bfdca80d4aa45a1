//! Arrays in which each job comes after the job with the same index in other arrays.
//!
//! Every job of such an array gets a record of its own at the submit, with its own predecessors, and then waits like a
//! job that is in no array.

use std::sync::Arc;

use accelbus_protocol::{Error, job::JobId};

use super::{
    Lookups, Target, Tracker,
    dependencies::{PredecessorStatus, set_ready},
};
use crate::{
    job::{JobRecord, Scheduling},
    submission::MatchingJobs,
};

/// One job's scheduling, and how its predecessors stand.
pub type Member = (Arc<Scheduling>, PredecessorStatus);

impl Tracker {
    /// Works out what each job of the new array `first` waits for.
    pub(super) fn check_matching(
        &self,
        first: &JobRecord,
        matching: &[MatchingJobs],
        lookups: &Lookups,
    ) -> Result<Vec<Member>, Error> {
        let check = |MatchingJobs { after, first_jobs }: &MatchingJobs| {
            let mut job = first.clone();
            let scheduling = job.spec.scheduling_mut();
            for (all, own) in
                [(&mut scheduling.after, after), (&mut scheduling.first_jobs, first_jobs)]
            {
                all.extend(own);
                all.sort();
                all.dedup();
            }
            let status = self.check_predecessors(&job, lookups)?;
            Ok((job.spec.scheduling, status))
        };
        matching.iter().map(check).collect()
    }

    pub(super) fn await_matching(&mut self, array: JobId, members: Vec<Member>) {
        let now = self.now;
        for (offset, (scheduling, status)) in (0..).zip(members) {
            let (id, is_ready) = (array.plus(offset), matches!(status, PredecessorStatus::Done));
            self.update(id, if is_ready { "ready" } else { "updated" }, |job| {
                job.spec.scheduling = scheduling;
                if is_ready {
                    set_ready(job, now);
                }
            });
            self.follow_predecessors(Target::Job(id), status);
        }
    }
}
