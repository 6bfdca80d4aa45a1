//! A preemptible job gives way. It is told, gets its grace, and goes back to the queue.

use accelbus_protocol::api::tracker::{PlacementRefusal, Preemption};

use super::Tracker;
use crate::job::StopReason;

impl Tracker {
    pub(super) fn preempt(
        &mut self,
        Preemption { attempt, claimant }: Preemption,
    ) -> Result<(), PlacementRefusal> {
        let job = self
            .jobs
            .get(&attempt.job)
            .filter(|job| job.spec.scheduling.preemptible && job.attempt_id() == attempt)
            .filter(|job| job.attempt().is_some())
            .ok_or(PlacementRefusal::PreemptionNotNeeded)?;
        if job.stopping().is_some() {
            return Ok(());
        }
        self.job_or_template(claimant)
            .filter(|claimant| {
                !claimant.spec.scheduling.preemptible && claimant.waiting().is_some()
            })
            .ok_or(PlacementRefusal::PreemptionNotNeeded)?;
        let notice = "preempted, since its place is needed; it will be queued again";
        self.stop(attempt.job, StopReason::Preempted, Some(notice.into()));
        Ok(())
    }
}
