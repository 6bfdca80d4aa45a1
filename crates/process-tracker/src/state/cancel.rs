//! A caller asks for a job to stop.

use std::ops::RangeInclusive;

use accelbus_protocol::{
    Caller, Error,
    api::agent::Action,
    job::{JobId, State},
};

use super::{
    Lookups, Tracker,
    verdict::{Observed, judge},
};
use crate::job::{Phase, StopReason, Waiting};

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
        self.cancel(caller, id);
        Ok(())
    }

    fn cancel(&mut self, caller: &Caller, id: JobId) {
        self.stop_lost_attempts(caller, id..=id);
        let Some(job) = self.job_or_template(id) else { return };
        if !caller.sees(&job.owner.project) || job.is_called_off() {
            return;
        }
        match job.phase {
            // To call it cancelled would say that none of its processes is left.
            Phase::Queued(Waiting::Lease) => {
                let lost = job.history.requeues;
                let story = format!("attempt {lost} was lost, and its rerun was cancelled");
                self.complete(id, judge(&Observed::Loss(story), job), None);
            }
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

    /// Adds a line to a placed job's standard error.
    pub(super) fn tell(&mut self, id: JobId, notice: &str) {
        let job = &self.jobs[&id];
        if let Some(host) = job.host().cloned() {
            self.order(&host, Action::Tell(job.attempt_id(), format!("job {id}: {notice}")));
        }
    }

    pub(super) fn order_each_host(&mut self, id: JobId, action: Action) {
        let hosts: Vec<_> = self.jobs[&id].placements().map(|it| it.host.clone()).collect();
        for host in hosts {
            self.order(&host, action.clone());
        }
    }

    /// The API, which had to read the array for its `ids`, has checked that the caller controls it.
    pub(super) fn on_cancel_array(&mut self, caller: &Caller, ids: RangeInclusive<JobId>) {
        let id = *ids.start();
        self.stop_lost_attempts(caller, ids);
        let Some(array) = self.arrays.get_mut(&id) else { return };
        let job = &array.template.first;
        if caller.sees(&job.owner.project) {
            let verdict = judge(&Observed::Cancel, job);
            array.status.tally.state = State::Stopping;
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
                    left.push((name.clone(), lost.attempt));
                }
            }
        }
        for (name, attempt) in left {
            self.update_host(&name, |host| _ = host.record.spared.remove(&attempt));
            self.order(&name, Action::Stop(attempt));
        }
    }
}
