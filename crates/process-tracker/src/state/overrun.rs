//! Keeps new jobs out of the GPU memory that a job has taken beyond its share.
//!
//! No driver enforces a share, so the tracker acts on what the agent sees. The job is warned, and its share grows to what
//! it uses, as far as the card has room. It may so pass a quota, which then holds back its user's other jobs.
//!
//! The job is never stopped for this. The agent cannot always tell whose a process is, and a wrong guess must lose no work.

use accelbus_protocol::{
    HostName,
    amount::Mebibytes,
    job::{GivenAccelerator, JobId},
    share::Share,
};

use super::Tracker;
use crate::job::Placement;

/// A share grows in steps of this part of its card, so that a job causes few events however slowly it grows.
const STEPS_PER_CARD: u64 = 20;
/// A share does not grow for this much, or two halves would not fit a card: frameworks' limits leave out the CUDA context.
const CONTEXT_ALLOWANCE: Mebibytes = Mebibytes(1024);

impl Tracker {
    /// Acts on the news that a running job uses this much memory of its card on `host`.
    pub(super) fn check_share(&mut self, id: JobId, host: &HostName, used: Mebibytes) {
        let Some(placement) = self.jobs[&id].placement_on(host) else { return };
        let Some(given) = placement.gpus.first() else { return };
        if placement.overrun.or(given.memory_mib).is_none_or(|most| used <= most) {
            return;
        }
        let (grown, now) = (self.with_grown_share(given, host, used), self.now);
        let size = given.memory_mib.unwrap_or_default();
        let mut notice =
            format!("it uses {} MB of its card, and its share is {} MB", used.0, size.0);
        if let Some(grown) = &grown {
            notice += &format!(", so it now holds {} of the card", grown.held());
        }
        let is_news = placement.overrun.is_none() || grown.is_some();
        let record = |placement: &mut Placement| {
            placement.overrun = Some(used);
            if let Some(grown) = grown {
                placement.grow_share(grown, now);
            }
        };
        if !is_news {
            return self.amend(id, |job| job.change_placement(host, record));
        }
        self.tell(id, &notice);
        self.update(id, "overrun", |job| {
            job.change_placement(host, record);
            job.notice = Some(notice);
        });
    }

    /// Returns `given` with its share enlarged to cover `used`, as far as the card has room. `None` if it does not grow.
    fn with_grown_share(
        &self,
        given: &GivenAccelerator,
        host: &HostName,
        used: Mebibytes,
    ) -> Option<GivenAccelerator> {
        given.memory_mib.filter(|size| used.0 > size.0 + CONTEXT_ALLOWANCE.0)?;
        let card = self.fleet.accelerator(given.uuid)?;
        let size = card.device.memory_mib.or(card.device.advertised_memory())?;
        let step = size.0.div_ceil(STEPS_PER_CARD).max(1);
        let wanted = Share::of(Mebibytes(used.0.checked_next_multiple_of(step)?), size);
        let room = given.held() + (Share::WHOLE - self.allocated_share(card));
        let GivenAccelerator { share, memory_mib, .. } =
            GivenAccelerator::part_of(card, host, wanted.min(room));
        Some(GivenAccelerator { share, memory_mib, ..given.clone() })
            .filter(|grown| grown.held() > given.held())
    }
}
