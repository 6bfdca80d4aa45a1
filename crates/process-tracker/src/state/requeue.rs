//! A job, or a person who controls it, asks for it to be stopped and queued again.

use accelbus_protocol::{Caller, Error, ErrorCode, api::tracker::RequeueRequest};

use super::{Target, Tracker};
use crate::job::StopReason;

impl Tracker {
    pub(super) fn on_requeue(
        &mut self,
        caller: &Caller,
        RequeueRequest { id, attempt }: RequeueRequest,
    ) -> Result<(), Error> {
        let job = self.job_or_template(id).filter(|job| caller.sees(&job.owner.project));
        let job = job.ok_or_else(|| id.not_found())?;
        self.check_control(caller, id, &job.owner)?;
        let conflict = |why| {
            Error::new(ErrorCode::Conflict, format!("job {id} cannot be queued again, since {why}"))
        };
        if job.is_called_off() {
            return Err(conflict("it is being stopped for good"));
        }
        if job.saving().is_some() {
            return Err(conflict("its command has succeeded"));
        }
        let is_repeat = job.stopping() == Some(StopReason::Requeued)
            || attempt.is_some_and(|attempt| attempt != job.attempt_id().attempt);
        if job.attempt().is_some() && !is_repeat {
            let owner = job.owner.clone();
            self.audit_request(Target::Job(id), &owner, "requeued");
            let notice =
                format!("stopping, since {} has asked for it to be queued again", caller.user);
            self.stop(id, StopReason::Requeued, Some(notice));
        }
        Ok(())
    }
}
