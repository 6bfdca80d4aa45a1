//! The commands about renting.

pub mod budget;
pub mod provider;
pub mod rentals;

use std::time::Duration;

use accelbus_protocol::{
    Empty,
    api::{
        mapper::{Explain, ExplainRequest},
        renter::ListProviders,
    },
    job::JobId,
};

use crate::broker::Broker;

/// For a call whose answer can be done without.
const BRIEFLY: Duration = Duration::from_secs(2);

/// A deployment need not have one.
pub async fn has_a_renter(broker: &Broker) -> bool {
    broker.call_within::<ListProviders>(&Empty {}, BRIEFLY).await.is_ok()
}

/// Why nothing can be rented for a job that has just asked to, if it waits.
pub async fn obstacle(broker: &Broker, id: JobId) -> Option<String> {
    let request = ExplainRequest { id: Some(id), ..Default::default() };
    let why = broker.call_within::<Explain>(&request, BRIEFLY).await.ok()?;
    why.reasons
        .into_iter()
        .find(|reason| reason.starts_with(accelbus_protocol::api::renter::CANNOT_RENT))
}
