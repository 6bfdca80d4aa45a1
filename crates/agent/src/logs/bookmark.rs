//! A job's *bookmark*: a file that says how far the `run` command that reads its logs has got.
//!
//! While the file exists, the keeper deletes no unread part of the logs, and the cleaner leaves them
//! alone. The keeper makes the file, and the agent updates and deletes it. It is a file so that it
//! outlasts a restart of the agent, and the job's end.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::FileExt,
    path::PathBuf,
};

use accelbus_protocol::api::agent::Offsets;
use serde::{Deserialize, Serialize};

/// The path of a bookmark.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bookmark(pub PathBuf);

impl Bookmark {
    /// Makes the file if there is none. An empty one means that nothing has been read.
    pub fn create(&self) -> io::Result<File> {
        File::options().write(true).create(true).truncate(false).open(&self.0)
    }

    /// Returns `None` if the job has no reader any more.
    pub fn read(&self) -> Option<Offsets> {
        let content = match fs::read(&self.0) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return None,
            content => content.unwrap_or_default(),
        };
        // The offsets are stored twice, since a read that overlaps a write may see half of each.
        match content.as_chunks().0 {
            [stdout, stderr, again @ ..] if again == [*stdout, *stderr] => Some(Offsets {
                stdout: u64::from_le_bytes(*stdout),
                stderr: u64::from_le_bytes(*stderr),
            }),
            _ => Some(Offsets::default()),
        }
    }

    pub fn write(&self, Offsets { stdout, stderr }: Offsets) -> io::Result<()> {
        let content = [stdout, stderr, stdout, stderr].map(u64::to_le_bytes);
        self.create()?.write_all_at(content.as_flattened(), 0)
    }

    pub fn remove(&self) {
        let _ = fs::remove_file(&self.0);
    }
}
