//! Keeps a job that has part of a card out of its neighbours' memory.
//!
//! No driver enforces a share, so the tracker acts on what the agent sees. If the card has room, the job's share grows
//! to what it uses, and no other job is placed in that memory. If the card has no room, the job is stopped.

use accelbus_protocol::{
    HostName,
    amount::Mebibytes,
    job::{GivenAccelerator, JobId},
    share::Share,
};

use super::Tracker;
use crate::job::{JobRecord, StopReason};

/// A share grows in steps of this part of its card, so that a job causes few events however slowly it grows.
const STEPS_PER_CARD: u64 = 20;
/// No job is stopped for this much. The frameworks' own limits do not count the CUDA context, which takes up to that.
const CONTEXT_ALLOWANCE: Mebibytes = Mebibytes(1024);

impl Tracker {
    /// Acts on the news that a running job uses this much memory of its card on `host`.
    pub(super) fn check_share(&mut self, id: JobId, host: &HostName, used: Mebibytes) {
        let Some(placement) = self.jobs[&id].placement_on(host) else { return };
        let (Some(given), most_used) = (placement.gpus.first().cloned(), placement.overrun) else {
            return;
        };
        let note = |job: &mut JobRecord| {
            job.change_placement(host, |it| it.overrun = most_used.max(Some(used)))
        };
        if most_used.is_some_and(|most| used > most) {
            self.amend(id, note);
        }
        let Some(held) = given.memory_mib.filter(|held| used > *held) else { return };
        let grown = self.with_room_for(&given, host, used).unwrap_or_else(|| given.clone());
        let has_grown = grown.held() > given.held();
        let is_too_much =
            grown.memory_mib.is_some_and(|size| used.0 > size.0 + CONTEXT_ALLOWANCE.0);
        let mut notice =
            format!("it uses {} MB of its card, and its share is {} MB", used.0, held.0);

        if has_grown || most_used.is_none() {
            if has_grown {
                notice += &format!(", so it now holds {} of the card", grown.held());
            }
            self.tell(id, &notice);
            self.update(id, "overrun", |job| {
                note(job);
                job.change_placement(host, |it| it.gpus[0] = grown);
                job.notice = Some(notice);
            });
        }
        if is_too_much {
            self.stop(id, StopReason::Overrun, Some(overrun_message(&self.jobs[&id])));
        }
    }

    /// The card with a share that covers `used`, or else with all that the other jobs leave of it.
    fn with_room_for(
        &self,
        given: &GivenAccelerator,
        host: &HostName,
        used: Mebibytes,
    ) -> Option<GivenAccelerator> {
        let card = self.fleet.accelerator(given.uuid)?;
        let size = card.device.memory_mib.or(card.device.advertised_memory())?;
        let step = size.0.div_ceil(STEPS_PER_CARD).max(1);
        let wanted = Share::of(Mebibytes(used.0.next_multiple_of(step)), size);
        let room = given.held() + (Share::WHOLE - self.allocated_share(card));
        let GivenAccelerator { share, memory_mib, .. } =
            GivenAccelerator::part_of(card, host, wanted.min(room));
        Some(GivenAccelerator { share, memory_mib, ..given.clone() })
    }
}

pub fn overrun_message(job: &JobRecord) -> String {
    let used = job.placements().filter_map(|it| it.overrun).max().unwrap_or_default();
    format!("stopped, since it took {used} of its card, and part of that belongs to other jobs")
}
