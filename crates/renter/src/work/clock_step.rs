//! Keeps rentals' timeouts, reservations and costs right when the wall clock is stepped.
//!
//! The renter goes by the time as it would be without the step, until it has moved every time that it
//! keeps. Then it changes over, all at once.

use std::time::Duration;

use accelbus_protocol::Error;
use accelbus_service::clock::moved;

use super::Renter;
use crate::{ledger::Input, outside::Outside};

/// The tracker moves its jobs' times at its own next tick. Until both have, a job's wait seems too
/// long or too short, so nothing is rented.
const RENTING_PAUSE: Duration = Duration::from_secs(5);

impl<O: Outside> Renter<O> {
    pub(super) async fn follow_clock_step(&self) -> Result<(), Error> {
        let Some(step) = self.outside.clock_step() else { return Ok(()) };
        self.apply(Input::ClockStep(step)).await?;
        let observed = &mut *self.observed();
        observed.paused_until = Some(self.outside.now() + RENTING_PAUSE);
        observed.outlooks.clear();
        let idle = observed.idle.values_mut().map(|idle| &mut idle.since);
        let offers = observed.market.0.values_mut().filter_map(|stock| stock.as_of.as_mut());
        let deadlines = observed.overdue.values_mut().chain(observed.upgrade_by.values_mut());
        for time in idle.chain(offers).chain(deadlines).chain(observed.saving.values_mut()) {
            *time = moved(*time, step);
        }
        Ok(())
    }
}
