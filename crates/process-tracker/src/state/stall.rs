//! Stops a job that has hung. A hung collective keeps its cards at full load, so only its silence shows it.
//!
//! Each keeper says whether its own node has been quiet for the job's stall timeout.

use accelbus_protocol::{HostName, job::JobId};

use super::{Tracker, verdict::stall_message};
use crate::job::{Placement, StopReason};

impl Tracker {
    pub(super) fn set_quiet(&mut self, id: JobId, host: &HostName, is_quiet: bool) {
        if self.jobs[&id].placement_on(host).is_some_and(|it| it.is_quiet != is_quiet) {
            self.amend(id, |job| job.change_placement(host, |it| it.is_quiet = is_quiet));
        }
    }

    /// Stops the job if all of its nodes are quiet. The last word of a host that is offline does not count.
    pub(super) fn check_stall(&mut self, id: JobId) {
        let Some(job) = self.jobs.get(&id) else { return };
        let is_running =
            job.attempt().is_some_and(|it| it.stopping.is_none() && it.saving.is_none());
        let is_quiet = |it: &Placement| it.is_quiet && self.is_online(&it.host);
        if !is_running || !job.open_placements().all(is_quiet) {
            return;
        }
        // Often only one node prints, and the others end just after it.
        let last_end = job.placements().filter_map(|it| Some(it.end()?.heard_at)).max();
        let timeout_ms = job.spec.process.unpack().stall_timeout_ms.unwrap_or_default();
        if last_end.is_none_or(|at| self.now.duration_since(at).as_millis() >= timeout_ms.into()) {
            self.stop(id, StopReason::Stalled, Some(stall_message(job)));
        }
    }
}
