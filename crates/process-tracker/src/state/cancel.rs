//! A caller asks for a job to stop.

use std::ops::RangeInclusive;

use accelbus_protocol::{
    Caller, Error,
    api::agent::Action,
    job::{AttemptId, JobId, State, WaitsFor},
};

use super::{
    Lookups, Tracker,
    ownership::owner_of,
    verdict::{Seen, judge},
};

impl Tracker {
    pub(super) fn on_cancel(
        &mut self,
        caller: &Caller,
        id: JobId,
        lookups: &Lookups,
    ) -> Result<(), Error> {
        let owner = self.job_like(id).map(owner_of).or_else(|| lookups.owners.get(&id).cloned());
        if let Some(owner) = owner.filter(|owner| caller.sees(&owner.project)) {
            self.check_control(caller, id, &owner)?;
        }
        self.cancel(caller, id);
        Ok(())
    }

    fn cancel(&mut self, caller: &Caller, id: JobId) {
        self.stop_sparing(caller, id..=id);
        let Some(job) = self.job_like(id).filter(|job| caller.sees(&job.project)) else { return };
        match (job.state, job.host.clone()) {
            _ if job.is_called_off() => {}
            // To call it cancelled would say that none of its processes is left.
            (_, None) if job.waits_for == Some(WaitsFor::Lease) => {
                let story =
                    format!("attempt {} was lost, and its rerun was cancelled", job.attempt - 1);
                self.complete(id, judge(&Seen::Loss(story), job), |_| {});
            }
            (_, None) => self.conclude(id, Seen::Cancel),
            // The cards stay held until the agent confirms that the processes are gone.
            (_, Some(host)) => {
                let attempt = job.attempt_id();
                self.update(id, "stopping", |record| {
                    (record.job.state, record.job.stop_cause) = (State::Stopping, None)
                });
                self.order(&host, Action::Stop(attempt));
            }
        }
    }

    /// The API, which had to read the array for its `ids`, has checked that the caller controls it.
    pub(super) fn on_cancel_array(&mut self, caller: &Caller, ids: RangeInclusive<JobId>) {
        let id = *ids.start();
        self.stop_sparing(caller, ids);
        let Some(array) = self.arrays.get_mut(&id) else { return };
        let job = &array.template.first.job;
        if caller.sees(&job.project) {
            let verdict = judge(&Seen::Cancel, job);
            array.standing.tally.state = State::Stopping;
            self.touched(id).into_iter().for_each(|member| self.cancel(caller, member));
            self.doom(id, verdict);
        }
    }

    /// Cancelling a lost job ends what is left of it, which frees its cards.
    fn stop_sparing(&mut self, caller: &Caller, ids: RangeInclusive<JobId>) {
        let left = self.hosts.iter().flat_map(|(name, host)| {
            let withheld = host.record.availability.withheld.iter();
            let own = withheld
                .filter(|lost| ids.contains(&lost.attempt.job) && caller.sees(&lost.project));
            own.map(|lost| (name.clone(), lost.attempt))
        });
        for (name, attempt) in left.collect::<Vec<(_, AttemptId)>>() {
            self.update_host(&name, |host| host.record.spared.retain(|spared| *spared != attempt));
            self.order(&name, Action::Stop(attempt));
        }
    }
}
