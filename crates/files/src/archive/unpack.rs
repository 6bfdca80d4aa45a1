//! Unpacks an archive that anyone may have made.
//!
//! Nothing is written outside the target folder. That folder's own mode is never changed, because it
//! is what keeps other users away from a job's files.

use std::{
    cell::Cell,
    collections::HashSet,
    fs::{self, Permissions},
    io::{self, Read},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Component, Path, PathBuf},
};

use accelbus_protocol::{
    limits::FILES_PER_SET,
    phrase::{bytes, quoted},
};
use flate2::read::GzDecoder;
use tar::EntryType;

use crate::{
    folder::{Existing, Scan},
    listing::{Kind, Modified},
};

/// For all that comes between two files' contents.
const HEADER_BYTES: u64 = 64 * 1024;

/// The most that an archive may unpack to.
#[derive(Clone, Copy)]
pub struct Limits {
    bytes: u64,
    entries: usize,
}

impl Limits {
    /// For an archive that an admin vouches for.
    pub const NONE: Self = Self { bytes: u64::MAX, entries: usize::MAX };

    pub fn of_bytes(bytes: u64) -> Self {
        Self { bytes, entries: FILES_PER_SET }
    }
}

/// Gives the number of files. `InvalidData` means that the archive is at fault.
pub fn unpack(
    archive: impl Read,
    into: &Path,
    limits: Limits,
    existing: Existing,
) -> io::Result<usize> {
    let bad = |message: String| io::Error::new(io::ErrorKind::InvalidData, message);
    let unreadable = |error: io::Error| bad(format!("it is no whole gzipped tar: {error}"));
    fs::create_dir_all(into)?;
    // The library reads a long name into memory, however long it claims to be.
    let allowed = Cell::new(HEADER_BYTES);
    let mut archive = tar::Archive::new(Rationed(GzDecoder::new(archive), &allowed));
    let (mut files, mut total) = (0, 0_u64);
    let mut new_folders = Vec::new();
    // They are noted first, since a later entry of the archive must still replace an earlier one.
    let kept: HashSet<_> = match existing {
        Existing::Keep => {
            let present = Scan::of(into);
            let files = present.entries().filter(|entry| entry.kind != Kind::Folder);
            files.map(|entry| into.join(&entry.path)).collect()
        }
        Existing::Replace | Existing::Mirror => HashSet::new(),
    };
    for (number, entry) in archive.entries().map_err(unreadable)?.enumerate() {
        let mut entry = entry.map_err(unreadable)?;
        let path = entry.path().map_err(unreadable)?.into_owned();
        let name = quoted(&path.to_string_lossy());
        if !path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(bad(format!("{name} would lie outside its folder")));
        }
        allowed.set(entry.size().saturating_add(HEADER_BYTES));
        total = total.saturating_add(entry.size());
        if total > limits.bytes || number > limits.entries {
            let most = bytes(limits.bytes);
            return Err(bad(format!("it unpacks to more than {most} or {} files", limits.entries)));
        }
        let modified = Modified::read(&mut entry);
        // Without a trailing slash, which would make the system follow a link.
        let target: PathBuf = into.join(&path).components().collect();
        let is_top = path.components().all(|part| part == Component::CurDir);
        let unpacked = match entry.header().entry_type() {
            _ if is_top || target.ancestors().any(|path| kept.contains(path)) => Ok(()),
            EntryType::Directory => make_folder(into, &path).and_then(|is_new| {
                if is_new {
                    set_folder_mode(&target, entry.header().mode()?)?;
                    new_folders.push((target, modified));
                }
                Ok(())
            }),
            // The library refuses to go through a link that leads out.
            EntryType::Regular | EntryType::Symlink | EntryType::Link => {
                files += 1;
                entry
                    .unpack_in(into)
                    .and_then(|_| modified.map_or(Ok(()), |time| time.set(&target)))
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
                io::ErrorKind::StorageFull
                | io::ErrorKind::QuotaExceeded
                | io::ErrorKind::OutOfMemory => io::Error::new(error.kind(), message),
                _ => bad(message),
            }
        })?;
    }
    // The checksum comes last.
    io::copy(&mut archive.into_inner().0.take(1 << 20), &mut io::sink()).map_err(unreadable)?;
    // Last, since filling a folder changes its time.
    for (folder, modified) in new_folders {
        if let Some(modified) = modified {
            modified.set(&folder)?;
        }
    }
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

/// Says whether the folder is new. Creating it fails if a link is in its place, or in a parent's.
fn make_folder(root: &Path, path: &Path) -> io::Result<bool> {
    let mut folder = root.to_owned();
    let mut is_new = false;
    for part in path.components().filter(|part| *part != Component::CurDir) {
        folder.push(part);
        is_new = !fs::symlink_metadata(&folder).is_ok_and(|about| about.is_dir());
        if is_new {
            fs::create_dir(&folder)?;
        }
    }
    Ok(is_new)
}

/// The owner keeps full access, so that the folder can be filled and removed again. An inherited
/// set-group-ID bit stays, since it is how a team shares the folder that it downloads into.
fn set_folder_mode(folder: &Path, mode: u32) -> io::Result<()> {
    let inherited = fs::symlink_metadata(folder)?.mode() & 0o2000;
    fs::set_permissions(folder, Permissions::from_mode(mode & 0o777 | 0o700 | inherited))
}
