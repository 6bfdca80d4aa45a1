//! Jobs' uploads, results and saved logs: where the copies are, and every decision about them.
//!
//! Results stay on the host that wrote them. They are copied to the file store when that host is about to
//! go, and otherwise as a spare if there is room. Nothing automatic deletes a last copy: `copies` says which
//! copies are spare, and `removal` checks that the other copy really exists, under one lock for all
//! decisions. So two copies are never each deleted on the strength of the other.
//!
//! Each node of a job has results of its own, whose copies have nothing to do with another node's. A job on one
//! host has only node 0.
//!
//! | Module | Its job |
//! |---|---|
//! | `copies` | Which copy is the best, and which are spare. It does no I/O. |
//! | `sets` | Puts sets of files on record in the store |
//! | `transfers` | Opens streams, and bounds their number |
//! | `uploads`, `archive_uploads` | Take uploads, as folders and as gzipped tars |
//! | `downloads`, `archive_downloads` | Give results out, in the same two ways |
//! | `summary` | Names the first few of a node's results |
//! | `saving`, `host_tasks`, `evacuation` | Copy results and logs from hosts to the store |
//! | `staging` | Brings a node's results to its host in the next attempt |
//! | `lending` | Gives the other nodes of that attempt a copy of node 0's |
//! | `logs` | Reads saved logs |
//! | `removal`, `garbage` | Delete copies, and then the blocks that nothing uses |
//! | `pressure` | Watches the disks that hold results |
//! | `migration` | Moves the files that release 0.1.0 kept in the database |
//! | `backup` | The store's part in a backup and a restore |

mod archive_downloads;
mod archive_uploads;
pub mod backup;
mod copies;
mod downloads;
mod evacuation;
mod garbage;
mod host_tasks;
mod lending;
mod logs;
mod migration;
mod pressure;
mod removal;
mod saving;
mod sets;
mod staging;
mod summary;
mod transfers;
mod uploads;

use std::{
    collections::BTreeMap,
    pin::Pin,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use accelbus_bus::Bus;
use accelbus_files::store::{Location, Store};
use accelbus_protocol::{Caller, Error, job::JobId, results::NodeId};
use accelbus_service::Service;
use accelbus_store::{Database, Writes, commit::Writer, unavailable};
use copies::{Copies, CopiesByNode};
use tokio::{
    sync::{Notify, mpsc, watch},
    task::JoinSet,
    time,
};

use crate::{
    db::{self, DbErr, Nudges, Reader, file_sets, host_copies, legacy_files},
    job::JobRecord,
    state::Input,
};

/// This object is in the store that the records refer to, and in no other.
const MARKER: &str = "accelbus-store";
/// How long a request waits for a store that is being checked or filled.
const READY_TIMEOUT: Duration = Duration::from_secs(3);
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);
const RETRY_INTERVAL: Duration = Duration::from_secs(2);

type BackgroundTask = Pin<Box<dyn Future<Output = ()> + Send>>;

/// The settings that concern files.
#[derive(Clone)]
pub struct FileSettings {
    pub location: Location,
    pub most_spare_bytes: u64,
    pub keep_outputs: Option<Duration>,
    pub save_every: Duration,
    pub host_timeout: Duration,
}

/// The tracker's files.
pub struct Files {
    bus: Bus,
    database: Database,
    writer: Writer<db::Stored>,
    nudges: Arc<Nudges>,
    settings: FileSettings,
    store: Store,
    /// Whether the store may be used, or else why not.
    readiness: watch::Sender<Result<(), Error>>,
    /// The database still had files of its own when the tracker started.
    had_legacy_files: bool,
    /// It is held from the look at a job's copies until what follows from that is committed.
    decisions: tokio::sync::Mutex<()>,
    /// The same for uploads, so that no submit waits for the check of a large copy.
    upload_decisions: tokio::sync::Mutex<()>,
    background: mpsc::UnboundedSender<BackgroundTask>,
    /// A set has been deleted.
    has_garbage: Notify,
    /// A set has been added, so the spare ones may be over their cap.
    pub has_grown: Notify,
    slots: transfers::Slots,
    host_locks: saving::HostLocks,
    archive_uploads: archive_uploads::Unfinished,
    archive_downloads: archive_downloads::Open,
    evacuations: evacuation::Evacuations,
    waits: staging::Waits,
    disks: pressure::Disks,
}

