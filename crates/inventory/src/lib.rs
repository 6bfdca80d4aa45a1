//! The inventory: which accelerators, hosts, projects, users and profiles exist. It alone holds the
//! deployment's signing keys.
//!
//! `api` turns messages into commands. `state` decides, without I/O, on all the records in memory.
//! `db` commits what it decided, and serves the reads.

mod api;
mod authority;
mod db;
mod keys;
mod state;

use std::{path::Path, sync::Arc};

use accelbus_bus::{Bus, Server, Service, feed};
use accelbus_protocol::{api::inventory::InventoryFeed, event::Feed};
use accelbus_store::{Database, commit::CommitLoop};
pub use authority::{Authority, AuthorityError};
use tokio::sync::Mutex;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Open(#[from] accelbus_store::OpenError),
    #[error("cannot read the inventory's database: {0}")]
    Load(#[from] sea_orm::DbErr),
    #[error(transparent)]
    Bus(#[from] accelbus_protocol::Error),
}

/// Returns once the service answers. Without an `authority` it issues no credentials.
pub async fn start(
    bus: Bus,
    database: &Path,
    authority: Option<Authority>,
) -> Result<Service, StartError> {
    let database = Database::open::<db::Migrator>(database).await?;
    let machine = db::Stored::new(bus.clone());
    let (commits, writer, outbox) =
        CommitLoop::new(InventoryFeed::SERVICE, &database, machine).await?;
    let heartbeat = feed::heartbeat::<InventoryFeed>(bus.clone(), outbox.head());
    let keys = Arc::new(Mutex::new(keys::Keys { bus: bus.clone(), authority }));

    let mut server = Server::register(&bus, InventoryFeed::SERVICE).await?;
    server.service.spawn_last(commits.run());
    let api = api::Api::new(bus.clone(), database, writer, outbox, keys.clone()).await?;
    api.mount(&mut server).await?;
    let mut service = server.start().await;
    service.spawn(heartbeat);
    service.spawn(keys::keep_server_told(bus, keys));
    Ok(service)
}
