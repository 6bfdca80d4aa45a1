//! A rental's life: requested, booting, ready, returning, ended.
//!
//! A provider is asked for a machine at most once under one name, and that is on record first. Whatever
//! is in doubt after that is settled by its list, in `reconcile`.

use std::time::Duration;

use accelbus_protocol::{
    Error, ErrorCode, HostName, Timestamp,
    digest::Digest,
    money::MicroDollars,
    rental::{RentalEnd, RentalState as State},
};

use super::{Record, RentalLedger, conflict};
use crate::account::Account;

/// A provider is stopped after this many machines in a row were paid for and could take no work.
const MOST_DUDS: u32 = 3;

/// Something that has happened to a rental.
pub enum RentalUpdate {
    /// The provider is about to be asked for the machine. This is refused if it has been asked before.
    Asking,
    /// The provider has made the machine. It gives the machine's id, and may give its price.
    Created(String, Option<MicroDollars>),
    /// No machine was made.
    Declined(String),
    /// The request failed, and a machine may have been made.
    Unsure(String),
    /// A machine shows the token, and this claim.
    Joining(Digest),
    /// A machine shows the token, and says why it cannot join.
    CannotJoin(String),
    Placed,
    GiveBack(RentalEnd, String),
    Deleted,
    /// The machine is gone, and its host has been removed.
    Cleared,
}

pub fn spent_token() -> Error {
    Error::new(ErrorCode::Forbidden, "this token is spent, or its rental is over")
}

impl RentalLedger {
    pub(super) fn on_update(
        &mut self,
        name: &HostName,
        update: &RentalUpdate,
    ) -> Result<(), Error> {
        let mut record = (**self.rental(name)?).clone();
        let rental = &mut record.rental;
        match (update, rental.state) {
            (RentalUpdate::Asking, State::Requested) if rental.started_at.is_none() => {
                rental.started_at = Some(self.now);
                // A clock that was set back must not lengthen the span that the budget allowed.
                let set_back = rental.requested_at.duration_since(self.now);
                rental.reserved_until -= Duration::try_from(set_back).unwrap_or_default();
            }
            (RentalUpdate::Asking, _) => {
                return Err(conflict(format!("{name} is not to be asked for")));
            }
            (RentalUpdate::Joining(claim), State::Requested | State::Booting)
                if rental.started_at.is_some() =>
            {
                (rental.state, rental.joined_at) = (State::Ready, Some(self.now));
                (rental.message, record.claim) = (None, Some(claim.clone()));
                record.missed_since = None;
            }
            (RentalUpdate::Joining(claim), State::Ready)
                if record.claim.as_ref() == Some(claim) => {}
            (RentalUpdate::CannotJoin(cause), State::Requested | State::Booting) => {
                let message = format!("it could not join: {cause}");
                self.give_back(&mut record, RentalEnd::NeverJoined, &message);
                // The machine has spoken before its provider has answered.
                if !record.was_made() {
                    self.count_dud(&record, true);
                }
            }
            (RentalUpdate::Joining(_) | RentalUpdate::CannotJoin(_), _) => {
                return Err(spent_token());
            }
            (RentalUpdate::Cleared, _) if rental.ended_at.is_some() => rental.state = State::Ended,
            _ if rental.ended_at.is_some() => {}
            (RentalUpdate::Created(id, price), _) => {
                record.made(id);
                if let Some(price) = price {
                    record.reprice(*price);
                }
            }
            (RentalUpdate::Declined(cause), _) if !record.was_made() => {
                record.decline(cause.clone(), self.now)
            }
            (RentalUpdate::Unsure(cause), State::Requested) => {
                record.rental.message = Some(cause.clone())
            }
            (RentalUpdate::Placed, _) => {
                record.rental.attempts += 1;
                self.count_dud(&record, false);
            }
            (RentalUpdate::GiveBack(cause, message), _) => {
                self.give_back(&mut record, *cause, message)
            }
            (RentalUpdate::Deleted, _) => record.deleted_at = record.deleted_at.or(Some(self.now)),
            (RentalUpdate::Declined(_) | RentalUpdate::Unsure(_) | RentalUpdate::Cleared, _) => {}
        }
        self.put(record);
        Ok(())
    }

    pub(super) fn give_back(&mut self, record: &mut Record, cause: RentalEnd, message: &str) {
        if !record.is_live() {
            return;
        }
        let rental = &mut record.rental;
        // Otherwise the same offer would be rented again at once, and given back again.
        let (cause, message) = match cause {
            RentalEnd::Idle | RentalEnd::Budget if record.is_dearer && rental.attempts == 0 => {
                (RentalEnd::Unfit, "it cost more than was offered, and took no job")
            }
            _ => (cause, message),
        };
        (rental.end_cause, rental.message) = (Some(cause), Some(message.into()));
        (rental.state, rental.ended_at) = match rental.started_at {
            Some(_) => (State::Returning, None),
            None => (State::Ended, Some(self.now)),
        };
        let is_dud = match cause {
            RentalEnd::NeverJoined | RentalEnd::Unfit => true,
            RentalEnd::TakenAway => rental.joined_at.is_none() && !rental.offer.spot,
            _ => false,
        };
        if is_dud && record.was_made() {
            self.count_dud(record, true);
        }
    }

    /// Counts useless machines in a row. Otherwise a broken image would spend the whole budget on booting.
    fn count_dud(&mut self, Record { rental, .. }: &Record, is_dud: bool) {
        let Some(account) = self.accounts.get(&rental.offer.provider).cloned() else { return };
        let duds = if is_dud { account.duds + 1 } else { 0 };
        if duds != account.duds {
            self.put_account(Account { duds, ..(*account).clone() }, None);
        }
        if duds >= MOST_DUDS {
            let last = rental.message.as_deref().unwrap_or_default();
            let cause =
                format!("{duds} of its machines in a row could take no work; of the last, {last}");
            self.stop(&account.name, &cause);
        }
    }
}

impl Record {
    pub(super) fn made(&mut self, id: &str) {
        (self.rental.machine_id, self.missed_since) = (Some(id.into()), None);
        if self.rental.state == State::Requested {
            (self.rental.state, self.rental.message) = (State::Booting, None);
        }
    }

    /// Ends a rental for which no machine was made.
    pub(super) fn decline(&mut self, message: String, at: Timestamp) {
        let rental = &mut self.rental;
        (rental.state, rental.ended_at) = (State::Ended, Some(at));
        (rental.end_cause, rental.message) = (Some(RentalEnd::Declined), Some(message));
    }

    /// At a higher price than was offered, what is reserved lasts for a shorter time.
    fn reprice(&mut self, price: MicroDollars) {
        let rental = &mut self.rental;
        if price > rental.offer.hourly_cost {
            self.is_dearer = true;
            let paid = u128::from(rental.cost_until(rental.reserved_until).0);
            let ms = (paid * 3_600_000 / u128::from(price.0)) as u64;
            let lasts = Duration::from_millis(ms - ms % rental.billing_step_ms);
            rental.reserved_until = rental.started_at.unwrap_or(rental.requested_at) + lasts;
        }
        rental.offer.hourly_cost = price;
    }
}
