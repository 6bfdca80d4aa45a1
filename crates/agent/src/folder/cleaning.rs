//! Keeps the logs, the uploads and the spare results on this host within a cap, by deleting the oldest.
//!
//! Only the tracker knows whether a copy of results is the last, so the cleaner asks it to have spare ones
//! deleted, and deletes none itself. Last copies do not count towards the cap.
//!
//! Nothing of a job goes until both the tracker and this agent have said that it is over: between two
//! attempts only the tracker knows of it, and of a lost job's processes only the agent. It also stays
//! while the job's submitter is still reading its logs.

use std::{
    collections::HashSet,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use accelbus_bus::Bus;
use accelbus_files::folder::remove_all;
use accelbus_protocol::{
    Error, HostName,
    amount::Mebibytes,
    api::host_files::{GiveUpSpares, Jobs, Nodes, Survey},
    job::JobId,
    results::{NodeId, Pressure},
};
use itertools::Itertools;
use tokio::{
    sync::{Notify, mpsc},
    task::spawn_blocking,
    time::{self, Instant},
};

use super::{AttemptFile, Folder, NodeFolder, job_of_file};
use crate::{
    event::{Event, held_nodes},
    keeper::results,
};

const SHORTEST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);
/// An upload that was used this lately may be about to be unpacked.
const RECENT_USE: Duration = Duration::from_secs(60);
const JOBS_PER_SURVEY: usize = 10_000;
/// The tracker checks each of them before it answers.
const SPARES_PER_REQUEST: usize = 20;

/// The task that deletes what finished jobs have left.
pub struct Cleaner {
    pub bus: Bus,
    pub host: HostName,
    pub folder: Folder,
    /// `None` is a tenth of the disk.
    pub cap: Option<Mebibytes>,
    pub events: mpsc::UnboundedSender<Event>,
    /// Told when an attempt has ended.
    pub wakeup: Arc<Notify>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Upload,
    /// A log, or what a killed keeper or a fetch that broke off has left.
    Trace(JobId),
    Results(NodeFolder),
}

/// Says what a file of some name is, if it is the agent's.
type KindOfName<'a> = &'a dyn Fn(&str) -> Option<Kind>;

#[derive(Debug)]
struct Item {
    path: PathBuf,
    kind: Kind,
    bytes: u64,
    age: Duration,
}

