//! The inventory: which accelerators, hosts, projects, users and profiles exist. It alone holds the
//! deployment's signing keys.
//!
//! `api` turns messages into commands. `state` decides, without I/O, on all the records in memory.
//! `db` commits what it decided, and serves the reads. `queues` gives each user a queue for durable submits.

mod api;
mod authority;
mod db;
mod keys;
mod queues;
mod state;

use std::sync::Arc;

use accelbus_bus::Bus;
use accelbus_protocol::{api::inventory::InventoryFeed, event::Feed};
use accelbus_service::{Service, feed};
pub use accelbus_store::ServiceError as StartError;
use accelbus_store::{Location, commit::CommitLoop, take_over};
pub use authority::{Admission, Authority, AuthorityError, RestoredUsers, Trust};
pub use db::backup::{back_up, restore};
use tokio::sync::Mutex;

/// Returns once the service answers. Without an `authority` it issues no credentials.
pub async fn start(
    bus: Bus,
    database: impl Into<Location>,
    authority: Option<Authority>,
) -> Result<Service, StartError> {
    let (database, mut server) = take_over(&bus, &database.into(), &db::SCHEMA).await?;
    let machine = db::Stored { inventory: Default::default(), bus: bus.clone() };
    let (commits, writer, outbox) =
        CommitLoop::new(InventoryFeed::SERVICE, &database, machine).await?;
    let heartbeat = feed::heartbeat::<InventoryFeed>(bus.clone(), outbox.head());
    let keys = Arc::new(Mutex::new(keys::Keys { bus: bus.clone(), authority }));

    server.service.spawn_last(commits.run());
    let queues = queues::Queues::new(&bus, &database);
    let api =
        api::Api::new(bus.clone(), database, writer, outbox, keys.clone(), queues.clone()).await?;
    queues.create_missing_or_time_out().await;
    api.mount(&mut server).await?;
    let mut service = server.start().await;
    service.spawn(heartbeat);
    service.spawn(queues.keep());
    service.spawn(keys::keep_server_told(bus, keys));
    Ok(service)
}
