//! Copies a job's results or logs from a host to the file store.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex},
};

use accelbus_bus::stream::Stream;
use accelbus_files::{
    listing::{Cause, Entry, Listing, Manifest, Missing},
    store::{Pins, StoreSink},
    transfer::{Progress, Receiver},
};
use accelbus_protocol::{
    Caller, Error, ErrorCode, HostName,
    api::{host_files::FileKind, tracker::DiskSpace},
    job::JobId,
    results::{NodeId, Pressure, Tally},
};
use accelbus_store::{from_text, unavailable};
use tokio::{
    sync::{OwnedMutexGuard, Semaphore},
    task::JoinSet,
    time,
};

use super::{
    Files, lock,
    sets::{Received, new_set},
};
use crate::{
    db::{
        self,
        file_sets::{self, Completeness, FileSet, SetKind, SetState},
        host_copies::{self, HostCopy},
    },
    job::{JobRecord, Placement},
};

/// From how many hosts files are saved at a time.
pub const HOSTS_AT_ONCE: usize = 16;
/// How often a running job's files are read anew, if one of them changed while it was read.
const LIVE_TRIES: usize = 3;

/// For each host, the lock that lets one save at a time read from it.
#[derive(Default)]
pub struct HostLocks(Mutex<HashMap<HostName, Arc<tokio::sync::Mutex<()>>>>);

impl HostLocks {
    pub async fn take(&self, host: &HostName) -> OwnedMutexGuard<()> {
        let turn = {
            let mut turns = lock(&self.0);
            turns.retain(|_, turn| Arc::strong_count(turn) > 1);
            turns.entry(host.clone()).or_default().clone()
        };
        turn.lock_owned().await
    }
}

/// What came of a save that got as far as the list of files.
pub struct Saved {
    /// The size of what the host has. It is `None` if the job is running there.
    pub tally: Option<Tally>,
    pub missing: Missing,
    /// Why the transfer broke off, if it did.
    pub error: Option<Error>,
}

/// How much of a running node is saved.
#[derive(Clone, Copy)]
pub enum Extent {
    /// For a host that will go.
    Everything,
    /// For a host that only may.
    ResultsIfThereIsRoom,
}

impl Files {
    /// The most that a spare copy may take. It leaves room for others, and never fills the store's disk.
    pub(super) fn room_for_spare(&self) -> u64 {
        let mut room = self.settings.most_spare_bytes / 2;
        if let Some(space) = self.store.space() {
            let after =
                |bytes| DiskSpace { free_bytes: space.free_bytes.saturating_sub(bytes), ..space };
            room = room.min(space.room());
            while room > 0 && Pressure::of(after(room)) == Pressure::NearlyFull {
                room /= 2;
            }
        }
        room
    }

    /// Saves the files that `row` stands for, unless they take more than `most_bytes`. What has arrived of a
    /// transfer that breaks off is kept. `not_found` means that the host has no such files.
    pub(super) async fn save(
        &self,
        host: &HostName,
        row: &HostCopy,
        most_bytes: u64,
    ) -> Result<Saved, Error> {
        let (id, owner) = identify(row)?;
        let kind = if row.kind == SetKind::Logs { FileKind::Logs } else { FileKind::Results };
        let sink = StoreSink::new(Pins::new(self.ready_store().await?, &owner));
        let stream = self.open_on_host(host, id, kind).await?;
        let (saved, stored) = stream.run(move |stream| receive(stream, sink, most_bytes)).await?;
        let Some((manifest, pins)) = stored else { return Ok(saved) };

        let completeness = match (manifest.listing.is_live, &saved.error) {
            (true, None) if !lacks_a_main_file(&manifest.listing) => Completeness::Snapshot,
            (true, _) => Completeness::InterruptedSnapshot,
            (false, Some(_)) => Completeness::Interrupted,
            (false, None) if saved.missing.is_empty() => Completeness::Whole,
            (false, None) => Completeness::MissingFiles,
        };
        let (name, attempt) = match kind {
            FileKind::Results => (String::new(), row.attempt),
            FileKind::Logs => (host.to_string(), 0),
        };
        let set = FileSet {
            name,
            job: Some(row.job),
            node: row.node,
            attempt,
            completeness,
            ..new_set(row.kind, &owner)
        };
        self.keep_saved(id.job, Received::new(set, &manifest, pins).await?).await?;
        Ok(saved)
    }

    pub(super) async fn keep_saved(&self, job: JobId, mut received: Received) -> Result<(), Error> {
        let _deciding = self.decisions.lock().await;
        let set = &mut received.set;
        let mut earlier_sets = self
            .read(|reader| {
                file_sets::of_nodes(reader, std::slice::from_ref(&job), Some(set.node as u32))
            })
            .await?;
        earlier_sets
            .retain(|old| (old.kind, &old.name, old.attempt) == (set.kind, &set.name, set.attempt));
        // The job may have been cleaned or forgotten during the transfer.
        let rows =
            self.read(|reader| host_copies::of_jobs(reader, std::slice::from_ref(&job))).await?;
        let is_cleaned = set.kind == SetKind::Results && rows.iter().any(HostCopy::was_removed);
        if is_cleaned || self.job(job).await?.is_none() {
            set.state = SetState::Deleted;
        }
        self.record(received, &earlier_sets).await
    }

    /// Waits until the save from this host that is under way, if any, has ended and is on record.
    pub async fn wait_for_saves_from(&self, host: &HostName) {
        drop(self.host_locks.take(host).await);
    }

