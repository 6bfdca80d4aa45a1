//! Passes a place straight from one job to the next, in the commit that frees it.
//!
//! While all that wait are jobs of one kind, the mapper names the first of them ahead of time. That
//! spares a sweep a round trip and a commit for each job. Whatever could change the mapper's mind,
//! such as a new job, voids the list, and each heir is checked like any other assignment.

use accelbus_placement::Demand;
use accelbus_protocol::{HostName, api::tracker::Assignment};
use uuid::Uuid;

use super::Tracker;

impl Tracker {
    /// A job with this demand has just left these accelerators on `host`.
    pub(super) fn pass_on(&mut self, host: &HostName, demand: &Demand, accelerators: Vec<Uuid>) {
        while let Some(&attempt) = self.heirs.front() {
            let waiting = self.job_like(attempt.job).filter(|job| job.host.is_none());
            if let Some(job) = waiting {
                if Demand::of(job) == *demand {
                    self.on_assign(&[Assignment { attempt, host: host.clone(), accelerators }]);
                }
                return;
            }
            self.heirs.pop_front();
        }
    }
}
