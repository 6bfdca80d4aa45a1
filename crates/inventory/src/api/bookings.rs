//! Bookings.

use std::sync::Arc;

use accelbus_protocol::{
    Caller, Empty, Error,
    api::{inventory::*, tracker::HoldersRequest},
    booking::CardBooking,
    limits::{BOOKED_CARDS, BOOKINGS},
};
use accelbus_store::unavailable;

use super::{Api, SETTLE_BRIEFLY, record, ticket};
use crate::{db, state::Command};

impl Api {
    pub(super) async fn create_booking(
        self: Arc<Self>,
        caller: Caller,
        new: NewBooking,
    ) -> Result<CardBooking, Error> {
        let ticket = ticket::<CreateBooking>(&caller, new.request_id.as_ref(), &new)?;
        let cards = db::accelerators_after(self.database.reader(), 0, BOOKED_CARDS).await;
        let accelerators = cards.map_err(unavailable)?.iter().map(|card| card.uuid).collect();
        // It only tells which cards are better to pick, so a tracker that is away is no obstacle.
        let holders =
            self.settle(HoldersRequest { accelerators, host: None }, SETTLE_BRIEFLY).await;
        let firm = holders.into_iter().flatten().filter(|holder| !holder.preemptible);
        let held = firm.flat_map(|holder| holder.accelerators).collect();
        self.write(&caller, Command::CreateBooking(new.into(), held), ticket).await
    }

    pub(super) async fn list_bookings(
        self: Arc<Self>,
        caller: Caller,
        _: Empty,
    ) -> Result<Bookings, Error> {
        let items = db::items(self.database.reader(), "booking.", "", BOOKINGS).await;
        let all = items.map_err(unavailable)?.into_iter().map(record);
        let mut all: Vec<CardBooking> = all.collect::<Result<_, _>>()?;
        all.sort_by_key(|booking| booking.booked.starts_at);
        let (bookings, others): (_, Vec<_>) =
            all.into_iter().partition(|booking| caller.sees(&booking.project));
        Ok(Bookings { bookings, others: others.into_iter().map(|other| other.booked).collect() })
    }
}