impl Files {
    /// Opens the store, and adds the tasks that look after it to `service`.
    pub async fn start(
        bus: Bus,
        database: Database,
        writer: Writer<db::Stored>,
        nudges: Arc<Nudges>,
        settings: FileSettings,
        service: &mut Service,
    ) -> Result<Arc<Self>, Error> {
        let (background, tasks) = mpsc::unbounded_channel();
        let released = legacy_files::next(database.reader(), "").await.map_err(unavailable)?;
        let files = Arc::new(Self {
            store: open_store(database.reader(), &settings.location).await?,
            readiness: watch::Sender::new(Err(Error::unavailable(
                "the file store is being checked",
            ))),
            had_legacy_files: released.is_some(),
            bus,
            database,
            writer,
            nudges,
            settings,
            background,
            decisions: Default::default(),
            upload_decisions: Default::default(),
            has_garbage: Notify::new(),
            has_grown: Notify::new(),
            slots: Default::default(),
            host_locks: Default::default(),
            archive_uploads: Default::default(),
            archive_downloads: Default::default(),
            evacuations: Default::default(),
            waits: Default::default(),
            disks: Default::default(),
        });
        files.spawn(files.clone().make_ready());
        service.spawn(run_in_background(tasks));
        service.spawn(files.clone().work_on_hosts());
        service.spawn(files.clone().save_running_jobs());
        service.spawn(files.clone().collect_garbage());
        service.spawn(files.clone().watch_disks());
        Ok(files)
    }

