//! A summary of what preemption could free on a host. A pass computes it once for all jobs.

use std::cmp::Reverse;

use super::{preempt::seconds_lost, state::PlanState};
use crate::view::host::Headroom;

/// What a host could give to a job that may preempt others. Both headrooms are upper bounds.
#[derive(Clone, Copy)]
pub struct Spare {
    /// The headroom once the jobs that are being stopped already are gone.
    pub without_loss: Headroom,
    /// The headroom once all preemptible jobs are gone.
    pub at_most: Headroom,
    /// For the youngest job that could still be preempted: the seconds that it would lose, and its nodes.
    pub youngest: Option<(f64, u32)>,
}

impl Spare {
    pub fn of(state: &PlanState, at: usize) -> Self {
        let host = state.host(at);
        let mut without_loss = state.soon(at).headroom(&host.machine);
        let (mut firm, mut youngest) = (state.soon(at).clone(), None);
        for holder in host.holders.iter().filter(|holder| holder.allocation.is_preemptible()) {
            let allocation = &holder.allocation;
            firm.remove(&holder.footprint);
            if state.is_leaving(allocation) {
                without_loss = without_loss.at_most_without(&holder.footprint);
            } else {
                youngest = youngest.max(Some((allocation.since, Reverse(allocation.nodes))));
            }
        }
        Self {
            without_loss,
            at_most: firm.headroom(&host.machine),
            youngest: youngest
                .map(|(since, Reverse(nodes))| (seconds_lost(since, state.view.now), nodes)),
        }
    }
}
