//! Jobs that are held until an admin releases them.
//!
//! After a restore, any job that the backup has as unfinished may have run since. So none of them gets
//! a start until it is released. One that still runs is taken up as it is.
//!
//! A revoked user's jobs are held too, and a release passes over them until that user is added again.
//! Adding the user does not release them, since a stolen credential may have submitted them.

use accelbus_placement::Fleet;
use accelbus_protocol::{
    Error, ErrorCode,
    job::{Job, JobId, State, WaitsFor},
};

use super::Tracker;

/// For every change of a job, since a retry or a dependency's end would make it ready too.
pub fn keep_held(job: &mut Job, held_below: Option<JobId>, fleet: &Fleet) {
    let is_restored = Some(job.id) < held_below;
    if job.state == State::Queued && (is_restored || fleet.is_revoked(&job.project, &job.user)) {
        job.waits_for.get_or_insert(WaitsFor::Release);
    }
}

fn is_ready(job: &Job) -> bool {
    job.state == State::Queued && job.waits_for.is_none()
}

impl Tracker {
    /// Runs at each start, before anything is assigned.
    pub(super) fn apply_holds(&mut self) {
        self.hold_jobs_of_revoked_users();
        let Some(below) = self.held_below else { return };
        for id in self.arrays_that(|job| job.id < below && job.waits_for.is_none()) {
            self.hold_array(id);
        }
        for id in self.jobs_below(below, is_ready) {
            self.hold_job(id);
        }
        // A host is only asked about a running attempt, and never told to start it.
        for id in self.jobs_below(below, |job| job.state == State::Assigned) {
            self.update(id, "running", |record| record.job.state = State::Running);
        }
    }

    pub(super) fn hold_jobs_of_revoked_users(&mut self) {
        let is_to_be_held = |job: &Job| is_ready(job) && self.is_of_a_revoked_user(job);
        let arrays = self.arrays_that(is_to_be_held);
        let jobs = self.jobs_below(self.next_id, is_to_be_held);
        for id in arrays {
            self.hold_array(id);
        }
        for id in jobs {
            self.hold_job(id);
        }
    }

    /// Refuses the submit of a user whom the admin does not see as active. The server refuses most
    /// of them already, but after a restore it can accept a credential that the backup did not know.
    pub(super) fn check_user(&self, job: &Job) -> Result<(), Error> {
        let Job { project, user, .. } = job;
        let is_forgotten = self.was_restored && self.fleet.account(project, user).is_none();
        let problem = match (self.is_of_a_revoked_user(job), is_forgotten) {
            (true, _) => "has been revoked",
            (_, true) => "is not in the backup that was restored",
            _ => return Ok(()),
        };
        let message = format!(
            "{user} of project {project} {problem}; an admin lets them in with `accelbus user add`"
        );
        Err(Error::new(ErrorCode::Forbidden, message))
    }

    /// Gives the number of jobs that were held, or would have been.
    pub(super) fn on_release(&mut self) -> u64 {
        let below = self.held_below.take();
        self.changes.releases |= below.is_some();
        let is_held =
            |job: &Job| job.waits_for == Some(WaitsFor::Release) && !self.is_of_a_revoked_user(job);
        let is_counted = |id: JobId, job: &Job| {
            let is_restored = Some(id) < below && job.state == State::Queued;
            is_held(job) || (is_restored && !self.is_of_a_revoked_user(job))
        };
        let arrays = self.arrays.iter().filter(|(id, it)| is_counted(**id, &it.template.first.job));
        let untouched: usize = arrays.map(|(_, array)| array.untouched.len()).sum();
        let others = self.jobs.iter().filter(|(id, kept)| is_counted(**id, &kept.shape().job));
        let count = untouched + others.count();

        let (arrays, jobs) = (self.arrays_that(is_held), self.jobs_below(self.next_id, is_held));
        let now = self.now;
        for id in arrays {
            self.update_template(id, "ready", |job| {
                (job.waits_for, job.ready_at) = (None, Some(now))
            });
        }
        for id in jobs {
            self.make_ready(id);
        }
        count as u64
    }

    /// An empty change is enough, since [`keep_held`] follows every change.
    fn hold_job(&mut self, id: JobId) {
        self.update(id, "updated", |_| {});
    }

    fn hold_array(&mut self, id: JobId) {
        self.update_template(id, "updated", |_| {});
    }

    fn is_of_a_revoked_user(&self, job: &Job) -> bool {
        self.fleet.is_revoked(&job.project, &job.user)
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