    /// Runs a task that outlasts its request. It is cut off when the service stops.
    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let _ = self.background.send(Box::pin(task));
    }

    /// A store that is away does not keep the tracker from starting, since most jobs do not need it.
    async fn make_ready(self: Arc<Self>) {
        loop {
            let readiness = async {
                self.check_marker().await?;
                self.move_legacy_files().await
            };
            let readiness = readiness.await;
            let is_news = self.readiness.send_replace(readiness.clone()) != readiness;
            match readiness {
                Ok(()) => return,
                Err(error) if is_news => tracing::error!("{error}"),
                Err(_) => {}
            }
            time::sleep(RETRY_INTERVAL).await;
        }
    }

    /// Refuses a store other than the one that has the recorded files, as when a standby has its own folder.
    async fn check_marker(&self) -> Result<(), Error> {
        if self.store.has(vec![MARKER.into()]).result().await? == [true] {
            return Ok(());
        }
        if !self.read(file_sets::has_any).await? {
            return self.store.put_anyway(MARKER.into(), Vec::new()).result().await;
        }
        Err(Error::unavailable(format!(
            "{} lacks this deployment's files, or does not exist. Give every tracker the same --files, or copy the old store \
             there. If that is lost for good, create the empty file {}/{MARKER} in this one",
            self.store.location(),
            self.store.deployment(),
        )))
    }

    /// Why the store cannot be used just now, if it cannot.
    pub async fn store_fault(&self) -> Option<String> {
        let silent = Error::unavailable(format!(
            "the file store, {}, does not answer",
            self.store.location()
        ));
        let checked =
            time::timeout(PROBE_TIMEOUT, self.check_marker()).await.unwrap_or(Err(silent));
        self.readiness.borrow().clone().and(checked).err().map(|error| error.message)
    }

    /// The store, once it may be used.
    async fn ready_store(&self) -> Result<&Store, Error> {
        let _ =
            time::timeout(READY_TIMEOUT, self.readiness.subscribe().wait_for(Result::is_ok)).await;
        self.readiness.borrow().clone().map(|()| &self.store)
    }

    /// Fails while some files are still in the database, and so are on no list of copies.
    pub async fn check_migrated(&self) -> Result<(), Error> {
        if self.had_legacy_files { self.ready_store().await.map(drop) } else { Ok(()) }
    }

    async fn read<'a, T, F: Future<Output = Result<T, DbErr>>>(
        &'a self,
        query: impl FnOnce(&'a Reader) -> F,
    ) -> Result<T, Error> {
        query(self.database.reader()).await.map_err(unavailable)
    }

    async fn commit(&self, fill: impl FnOnce(&mut Writes)) -> Result<(), Error> {
        let mut writes = self.database.writes();
        fill(&mut writes);
        self.database.commit(writes).await.map_err(unavailable)
    }

    async fn apply(&self, input: Input) -> Result<(), Error> {
        self.writer.apply(input).await?.map(drop)
    }

    /// `None` if the job has been forgotten.
    async fn job(&self, id: JobId) -> Result<Option<JobRecord>, Error> {
        db::job(self.database.reader(), &Caller::admin(), id).await.map_err(unavailable)
    }

    async fn copies(&self, id: NodeId) -> Result<Copies, Error> {
        let mut all = self.read_copies(&[id.job], Some(id.node)).await?;
        Ok(all.remove(&id.job).and_then(|mut nodes| nodes.remove(&id.node)).unwrap_or_default())
    }

    async fn copies_of_all(&self, jobs: &[JobId]) -> Result<BTreeMap<JobId, CopiesByNode>, Error> {
        self.read_copies(jobs, None).await
    }

    /// Gives each job's `only_node`, or else its node 0 and every other that has anything on record.
    async fn read_copies(
        &self,
        jobs: &[JobId],
        only_node: Option<u32>,
    ) -> Result<BTreeMap<JobId, CopiesByNode>, Error> {
        self.check_migrated().await?;
        let admin = Caller::admin();
        // The outcomes come first, since the commit that completes a job also writes its last copy's row.
        let outcomes = self.read(|reader| db::outcomes(reader, &admin, jobs)).await?;
        let rows = self.read(|reader| host_copies::of_nodes(reader, jobs, only_node)).await?;
        let sets = self.read(|reader| file_sets::of_nodes(reader, jobs, only_node)).await?;
        let continued = self.read(|reader| host_copies::continued(reader, jobs, only_node)).await?;

        let new = |id: JobId| Copies::new(outcomes.get(&id.get()) == Some(&None));
        let first = |id: &JobId| (*id, CopiesByNode::from([(only_node.unwrap_or(0), new(*id))]));
        let mut all: BTreeMap<_, _> = jobs.iter().map(first).collect();
        let mut of_node = |job: i64, node: i64, add: &mut dyn FnMut(&mut Copies)| {
            if let Ok(id) = db::job_id(job)
                && let Some(nodes) = all.get_mut(&id)
            {
                add(nodes.entry(node as u32).or_insert_with(|| new(id)));
            }
        };
        for row in rows {
            of_node(row.job, row.node, &mut |copies| copies.add_row(row.clone()));
        }
        for set in sets {
            of_node(set.job.unwrap_or_default(), set.node, &mut |copies| {
                copies.add_set(set.clone())
            });
        }
        for row in continued {
            of_node(row.job, row.node, &mut |copies| copies.add_continued(row.attempt as u32));
        }
        Ok(all)
    }
}

/// Opens the part of a store that belongs to the deployment with these records.
async fn open_store(records: &Reader, location: &Location) -> Result<Store, Error> {
    let deployment = db::deployment(records).await.map_err(unavailable)?;
    let deployment = deployment.ok_or_else(|| Error::internal("the records name no deployment"))?;
    Store::open(location, &deployment.id.to_string())
}

async fn run_in_background(mut tasks: mpsc::UnboundedReceiver<BackgroundTask>) {
    let mut running = JoinSet::new();
    loop {
        tokio::select! {
            Some(task) = tasks.recv() => drop(running.spawn(task)),
            Some(_) = running.join_next() => {}
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
