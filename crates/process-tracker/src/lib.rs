//! The process tracker: each job's life, and who holds which card.
//!
//! `job` is the model of a job. `api` turns messages into inputs, and `state` decides on them without
//! I/O. `db` commits what was decided, in the form that `stored` gives it, and
//! only then are events published, orders sent (`dispatch`) and waiters woken (`waiters`). Uploads and
//! results (`files`), `subscriptions` and `cleaning` write beside that loop, to rows that it does not read.

mod api;
mod cleaning;
mod db;
mod dispatch;
mod files;
mod job;
mod queued;
mod records;
mod state;
mod stored;
mod submission;
mod subscriptions;
mod usage;
mod waiters;

use std::{path::PathBuf, sync::Arc, time::Duration};

use accelbus_bus::Bus;
pub use accelbus_files::store::Location as FileLocation;
use accelbus_protocol::{
    amount::Mebibytes,
    api::{inventory::InventoryFeed, tracker::TrackerFeed},
    event::{Cursor, Feed},
    item::Change,
};
use accelbus_service::{Runtime, Service, feed, jetstream::JetStream};
pub use accelbus_store::ServiceError as StartError;
use accelbus_store::{
    Database, Location,
    commit::{CommitLoop, Machine, Storage, Writer},
    take_over,
};
pub use db::backup::{Restored, back_up, back_up_without_variables, restore};
pub use files::backup::{BackedUpFiles, restore_files};
pub use queued::{QueuedSubmit, read_queues};
use serde::{Deserialize, Serialize};
use tokio::{
    sync::{Semaphore, mpsc, watch},
    time,
};

use crate::{
    db::Nudges,
    files::{FileSettings, Files},
    state::Input,
    subscriptions::Subscriptions,
    waiters::Waiters,
};

/// What decides without I/O, for the simulation to drive. It may change in any release.
#[doc(hidden)]
pub mod deciding {
    pub use crate::{
        job::{ArrayStatus, JobRecord, Predecessor, Template},
        records::HostRecord,
        state::{
            Changes, Dispatch, HostReport, Input, Loaded, Lookups, Output, SubmitAnswer, Target,
            Tracker,
        },
        stored::{read_job, read_template, write_job, write_template},
        submission::Submission,
    };
}

const TICK: Duration = Duration::from_millis(500);
const SCRUB_DELAY: Duration = Duration::from_secs(2);
/// How long a start waits for the inventory before it goes on with its own last copy.
const INVENTORY_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    /// The folders that every host has.
    pub shared_paths: Vec<PathBuf>,
    /// How many completed jobs are remembered.
    pub keep_jobs: u64,
    /// The file store. `None` is a folder beside the database, which must then be SQLite.
    pub files: Option<FileLocation>,
    /// The cap on the spare copies of results, and on the uploads that no unfinished job needs.
    pub keep_files: Mebibytes,
    /// How long after a job's completion its results are deleted. `None` keeps them until they are cleaned.
    pub keep_outputs: Option<Duration>,
    /// How often the results of a running job are saved, if it is on a rented machine or is to be rerun when lost.
    pub save_every: Duration,
    /// After this long without a report, a host gets no more work and its jobs are marked unreachable.
    pub host_timeout: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            shared_paths: Vec::new(),
            keep_jobs: 1_000_000,
            files: None,
            keep_files: Mebibytes::from_gb(10.0),
            keep_outputs: None,
            save_every: Duration::from_secs(120),
            host_timeout: state::HOST_TIMEOUT,
        }
    }
}

impl From<Vec<PathBuf>> for Settings {
    fn from(shared_paths: Vec<PathBuf>) -> Self {
        Self { shared_paths, ..Self::default() }
    }
}

/// The folder beside an SQLite database that is its file store by default.
pub fn default_files(database: &Location) -> Option<FileLocation> {
    match database {
        Location::Sqlite(path) => Some(FileLocation::Folder(path.with_file_name("files"))),
        Location::Postgres(_) => None,
    }
}

