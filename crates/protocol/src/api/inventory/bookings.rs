//! Bookings, which admins make.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ByName;
use crate::{
    BookingName, Empty, ProjectName, Timestamp, UserName,
    booking::{Booked, CardBooking},
    contract::Time,
    operation::operations,
    resources::Resources,
};

operations! {
    /// Picks cards that no other booking has at that time. It stops no job that is on them.
    CreateBooking = "inventory.booking.create" by Admins: NewBooking => CardBooking;
    /// All of them, by their start.
    ListBookings = "inventory.booking.list" by Members: Empty => Bookings;
    /// Its cards are open to all at once.
    DeleteBooking = "inventory.booking.delete" by Admins: ByName<BookingName> => CardBooking;
}

/// A request to book cards for a span of time.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct NewBooking {
    pub name: BookingName,
    pub description: Option<String>,
    pub project: ProjectName,
    pub user: Option<UserName>,
    /// Whole GPUs, with `hosts` and `labels`. They may be on several hosts.
    pub resources: Resources,
    /// Now by default.
    #[schemars(with = "Option<Time>")]
    pub starts_at: Option<Timestamp>,
    #[schemars(with = "Time")]
    pub ends_at: Timestamp,
    pub request_id: Option<String>,
}

/// All bookings, with as much of each as the caller may see.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Bookings {
    pub bookings: Vec<CardBooking>,
    /// Those of projects that the caller does not see.
    pub others: Vec<Booked>,
}
