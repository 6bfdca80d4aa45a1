//! Sends jobs' results and logs to the tracker, and deletes results on its order.

use std::{
    collections::{BTreeSet, HashMap},
    fs, io,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use accelbus_bus::{Bus, stream::Stream};
use accelbus_files::{
    folder::{FolderSource, HashCache, Scan, remove_all},
    transfer::{self, Progress},
};
use accelbus_protocol::{
    Empty, Error, HostName,
    api::host_files::{Discard, FileKind, Jobs, ListLogs, Measure, Nodes, SendFiles, SendRequest},
    api::tracker::LogOrder,
    job::{self, JobId},
    results::{NodeId, Tally},
    stream::{Peer, Subjects},
};
use accelbus_service::{Service, serve_host};
use tempfile::TempDir;
use tokio::{sync::mpsc, task::spawn_blocking};

use crate::{
    config::Config,
    event::{Event, held_nodes},
    folder::{Folder, NodeFolder, job_of_file},
    keeper::results::ResultFolders,
};

const JOBS_PER_PAGE: usize = 10_000;
/// The hashes of a job's files are remembered for this long after they were last sent.
const CACHE_LIFETIME: Duration = Duration::from_secs(3600);

/// The hashes of a node's files, and when they were last used. The key also says whether the node was running.
type Caches = HashMap<(NodeFolder, bool), (HashCache, Instant)>;

/// The handlers of the tracker's requests about files.
pub struct HostFiles {
    bus: Bus,
    host: HostName,
    folder: Folder,
    events: mpsc::UnboundedSender<Event>,
    /// For the results that will be sent again, so that only their changed files are read again.
    caches: Mutex<Caches>,
}

impl HostFiles {
    pub fn new(bus: &Bus, config: &Config, events: &mpsc::UnboundedSender<Event>) -> Arc<Self> {
        let (bus, host, folder) = (bus.clone(), config.host.clone(), config.folder.clone());
        Arc::new(Self { bus, host, folder, events: events.clone(), caches: Mutex::default() })
    }

    pub async fn serve(self: Arc<Self>, tasks: &mut Service) -> Result<(), Error> {
        let (bus, host) = (&self.bus, &self.host);
        let [a, b, c, d] = [(); 4].map(|()| self.clone());
        tasks.spawn(serve_host::<SendFiles, _, _>(bus, host, move |it| a.clone().send(it)).await?);
        tasks.spawn(serve_host::<Measure, _, _>(bus, host, move |it| b.clone().measure(it)).await?);
        tasks.spawn(serve_host::<Discard, _, _>(bus, host, move |it| c.clone().discard(it)).await?);
        tasks.spawn(
            serve_host::<ListLogs, _, _>(bus, host, move |it| d.clone().list_logs(it)).await?,
        );
        Ok(())
    }

    /// Runs `work` on a thread, since a disk on the network can hang.
    async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Folder) -> io::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        let folder = self.folder.clone();
        spawn_blocking(move || work(&folder))
            .await
            .map_err(Error::internal)?
            .map_err(Error::internal)
    }

    async fn send(
        self: Arc<Self>,
        SendRequest { job, node, kind, stream }: SendRequest,
    ) -> Result<Empty, Error> {
        let (node, held) = (NodeFolder { job, rank: node }, held_nodes(&self.events).await?);
        // The host may be running another node of the job, which writes to the same logs but to other folders.
        let writes_them =
            |it: &NodeFolder| *it == node || (it.job == job && kind == FileKind::Logs);
        let is_live = held.iter().any(|(it, is_running)| *is_running && writes_them(it));
        let found = self.on_disk(move |folder| match kind {
            FileKind::Results => {
                Ok(folder.find_results(node).filter(may_have_files).map(Found::Results))
            }
            FileKind::Logs => Ok(link_logs(folder, job)?.map(Found::Logs)),
        });
        let found = found
            .await?
            .ok_or_else(|| Error::not_found(format!("{} does not have them", self.host)))?;
        let stream =
            self.bus.open_stream(Subjects::of_peer(&Peer::Host(self.host.clone()), stream)).await?;
        tokio::spawn(async move {
            let files = self.clone();
            if let Err(error) =
                stream.run(move |stream| files.send_found(node, found, is_live, stream)).await
            {
                tracing::debug!(job = job.get(), "its files were not all sent: {error}");
            }
        });
        Ok(Empty {})
    }

    fn send_found(
        &self,
        node: NodeFolder,
        found: Found,
        is_live: bool,
        stream: Stream,
    ) -> Result<(), Error> {
        let send = |scan, cache| {
            let mut source = FolderSource::new(scan, cache)?;
            if is_live {
                source.expect_changes();
            }
            let sent = transfer::send(&mut source, stream, &Progress::default());
            io::Result::Ok((sent, source.cache))
        };
        let folders = match found {
            Found::Logs(links) => {
                return send(Scan::of(links.path()), HashCache::default())
                    .map_err(Error::internal)?
                    .0
                    .map(drop);
            }
            Found::Results(folders) => folders,
        };
        // A write through a memory map may change no time of its file. So the hashes that were taken while the
        // job ran are not trusted for its final results.
        let cache =
            self.caches().remove(&(node, is_live)).map(|(cache, _)| cache).unwrap_or_default();
        let sent = folders.scan().and_then(|scan| folders.as_owner(|| send(scan, cache))?);
        let (sent, mut cache) = sent.map_err(Error::internal)?;
        if sent.is_ok() {
            cache.forget_unused();
        }
        if is_live || sent.is_err() {
            self.caches().insert((node, is_live), (cache, Instant::now()));
        }
        sent.map(drop)
    }

    fn caches(&self) -> MutexGuard<'_, Caches> {
        let mut caches = self.caches.lock().unwrap_or_else(PoisonError::into_inner);
        caches.retain(|_, (_, used)| used.elapsed() < CACHE_LIFETIME);
        caches
    }

    async fn measure(self: Arc<Self>, id: NodeId) -> Result<Option<Tally>, Error> {
        let id = NodeFolder::from(id);
        if held_nodes(&self.events).await?.contains_key(&id) {
            return Ok(None);
        }
        self.on_disk(move |folder| {
            let Some(folders) = folder.find_results(id) else { return Ok(None) };
            let listing = folders.scan()?.into_listing()?;
            Ok(listing.missing.is_empty().then(|| listing.tally()))
        })
        .await
    }

    async fn discard(self: Arc<Self>, Nodes { mut nodes }: Nodes) -> Result<Nodes, Error> {
        let held = held_nodes(&self.events).await?;
        nodes.retain(|node| held.keys().all(|it| it.job != node.job));
        self.on_disk(move |folder| {
            // The ids are those of the deployment that gives the order.
            if folder.is_of_another_deployment() {
                nodes.clear();
            }
            nodes.retain(|&node| {
                let outputs = folder.possible_outputs(node.into());
                let removed = outputs.iter().try_for_each(|output| ResultFolders::remove(output));
                let removed = removed.and_then(|()| remove_all(&folder.output_mark(node.into())));
                removed
                    .inspect_err(|error| {
                        tracing::warn!(job = node.job.get(), "cannot delete its results: {error}")
                    })
                    .is_ok()
            });
            Ok(Nodes { nodes })
        })
        .await
    }

    async fn list_logs(self: Arc<Self>, after: Option<JobId>) -> Result<Jobs, Error> {
        self.on_disk(move |folder| {
            let job = |file: fs::DirEntry| job_of_file(file.file_name().to_str()?);
            let jobs: BTreeSet<_> =
                fs::read_dir(folder.logs())?.flatten().filter_map(job).collect();
            Ok(Jobs {
                jobs: jobs
                    .into_iter()
                    .filter(|job| Some(*job) > after)
                    .take(JOBS_PER_PAGE)
                    .collect(),
            })
        })
        .await
    }
}