    /// Saves the files of a job's node on this host as they are now.
    pub(super) async fn save_running(
        &self,
        job: &JobRecord,
        host: &HostName,
        extent: Extent,
    ) -> Result<(), Error> {
        let _lock = self.host_locks.take(host).await;
        // The attempt may have ended during the wait, and the folder then be the next one's.
        let now = self.job(job.id).await?.filter(|now| now.attempt_id() == job.attempt_id());
        let Some(node) = now.and_then(|now| Some(now.placement_on(host)?.rank)) else {
            return Ok(());
        };
        let id = NodeId { job: job.id, node };
        let (kinds, most_bytes): (&[_], _) = match extent {
            Extent::Everything => (&[FileKind::Results, FileKind::Logs], u64::MAX),
            Extent::ResultsIfThereIsRoom => (&[FileKind::Results], self.room_for_spare()),
        };
        for &kind in kinds {
            let row = HostCopy::new(id, &job.owner, host, kind, job.attempt_id().attempt);
            for _ in 0..LIVE_TRIES {
                match self.save(host, &row, most_bytes).await {
                    Err(error) if error.code == ErrorCode::NotFound => break,
                    Err(error) | Ok(Saved { error: Some(error), .. }) => return Err(error),
                    Ok(saved) if saved.missing.0.values().any(|it| *it == Cause::Changed) => {}
                    Ok(_) => break,
                }
            }
        }
        Ok(())
    }

    /// The running nodes that `is_chosen` picks, each as its job and its placement.
    pub(super) async fn running_nodes(
        &self,
        is_chosen: impl Fn(&JobRecord, &Placement) -> bool,
    ) -> Result<Vec<(JobRecord, Placement)>, Error> {
        let jobs = self.read(db::placed_jobs).await?;
        let nodes = jobs
            .iter()
            .filter(|job| job.saving().is_none())
            .flat_map(|job| job.open_placements().map(move |it| (job, it)));
        let chosen = nodes.filter(|(job, it)| it.started_at().is_some() && is_chosen(job, it));
        Ok(chosen.map(|(job, it)| (job.clone(), it.clone())).collect())
    }

    /// Saves at intervals the jobs on rented machines, which can go at any time, and those that are to run again if
    /// their host is lost. Each node is saved on its own, so that a large one delays no other.
    pub(super) async fn save_running_jobs(self: Arc<Self>) {
        let (mut busy, mut saves) = (HashSet::new(), JoinSet::new());
        let turns = Arc::new(Semaphore::new(HOSTS_AT_ONCE));
        loop {
            time::sleep(self.settings.save_every).await;
            while let Some(Ok(node)) = saves.try_join_next() {
                busy.remove(&node);
            }
            let nodes = self
                .running_nodes(|job, it| it.is_rented || job.spec.restart.rerun_when_lost)
                .await;
            for (job, Placement { host, rank, is_rented, .. }) in nodes.unwrap_or_default() {
                if !busy.insert((job.id, rank)) {
                    continue;
                }
                let extent =
                    if is_rented { Extent::Everything } else { Extent::ResultsIfThereIsRoom };
                let (files, turns) = (self.clone(), turns.clone());
                saves.spawn(async move {
                    let _turn = turns.acquire().await;
                    if let Err(error) = files.save_running(&job, &host, extent).await {
                        tracing::warn!(
                            job = job.id.get(),
                            "cannot save its results from {host}: {error}"
                        );
                    }
                    (job.id, rank)
                });
            }
        }
    }
}

/// Whether one of a running job's largest files, which are its checkpoints, changed while it was read.
/// A smaller file may be rewritten all the time, as a progress report is, and must not make every snapshot
/// count for less than an older one.
fn lacks_a_main_file(listing: &Listing) -> bool {
    let largest = listing.entries().iter().map(Entry::size).max().unwrap_or_default();
    let changed = listing.missing.0.iter().filter(|(_, cause)| **cause == Cause::Changed);
    changed.filter_map(|(path, _)| listing.find(path)).any(|file| file.size() >= largest / 2)
}

/// The node and the owner of a row.
pub fn identify(row: &HostCopy) -> Result<(NodeId, Caller), Error> {
    let read = || {
        Ok((
            row.node_id()?,
            Caller {
                project: from_text(row.project.clone())?,
                user: from_text(row.user_name.clone())?,
            },
        ))
    };
    read().map_err(unavailable)
}

/// Also gives what has been stored, unless that is nothing.
fn receive(
    stream: Stream,
    mut sink: StoreSink,
    most_bytes: u64,
) -> Result<(Saved, Option<(Manifest, Pins)>), Error> {
    let mut receiver = Receiver::open(stream)?;
    let size = receiver.listing.tally();
    let is_declined =
        size.bytes > most_bytes || (size.files == 0 && receiver.listing.missing.is_empty());
    let tally = Some(size).filter(|_| !receiver.listing.is_live);
    if is_declined {
        return Ok((Saved { tally, missing: receiver.decline().missing, error: None }, None));
    }
    let outcome = receiver.receive(&mut sink, &Progress::default()).map(|()| None);
    let (manifest, pins) = sink.into_manifest(receiver.conclude(&outcome));
    let saved = Saved { tally, missing: manifest.listing.missing.clone(), error: outcome.err() };
    let has_nothing = saved.error.is_some() && manifest.hashes().next().is_none();
    Ok((saved, (!has_nothing).then_some((manifest, pins))))
}
