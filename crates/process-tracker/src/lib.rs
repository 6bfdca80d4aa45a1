//! The process tracker: each job's life, and who holds which card.
//!
//! `api` turns messages into inputs. `state` decides, without I/O. `db` commits what it decided, and
//! only then are events published, orders sent (`dispatch`) and waiters woken (`waiters`).

mod api;
mod db;
mod dispatch;
mod record;
mod state;
mod submission;
mod waiters;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use accelbus_bus::{Bus, Server, Service, feed};
use accelbus_protocol::{
    api::{inventory::InventoryFeed, tracker::TrackerFeed},
    event::{Cursor, Feed},
    item::Change,
};
use accelbus_store::{
    Database,
    commit::{CommitLoop, Writer},
};
use tokio::{
    sync::{Notify, mpsc, watch},
    time,
};

use crate::{state::Input, waiters::Waiters};

const TICK: Duration = Duration::from_millis(500);
const SCRUB_DELAY: Duration = Duration::from_secs(2);
/// How long a start waits for the inventory before it goes on with its own last copy.
const INVENTORY_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Open(#[from] accelbus_store::OpenError),
    #[error("cannot read the tracker's database: {0}")]
    Load(#[from] sea_orm::DbErr),
    #[error(transparent)]
    Bus(#[from] accelbus_protocol::Error),
}

/// Returns once the service answers. `shared_paths` are the folders that every host has.
pub async fn start(
    bus: Bus,
    database: &Path,
    shared_paths: Vec<PathBuf>,
) -> Result<Service, StartError> {
    let database = Database::open::<db::Migrator>(database).await?;
    let waiters = Waiters::default();
    let (dispatcher, orders) = mpsc::unbounded_channel();
    let machine = db::Stored::new(bus.clone(), dispatcher, waiters.clone());
    let scrubbing = scrub(database.clone(), machine.forgotten.clone());
    let (commits, writer, outbox) =
        CommitLoop::new(TrackerFeed::SERVICE, &database, machine).await?;
    let heartbeat = feed::heartbeat::<TrackerFeed>(bus.clone(), outbox.head());

    let (copied, mut inventory_copied) = watch::channel(Cursor::default());
    let mut server = Server::register(&bus, TrackerFeed::SERVICE).await?;
    let api = api::Api {
        bus: bus.clone(),
        database: database.clone(),
        writer: writer.clone(),
        outbox,
        waiters,
        inventory_copied: inventory_copied.clone(),
        shared_paths,
    };
    api.mount(&mut server).await?;

    let mut service = server.start().await;
    let (inventory, updates) = mpsc::channel(16);
    service.spawn_last(commits.run());
    service.spawn(dispatch::run(bus.clone(), database, orders));
    service.spawn(feed::follow::<InventoryFeed>(bus.clone(), inventory));
    service.spawn(copy_inventory(updates, writer.clone(), copied));
    service.spawn(tick(bus.clone(), writer));
    service.spawn(heartbeat);
    service.spawn(scrubbing);
    service.spawn(feed::keep_stream(bus));
    let _ = time::timeout(INVENTORY_PATIENCE, inventory_copied.changed()).await;
    Ok(service)
}

async fn copy_inventory(
    mut updates: mpsc::Receiver<feed::Update<Change>>,
    writer: Writer<db::Stored>,
    copied: watch::Sender<Cursor>,
) {
    while let Some(feed::Update { records, whole, cursor }) = updates.recv().await {
        while writer.apply(Input::Inventory { records: records.clone(), whole }).await.is_err() {
            time::sleep(TICK).await;
        }
        copied.send_replace(cursor);
    }
}

/// Wipes deleted environments from the disk, since they may hold tokens. The first pass is for those
/// that a crash left.
async fn scrub(database: Database, forgotten: Arc<Notify>) {
    loop {
        time::sleep(SCRUB_DELAY).await;
        if let Ok(true) = database.scrub().await {
            forgotten.notified().await;
        }
    }
}

/// A tick counts for its own length however late it is, and for nothing while the connection is down,
/// so that the tracker's own outage is never taken for a host's silence.
async fn tick(bus: Bus, writer: Writer<db::Stored>) {
    loop {
        let listened = if bus.is_connected() { TICK } else { Duration::ZERO };
        // A failed commit is logged, and the next tick does this one's work.
        let _ = tokio::join!(writer.apply(Input::Tick { listened }), time::sleep(TICK));
    }
}
