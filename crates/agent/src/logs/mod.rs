//! A job's log on disk: how it is written within its cap, and read in chunks.
//!
//! A log is a row of files, each named by the offset at which it begins. Past the cap, the oldest
//! but the first is deleted, which keeps how the job began and what it did last. If the job's
//! reader has not read that file yet, it stays, and the job waits until the reader has.

mod bookmark;
mod order;

use std::{
    fs::{self, File},
    io::{self, Write},
    ops::Range,
    os::unix::fs::FileExt,
    path::PathBuf,
};

use accelbus_protocol::{api::agent::LogBytes, job::Stream, limits::LOG_CHUNK_BYTES};
pub use bookmark::Bookmark;
use itertools::Itertools;
pub use order::{OrderFile, OrderWriter};
use serde::{Deserialize, Serialize};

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
        files.filter_map(|file| file.file_name().to_str()?.parse::<u64>().ok()).sorted().collect()
    }

    /// Its files, each with the offset at which it begins. The first may not exist.
    pub fn files(&self) -> impl Iterator<Item = (u64, PathBuf)> {
        [0].into_iter().chain(self.later_starts()).map(|start| (start, self.file(start)))
    }

    /// The offset after its last byte.
    pub fn end(&self) -> u64 {
        let start = self.later_starts().pop().unwrap_or(0);
        start + fs::metadata(self.file(start)).map_or(0, |file| file.len())
    }

    /// The first bytes that it has at or after `offset`.
    pub fn read(&self, offset: u64) -> io::Result<LogBytes> {
        // Listed first: a file that has a later one by then has its last byte, so no gap is seen
        // where there is none.
        for (start, path) in self.files() {
            let file = match File::open(path) {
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

/// The submitter of a job, who is to get every byte of one of its logs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reader {
    pub bookmark: Bookmark,
    pub stream: Stream,
}

/// The writing end of a log, which keeps it within its cap.
pub struct Writer {
    log: Log,
    offset: u64,
    most_bytes: u64,
    reader: Option<Reader>,
    /// With the room that is left in it. Made with its first byte, so that a silent job leaves none.
    file: Option<(File, u64)>,
    /// The ranges of the files that are over the cap and have not been read yet, the oldest last.
    excess: Vec<Range<u64>>,
}

impl Writer {
    pub fn new(log: Log, offset: u64, most_bytes: u64, reader: Option<Reader>) -> Self {
        if offset == 0 {
            // A log under this id can only be from a deployment whose database was thrown away.
            let _ = (fs::remove_file(&log.0), fs::remove_dir_all(log.more()));
        }
        if let Some(reader) = &reader {
            // If this fails, the reader's next acknowledgement tries again.
            let _ = reader.bookmark.create();
        }
        let most_bytes = most_bytes.max(FILES_PER_CAP);
        Self { log, offset, most_bytes, reader, file: None, excess: Vec::new() }
    }

    /// It takes `data` even when it is over its cap. The caller checks [`Self::make_room`] first.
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

    /// Deletes what is over the cap, as far as it has been read. Says whether the log is within its cap.
    pub fn make_room(&mut self) -> bool {
        if !self.excess.is_empty() {
            let read_to =
                self.reader.as_ref().and_then(|it| Some(it.bookmark.read()?.of(it.stream)));
            while let Some(file) =
                self.excess.pop_if(|file| read_to.is_none_or(|to| file.end <= to))
            {
                // One that stays is found again when the next file is made.
                let _ = fs::remove_file(self.log.file(file.start));
            }
        }
        self.excess.is_empty()
    }

    fn next_file(&mut self) -> io::Result<(File, u64)> {
        let size = self.most_bytes / FILES_PER_CAP;
        if self.offset > 0 {
            fs::create_dir_all(self.log.more())?;
            // The first file and the new one take their shares.
            let mut total = 2 * size;
            self.excess.clear();
            for start in self.log.later_starts().into_iter().rev() {
                let length = fs::metadata(self.log.file(start))?.len();
                total += length;
                if total > self.most_bytes {
                    self.excess.push(start..start + length);
                }
            }
            self.make_room();
        }
        Ok((File::create(self.log.file(self.offset))?, size))
    }
}

#[cfg(test)]
mod tests {
    use accelbus_protocol::api::agent::Offsets;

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

        let mut writer = Writer::new(log.clone(), 0, 12, None);
        writer.write(b"abcdefghijkl").unwrap();
        assert_eq!(whole(&log), "abcdefghijkl");
        writer.write(b"mnopqrs").unwrap();
        assert_eq!(whole(&log), "abc[9]mnopqrs");

        Writer::new(log.clone(), 19, 12, None).write(b"TUVW").unwrap();
        assert_eq!(whole(&log), "abc[15]sTUVW");

        Writer::new(log.clone(), 0, 12, None).write(b"z").unwrap();
        assert_eq!(whole(&log), "z");
    }

    #[test]
    fn a_log_loses_only_what_its_reader_has_read_until_that_reader_is_gone() {
        let folder = tempfile::tempdir().unwrap();
        let (log, bookmark) =
            (Log(folder.path().join("2.stdout")), Bookmark(folder.path().join("2")));
        let reader = Reader { bookmark: bookmark.clone(), stream: Stream::Stdout };
        let mut writer = Writer::new(log.clone(), 0, 12, Some(reader));

        writer.write(b"abcdefghijklmnopqrs").unwrap();
        assert!(!writer.make_room());
        assert_eq!(whole(&log), "abcdefghijklmnopqrs");

        bookmark.write(Offsets { stdout: 8, stderr: 100 }).unwrap();
        assert!(!writer.make_room());
        assert_eq!(whole(&log), "abc[3]ghijklmnopqrs");

        fs::remove_file(&bookmark.0).unwrap();
        assert!(writer.make_room());
        assert_eq!(whole(&log), "abc[9]mnopqrs");
    }
}
