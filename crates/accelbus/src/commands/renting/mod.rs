//! The commands about renting.

pub mod budget;
pub mod provider;
pub mod rentals;

use accelbus_protocol::{Empty, api::renter::ListProviders};

use crate::broker::{BRIEFLY, Broker};

/// A deployment need not have one.
pub async fn has_a_renter(broker: &Broker) -> bool {
    broker.call_within::<ListProviders>(&Empty {}, BRIEFLY).await.is_ok()
}