impl Cleaner {
    pub async fn run(self) {
        loop {
            let start = Instant::now();
            let was_over = self.clean().await.unwrap_or_else(|error| {
                tracing::debug!("cannot clean up yet: {error}");
                true
            });
            // Looking at every file takes a while, and is to cost a percent.
            time::sleep((start.elapsed() * 100).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
            // What could not go yet may become free to go without another attempt ending.
            let longest = if was_over { 10 * SHORTEST_PAUSE } else { LONGEST_PAUSE };
            let _ = time::timeout(longest, self.wakeup.notified()).await;
        }
    }

    /// Says whether all files together were over the cap.
    async fn clean(&self) -> Result<bool, Error> {
        let folder = self.folder.clone();
        let listed = spawn_blocking(move || (list(&folder), folder.results_disk()));
        let (items, disk) = listed.await.map_err(Error::internal)?;
        let disk = disk.or_else(|| accelbus_files::disk_space(self.folder.path()));
        let cap = self
            .cap
            .map(|cap| cap.0 << 20)
            .or(disk.map(|disk| disk.size_bytes / 10))
            .unwrap_or(u64::MAX);
        let is_nearly_full = disk.is_some_and(|disk| Pressure::of(disk) == Pressure::NearlyFull);
        if !is_nearly_full && items.iter().map(|item| item.bytes).sum::<u64>() <= cap {
            return Ok(false);
        }

        let jobs = items.iter().filter_map(|item| match item.kind {
            Kind::Trace(job) | Kind::Results(NodeFolder { job, .. }) => Some(job),
            Kind::Upload => None,
        });
        let (mut needed, mut spare) = (HashSet::new(), HashSet::new());
        for jobs in jobs.unique().collect_vec().chunks(JOBS_PER_SURVEY) {
            let survey = self.bus.call::<Survey>(&self.host, &Jobs { jobs: jobs.into() }).await?;
            needed.extend(survey.needed);
            spare.extend(survey.spare.into_iter().map(NodeFolder::from));
        }
        needed.extend(held_nodes(&self.events).await?.keys().map(|node| node.job));
        needed.extend(self.folder.bookmarked_jobs());

        let (mut spares, mut own) = (Vec::new(), Vec::new());
        for item in choose(items, cap, is_nearly_full, &needed, &spare) {
            match item.kind {
                Kind::Results(NodeFolder { job, rank }) => spares.push(NodeId { job, node: rank }),
                Kind::Upload | Kind::Trace(_) => own.push(item.path),
            }
        }
        spawn_blocking(move || own.iter().for_each(|path| delete(path)))
            .await
            .map_err(Error::internal)?;
        for nodes in spares.chunks(SPARES_PER_REQUEST) {
            self.bus.call::<GiveUpSpares>(&self.host, &Nodes { nodes: nodes.into() }).await?;
        }
        Ok(true)
    }
}

/// Gives the items that are to go. What may not go does not count either, or one large job would wipe out
/// all else. On a disk that is nearly full, all goes that can be had again.
fn choose(
    mut items: Vec<Item>,
    cap: u64,
    is_nearly_full: bool,
    needed: &HashSet<JobId>,
    spare: &HashSet<NodeFolder>,
) -> Vec<Item> {
    items.retain(|item| match item.kind {
        Kind::Upload => item.age > RECENT_USE,
        Kind::Trace(job) => !needed.contains(&job),
        Kind::Results(node) => !needed.contains(&node.job) && spare.contains(&node),
    });
    items.sort_by_key(|item| item.age);
    let mut total = 0;
    items.retain(|item| {
        total += item.bytes;
        total > cap || (is_nearly_full && !matches!(item.kind, Kind::Trace(_)))
    });
    items
}

/// The outputs may lie among files that are not the agent's, so only those that it has marked count.
fn list(folder: &Folder) -> Vec<Item> {
    let trace = |node: &str| Some(Kind::Trace(NodeFolder::parse(node)?.job));
    let of_outputs = |name: &str| match name.split('.').collect::<Vec<_>>()[..] {
        [node] => NodeFolder::parse(node)
            .filter(|node| folder.output_mark(*node).exists())
            .map(Kind::Results),
        [node, kind] if results::FETCHED.contains(&kind) => trace(node),
        [node, _, kind] if AttemptFile::ALL.iter().any(|it| it.extension() == kind) => trace(node),
        _ => None,
    };
    let (of_uploads, of_logs) =
        (|_: &str| Some(Kind::Upload), |name: &str| job_of_file(name).map(Kind::Trace));
    let mut places: Vec<(_, KindOfName)> =
        vec![(folder.uploads(), &of_uploads), (folder.logs(), &of_logs)];
    for place in folder.places() {
        places.push((place, &of_outputs));
    }
    let mut items = Vec::new();
    for (place, kind_of) in places {
        for entry in fs::read_dir(place).into_iter().flatten().flatten() {
            if let Some(kind) = entry.file_name().to_str().and_then(kind_of) {
                let (bytes, changed) = match kind {
                    Kind::Results(_) => measure_job_folders(&entry.path()),
                    Kind::Upload | Kind::Trace(_) => measure(&entry.path()),
                };
                let age = changed.elapsed().unwrap_or_default();
                items.push(Item { path: entry.path(), kind, bytes, age });
            }
        }
    }
    items
}

/// The disk that a job's output folder and its working folder take, and when the first last changed.
pub(super) fn measure_job_folders(output: &Path) -> (u64, SystemTime) {
    let (bytes, changed) = measure(output);
    (bytes + measure(&output.with_extension(results::WORK)).0, changed)
}

/// The disk that a file or a folder takes, and when it last changed. No link is followed.
fn measure(path: &Path) -> (u64, SystemTime) {
    let (mut bytes, mut changed, mut left) = (0, SystemTime::UNIX_EPOCH, vec![path.to_owned()]);
    while let Some(path) = left.pop() {
        let Ok(about) = fs::symlink_metadata(&path) else { continue };
        bytes += about.blocks() * 512;
        changed = changed.max(about.modified().unwrap_or(changed));
        if about.is_dir() {
            left.extend(
                fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path()),
            );
        }
    }
    (bytes, changed)
}

fn delete(path: &Path) {
    if let Err(error) = remove_all(path) {
        tracing::warn!("cannot delete {}: {error}", path.display())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_go_first_and_nothing_that_is_needed_or_is_a_last_copy() {
        let job = |id: u64| JobId::try_from(id).unwrap();
        let node = |id, rank| NodeFolder { job: job(id), rank };
        let items = || {
            [
                ("log of a running job", Kind::Trace(job(2)), 90),
                ("output between attempts", Kind::Results(node(2, 0)), 90),
                ("last copy", Kind::Results(node(4, 0)), 800),
                ("last copy of another node", Kind::Results(node(5, 0)), 700),
                ("copied output", Kind::Results(node(5, 1)), 3),
                ("log", Kind::Trace(job(5)), 1),
                ("upload", Kind::Upload, 2),
                ("upload in use", Kind::Upload, 0),
            ]
            .map(|(name, kind, days)| Item {
                path: name.into(),
                kind,
                bytes: 10,
                age: Duration::from_secs(days * 86400),
            })
        };
        let doomed = |cap, is_nearly_full| {
            let doomed =
                choose(items().into(), cap, is_nearly_full, &[job(2)].into(), &[node(5, 1)].into());
            Vec::from_iter(doomed.into_iter().map(|item| item.path))
        };

        assert_eq!(doomed(30, false), [""; 0].map(PathBuf::from));
        assert_eq!(doomed(25, false), ["copied output"].map(PathBuf::from));
        assert_eq!(doomed(0, false), ["log", "upload", "copied output"].map(PathBuf::from));
        assert_eq!(doomed(30, true), ["upload", "copied output"].map(PathBuf::from));
    }
}
