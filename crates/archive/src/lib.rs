//! Uploads and outputs as they travel: a folder as a gzipped tar.
//!
//! Links are packed as links and never followed, and nothing is unpacked outside its folder.

#[cfg(test)]
mod tests;

use std::{
    cell::Cell,
    fs,
    io::{self, Read, Write},
    path::{Component, Path, PathBuf},
};

use accelbus_protocol::phrase::{bytes, quoted};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use ignore::WalkBuilder;
use tar::{EntryType, HeaderMode};

/// For all that comes between two files' contents.
const HEADER_BYTES: u64 = 64 * 1024;
const MOST_ENTRIES: usize = 1_000_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Without `.git` and what Git ignores, and without times, so that the same files always make the
    /// same archive.
    Upload,
    /// Everything, as it is.
    Output,
}

/// What is in a folder, ready to be packed.
pub struct Listing {
    folder: PathBuf,
    kind: Kind,
    /// With the size of each.
    entries: Vec<(PathBuf, u64)>,
}

impl Listing {
    /// Sockets, pipes and devices are left out, and so is `except`.
    pub fn of(folder: &Path, kind: Kind, except: Option<PathBuf>) -> io::Result<Self> {
        let is_upload = kind == Kind::Upload;
        let mut walk = WalkBuilder::new(folder);
        walk.standard_filters(is_upload).hidden(false).ignore(false).require_git(false);
        walk.sort_by_file_name(Ord::cmp);
        walk.filter_entry(move |entry| {
            !(is_upload && entry.file_name() == ".git") && Some(entry.path()) != except.as_deref()
        });
        let mut entries = Vec::new();
        for entry in walk.build() {
            let entry = entry.map_err(io::Error::other)?;
            let about = entry.metadata().map_err(io::Error::other)?;
            if entry.depth() > 0 && (about.is_file() || about.is_dir() || about.is_symlink()) {
                let name = entry.path().strip_prefix(folder).map_err(io::Error::other)?;
                entries.push((name.into(), if about.is_file() { about.len() } else { 0 }));
            }
            if entries.len() > MOST_ENTRIES {
                return Err(io::Error::other(format!("it has more than {MOST_ENTRIES} files")));
            }
        }
        Ok(Self { folder: folder.into(), kind, entries })
    }

    /// Of its files, before packing.
    pub fn bytes(&self) -> u64 {
        self.entries.iter().map(|(_, size)| size).sum()
    }

    pub fn largest(&self) -> Option<&(PathBuf, u64)> {
        self.entries.iter().max_by_key(|(_, size)| size)
    }

    pub fn pack(&self, to: impl Write) -> io::Result<()> {
        let mut archive = tar::Builder::new(GzEncoder::new(to, Compression::fast()));
        for (name, _) in &self.entries {
            let path = self.folder.join(name);
            self.append(&mut archive, &path, name).map_err(|error| {
                io::Error::new(error.kind(), format!("{}: {error}", path.display()))
            })?;
        }
        archive.into_inner()?.finish()?.flush()
    }

    fn append(
        &self,
        to: &mut tar::Builder<impl Write>,
        path: &Path,
        name: &Path,
    ) -> io::Result<()> {
        let about = fs::symlink_metadata(path)?;
        let mode = match self.kind {
            Kind::Upload => HeaderMode::Deterministic,
            Kind::Output => HeaderMode::Complete,
        };
        let mut header = tar::Header::new_gnu();
        header.set_metadata_in_mode(&about, mode);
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
}

/// Gives the number of files. `InvalidData` means that the archive is at fault.
pub fn unpack(archive: impl Read, into: &Path, most_bytes: u64) -> io::Result<usize> {
    let bad = |message: String| io::Error::new(io::ErrorKind::InvalidData, message);
    let unreadable = |error: io::Error| bad(format!("it is no whole gzipped tar: {error}"));
    fs::create_dir_all(into)?;
    // The library reads a long name into memory, however long it claims to be.
    let allowed = Cell::new(HEADER_BYTES);
    let mut archive = tar::Archive::new(Rationed(GzDecoder::new(archive), &allowed));
    let (mut files, mut total) = (0, 0_u64);
    for (number, entry) in archive.entries().map_err(unreadable)?.enumerate() {
        let mut entry = entry.map_err(unreadable)?;
        let path = entry.path().map_err(unreadable)?.into_owned();
        let name = quoted(&path.to_string_lossy());
        if !path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(bad(format!("{name} would lie outside its folder")));
        }
        allowed.set(entry.size().saturating_add(HEADER_BYTES));
        total = total.saturating_add(entry.size());
        if total > most_bytes || number > MOST_ENTRIES {
            let most = bytes(most_bytes);
            return Err(bad(format!("it unpacks to more than {most} or {MOST_ENTRIES} files")));
        }
        let unpacked = match entry.header().entry_type() {
            // With the mode that new folders get, so that each can be filled and removed again.
            EntryType::Directory => make_folder(into, &path),
            // The library refuses to go through a link that leads out.
            EntryType::Regular | EntryType::Symlink | EntryType::Link => {
                files += 1;
                entry.unpack_in(into).map(drop)
            }
            EntryType::XGlobalHeader => Ok(()),
            _ => return Err(bad(format!("{name} is neither a file, a folder nor a link"))),
        };
        unpacked.map_err(|error| {
            let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| {
                error.source()
            });
            let message = format!("{name}: {}", causes.last().unwrap_or(&error));
            match error.kind() {
                io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                    io::Error::new(error.kind(), message)
                }
                _ => bad(message),
            }
        })?;
    }
    // The checksum comes last.
    io::copy(&mut archive.into_inner().0.take(1 << 20), &mut io::sink()).map_err(unreadable)?;
    Ok(files)
}

struct Rationed<'a, R>(R, &'a Cell<u64>);

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        let left = self.1.get().checked_sub(count as u64);
        self.1.set(left.ok_or_else(|| io::Error::other("a name in it is too long"))?);
        Ok(count)
    }
}

fn make_folder(root: &Path, path: &Path) -> io::Result<()> {
    let mut folder = root.to_owned();
    for part in path.components().filter(|part| *part != Component::CurDir) {
        folder.push(part);
        if !fs::symlink_metadata(&folder).is_ok_and(|about| about.is_dir()) {
            fs::create_dir(&folder)?;
        }
    }
    Ok(())
}
