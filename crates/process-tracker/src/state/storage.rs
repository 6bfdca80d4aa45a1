//! While a disk is nearly full, the new jobs of the users who have the most on it wait.
//!
//! A job that has had an attempt goes on, since it may be about to replace its own checkpoints.

use std::collections::HashMap;

use accelbus_protocol::Caller;

use super::{Tracker, dependencies::set_ready};
use crate::job::{DiskWarning, JobRecord, Phase, Waiting};

fn must_wait(job: &JobRecord, holders: &HashMap<Caller, DiskWarning>) -> bool {
    job.history.requeues == 0 && holders.get(&job.owner).is_some_and(|it| it.is_nearly_full)
}

/// Makes a ready job wait if its user's jobs must. It runs after every change of a job.
pub fn hold_for_storage(job: &mut JobRecord, holders: &HashMap<Caller, DiskWarning>) {
    if job.is_ready() && must_wait(job, holders) {
        job.phase = Phase::Queued(Waiting::Storage);
    }
}

impl Tracker {
    pub(super) fn on_disk_holders(&mut self, holders: &HashMap<Caller, DiskWarning>) {
        self.disk_holders.clone_from(holders);
        self.hold(self.select(|job| job.is_ready() && must_wait(job, holders)));

        let (arrays, jobs) =
            self.select(|job| job.waiting() == Some(Waiting::Storage) && !must_wait(job, holders));
        let now = self.now;
        for id in arrays {
            self.update_template(id, "ready", |job| set_ready(job, now));
        }
        for id in jobs {
            self.make_ready(id);
        }
    }

    /// After a start, the users whose jobs wait still count as holders, until the disks have been looked at.
    pub(super) fn recall_disk_holders(&mut self) {
        let templates = self.arrays.values().map(|array| &array.template.first);
        let all = self.jobs.values().map(Box::as_ref).chain(templates);
        for job in all.filter(|job| job.waiting() == Some(Waiting::Storage)) {
            let warning =
                DiskWarning { disk: "a disk is nearly full".into(), is_nearly_full: true };
            self.disk_holders.insert((*job.owner).clone(), warning);
        }
    }
}
