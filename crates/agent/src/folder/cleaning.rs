//! Keeps what finished jobs have left on this host within a cap, by deleting the oldest.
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
use accelbus_protocol::{
    Error, HostName,
    amount::Mebibytes,
    api::agent::{Survey, SurveyRequest},
    job::JobId,
};
use itertools::Itertools;
use tokio::{
    sync::{Notify, mpsc, oneshot},
    task::spawn_blocking,
    time::{self, Instant},
};

use super::{AttemptFile, Folder, places::ignore_if_missing};
use crate::event::Event;

const SHORTEST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);
/// An upload that was used this lately may be about to be unpacked.
const RECENT_USE: Duration = Duration::from_secs(60);
/// How long an output of which the tracker has no copy is spared, whatever its size.
const ONLY_COPY_RETENTION: Duration = Duration::from_secs(30 * 24 * 3600);
const JOBS_PER_SURVEY: usize = 10_000;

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
    /// A log, or what a killed keeper left.
    Trace(JobId),
    Output(JobId),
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
        let tenth = || {
            let place = self.folder.places().pop().unwrap_or_else(|| self.folder.path().into());
            rustix::fs::statvfs(&place).map(|disk| disk.f_blocks * disk.f_frsize / 10)
        };
        let cap = self.cap.map_or_else(tenth, |cap| Ok(cap.0 << 20)).map_err(Error::internal)?;
        let folder = self.folder.clone();
        let items = spawn_blocking(move || list(&folder)).await.map_err(Error::internal)?;
        if items.iter().map(|item| item.bytes).sum::<u64>() <= cap {
            return Ok(false);
        }

        let jobs = items.iter().filter_map(|item| match item.kind {
            Kind::Trace(job) | Kind::Output(job) => Some(job),
            Kind::Upload => None,
        });
        let (mut needed, mut copied) = (HashSet::new(), HashSet::new());
        for jobs in jobs.unique().collect_vec().chunks(JOBS_PER_SURVEY) {
            let survey =
                self.bus.call::<Survey>(&self.host, &SurveyRequest { jobs: jobs.into() }).await?;
            needed.extend(survey.needed);
            copied.extend(survey.copied);
        }
        let (ask, held) = oneshot::channel();
        let _ = self.events.send(Event::ListJobs(ask));
        needed.extend(held.await.map_err(Error::internal)?);
        needed.extend(self.folder.bookmarked_jobs());

        let mut doomed = choose(items, cap, &needed, &copied);
        let places = self.folder.places();
        let outputs =
            doomed.iter().filter(|path| places.iter().any(|it| path.parent() == Some(it)));
        let marks: Vec<_> = outputs
            .filter_map(|path| Some(self.folder.output_marks().join(path.file_name()?)))
            .collect();
        doomed.extend(marks);
        spawn_blocking(move || doomed.iter().for_each(|path| delete(path)))
            .await
            .map_err(Error::internal)?;
        Ok(true)
    }
}

/// What may not go does not count either, or one large running job would wipe out all else.
fn choose(
    mut items: Vec<Item>,
    cap: u64,
    needed: &HashSet<JobId>,
    copied: &HashSet<JobId>,
) -> Vec<PathBuf> {
    items.retain(|item| match item.kind {
        Kind::Upload => item.age > RECENT_USE,
        Kind::Trace(job) => !needed.contains(&job),
        Kind::Output(job) => {
            !needed.contains(&job) && (copied.contains(&job) || item.age > ONLY_COPY_RETENTION)
        }
    });
    let is_only_copy =
        |item: &Item| matches!(item.kind, Kind::Output(job) if !copied.contains(&job));
    items.sort_by_key(|item| (!is_only_copy(item), item.age));
    let mut total = 0;
    let over = items.into_iter().filter(|item| {
        total += item.bytes;
        total > cap
    });
    over.map(|item| item.path).collect()
}

/// The outputs may lie among files that are not the agent's, so only those that it has marked count.
fn list(folder: &Folder) -> Vec<Item> {
    let job = |name: &str| JobId::try_from(name.split('.').next()?.parse::<u64>().ok()?).ok();
    let of_outputs = |name: &str| match name.split('.').collect::<Vec<_>>()[..] {
        [id] => job(id)
            .filter(|job| job.to_string() == id && folder.output_mark(*job).exists())
            .map(Kind::Output),
        [id, _, kind] if AttemptFile::ALL.iter().any(|it| it.extension() == kind) => {
            job(id).map(Kind::Trace)
        }
        _ => None,
    };
    let (of_uploads, of_logs) =
        (|_: &str| Some(Kind::Upload), |name: &str| job(name).map(Kind::Trace));
    let mut places: Vec<(_, KindOfName)> =
        vec![(folder.uploads(), &of_uploads), (folder.logs(), &of_logs)];
    for place in folder.places() {
        places.push((place, &of_outputs));
    }
    let mut items = Vec::new();
    for (place, kind_of) in places {
        for entry in fs::read_dir(place).into_iter().flatten().flatten() {
            if let Some(kind) = entry.file_name().to_str().and_then(kind_of) {
                let (bytes, changed) = measure(&entry.path());
                let age = changed.elapsed().unwrap_or_default();
                items.push(Item { path: entry.path(), kind, bytes, age });
            }
        }
    }
    items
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
    let deleted = fs::remove_file(path).or_else(|_| fs::remove_dir_all(path));
    if let Err(error) = deleted.or_else(ignore_if_missing) {
        tracing::warn!("cannot delete {}: {error}", path.display())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_go_first_and_nothing_that_is_needed_or_is_a_young_only_copy() {
        let job = |id: u64| JobId::try_from(id).unwrap();
        let items = || {
            [
                ("log of a running job", Kind::Trace(job(2)), 90),
                ("output between attempts", Kind::Output(job(2)), 90),
                ("young only copy", Kind::Output(job(3)), 29),
                ("old only copy", Kind::Output(job(4)), 80),
                ("copied output", Kind::Output(job(5)), 3),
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
        let doomed = |cap| choose(items().into(), cap, &[job(2)].into(), &[job(5)].into());

        assert_eq!(doomed(40), [""; 0].map(PathBuf::from));
        assert_eq!(doomed(25), ["upload", "copied output"].map(PathBuf::from));
        assert_eq!(
            doomed(0),
            ["old only copy", "log", "upload", "copied output"].map(PathBuf::from)
        );
    }
}
