//! What is noted of a job's two streams together: their order, and their end for the diagnosis.

use std::{
    cell::RefCell,
    path::{Path, PathBuf},
    rc::Rc,
};

use accelbus_diagnosis::{LogEnd, is_a_failed_write};
use accelbus_protocol::{
    diagnosis::{DiagnosisCode, LogClue},
    job::Stream,
};
use rustix::fs::{StatVfsMountFlags, statvfs};
use tokio::time::Instant;

use super::wire::Launch;
use crate::logs::OrderWriter;

/// A file system keeps a little back, so a write fails before its last block is used.
const LEAST_FREE_BYTES: u64 = 1 << 20;
const MOST_NAMED_PATHS: usize = 20;

/// The two streams of one attempt share it.
pub struct Transcript {
    start: Instant,
    order: RefCell<Option<OrderWriter>>,
    end: RefCell<LogEnd>,
}

impl Transcript {
    pub fn start(launch: &Launch) -> Rc<Self> {
        let offsets = [launch.stdout.offset, launch.stderr.offset];
        let order = launch.log_order.clone().map(|file| OrderWriter::new(file, offsets));
        Rc::new(Self { start: Instant::now(), order: order.into(), end: RefCell::default() })
    }

    /// Notes any bytes that are about to go into a log.
    pub fn note_order(&self, stream: Stream, length: usize) {
        if let Some(order) = self.order.borrow_mut().as_mut() {
            order.note(stream, length);
        }
    }

    /// Notes what the job itself has printed. Accelbus's own lines say nothing of its failure.
    pub fn note_output(&self, stream: Stream, data: &[u8]) {
        self.end.borrow_mut().push(stream, self.start.elapsed(), data);
    }

    /// For the command of `launch`, which has failed at this time.
    pub fn diagnose(
        &self,
        launch: &Launch,
        ended_at: Instant,
        status: Option<i32>,
    ) -> Option<LogClue> {
        let clue = self.end.borrow().explain_exit(ended_at - self.start, status)?;
        if is_a_failed_write(&clue) && writes_to_a_full_disk(launch) {
            return Some(LogClue { code: DiagnosisCode::DiskFull, subject: None, ..clue });
        }
        Some(clue)
    }
}

/// Whether one of the job's own folders, or a path in its command, is on a disk that has no room left.
fn writes_to_a_full_disk(launch: &Launch) -> bool {
    let words = launch.process.command.iter().flat_map(|word| word.split([' ', '=']));
    let named =
        words.filter(|word| word.starts_with('/') && launch.container.is_none()).map(Path::new);
    let own =
        [&launch.cwd, &launch.output].into_iter().chain(&launch.scratch).map(PathBuf::as_path);
    let is_full = |path: &Path| {
        // An image that is mounted read-only has no free blocks either.
        path.ancestors().find_map(|it| statvfs(it).ok()).is_some_and(|disk| {
            let is_writable = disk.f_blocks > 0 && !disk.f_flag.contains(StatVfsMountFlags::RDONLY);
            is_writable && disk.f_bavail.saturating_mul(disk.f_frsize) < LEAST_FREE_BYTES
        })
    };
    launch
        .as_the_job(|| Ok(own.chain(named.take(MOST_NAMED_PATHS)).any(is_full)))
        .unwrap_or_default()
}
