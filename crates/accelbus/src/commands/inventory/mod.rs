//! The commands that read and change the inventory.

pub mod accelerator;
pub mod booking;
mod confirm;
pub mod credential;
mod delete_project;
mod export;
mod fields;
pub mod host;
pub mod hosts;
mod import;
pub mod invite;
pub mod login;
mod maintain;
mod owners;
pub mod profile;
pub mod project;
pub mod user;

use accelbus_protocol::{
    Error,
    api::{
        inventory::{AcceleratorQuery, ListAccelerators},
        tracker::{Holder, HoldersRequest, ListHolders},
    },
    hardware::Accelerator,
};
pub use owners::Owners;

use crate::broker::{Broker, PAGE, all_pages};

/// Every record that `query` selects.
pub async fn accelerators(
    broker: &Broker,
    query: &AcceleratorQuery,
) -> Result<Vec<Accelerator>, Error> {
    all_pages(async |marker| {
        let query =
            AcceleratorQuery { limit: PAGE, marker: marker.or(query.marker), ..query.clone() };
        let page = broker.call::<ListAccelerators>(&query).await?;
        Ok((page.accelerators, page.next_marker))
    })
    .await
}

pub async fn holders(broker: &Broker, cards: &[Accelerator]) -> Result<Vec<Holder>, Error> {
    let mut holders = Vec::new();
    for cards in cards.chunks(2000) {
        let accelerators = cards.iter().map(|card| card.uuid).collect();
        let request = HoldersRequest { accelerators, host: None };
        holders.extend(broker.call::<ListHolders>(&request).await?.holders);
    }
    Ok(holders)
}