/// Returns once the service answers.
pub async fn start(
    bus: Bus,
    database: impl Into<Location>,
    settings: impl Into<Settings>,
) -> Result<Service, StartError> {
    let Settings {
        shared_paths,
        keep_jobs,
        files,
        keep_files,
        keep_outputs,
        save_every,
        host_timeout,
    } = settings.into();
    let database = database.into();
    let location = files.or_else(|| default_files(&database));
    let location = location.ok_or_else(|| {
        accelbus_protocol::Error::invalid("a tracker on PostgreSQL needs a file store")
    })?;
    let (database, mut server) = take_over(&bus, &database, &db::SCHEMA).await?;
    let waiters = Waiters::default();
    let (dispatcher, orders) = mpsc::unbounded_channel();
    let machine = db::Stored::new(bus.clone(), dispatcher, waiters.clone(), host_timeout);
    let nudges = machine.nudges.clone();
    let (commits, writer, outbox) =
        CommitLoop::new(TrackerFeed::SERVICE, &database, machine).await?;
    let heartbeat = feed::heartbeat::<TrackerFeed>(bus.clone(), outbox.head());
    let settings = FileSettings {
        location,
        most_spare_bytes: keep_files.0 << 20,
        keep_outputs,
        save_every,
        host_timeout,
    };
    let files = Files::start(
        bus.clone(),
        database.clone(),
        writer.clone(),
        nudges.clone(),
        settings,
        &mut server.service,
    )
    .await?;
    let cleaning = cleaning::run(database.clone(), files.clone(), keep_jobs, outbox.head());

    let (copied, mut inventory_copied) = watch::channel(Cursor::default());
    server.service.spawn_last(commits.run());
    // Before anything can be assigned.
    writer.apply(Input::HoldRestored).await??;
    writer.apply(Input::ClockStep(Default::default())).await??;
    let jetstream = JetStream::new(&bus);
    let subscriptions = Subscriptions::load(&bus, &jetstream, &database, &outbox).await?;
    subscriptions.mount(&mut server).await?;
    let api = Arc::new(api::Api {
        bus: bus.clone(),
        database: database.clone(),
        writer: writer.clone(),
        outbox,
        waiters,
        inventory_copied: inventory_copied.clone(),
        shared_paths,
        files,
        reads: Semaphore::new(waiters::MOST_READS),
    });
    api.mount(&mut server).await?;

    let mut service = server.start().await;
    let (inventory, updates) = mpsc::channel(16);
    service.spawn(dispatch::run(bus.clone(), database.clone(), orders));
    service.spawn(feed::follow::<InventoryFeed>(bus.clone(), inventory));
    service.spawn(copy_inventory(bus.clone(), updates, writer.clone(), copied));
    service.spawn(tick(bus.clone(), writer.clone()));
    service.spawn(drain(writer, nudges.clone()));
    service.spawn(heartbeat);
    service.spawn(scrub(database, nudges));
    service.spawn(cleaning);
    service.spawn(subscriptions.run());
    service.spawn(feed::keep_stream(bus, jetstream.clone()));
    service.spawn(api.take_queued_submits(jetstream));
    let _ = time::timeout(INVENTORY_TIMEOUT, inventory_copied.changed()).await;
    Ok(service)
}

/// Commits each update of the inventory's feed, and then says in `copied` how far the copy has come.
#[doc(hidden)]
pub async fn copy_inventory<M: Machine<S, Input = Input>, S: Storage>(
    runtime: impl Runtime,
    mut updates: mpsc::Receiver<feed::Update<Change>>,
    writer: Writer<M, S>,
    copied: watch::Sender<Cursor>,
) {
    while let Some(feed::Update { records, whole, cursor }) = updates.recv().await {
        while writer.apply(Input::Inventory { records: records.clone(), whole }).await.is_err() {
            runtime.sleep(TICK).await;
        }
        copied.send_replace(cursor);
    }
}

/// Wipes deleted environments from the disk, since they may hold tokens. The first pass is for those
/// that a crash left.
async fn scrub(database: Database, nudges: Arc<Nudges>) {
    loop {
        time::sleep(SCRUB_DELAY).await;
        if let Ok(true) = database.scrub().await {
            nudges.scrub.notified().await;
        }
    }
}

/// One commit at a time, so that other inputs get in between.
async fn drain(writer: Writer<db::Stored>, nudges: Arc<Nudges>) {
    loop {
        nudges.drain.notified().await;
        // After a failed commit, the next tick starts this again.
        let _ = writer.apply(Input::Drain).await;
    }
}

/// A tick counts for its own length however late it is, and for nothing while the connection is down,
/// so that the tracker's own outage is never taken for a host's silence.
#[doc(hidden)]
pub async fn tick<M: Machine<S, Input = Input>, S: Storage>(
    runtime: impl Runtime,
    writer: Writer<M, S>,
) {
    loop {
        let listened = if runtime.is_connected() { TICK } else { Duration::ZERO };
        // A failed commit is logged, and the next tick does this one's work.
        let _ = tokio::join!(writer.apply(Input::Tick { listened }), runtime.sleep(TICK));
    }
}
