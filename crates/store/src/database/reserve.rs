//! Disk space that is set aside for an SQLite database, so that it can record while its disk is full.
//!
//! On a single machine, jobs write to the same disk, and a job that keeps writing takes any space as soon
//! as it is freed. The reserve therefore has two parts:
//!
//! - Space is allocated to the write-ahead log beyond its end. It belongs to that file, so commits need no
//!   free space and nobody else can take it.
//! - A ballast file lies beside the database. When the log has used up its space, a slice of the ballast
//!   is moved to the database file, so that the log can be folded into it and start over. The database
//!   file cannot hold such space for long, because SQLite truncates it at each checkpoint.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::OnceLock,
};

use accelbus_protocol::api::tracker::{DiskSpace, DiskStatus};
use rustix::fs::FallocateFlags;

const MOST_PART_BYTES: u64 = 32 << 20;
const SLICES: u64 = 64;
const LEAST_SLICE_BYTES: u64 = 64 << 10;

/// The disk space that is set aside for one SQLite database.
pub struct Reserve {
    database: PathBuf,
    log: PathBuf,
    ballast: PathBuf,
    /// Closing any descriptor of a file drops all of the process's POSIX locks on it, and SQLite has some
    /// on the database. So this one is opened only on a full disk, and is never closed. SQLite takes no
    /// locks on the log.
    database_file: OnceLock<Option<&'static File>>,
}

/// The size of each of the two parts. A small disk gets a small reserve.
fn part_bytes(space: DiskSpace) -> u64 {
    MOST_PART_BYTES.min(space.size_bytes / 64)
}

impl Reserve {
    /// It allocates nothing yet.
    pub fn of(database: &Path) -> Self {
        // SQLite puts its log beside the file that a link leads to.
        let database = fs::canonicalize(database).unwrap_or_else(|_| database.into());
        let mut log = database.clone().into_os_string();
        log.push("-wal");
        Self {
            log: log.into(),
            ballast: database.with_added_extension("reserve"),
            database,
            database_file: OnceLock::new(),
        }
    }

    fn space(&self) -> io::Result<DiskSpace> {
        let disk = rustix::fs::statvfs(&self.database)?;
        Ok(DiskSpace {
            free_bytes: disk.f_bavail.saturating_mul(disk.f_frsize),
            size_bytes: disk.f_blocks.saturating_mul(disk.f_frsize),
        })
    }

    pub fn status(&self) -> DiskStatus {
        let space = self.space().ok();
        let unused_log = fs::metadata(&self.log)
            .map_or(0, |about| (about.blocks() * 512).saturating_sub(about.len()));
        DiskStatus {
            full: space.is_some_and(DiskSpace::is_full),
            space,
            reserve_bytes: unused_log + allocated(&self.ballast),
        }
    }

    /// Allocates what is missing of the reserve, as far as the disk can spare it.
    pub fn refill(&self) -> io::Result<()> {
        let space = self.space()?;
        let wanted = part_bytes(space);
        let missing = wanted.saturating_sub(allocated(&self.log));
        if missing > 0 && space.free_bytes >= 2 * missing {
            allocate_beyond_end(&File::options().write(true).open(&self.log)?, 0, wanted)?;
        }
        let missing = wanted.saturating_sub(allocated(&self.ballast));
        if missing > 0 && self.space()?.has_room_for(missing) {
            let ballast =
                File::options().create(true).append(true).mode(0o600).open(&self.ballast)?;
            rustix::fs::fallocate(ballast, FallocateFlags::empty(), 0, wanted)?;
        }
        Ok(())
    }

    /// Emptying the log frees its space. This says whether [`Self::refill`] could take that back.
    pub fn can_spare_the_log(&self) -> bool {
        self.space().ok().is_none_or(|space| space.free_bytes >= 2 * part_bytes(space))
    }

    /// If the disk is full, frees a slice of the ballast and gives its size.
    pub fn release_slice(&self) -> Option<u64> {
        let space = self.space().ok().filter(|space| space.is_full())?;
        let ballast = File::options().write(true).open(&self.ballast).ok()?;
        let length = ballast.metadata().ok()?.len();
        let slice = (part_bytes(space) / SLICES).max(LEAST_SLICE_BYTES).min(length);
        ballast.set_len(length - slice).ok()?;
        (slice > 0).then_some(slice)
    }

    /// Releases a slice and at once allocates it to the database. Says whether there was one to release.
    pub fn move_slice_to_database(&self) -> bool {
        if !self.status().full {
            return false;
        }
        let open =
            || Some(&*Box::leak(Box::new(File::options().write(true).open(&self.database).ok()?)));
        let Some(database) = self.database_file.get_or_init(open) else { return false };
        let end = database.metadata().map_or(0, |about| about.len());
        let Some(slice) = self.release_slice() else { return false };
        // If a job took the space in between, the checkpoint fails and asks for the next slice.
        let _ = allocate_beyond_end(database, end, slice);
        true
    }
}

fn allocated(path: &Path) -> u64 {
    fs::metadata(path).map_or(0, |about| about.blocks() * 512)
}

#[cfg(target_os = "linux")]
fn allocate_beyond_end(file: &File, offset: u64, bytes: u64) -> io::Result<()> {
    Ok(rustix::fs::fallocate(file, FallocateFlags::KEEP_SIZE, offset, bytes)?)
}

/// No jobs run on other systems, so it is enough there to free the ballast.
#[cfg(not(target_os = "linux"))]
fn allocate_beyond_end(_: &File, _: u64, _: u64) -> io::Result<()> {
    Ok(())
}
