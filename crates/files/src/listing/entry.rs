//! One file, folder or link of a listing, and the reasons for which one can be missing.

use std::{
    fs::Metadata,
    io,
    os::unix::fs::MetadataExt,
    path::{Component, Path, PathBuf},
};

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps};
use serde::{Deserialize, Serialize};

use super::paths;

/// A file, a folder or a link.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// The path within the set of files.
    #[serde(with = "paths")]
    pub path: PathBuf,
    pub kind: Kind,
    /// The permission bits. Set-user-ID and its like do not travel.
    pub mode: u32,
    pub modified: Modified,
}

/// What an entry is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Folder,
    /// A file of this many bytes.
    File(u64),
    /// A link whose target is kept as it was written.
    Link(#[serde(with = "paths")] PathBuf),
    /// A link to this path of the same set. Its target is worked out anew wherever the set is written.
    InnerLink(#[serde(with = "paths")] PathBuf),
}

/// A modification time, as seconds and nanoseconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Modified(pub i64, pub u32);

impl Modified {
    /// A time before 1970 counts as the start of that year.
    pub fn of(about: &Metadata) -> Self {
        Self(about.mtime().max(0), about.mtime_nsec() as u32)
    }

    pub(crate) fn timestamps(self) -> Timestamps {
        let time = Timespec { tv_sec: self.0, tv_nsec: self.1.min(999_999_999).into() };
        Timestamps { last_access: time, last_modification: time }
    }

    /// A link is given the time itself, and is not followed.
    pub(crate) fn set(self, path: &Path) -> io::Result<()> {
        Ok(rustix::fs::utimensat(CWD, path, &self.timestamps(), AtFlags::SYMLINK_NOFOLLOW)?)
    }
}

impl Entry {
    pub fn new(path: PathBuf, kind: Kind, about: &Metadata) -> Self {
        Self { path, kind, mode: about.mode() & 0o777, modified: Modified::of(about) }
    }

    /// The path of the set that a link points to, as far as the link's text tells.
    pub(crate) fn target_in_set(&self) -> Option<PathBuf> {
        match &self.kind {
            Kind::InnerLink(inner) => Some(inner.clone()),
            Kind::Link(target) => Some(without_dots(&self.path.with_file_name("").join(target))),
            Kind::Folder | Kind::File(_) => None,
        }
    }

    /// The size of a file, and 0 for anything else.
    pub fn size(&self) -> u64 {
        match self.kind {
            Kind::File(size) => size,
            _ => 0,
        }
    }
}

/// Why a path's content is not in a set of files.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    #[error("it changed while it was read")]
    Changed,
    #[error("it was not saved")]
    NotSaved,
    #[error("the file store has lost or damaged it")]
    Damaged,
    /// It could not be read or written, for this reason.
    #[error("{0}")]
    Failed(String),
}

impl From<io::Error> for Cause {
    fn from(error: io::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

/// Resolves `.` and `..` by the path's text alone.
pub(crate) fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => _ = plain.pop(),
            Component::CurDir => {}
            part => plain.push(part),
        }
    }
    plain
}
