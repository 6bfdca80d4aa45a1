//! The stored form of a rental.

use accelbus_protocol::{
    SignedDuration, Timestamp,
    digest::Digest,
    money::MicroDollars,
    rental::{Rental, RentalState},
};
use accelbus_service::clock::moved;
use serde::{Deserialize, Serialize};

use crate::market::Shape;

/// A [`Rental`], with the fields that clients do not see.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// The rental's place in lists. The ledger assigns it.
    pub number: u64,
    pub rental: Rental,
    pub shape: Shape,
    /// The machine is given back unless it has joined by then.
    pub join_by: Timestamp,
    /// The digest of the claim with which a machine spent the token.
    pub claim: Option<Digest>,
    /// The time of the first list in an unbroken series that lacks the machine.
    pub missed_since: Option<Timestamp>,
    /// When its provider took a request to delete it, unless a list has shown it since.
    pub deleted_at: Option<Timestamp>,
    /// The machine costs more than was offered.
    pub is_dearer: bool,
}

impl Record {
    /// Whether a machine is known to have existed.
    pub fn was_made(&self) -> bool {
        self.rental.machine_id.is_some() || self.claim.is_some()
    }

    /// Whether the machine has work or may get some, and so is not being given back.
    pub fn is_live(&self) -> bool {
        self.rental.state <= RentalState::Ready
    }

    /// A copy with all times moved by a step of the wall clock.
    pub fn moved_by(&self, step: SignedDuration) -> Self {
        let mut record = self.clone();
        let Self { rental, join_by, missed_since, deleted_at, .. } = &mut record;
        let Rental { requested_at, started_at, joined_at, ended_at, reserved_until, .. } = rental;
        let optional = [started_at, joined_at, ended_at, missed_since, deleted_at];
        for time in optional.into_iter().flatten().chain([requested_at, reserved_until, join_by]) {
            *time = moved(*time, step);
        }
        record
    }

    /// The rental as clients see it, with its amounts as of `now`.
    pub fn shown(&self, now: Timestamp) -> Rental {
        let (cost, reserved) = self.amounts(now);
        Rental { cost, reserved, ..self.rental.clone() }
    }

    /// What it has cost, and the most that it may cost yet.
    pub fn amounts(&self, now: Timestamp) -> (MicroDollars, MicroDollars) {
        let rental = &self.rental;
        let end = rental.ended_at.unwrap_or(now);
        let cost = if self.was_made() { rental.cost_until(end) } else { MicroDollars(0) };
        match rental.ended_at {
            Some(_) => (cost, MicroDollars(0)),
            None => (cost, rental.cost_until(rental.reserved_until.max(now)) - cost),
        }
    }

    /// How much more must be reserved to keep it until then.
    pub fn extension(&self, until: Timestamp) -> MicroDollars {
        self.rental.cost_until(until) - self.rental.cost_until(self.rental.reserved_until)
    }
}
