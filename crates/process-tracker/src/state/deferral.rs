//! Jobs that wait by their owner's wish: those that are held, and those that have a time to begin.

use accelbus_protocol::Timestamp;

use crate::job::{JobRecord, Phase, Waiting};

/// Makes a ready job wait if it must, and lets one go on that is held no more. It runs after every change of a job.
pub fn defer(job: &mut JobRecord, now: Timestamp) {
    let scheduling = &job.spec.scheduling;
    let waiting = match job.waiting() {
        Some(Waiting::Room | Waiting::Begin | Waiting::Owner) if scheduling.is_held => {
            Waiting::Owner
        }
        Some(Waiting::Room | Waiting::Owner) if scheduling.begin > Some(now) => Waiting::Begin,
        Some(Waiting::Owner) => {
            job.ready_at = Some(now);
            Waiting::Room
        }
        _ => return,
    };
    job.phase = Phase::Queued(waiting);
}
