//! Takes the nodes of an attempt through the steps of [`accelbus_protocol::api::gathering`].
//!
//! Each step is committed before its orders leave, so the stored stage says whether any command may have started.

use accelbus_protocol::{
    HostName,
    api::{agent::Action, gathering::Readiness},
    job::{AttemptId, JobId},
};

use super::{Tracker, addresses};
use crate::job::{Attempt, Placement, PlacementState, Stage};

impl Tracker {
    /// Notes how far a node has come, and begins the next step if it was the last to finish this one.
    pub(super) fn on_readiness(&mut self, id: JobId, host: &HostName, readiness: &Readiness) {
        use PlacementState::{Connected, Ordered, Prepared, Unconfirmed};
        let Some(placement) = self.jobs[&id].placement_on(host) else { return };
        let state = match (&placement.state, readiness) {
            (Ordered | Unconfirmed, Readiness::Prepared(listening)) => Prepared(listening.clone()),
            (Unconfirmed | Prepared(_), Readiness::Connected) => Connected,
            _ => return,
        };
        self.amend(id, |job| {
            job.change_placement(host, |placement| placement.state = state);
            job.change_attempt(advance);
        });
        let job = &self.jobs[&id];
        let Some(attempt) = job.attempt().filter(|it| it.stopping.is_none()) else { return };
        // Only the node that completes a step finds that it has a next order already.
        let order =
            job.placement_on(host).and_then(|it| awaited_order(job.attempt_id(), attempt, it));
        if let Some(order) = order {
            self.order_each_host(id, order);
        }
    }
}

/// Moves the attempt to its next stage, if every node has finished the present one.
fn advance(attempt: &mut Attempt) {
    if attempt.stopping.is_some() {
        return;
    }
    let states = || attempt.placements.iter().map(|placement| &placement.state);
    if states().all(|state| *state == PlacementState::Connected) {
        attempt.stage = Stage::Launched;
    } else if attempt.stage == Stage::Preparing {
        let listening = states().map(|state| match state {
            PlacementState::Prepared(listening) => Some(&**listening),
            _ => None,
        });
        if let Some(all) = listening.collect::<Option<Vec<_>>>() {
            attempt.peers = Some(addresses::choose(&all).into());
            attempt.stage = Stage::Connecting;
        }
    }
}

/// The order for which a node waits, if its agent holds it and the attempt has got that far.
pub fn awaited_order(id: AttemptId, attempt: &Attempt, placement: &Placement) -> Option<Action> {
    match (&placement.state, attempt.stage) {
        (PlacementState::Prepared(_), Stage::Connecting) => {
            Some(Action::Connect(id, attempt.peers.clone()?))
        }
        (PlacementState::Prepared(_) | PlacementState::Connected, Stage::Launched) => {
            Some(Action::Go(id))
        }
        // The records were restored from a backup, and the agent knows how far the node has come since.
        (PlacementState::Unconfirmed, _) if attempt.has_several_nodes() => {
            Some(Action::Account(id))
        }
        _ => None,
    }
}
