//! A preemptible job gives way. It is told, gets its grace, and goes back to the queue.

use accelbus_protocol::{
    api::{agent::Action, tracker::Preemption},
    job::{EndCause, JobId, State},
};

use super::Tracker;

impl Tracker {
    pub(super) fn on_preempt(&mut self, preemptions: &[Preemption]) -> Vec<(JobId, String)> {
        let mut refused = Vec::new();
        for &Preemption { attempt, claimant } in preemptions {
            let job = self.jobs.get(&attempt.job).map(|record| &record.job);
            let job = job.filter(|job| job.preemptible && job.attempt_id() == attempt);
            let claimant = self.job_like(claimant).filter(|job| !job.preemptible);
            match (job, claimant.filter(|job| job.state == State::Queued)) {
                (Some(job), _) if job.state == State::Stopping => {}
                (Some(job), Some(_)) if job.host.is_some() => {
                    let notice = "preempted, since its place is needed; it will be queued again";
                    self.stop(attempt.job, EndCause::Preempted, notice.into());
                }
                _ => refused.push((attempt.job, "the attempt need not give way".into())),
            }
        }
        refused
    }

    /// Stops a job that nobody has cancelled, and tells it why on its standard error.
    pub(super) fn stop(&mut self, id: JobId, cause: EndCause, notice: String) {
        let job = &self.jobs[&id].job;
        let (attempt, Some(host)) = (job.attempt_id(), job.host.clone()) else { return };
        self.order(&host, Action::Tell(attempt, format!("job {id}: {notice}")));
        self.update(id, "stopping", |record| {
            let job = &mut record.job;
            (job.state, job.stop_cause, job.message) = (State::Stopping, Some(cause), Some(notice));
        });
        self.order(&host, Action::Stop(attempt));
    }
}
