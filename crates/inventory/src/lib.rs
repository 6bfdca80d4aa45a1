//! The inventory: which hosts and accelerators exist. It alone holds the deployment's signing keys.

mod api;
mod authority;
mod db;
mod register;

use std::path::Path;

use accelbus_bus::{Bus, Server, Service, feed};
use accelbus_protocol::{api::inventory::InventoryFeed, event::Feed};
use accelbus_store::{Database, commit::CommitLoop};
pub use authority::{Authority, AuthorityError};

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

    let mut server = Server::register(&bus, InventoryFeed::SERVICE).await?;
    api::Api { database, writer, outbox, authority: authority.map(Into::into) }
        .mount(&mut server)
        .await?;
    let mut service = server.start().await;
    service.spawn(heartbeat);
    service.spawn_last(commits.run());
    Ok(service)
}