/// The files that are to be sent.
enum Found {
    Results(ResultFolders),
    /// A folder of links to the logs' files.
    Logs(TempDir),
}

fn may_have_files(folders: &ResultFolders) -> bool {
    let is_empty =
        |folder| fs::read_dir(folder).is_ok_and(|mut children| children.next().is_none());
    !folders.roots.folders().all(is_empty)
}

/// Lays a job's logs out as the tracker stores them. The hard links also keep the files that the cap on a
/// running job's log would delete meanwhile. `None` if the job has no log here.
fn link_logs(folder: &Folder, job: JobId) -> io::Result<Option<TempDir>> {
    let links = tempfile::Builder::new().prefix(&format!("{job}.")).tempdir_in(folder.logs())?;
    let mut has_any = false;
    let streams = [job::Stream::Stdout, job::Stream::Stderr]
        .map(|stream| (stream.to_string(), Vec::from_iter(folder.log(job, stream).files())));
    let order = (LogOrder::FOLDER.into(), vec![(0, folder.log_order(job).0)]);
    for (name, files) in streams.into_iter().chain([order]) {
        let linked = links.path().join(name);
        fs::create_dir(&linked)?;
        for (start, file) in files {
            match fs::hard_link(file, linked.join(start.to_string())) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(error),
                Ok(()) => has_any = true,
            }
        }
    }
    Ok(has_any.then_some(links))
}
