//! After a restore, any job that the backup has as unfinished may have run since. So none of them gets
//! a start until an admin releases them. One that still runs is taken up as it is.

use accelbus_protocol::job::{Job, JobId, State, WaitsFor};

use super::Tracker;

/// For every change of a job, since a retry or a dependency's end would make it ready too.
pub fn keep_held(job: &mut Job, held_below: Option<JobId>) {
    if job.state == State::Queued && Some(job.id) < held_below {
        job.waits_for.get_or_insert(WaitsFor::Release);
    }
}

impl Tracker {
    pub(super) fn hold_restored(&mut self) {
        let Some(below) = self.held_below else { return };
        for id in self.arrays_that(|job| job.id < below && job.waits_for.is_none()) {
            self.update_template(id, "updated", |_| {});
        }
        for id in
            self.jobs_below(below, |job| job.state == State::Queued && job.waits_for.is_none())
        {
            self.update(id, "updated", |_| {});
        }
        // A host is only asked about a running attempt, and never told to start it.
        for id in self.jobs_below(below, |job| job.state == State::Assigned) {
            self.update(id, "running", |record| record.job.state = State::Running);
        }
    }

    /// Gives the number of jobs that were held, or would have been.
    pub(super) fn on_release(&mut self) -> u64 {
        let Some(below) = self.held_below.take() else { return 0 };
        self.changes.releases = true;
        let untouched: usize =
            self.arrays.range(..below).map(|(_, array)| array.untouched.len()).sum();
        let count = untouched + self.jobs_below(below, |job| job.state == State::Queued).len();
        let (is_held, now) = (|job: &Job| job.waits_for == Some(WaitsFor::Release), self.now);
        for id in self.arrays_that(is_held) {
            self.update_template(id, "ready", |job| {
                (job.waits_for, job.ready_at) = (None, Some(now))
            });
        }
        self.jobs_below(below, is_held).into_iter().for_each(|id| self.make_ready(id));
        count as u64
    }

    fn jobs_below(&self, below: JobId, are: impl Fn(&Job) -> bool) -> Vec<JobId> {
        self.jobs
            .range(..below)
            .filter(|(_, kept)| are(&kept.shape().job))
            .map(|(id, _)| *id)
            .collect()
    }

    fn arrays_that(&self, are: impl Fn(&Job) -> bool) -> Vec<JobId> {
        self.arrays
            .iter()
            .filter(|(_, array)| are(&array.template.first.job))
            .map(|(id, _)| *id)
            .collect()
    }
}
