//! The mapper: where a job should go, why it waits, and what a machine for it costs.
//!
//! It follows the inventory's and the tracker's feeds into a `view`. `plan` turns the view into
//! assignments, which are proposed to the tracker. It stores only the catalogs and tiers of [`Prices`].

mod api;
mod explain;
mod live;
pub mod offline;
mod placing;
mod plan;
mod prices;
mod proposals;
mod renting;
#[cfg(test)]
mod tests;
mod view;

use std::{path::PathBuf, sync::Arc};

use accelbus_bus::Bus;
use accelbus_prices::{Prices, Scope};
use accelbus_protocol::{
    Error,
    api::{inventory::InventoryFeed, tracker::TrackerFeed},
};
use accelbus_service::{Server, Service, feed};
use tokio::sync::{Mutex, mpsc};

use crate::view::View;

/// The parts that the simulation drives. They may change in any release.
#[doc(hidden)]
pub mod deciding {
    pub use crate::{
        explain::{QUICK_EFFORT, explain, outlooks},
        placing::run,
        view::View,
    };
}

/// Returns once the service answers. It keeps its prices in `folder`.
pub async fn start(bus: Bus, folder: PathBuf) -> Result<Service, Error> {
    let mut server = Server::register(&bus, "mapper").await?;
    server.lead(None, async || Some(true)).await?;
    let prices = Prices::open(folder, Scope::All).await?.with_stock_from(&bus);
    let view = Arc::new(Mutex::new(View::default()));
    let api = api::Api::new(bus.clone(), view.clone(), prices.clone());
    api.mount(&mut server).await?;
    live::Live::mount(api.clone(), &mut server).await?;
    prices::mount(&mut server, &api).await?;

    let mut service = server.start().await;
    service.spawn(prices.keep_fresh());
    let (hardware, hardware_updates) = mpsc::channel(64);
    let (work, work_updates) = mpsc::channel(64);
    service.spawn(feed::follow::<InventoryFeed>(bus.clone(), hardware));
    service.spawn(feed::follow::<TrackerFeed>(bus.clone(), work));
    service.spawn(placing::run(bus, view, hardware_updates, work_updates));
    Ok(service)
}
