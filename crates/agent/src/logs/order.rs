//! The order in which a job has written its two logs.
//!
//! The file has a *mark* for each change from one stream to the other: the offsets that both logs had then. So a job
//! that writes only one stream has no such file.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::PathBuf,
};

use accelbus_protocol::{api::tracker::LogOrder, job::Stream, limits::LOG_MARKS};
use serde::{Deserialize, Serialize};

/// The path of a job's marks.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OrderFile(pub PathBuf);

impl OrderFile {
    pub fn read(&self) -> io::Result<LogOrder> {
        match fs::read(&self.0) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(LogOrder::default()),
            bytes => Ok(LogOrder::from_bytes(&bytes?)),
        }
    }

    /// Drops every other mark of the older half, so that the end of the logs keeps its exact order.
    fn thin_out(&self) -> io::Result<()> {
        let marks = self.read()?.marks;
        let (older, newer) = marks.split_at(marks.len() / 2);
        let kept = older.iter().step_by(2).chain(newer);
        let next = self.0.with_added_extension("next");
        fs::write(&next, Vec::from_iter(kept.flat_map(LogOrder::mark_bytes)))?;
        fs::rename(next, &self.0)
    }
}

/// The writing end of an [`OrderFile`].
pub struct OrderWriter {
    path: OrderFile,
    offsets: [u64; 2],
    last: Option<Stream>,
    /// With the number of marks in it. It is opened for its first mark.
    file: Option<(File, usize)>,
}

impl OrderWriter {
    /// `offsets` are where this attempt's logs begin.
    pub fn new(path: OrderFile, offsets: [u64; 2]) -> Self {
        Self { path, offsets, last: None, file: None }
    }

    /// Notes that `length` bytes are about to be added to a stream.
    pub fn note(&mut self, stream: Stream, length: usize) {
        if self.last.replace(stream).is_some_and(|last| last != stream) {
            // Without the mark, both logs are still whole. A full disk is reported by the log's own write.
            let _ = self.add_mark();
        }
        self.offsets[usize::from(stream == Stream::Stderr)] += length as u64;
    }

    fn add_mark(&mut self) -> io::Result<()> {
        let (mut file, count) = match self.file.take() {
            Some(open) => open,
            None => {
                let file = File::options().append(true).create(true).open(&self.path.0)?;
                let count = file.metadata()?.len() as usize / LogOrder::MARK_BYTES;
                // A write that failed may have left part of a mark.
                file.set_len((count * LogOrder::MARK_BYTES) as u64)?;
                (file, count)
            }
        };
        file.write_all(&LogOrder::mark_bytes(&self.offsets))?;
        if count + 1 >= LOG_MARKS {
            return self.path.thin_out();
        }
        self.file = Some((file, count + 1));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_marks_stay_bounded_and_the_newest_stay_exact() {
        let folder = tempfile::tempdir().unwrap();
        let path = OrderFile(folder.path().join("2.order"));
        let mut writer = OrderWriter::new(path.clone(), [100, 0]);
        writer.note(Stream::Stdout, 5);
        writer.note(Stream::Stdout, 5);
        assert!(!path.0.exists());

        for _ in 0..50_000 {
            writer.note(Stream::Stderr, 1);
            writer.note(Stream::Stdout, 2);
        }

        let marks = path.read().unwrap().marks;
        assert!(marks.len() < LOG_MARKS && marks.is_sorted());
        assert_eq!(marks[0], [110, 0]);
        assert!(marks.ends_with(&[[100_106, 49_999], [100_108, 49_999], [100_108, 50_000]]));
    }
}
