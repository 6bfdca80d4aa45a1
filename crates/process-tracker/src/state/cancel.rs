//! A caller asks for a job to stop.

use accelbus_protocol::{
    Caller,
    api::agent::Action,
    job::{JobId, Outcome, State},
};

use super::{Tracker, ending::CANCELLED_BEFORE_START};

impl Tracker {
    pub(super) fn on_cancel(&mut self, caller: &Caller, id: JobId) {
        let Some(job) = self.jobs.get(&id).map(|record| &record.job) else {
            return self.stop_sparing(caller, id);
        };
        if !caller.sees(&job.project) {
            return;
        }
        match (job.state, job.host.clone()) {
            (State::Stopping, _) => {}
            (_, None) => {
                self.complete(id, Outcome::Cancelled, CANCELLED_BEFORE_START.into(), |_| {})
            }
            // The cards stay held until the agent confirms that the processes are gone.
            (_, Some(host)) => {
                let attempt = job.attempt_id();
                self.update(id, "stopping", |record| record.job.state = State::Stopping);
                self.order(&host, Action::Stop(attempt));
            }
        }
    }

    /// Cancelling a lost job ends what is left of it, which frees its cards.
    fn stop_sparing(&mut self, caller: &Caller, id: JobId) {
        let left = self.hosts.iter().find_map(|(name, host)| {
            let mut withheld = host.record.availability.withheld.iter();
            let found = withheld
                .find(|withheld| withheld.attempt.job == id && caller.sees(&withheld.project))?;
            Some((name.clone(), found.attempt))
        });
        if let Some((name, attempt)) = left {
            self.update_host(&name, |host| host.record.spared.retain(|spared| *spared != attempt));
            self.order(&name, Action::Stop(attempt));
        }
    }
}
