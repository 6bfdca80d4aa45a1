//! Jobs that are held until an admin releases them.
//!
//! After a restore, any job that the backup has as unfinished may have run since. So none of them gets
//! a start until it is released. One that still runs is taken up as it is.
//!
//! A revoked user's jobs are held too, and a release passes over them until that user is added again.
//! Adding the user does not release them, since a stolen credential may have submitted them.

use std::sync::Arc;

use accelbus_placement::Fleet;
use accelbus_protocol::{
    Caller, Error, ErrorCode, Timestamp,
    job::{JobId, State},
};

use super::{
    Target, Tracker,
    dependencies::set_ready,
    verdict::{Observed, judge},
};
use crate::{
    job::{JobRecord, Phase, PlacementState, Waiting},
    submission::{Arrival, Submission},
};

/// Holds a ready job that must wait for a release. It runs after every change of a job, since a retry or a
/// dependency's end would otherwise make the job ready.
pub fn keep_held(job: &mut JobRecord, held_below: Option<JobId>, fleet: &Fleet) {
    if job.state() == State::Queued && fleet.is_revoked(&job.owner.project, &job.owner.user) {
        Arc::make_mut(&mut job.history).needs_release = true;
    }
    let is_restored = Some(job.id) < held_below;
    if job.is_ready() && (is_restored || job.history.needs_release) {
        job.phase = Phase::Queued(Waiting::Release);
    }
}

fn is_held(job: &JobRecord) -> bool {
    job.history.needs_release || job.waiting() == Some(Waiting::Release)
}

/// The job may still wait for something else, such as its dependencies.
fn lift_hold(job: &mut JobRecord, now: Timestamp) {
    Arc::make_mut(&mut job.history).needs_release = false;
    if job.waiting() == Some(Waiting::Release) {
        set_ready(job, now);
    }
}

fn event_of_release(job: &JobRecord) -> &'static str {
    if job.waiting() == Some(Waiting::Release) { "ready" } else { "updated" }
}

impl Tracker {
    /// Runs at each start, before anything is assigned.
    pub(super) fn apply_holds(&mut self) {
        self.hold_jobs_of_revoked_users();
        let Some(below) = self.held_below else { return };
        let restored = self.permits.keys().copied().filter(|id| *id < below);
        for id in Vec::from_iter(restored) {
            self.take_up_permit(id);
        }
        self.hold(self.select(|job| job.id < below && job.is_ready()));
        self.cancel_jobs_without_variables();
        let (_, assigned) = self.select(|job| {
            job.id < below
                && job.state() == State::Assigned
                && job.placements().any(|it| it.state.is_ordered_or_permitted())
        });
        for id in assigned {
            self.update(id, "running", |job| {
                job.change_attempt(|attempt| {
                    for placement in attempt.placements.iter_mut() {
                        if placement.state.is_ordered_or_permitted() {
                            placement.state = PlacementState::Unconfirmed;
                        }
                    }
                });
            });
        }
    }

    /// Such a job can never start, and its owner can rerun it only once it is complete.
    fn cancel_jobs_without_variables(&mut self) {
        let is_hit = |job: &JobRecord| {
            job.spec.attachments.omitted_from_backup
                && job.waiting().is_some_and(|waiting| waiting != Waiting::Lease)
        };
        let (arrays, jobs) = self.select(is_hit);
        for id in arrays.into_iter().rev() {
            if let Some(array) = self.arrays.get(&id).filter(|it| !it.untouched.is_empty()) {
                self.end_untouched(id, judge(&Observed::Incomplete, &array.template.first));
            }
        }
        for id in jobs.into_iter().rev() {
            if let Some(job) = self.jobs.get(&id).filter(|job| is_hit(job)) {
                self.complete(id, judge(&Observed::Incomplete, job), None);
            }
        }
    }

    pub(super) fn hold_jobs_of_revoked_users(&mut self) {
        self.hold(self.select(|job| {
            job.state() == State::Queued && !is_held(job) && self.is_revoked(&job.owner)
        }));
    }

    /// Whether this is a durable submit that is held like its user's queued jobs: one that was waiting when
    /// the user was revoked, also if they have been added again since, or one from a backup.
    pub(super) fn starts_held(&self, submission: &Submission) -> bool {
        let Caller { project, user } = &*submission.job.owner;
        let revoked_at = self.fleet.account(project, user).and_then(|account| account.revoked_at);
        match submission.arrival {
            Arrival::Direct => false,
            Arrival::Queued { stored_at } => Some(stored_at) <= revoked_at,
            Arrival::Restored => true,
        }
    }

    /// Refuses the submit of a user whom the admin does not see as active. The server refuses most
    /// of them already, but after a restore it can accept a credential that the backup did not know.
    pub(super) fn check_user(&self, owner: &Caller) -> Result<(), Error> {
        let Caller { project, user } = owner;
        let is_forgotten = self.was_restored && self.fleet.account(project, user).is_none();
        let problem = match (self.is_revoked(owner), is_forgotten) {
            (true, _) => "has been revoked",
            (_, true) => "is not in the backup that was restored",
            _ => return Ok(()),
        };
        let message = format!(
            "{user} of project {project} {problem}; an admin lets them in with `accelbus user add`"
        );
        Err(Error::new(ErrorCode::Forbidden, message))
    }

    /// Gives the number of jobs that were held, or would have been once their other waits were over.
    pub(super) fn on_release(&mut self) -> u64 {
        let below = self.held_below.take();
        self.changes.releases |= below.is_some();
        let is_released = |job: &JobRecord| is_held(job) && !self.is_revoked(&job.owner);
        let (arrays, jobs) = self.select(|job| {
            let is_restored = Some(job.id) < below && job.waiting().is_some();
            is_released(job) || (is_restored && !self.is_revoked(&job.owner))
        });
        let untouched: usize = arrays.iter().map(|id| self.arrays[id].untouched.len()).sum();
        let count = untouched + jobs.len();

        let (arrays, jobs) = self.select(is_released);
        let now = self.now;
        let targets = arrays.iter().copied().map(Target::Array).zip(&arrays);
        for (target, id) in targets.chain(jobs.iter().copied().map(Target::Job).zip(&jobs)) {
            if let Some(owner) = self.job_or_template(*id).map(|job| job.owner.clone()) {
                self.audit_request(target, &owner, "released");
            }
        }
        for id in arrays {
            let event = event_of_release(&self.arrays[&id].template.first);
            self.update_template(id, event, |job| lift_hold(job, now));
        }
        for id in jobs {
            self.update(id, event_of_release(&self.jobs[&id]), |job| lift_hold(job, now));
        }
        count as u64
    }

    /// An empty change is enough, since the checks for every kind of hold follow each change.
    pub(super) fn hold(&mut self, (arrays, jobs): (Vec<JobId>, Vec<JobId>)) {
        for id in arrays {
            self.update_template(id, "updated", |_| {});
        }
        for id in jobs {
            self.update(id, "updated", |_| {});
        }
    }

    fn is_revoked(&self, owner: &Caller) -> bool {
        self.fleet.is_revoked(&owner.project, &owner.user)
    }

    /// The ids of the arrays whose templates match, and of the jobs that match.
    pub(super) fn select(&self, matches: impl Fn(&JobRecord) -> bool) -> (Vec<JobId>, Vec<JobId>) {
        let templates = self.arrays.values().map(|array| &array.template.first);
        let arrays = templates.filter(|job| matches(job)).map(|job| job.id).collect();
        (arrays, self.jobs.values().filter(|job| matches(job)).map(|job| job.id).collect())
    }
}
