//! Carries out the tracker's orders.

use std::time::Instant;

use accelbus_protocol::api::agent::{Action, Order};

use super::{Attempts, CardRequest, Effect, Reports};
use crate::keeper::wire::Request;

impl Attempts {
    pub fn on_order(
        &mut self,
        order: Order,
        reports: &mut Reports,
        now: Instant,
    ) -> Option<Effect> {
        if order.token != reports.token {
            return None;
        }
        match order.action {
            Action::Start(start) => {
                // An attempt with a lease starts only once the lease is renewed, and only a list renews it.
                if start.lease.is_some() {
                    reports.list();
                }
                match start.follows {
                    Some(follows) => self.on_permit(*start, follows, order.after_report, now),
                    None => self.on_start(*start, order.after_report),
                }
            }
            Action::Revoke(id) => self.on_revoke(id),
            Action::Connect(id, peers) => return self.on_step(id, Request::Connect(id, peers)),
            Action::Go(id) => return self.on_step(id, Request::Go(id)),
            Action::Account(id) => self.on_account(id),
            Action::List => reports.list(),
            Action::Rest(suspect, reason) => {
                return Some(Effect::Cards(CardRequest::Rest(suspect, reason)));
            }
            Action::EndRest(suspect) => return Some(Effect::Cards(CardRequest::EndRest(suspect))),
            Action::Stop(id) => return self.on_stop(id),
            Action::Tell(id, text) => {
                return Some(Effect::Tell(self.keeper_of(id)?, Request::Tell(id, text)));
            }
            Action::Limit(id, limit) => {
                return Some(Effect::Tell(self.on_limit(id, limit)?, Request::Limit(id, limit)));
            }
        }
        None
    }
}
