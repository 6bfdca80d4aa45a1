//! Uploads, outputs and backups as they travel: a folder as a gzipped tar.
//!
//! Files keep their modes and their modification times. Links are packed as links and never followed,
//! and nothing is unpacked outside its folder. [`upload`] decides which files an upload holds.

#[cfg(any(test, feature = "checks"))]
pub mod checks;
mod modified;
#[cfg(test)]
mod tests;
mod unpack;
pub mod upload;

use std::{
    fs::{self, Metadata},
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use flate2::{Compression, write::GzEncoder};
use ignore::WalkBuilder;
use modified::Modified;
use tar::HeaderMode;
pub use unpack::unpack;

/// The file at the top of every backup, by which a backup is recognised.
pub const BACKUP_MANIFEST: &str = "accelbus-backup.json";
const MOST_ENTRIES: usize = 1_000_000;

/// What is in a folder, ready to be packed.
#[derive(Default)]
pub struct Listing {
    folder: PathBuf,
    /// With the size of each. A folder comes before what it holds.
    entries: Vec<(PathBuf, u64)>,
}

impl Listing {
    /// Everything in the folder, except sockets, pipes and devices.
    pub fn of(folder: &Path) -> io::Result<Self> {
        let mut walk = WalkBuilder::new(folder);
        walk.standard_filters(false).sort_by_file_name(Ord::cmp);
        let mut listing = Self::empty(folder);
        for entry in walk.build() {
            let entry = entry.map_err(io::Error::other)?;
            let about = entry.metadata().map_err(io::Error::other)?;
            if entry.depth() > 0 && can_be_packed(&about) {
                listing
                    .add(entry.path().strip_prefix(folder).map_err(io::Error::other)?, &about)?;
            }
        }
        Ok(listing)
    }

    fn empty(folder: &Path) -> Self {
        Self { folder: folder.into(), entries: Vec::new() }
    }

    fn add(&mut self, name: &Path, about: &Metadata) -> io::Result<()> {
        if self.entries.len() == MOST_ENTRIES {
            return Err(io::Error::other(format!("it has more than {MOST_ENTRIES} files")));
        }
        self.entries.push((name.into(), if about.is_file() { about.len() } else { 0 }));
        Ok(())
    }

    /// Of its files, before packing.
    pub fn bytes(&self) -> u64 {
        self.entries.iter().map(|(_, size)| size).sum()
    }

    pub fn largest(&self) -> Option<&(PathBuf, u64)> {
        self.entries.iter().max_by_key(|(_, size)| size)
    }

    /// An unchanged folder always makes the same archive.
    pub fn pack(&self, to: impl Write) -> io::Result<()> {
        let mut archive = tar::Builder::new(GzEncoder::new(to, Compression::fast()));
        for (name, _) in &self.entries {
            let path = self.folder.join(name);
            append(&mut archive, &path, name).map_err(at(&path))?;
        }
        archive.into_inner()?.finish()?.flush()
    }
}

fn can_be_packed(about: &Metadata) -> bool {
    about.is_file() || about.is_dir() || about.is_symlink()
}

/// Adds the path to an error's message.
fn at(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

fn append(to: &mut tar::Builder<impl Write>, path: &Path, name: &Path) -> io::Result<()> {
    let about = fs::symlink_metadata(path)?;
    let mut header = tar::Header::new_gnu();
    header.set_metadata_in_mode(&about, HeaderMode::Complete);
    // This machine's accounts mean nothing on another.
    header.set_uid(0);
    header.set_gid(0);
    Modified::of(&about).write(to, &mut header)?;
    if about.is_symlink() {
        return to.append_link(&mut header, name, fs::read_link(path)?);
    }
    if !about.is_file() {
        return to.append_data(&mut header, name, io::empty());
    }
    // A running job may be writing it, and the header has promised a length.
    let mut content = fs::File::open(path)?.take(about.len());
    to.append_data(&mut header, name, &mut content)?;
    match content.limit() {
        0 => Ok(()),
        _ => Err(io::Error::other("it shrank while it was read")),
    }
}
