//! The commands about prices. They work with a broker and without one.

pub mod catalog;
mod desk;
mod import;
pub mod map;
pub mod offers;
mod sync;
pub mod tiers;

use accelbus_protocol::{Timestamp, phrase::span};

fn age(as_of: Timestamp) -> String {
    let seconds = Timestamp::now().duration_since(as_of).as_secs().max(1);
    span(std::time::Duration::from_secs(seconds.unsigned_abs()))
}
