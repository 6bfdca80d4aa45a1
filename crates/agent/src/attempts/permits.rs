//! Permits, with which the next job of a sweep starts on a card without a word from the tracker.
//!
//! A permit becomes an ordinary attempt once the attempt that it follows has succeeded. In every other case it is
//! returned, and the tracker may then place its job elsewhere. So a returned permit must never be used, however late
//! a copy of its order arrives. Permits are not stored, since a new agent ignores the orders to an earlier one.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    time::Instant,
};

use accelbus_protocol::{
    api::agent::{Ending, PERMIT_LIFETIME, Start},
    job::AttemptId,
};

use super::{Attempts, devices_of};

struct Permit {
    start: Start,
    follows: AttemptId,
    expires_at: Instant,
}

/// The permits that the agent holds, or has lately returned.
#[derive(Default)]
pub struct Permits {
    held: BTreeMap<AttemptId, Permit>,
    /// Those that the next report is to return.
    unreported: BTreeSet<AttemptId>,
    /// The number of the last report that has returned each. A permit from before that report is a late copy.
    returned_in: BTreeMap<AttemptId, u64>,
}

impl Permits {
    /// Drops a permit whose attempt the tracker has ordered in another way.
    pub fn discard(&mut self, id: AttemptId) {
        self.held.remove(&id);
    }

    pub fn has_news(&self) -> bool {
        !self.unreported.is_empty()
    }

    /// Takes the permits that the report of this `number` returns.
    pub fn take_returns(&mut self, number: u64) -> Vec<AttemptId> {
        let returns = Vec::from_iter(mem::take(&mut self.unreported));
        self.returned_in.extend(returns.iter().map(|id| (*id, number)));
        returns
    }

    /// All orders from before the report `floor` are ignored from now on.
    pub fn forget_returns_up_to(&mut self, floor: u64) {
        self.returned_in.retain(|_, number| *number > floor);
    }

    fn give_back(&mut self, id: AttemptId) {
        self.held.remove(&id);
        self.unreported.insert(id);
    }
}

/// What becomes of a permit now.
enum Fate {
    Wait,
    Use,
    Return,
}

impl Attempts {
    pub fn on_permit(&mut self, start: Start, follows: AttemptId, after_report: u64, now: Instant) {
        let id = start.id;
        if self.entries.contains_key(&id) || self.permits.held.contains_key(&id) {
            return;
        }
        let was_returned = self.permits.unreported.contains(&id)
            || self.permits.returned_in.get(&id).is_some_and(|number| after_report < *number);
        if was_returned || after_report < self.floor || self.closed.contains(&id) {
            // It is returned and not dropped: if it is a new permit, the tracker is waiting for an answer.
            return self.permits.give_back(id);
        }
        self.permits.held.insert(id, Permit { start, follows, expires_at: now + PERMIT_LIFETIME });
    }

    /// Returns the permit, unless it has been used.
    pub fn on_revoke(&mut self, id: AttemptId) {
        if !self.entries.contains_key(&id) {
            self.permits.give_back(id);
        }
    }

    pub fn return_all_permits(&mut self) {
        self.permits.unreported.extend(mem::take(&mut self.permits.held).into_keys());
    }

    /// Uses or returns each permit that need wait no longer. It must run before each report, so that the tracker hears
    /// of a return no later than of the end that caused it. `can_start` says whether the host and the cards are well.
    pub fn settle_permits(&mut self, now: Instant, can_start: impl Fn(&Start) -> bool) {
        let mut has_changed = true;
        while mem::take(&mut has_changed) {
            for id in Vec::from_iter(self.permits.held.keys().copied()) {
                match self.fate_of(&self.permits.held[&id], now, &can_start) {
                    Fate::Wait => continue,
                    Fate::Return => self.permits.give_back(id),
                    Fate::Use => {
                        if let Some(permit) = self.permits.held.remove(&id) {
                            self.admit(permit.start);
                        }
                    }
                }
                has_changed = true;
            }
        }
    }

    fn fate_of(&self, permit: &Permit, now: Instant, can_start: impl Fn(&Start) -> bool) -> Fate {
        if now >= permit.expires_at {
            return Fate::Return;
        }
        let Some(before) = self.entries.get(&permit.follows) else {
            let follows_a_permit = self.permits.held.contains_key(&permit.follows);
            return if follows_a_permit { Fate::Wait } else { Fate::Return };
        };
        match &before.ending {
            None => Fate::Wait,
            // The attempt before it may have lost its own permit, and have been placed on other cards since.
            Some(Ending::Exited(exit))
                if exit.is_success()
                    && before.devices == devices_of(&permit.start)
                    && can_start(&permit.start) =>
            {
                Fate::Use
            }
            Some(_) => Fate::Return,
        }
    }
}
