//! What the tracker's orders come to.

use accelbus_protocol::{
    api::agent::{Action, Order},
    job::AttemptId,
};

use super::{Attempts, Reports, Stop};
use crate::keeper::wire::{KeeperId, Request};

/// The part of an order that takes I/O.
pub enum Effect {
    Tell(KeeperId, Request),
    /// Ends what is left of an attempt whose keeper was killed.
    StopStrays(AttemptId),
}

impl Attempts {
    pub fn on_order(&mut self, order: Order, reports: &mut Reports) -> Option<Effect> {
        if order.token != reports.token {
            return None;
        }
        let (keeper, request) = match order.action {
            Action::Start(start) => {
                // It starts only once a list has brought its lease.
                if start.setup.lease_ms.is_some() {
                    reports.list();
                }
                self.on_start(*start, order.after_report);
                return None;
            }
            Action::Account(id) => {
                self.on_account(id);
                return None;
            }
            Action::List => {
                reports.list();
                return None;
            }
            Action::Stop(id) => match self.on_stop(id)? {
                Stop::Keeper(keeper) => (keeper, Request::Stop(id)),
                Stop::Strays => return Some(Effect::StopStrays(id)),
            },
            Action::Tell(id, text) => (self.keeper_of(id)?, Request::Tell(id, text)),
            Action::Limit(id, limit) => (self.on_limit(id, limit)?, Request::Limit(id, limit)),
        };
        Some(Effect::Tell(keeper, request))
    }
}
