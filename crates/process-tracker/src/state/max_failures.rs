//! Cancels the rest of an array once too many of its jobs have failed.

use accelbus_protocol::{
    audit::{FieldChanges, PolicyActor},
    job::State,
};

use super::{
    Target, Tracker,
    verdict::{Observed, judge},
};
use crate::job::{Phase, StopReason, Waiting};

impl Tracker {
    /// Acts on the arrays that have just reached their `max_failures`.
    pub(super) fn cancel_failing_arrays(&mut self) {
        while let Some(id) = self.failing_arrays.pop() {
            let array = self.arrays.get_mut(&id).filter(|it| it.status.pending_verdict.is_none());
            let Some(array) = array else { continue };
            array.status.tally.state = State::Stopping;
            let first = &array.template.first;
            let (verdict, project) =
                (judge(&Observed::MaxFailures, first), first.owner.project.clone());
            let actor = PolicyActor::MaxFailures.into();
            self.audit(actor, project, Target::Array(id), "cancelled", FieldChanges::new());
            for member in self.touched(id) {
                self.take_up_permit(member);
                let job = &self.jobs[&member];
                match job.phase {
                    Phase::Queued(Waiting::Lease) => self.end_lost_wait(member),
                    Phase::Queued(_) => self.complete(member, verdict.clone(), None),
                    // A job whose results are being saved has succeeded.
                    _ if job.is_called_off() || job.saving().is_some() => {}
                    _ => self.stop(member, StopReason::MaxFailures, Some(verdict.message.clone())),
                }
            }
            self.end_untouched(id, verdict);
        }
    }
}
