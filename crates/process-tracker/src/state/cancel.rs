//! A caller asks for a job to stop.

use std::{ops::RangeInclusive, sync::Arc};

use accelbus_protocol::{
    Caller, Error,
    api::agent::Action,
    audit::FieldChanges,
    job::{JobId, State},
};

use super::{
    Lookups, Target, Tracker,
    verdict::{Observed, judge},
};
use crate::job::{JobRecord, Phase, StopReason, Waiting};

impl Tracker {
    pub(super) fn on_cancel(
        &mut self,
        caller: &Caller,
        id: JobId,
        lookups: &Lookups,
    ) -> Result<(), Error> {
        let owner = self.job_or_template(id).map(|job| &*job.owner).or(lookups.owners.get(&id));
        if let Some(owner) = owner.filter(|owner| caller.sees(&owner.project)) {
            self.check_control(caller, id, owner)?;
        }
        if let Some(owner) = self.cancellable(caller, id).map(|job| job.owner.clone()) {
            self.audit_request(Target::Job(id), &owner, "cancelled");
        }
        self.cancel(caller, id);
        Ok(())
    }

    /// Cancels the jobs of a user who has been removed, in that user's name. The audit trail has who removed them.
    pub(super) fn cancel_all_of(&mut self, owner: &Caller) {
        let (arrays, jobs) = self.select(|job| *job.owner == *owner && !job.is_called_off());
        // Newest first, so that no job starts in the place of one that is cancelled.
        for id in arrays.into_iter().rev() {
            if let Some(last) = self.arrays.get(&id).map(|array| array.template.last()) {
                self.on_cancel_array(owner, id..=last);
            }
        }
        for id in jobs.into_iter().rev() {
            self.cancel(owner, id);
        }
    }

    /// The job, if the caller can see it and a cancel would change it.
    fn cancellable(&self, caller: &Caller, id: JobId) -> Option<&JobRecord> {
        let job = self.job_or_template(id)?;
        (caller.sees(&job.owner.project) && !job.is_called_off()).then_some(job)
    }

    fn cancel(&mut self, caller: &Caller, id: JobId) {
        self.stop_lost_attempts(caller, id..=id);
        if self.cancellable(caller, id).is_none() {
            return;
        }
        self.take_up_permit(id);
        // An untouched job of an array first needs a record of its own.
        if !self.jobs.contains_key(&id)
            && let Some(job) = self.take(id)
        {
            self.remember(job);
        }
        let Some(job) = self.jobs.get_mut(&id) else { return };
        // The change that follows stores this.
        note_canceller(job, caller);
        let job = &self.jobs[&id];
        match job.phase {
            Phase::Queued(Waiting::Lease) => self.end_lost_wait(id),
            Phase::Queued(_) => self.conclude(id, Observed::Cancel),
            // It has no process left to stop, and the saving of its results goes on without it.
            Phase::Placed(_) if job.saving().is_some() => {
                self.amend(id, |job| {
                    job.change_attempt(|it| it.stopping = Some(StopReason::Cancelled))
                });
                self.conclude(id, Observed::Cancel);
            }
            Phase::Placed(_) => self.stop(id, StopReason::Cancelled, None),
            Phase::Completed(_) => {}
        }
    }

    /// Ends a job that waits for its lost attempt's lease. To call it cancelled would say that none of its processes is left.
    pub(super) fn end_lost_wait(&mut self, id: JobId) {
        let job = &self.jobs[&id];
        let story =
            format!("attempt {} was lost, and its rerun was cancelled", job.history.requeues);
        self.complete(id, judge(&Observed::Loss(story), job), None);
    }

    /// Orders a placed job to stop, and puts any `notice` on its standard error. Its cards stay allocated
    /// until its agent confirms that its processes are gone.
    pub(super) fn stop(&mut self, id: JobId, reason: StopReason, notice: Option<String>) {
        if let Some(notice) = &notice {
            self.tell(id, notice);
        }
        self.update(id, "stopping", |job| {
            // The notice of an earlier stop, such as that the job will be queued again, no longer holds.
            if notice.is_some() || job.stopping().is_some() {
                job.notice = notice;
            }
            job.change_attempt(|attempt| attempt.stopping = Some(reason));
        });
        self.order_each_host(id, Action::Stop(self.jobs[&id].attempt_id()));
    }

    /// Adds a line to the standard error of a placed job's first node that has not ended.
    pub(super) fn tell(&mut self, id: JobId, notice: &str) {
        let job = &self.jobs[&id];
        let host = job.open_placements().next().map(|it| it.host.clone());
        if let Some(host) = host {
            self.order(&host, Action::Tell(job.attempt_id(), format!("job {id}: {notice}")));
        }
    }

    /// Gives the order to each host on which the job has a node that has not ended.
    pub(super) fn order_each_host(&mut self, id: JobId, action: Action) {
        let hosts: Vec<_> = self.jobs[&id].open_placements().map(|it| it.host.clone()).collect();
        for host in hosts {
            self.order(&host, action.clone());
        }
    }

    /// The API, which had to read the array for its `ids`, has checked that the caller controls it.
    pub(super) fn on_cancel_array(&mut self, caller: &Caller, ids: RangeInclusive<JobId>) {
        let id = *ids.start();
        self.stop_lost_attempts(caller, ids);
        let Some(array) = self.arrays.get_mut(&id) else { return };
        let job = &mut array.template.first;
        if caller.sees(&job.owner.project) {
            let (verdict, owner) = (judge(&Observed::Cancel, job), job.owner.clone());
            let is_new = job.history.cancelled_by.is_none();
            note_canceller(job, caller);
            array.status.tally.state = State::Stopping;
            self.changes.templates.insert(id, array.template.clone());
            self.changes.array_statuses.insert(id, array.status.clone());
            if is_new {
                self.audit_request(Target::Array(id), &owner, "cancelled");
            }
            for member in self.touched(id) {
                self.cancel(caller, member);
            }
            self.end_untouched(id, verdict);
        }
    }

    /// Cancelling a lost job ends what is left of it, which frees its cards.
    fn stop_lost_attempts(&mut self, caller: &Caller, ids: RangeInclusive<JobId>) {
        let mut left = Vec::new();
        for (name, host) in &self.hosts {
            for lost in &host.record.availability.withheld {
                if ids.contains(&lost.attempt.job) && caller.sees(&lost.project) {
                    left.push((name.clone(), lost.attempt, lost.project.clone()));
                }
            }
        }
        for (name, attempt, project) in left {
            let target = Target::Job(attempt.job);
            self.audit(caller.into(), project, target, "leftovers_stopped", FieldChanges::new());
            self.update_host(&name, |host| _ = host.record.spared.remove(&attempt));
            self.order(&name, Action::Stop(attempt));
        }
    }
}

fn note_canceller(job: &mut JobRecord, caller: &Caller) {
    Arc::make_mut(&mut job.history).cancelled_by.get_or_insert_with(|| caller.into());
}
