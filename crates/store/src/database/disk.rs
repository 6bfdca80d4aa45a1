//! Knows whether a database's disk is full, and keeps the database writable when it is.

use std::{
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

use accelbus_protocol::api::tracker::DiskStatus;
use accelbus_service::ticks::sleep_until_tick;
use sea_orm::DbErr;

use super::{Database, Location, postgres, reserve::Reserve, sqlite};

const REFILL_INTERVAL: Duration = Duration::from_secs(2);
/// Small writes may succeed on a full PostgreSQL, so a success does not show that it has room again.
const REFUSAL_MEMORY: Duration = Duration::from_secs(30);

pub(super) enum Disk {
    Local(Reserve),
    /// PostgreSQL's disk cannot be seen from here. This is when it last refused a write for lack of space.
    Remote(Mutex<Option<Instant>>),
}

impl Disk {
    pub fn of(location: &Location) -> Self {
        match location {
            Location::Sqlite(path) => Self::Local(Reserve::of(path)),
            Location::Postgres(_) => Self::Remote(Mutex::default()),
        }
    }

    fn status(&self) -> DiskStatus {
        match self {
            Self::Local(reserve) => reserve.status(),
            Self::Remote(refused) => {
                let refused = *refused.lock().unwrap_or_else(PoisonError::into_inner);
                let full = refused.is_some_and(|at| at.elapsed() < REFUSAL_MEMORY);
                DiskStatus { full, space: None, reserve_bytes: 0 }
            }
        }
    }

    /// A file system that cannot allocate ahead gets no reserve, which the status shows.
    fn refill(&self) {
        if let Self::Local(reserve) = self
            && let Err(error) = reserve.refill()
        {
            tracing::debug!("cannot set disk space aside for the records: {error}");
        }
    }
}

impl Location {
    /// If the database's disk is full, frees a little of its reserve for the files that a start writes.
    pub fn make_room_to_start(&self) {
        if let Self::Sqlite(path) = self {
            Reserve::of(path).release_slice();
        }
    }
}

impl Database {
    pub fn disk_status(&self) -> DiskStatus {
        self.disk.status()
    }

    /// Sets the reserve aside at once. The returned future, which never resolves, restores it after use.
    pub(crate) fn keep_reserve(&self) -> impl Future<Output = ()> + Send + use<> {
        let disk = self.disk.clone();
        disk.refill();
        async move {
            loop {
                sleep_until_tick(REFILL_INTERVAL).await;
                disk.refill();
            }
        }
    }

    /// Empties SQLite's write-ahead log, which holds old copies of deleted rows, and says whether that
    /// is done. PostgreSQL has no such thing to ask for.
    pub async fn scrub(&self) -> Result<bool, DbErr> {
        let Disk::Local(reserve) = &*self.disk else { return Ok(true) };
        if !reserve.can_spare_the_log() {
            return Ok(false);
        }
        let is_empty = sqlite::empty_the_log(&self.writer).await;
        self.disk.refill();
        is_empty
    }

    /// If the commit failed on a full disk, this makes room for the next one.
    pub(super) async fn on_failed_commit(&self, error: &DbErr) {
        match &*self.disk {
            Disk::Local(reserve) => {
                while reserve.move_slice_to_database() {
                    if sqlite::restart_the_log(&self.writer).await.is_ok() {
                        break;
                    }
                }
            }
            Disk::Remote(refused) if postgres::is_disk_full(error) => {
                *refused.lock().unwrap_or_else(PoisonError::into_inner) = Some(Instant::now());
            }
            Disk::Remote(_) => {}
        }
    }
}
