//! A job's log on disk: how it is written within its cap, and served in chunks.
//!
//! A log is a row of files, each named by the offset at which it begins. Past the cap, the oldest
//! but the first is deleted, which keeps how the job began and what it did last.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::FileExt,
    path::PathBuf,
    time::Duration,
};

use accelbus_protocol::{
    Error,
    api::agent::{LogBytes, LogRequest},
    limits::LOG_CHUNK_BYTES,
};
use serde::{Deserialize, Serialize};
use tokio::time::{self, Instant};

use crate::Folder;

const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
const FILES_PER_CAP: u64 = 4;

/// The path of its first file. The others are in a folder beside that.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Log(pub PathBuf);

impl Log {
    fn more(&self) -> PathBuf {
        self.0.with_added_extension("more")
    }

    fn file(&self, start: u64) -> PathBuf {
        if start == 0 { self.0.clone() } else { self.more().join(start.to_string()) }
    }

    /// Of all files but the first, in order.
    fn later_starts(&self) -> Vec<u64> {
        let files = fs::read_dir(self.more()).into_iter().flatten().flatten();
        let mut starts: Vec<_> =
            files.filter_map(|file| file.file_name().to_str()?.parse().ok()).collect();
        starts.sort();
        starts
    }

    /// The first bytes that it has at or after `offset`.
    fn read(&self, offset: u64) -> io::Result<LogBytes> {
        // Listed first: a file that has a later one by then has its last byte, so no gap is seen
        // where there is none.
        for start in [0].into_iter().chain(self.later_starts()) {
            let file = match File::open(self.file(start)) {
                // A file is made with its first byte, and may just have been deleted.
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                file => file?,
            };
            let from = offset.saturating_sub(start);
            let left = file.metadata()?.len().saturating_sub(from);
            if left > 0 {
                let mut data = vec![0; left.min(LOG_CHUNK_BYTES as u64) as usize];
                file.read_exact_at(&mut data, from)?;
                return Ok(LogBytes { data, skipped: start.saturating_sub(offset) });
            }
        }
        Ok(LogBytes { data: Vec::new(), skipped: 0 })
    }
}

pub struct Writer {
    log: Log,
    offset: u64,
    most_bytes: u64,
    /// With the room that is left in it. Made with its first byte, so that a silent job leaves none.
    file: Option<(File, u64)>,
}

impl Writer {
    pub fn new(log: Log, offset: u64, most_bytes: u64) -> Self {
        if offset == 0 {
            // A log under this id can only be from a deployment whose database was thrown away.
            let _ = (fs::remove_file(&log.0), fs::remove_dir_all(log.more()));
        }
        Self { log, offset, most_bytes: most_bytes.max(FILES_PER_CAP), file: None }
    }

    pub fn write(&mut self, mut data: &[u8]) -> io::Result<()> {
        while !data.is_empty() {
            let (mut file, room) = self.file.take().map_or_else(|| self.next_file(), Ok)?;
            let (now, later) = data.split_at(data.len().min(room as usize));
            file.write_all(now)?;
            self.offset += now.len() as u64;
            self.file = Some((file, room - now.len() as u64)).filter(|(_, room)| *room > 0);
            data = later;
        }
        Ok(())
    }

    fn next_file(&self) -> io::Result<(File, u64)> {
        let size = self.most_bytes / FILES_PER_CAP;
        if self.offset > 0 {
            fs::create_dir_all(self.log.more())?;
            // The first file and the new one take their shares.
            let mut total = 2 * size;
            for path in self.log.later_starts().into_iter().rev().map(|start| self.log.file(start))
            {
                total += fs::metadata(&path)?.len();
                if total > self.most_bytes {
                    fs::remove_file(path)?;
                }
            }
        }
        Ok((File::create(self.log.file(self.offset))?, size))
    }
}

pub async fn read(folder: Folder, request: LogRequest) -> Result<LogBytes, Error> {
    let log = folder.log(request.job, request.stream);
    let deadline = Instant::now() + accelbus_protocol::limits::timeout(Some(request.timeout_ms))?;
    let mut pause = FIRST_PAUSE;
    loop {
        let read = log.read(request.offset);
        let read = read.map_err(|error| {
            Error::internal(format!("cannot read {}: {error}", log.0.display()))
        })?;
        if !read.data.is_empty() || Instant::now() >= deadline {
            return Ok(read);
        }
        time::sleep_until(deadline.min(Instant::now() + pause)).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// With `[n]` for n bytes that are gone.
    fn whole(log: &Log) -> String {
        let (mut text, mut offset) = (String::new(), 0);
        loop {
            let LogBytes { data, skipped } = log.read(offset).unwrap();
            if data.is_empty() {
                return text;
            }
            offset += skipped + data.len() as u64;
            text += &if skipped > 0 { format!("[{skipped}]") } else { String::new() };
            text += str::from_utf8(&data).unwrap();
        }
    }

    #[test]
    fn a_log_keeps_its_beginning_and_its_end_within_one_cap_for_all_attempts() {
        let folder = tempfile::tempdir().unwrap();
        let log = Log(folder.path().join("2.stdout"));

        let mut writer = Writer::new(log.clone(), 0, 12);
        writer.write(b"abcdefghijkl").unwrap();
        assert_eq!(whole(&log), "abcdefghijkl");
        writer.write(b"mnopqrs").unwrap();
        assert_eq!(whole(&log), "abc[9]mnopqrs");

        Writer::new(log.clone(), 19, 12).write(b"TUVW").unwrap();
        assert_eq!(whole(&log), "abc[15]sTUVW");

        Writer::new(log.clone(), 0, 12).write(b"z").unwrap();
        assert_eq!(whole(&log), "z");
    }
}
