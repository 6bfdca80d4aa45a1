//! Writes a set of files into folders on this machine.
//!
//! Nothing is written outside them. A listing has no path that leads out, a folder is entered only once it
//! has been seen to be no link, and links are made last. The folders' own modes are never changed, since
//! those keep other users out.
//!
//! A large file grows under a hidden name, and takes its own only when it is whole. A later transfer takes
//! the blocks that it can from such a part, or from an older version of the file, and checks each by its hash.

use std::{
    collections::{HashMap, HashSet},
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::{
        ffi::OsStrExt,
        fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt, symlink},
    },
    path::{Path, PathBuf},
};

use accelbus_protocol::{Error, ErrorCode, phrase::bytes};
use rustix::fs::{Mode, OFlags};

use super::{Roots, Wanted, remove_unlisted};
use crate::{
    Hash, Listing,
    listing::{Entry, Kind, Missing, Piece, quote},
    transfer::{Content, Need, Sink},
};

const PART_PREFIX: &str = ".accelbus-part-";

/// What becomes of the files that are in the folders already.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Existing {
    /// Those that the set has too are replaced, and the others stay.
    Replace,
    /// Those that the set has too are replaced, and the others are deleted.
    Mirror,
    /// All stay, and the set only fills the gaps between them.
    Keep,
}

/// A [`Sink`] that writes to this machine's disks. The folders of its `roots` must exist.
pub struct FolderSink {
    roots: Roots,
    existing: Existing,
    pub wanted: Wanted,
    /// The folders as they will be known to whoever follows the links, if that differs from `roots`.
    pub seen_as: Option<Roots>,
    /// An earlier version of the set, on the same disk. What is unchanged is taken from there, and not sent.
    pub earlier: Option<Roots>,
    /// The wanted files that were not written. It is complete once the transfer has finished.
    pub missing: Missing,
    /// How many of the wanted files and links are in place.
    pub files: u64,
    /// For each file that is still to be written, by its index, how many of its bytes are lacking.
    lacking: HashMap<usize, u64>,
    /// For each of those, the offsets and lengths of the pieces that its older version has too.
    unchanged: HashMap<usize, Vec<(u64, usize)>>,
    links: Vec<usize>,
    new_folders: Vec<usize>,
    /// The folders that were there already, and so may hold parts from earlier transfers.
    old_folders: Vec<PathBuf>,
}

impl FolderSink {
    pub fn new(roots: Roots, existing: Existing) -> Self {
        Self {
            old_folders: roots.folders().cloned().collect(),
            roots,
            existing,
            wanted: Wanted::default(),
            seen_as: None,
            earlier: None,
            missing: Missing::default(),
            files: 0,
            lacking: HashMap::new(),
            unchanged: HashMap::new(),
            links: Vec::new(),
            new_folders: Vec::new(),
        }
    }

    /// Leaves alone what lies directly in the folders, since that belongs to another set.
    pub fn share_top(&mut self) {
        self.old_folders.clear();
    }

    /// Notes a failure with one file. Only a full disk ends the transfer.
    fn note(&mut self, path: &Path, result: io::Result<()>) -> Result<(), Error> {
        match result {
            Err(error) if is_disk_full(&error) => Err(Error::new(
                ErrorCode::TooLarge,
                format!("cannot write {}: {error}", quote(path)),
            )),
            Err(error) => {
                self.missing.add(path, error);
                Ok(())
            }
            Ok(()) => Ok(()),
        }
    }

    /// Makes sure that the entry is a folder, and says whether it may be entered.
    fn make_folder(&mut self, index: usize, entry: &Entry) -> io::Result<bool> {
        let path = self.roots.on_disk(&entry.path);
        match fs::symlink_metadata(&path) {
            Ok(about) if about.is_dir() => {
                self.old_folders.push(path);
                return Ok(true);
            }
            Ok(_) if self.existing == Existing::Keep => return Ok(false),
            Ok(_) => fs::remove_file(&path)?,
            Err(_) => {}
        }
        fs::create_dir(&path)?;
        self.new_folders.push(index);
        // The owner keeps full access, so that the folder can be filled and removed again. An inherited
        // set-group-ID bit stays, since it is how a team shares the folder that it downloads into.
        let inherited = fs::symlink_metadata(&path)?.mode() & 0o2000;
        fs::set_permissions(&path, Permissions::from_mode(entry.mode & 0o777 | 0o700 | inherited))?;
        Ok(true)
    }

    fn is_kept(&self, entry: &Entry) -> bool {
        self.existing == Existing::Keep
            && fs::symlink_metadata(self.roots.on_disk(&entry.path)).is_ok()
    }

    /// Opens the version of a file that is here already: in its own place, or else among the earlier files.
    fn older_version(&self, entry: &Entry) -> Option<(PathBuf, File)> {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let open = |roots: &Roots| {
            let path = roots.on_disk(&entry.path);
            fs::symlink_metadata(&path).ok().filter(fs::Metadata::is_file)?;
            let file = rustix::fs::open(&path, flags, Mode::empty()).ok()?;
            Some((path, file.into()))
        };
        open(&self.roots).or_else(|| open(self.earlier.as_ref()?))
    }

    /// Whether older versions of the block's files hold the very bytes that have this hash.
    fn is_unchanged(&self, listing: &Listing, block: usize, hash: Hash) -> bool {
        let mut hasher = blake3::Hasher::new();
        let mut add = |piece: Piece| {
            let mut bytes = vec![0; piece.length];
            self.older_version(piece.file)?.1.read_exact_at(&mut bytes, piece.offset).ok()?;
            hasher.update(&bytes);
            Some(())
        };
        listing.pieces(block).all(|piece| add(piece).is_some()) && hasher.finalize() == hash
    }

    fn is_in_part(&self, piece: Piece, hash: Hash) -> bool {
        let mut bytes = vec![0; piece.length];
        let read = self
            .open_part(piece.file)
            .and_then(|part| part.read_exact_at(&mut bytes, piece.offset));
        read.is_ok() && blake3::hash(&bytes) == hash
    }

    /// The hidden name under which the entry is written.
    fn part(&self, entry: &Entry) -> PathBuf {
        let hash = blake3::hash(entry.path.as_os_str().as_bytes()).to_hex();
        self.roots.on_disk(&entry.path).with_file_name(format!("{PART_PREFIX}{hash:.16}"))
    }

    fn open_part(&self, entry: &Entry) -> io::Result<File> {
        let mut options = File::options();
        options.read(true).write(true).create(true).mode(0o600);
        options.custom_flags(OFlags::NOFOLLOW.bits() as i32).open(self.part(entry))
    }

    /// Takes a piece of a file. `bytes` is `None` if the file's part or its older version has the piece.
    fn take(&mut self, piece: Piece, bytes: Option<&[u8]>) -> io::Result<()> {
        let Some(lacking) = self.lacking.remove(&piece.index) else { return Ok(()) };
        let (entry, path) = (piece.file, self.roots.on_disk(&piece.file.path));
        // A small file that replaces nothing is written in one go, which halves the time for many of them.
        if let Some(bytes) = bytes.filter(|bytes| bytes.len() as u64 == entry.size())
            && let Ok(mut file) =
                File::options().write(true).create_new(true).mode(0o600).open(&path)
        {
            let written = file.write_all(bytes).and_then(|()| seal(&file, entry));
            written.inspect_err(|_| _ = fs::remove_file(&path))?;
            self.files += 1;
            return Ok(());
        }
        if let Some(bytes) = bytes {
            self.open_part(entry)?.write_all_at(bytes, piece.offset)?;
        }
        if lacking > piece.length as u64 {
            self.lacking.insert(piece.index, lacking - piece.length as u64);
            return Ok(());
        }
        let unchanged = self.unchanged.remove(&piece.index).unwrap_or_default();
        self.complete(entry, &unchanged)?;
        self.files += 1;
        Ok(())
    }

    /// Gives a file its name, once each of its pieces is in its part or among the `unchanged` ones.
    fn complete(&self, entry: &Entry, unchanged: &[(u64, usize)]) -> io::Result<()> {
        let path = self.roots.on_disk(&entry.path);
        if !unchanged.is_empty() {
            let (older_path, older) = self.older_version(entry).ok_or(io::ErrorKind::NotFound)?;
            let is_all =
                unchanged.iter().map(|(_, length)| *length as u64).sum::<u64>() == entry.size();
            let is_identical = is_all
                && Entry::new(
                    entry.path.clone(),
                    Kind::File(older.metadata()?.len()),
                    &older.metadata()?,
                ) == *entry;
            if is_identical && (older_path == path || fs::hard_link(older_path, &path).is_ok()) {
                return Ok(());
            }
            let part = self.open_part(entry)?;
            for (offset, length) in unchanged.iter().copied() {
                let mut bytes = vec![0; length];
                older.read_exact_at(&mut bytes, offset)?;
                part.write_all_at(&bytes, offset)?;
            }
        }
        let part = self.open_part(entry)?;
        part.set_len(entry.size())?;
        seal(&part, entry)?;
        fs::rename(self.part(entry), path)
    }

    /// The block's only piece, if the part of its file is long enough to hold it.
    fn piece_in_part<'a>(&self, listing: &'a Listing, block: usize) -> Option<Piece<'a>> {
        let piece = listing.pieces(block).next().filter(|it| it.length as u64 != it.file.size())?;
        let length = fs::symlink_metadata(self.part(piece.file)).ok()?.len();
        (length >= piece.offset + piece.length as u64).then_some(piece)
    }

    fn make_link(&mut self, entry: &Entry) -> io::Result<()> {
        let target = match &entry.kind {
            Kind::InnerLink(inner) => {
                self.seen_as.as_ref().unwrap_or(&self.roots).target_for(&entry.path, inner)
            }
            Kind::Link(target) => target.clone(),
            Kind::Folder | Kind::File(_) => return Ok(()),
        };
        let part = self.part(entry);
        let _ = fs::remove_file(&part);
        symlink(target, &part)?;
        entry.modified.set(&part)?;
        fs::rename(part, self.roots.on_disk(&entry.path))?;
        self.files += 1;
        Ok(())
    }

    /// Refuses at once what cannot fit, which is better than to fill the disk first.
    fn check_room(&self, needed: u64) -> Result<(), Error> {
        match crate::disk_space(&self.roots.top).map(|space| space.free_bytes) {
            Some(free) if free < needed => Err(Error::new(
                ErrorCode::TooLarge,
                format!("the files need {}, and the disk has {} free", bytes(needed), bytes(free)),
            )),
            _ => Ok(()),
        }
    }
}

impl Sink for FolderSink {
    fn begin(&mut self, listing: &Listing) -> Result<Vec<Need>, Error> {
        if self.existing == Existing::Mirror {
            for folder in self.roots.folders() {
                remove_unlisted(&self.roots, folder, listing, &is_part).map_err(Error::internal)?;
            }
        }
        let covered = listing.entries().iter().filter(|entry| self.wanted.covers(&entry.path));
        let mut on_the_way = HashSet::new();
        for entry in covered {
            for folder in entry.path.ancestors() {
                if !on_the_way.insert(folder) {
                    break;
                }
            }
        }
        let mut closed: Option<&Path> = None;
        for (index, entry) in listing.entries().iter().enumerate() {
            let is_shut_out = closed.is_some_and(|folder| entry.path.starts_with(folder));
            if is_shut_out || !on_the_way.contains(&*entry.path) {
                continue;
            }
            match entry.kind {
                Kind::Folder => {
                    let may_enter = self.make_folder(index, entry);
                    if !matches!(may_enter, Ok(true)) {
                        closed = Some(&entry.path);
                    }
                    self.note(&entry.path, may_enter.map(drop))?;
                }
                _ if self.is_kept(entry) => self.files += 1,
                Kind::File(size) => _ = self.lacking.insert(index, size),
                Kind::Link(_) | Kind::InnerLink(_) => self.links.push(index),
            }
        }

        let need = |block| {
            if !listing.pieces(block).any(|piece| self.lacking.contains_key(&piece.index)) {
                Need::No
            } else if self.piece_in_part(listing, block).is_some()
                || listing.pieces(block).all(|piece| self.older_version(piece.file).is_some())
            {
                Need::Maybe
            } else {
                Need::Yes
            }
        };
        let needs: Vec<_> = (0..listing.block_count()).map(need).collect();
        let lacking = (0..needs.len()).filter(|block| needs[*block] == Need::Yes);
        self.check_room(lacking.map(|block| listing.block_length(block) as u64).sum())?;
        Ok(needs)
    }

    fn has(&mut self, listing: &Listing, offer: &[(usize, Hash)]) -> Result<Vec<bool>, Error> {
        let mut has = Vec::new();
        for (block, hash) in offer.iter().copied() {
            let is_in_part =
                self.piece_in_part(listing, block).is_some_and(|it| self.is_in_part(it, hash));
            let is_here = is_in_part || self.is_unchanged(listing, block, hash);
            has.push(is_here);
            for piece in listing.pieces(block).filter(|_| is_here) {
                if !is_in_part {
                    self.unchanged
                        .entry(piece.index)
                        .or_default()
                        .push((piece.offset, piece.length));
                }
                let taken = self.take(piece, None);
                self.note(&piece.file.path, taken)?;
            }
        }
        Ok(has)
    }

    fn write(&mut self, listing: &Listing, block: usize, content: Content) -> Result<(), Error> {
        let mut rest = content.bytes.as_slice();
        for piece in listing.pieces(block) {
            let bytes;
            (bytes, rest) = rest.split_at(piece.length);
            if !listing.missing.contains(&piece.file.path) {
                let taken = self.take(piece, Some(bytes));
                self.note(&piece.file.path, taken)?;
            }
        }
        Ok(())
    }

    fn finish(&mut self, listing: &Listing) -> Result<(), Error> {
        let entries = listing.entries();
        for (path, cause) in &self.wanted.missing_in(listing).0 {
            let is_lacking = match entries.binary_search_by(|entry| entry.path.cmp(path)) {
                Ok(index) if entries[index].kind != Kind::Folder => {
                    self.lacking.contains_key(&index)
                }
                _ => true,
            };
            if is_lacking {
                self.missing.add(path, cause.clone());
            }
        }
        for entry in self.missing.0.keys().filter_map(|path| listing.find(path)) {
            if entry.kind != Kind::Folder {
                let _ = fs::remove_file(self.part(entry));
            }
        }
        let children = self.old_folders.iter().flat_map(fs::read_dir).flatten().flatten();
        for stale in children.map(|child| child.path()).filter(|path| is_part(path)) {
            if self.roots.in_set(&stale).is_some_and(|path| listing.find(&path).is_none()) {
                let _ = fs::remove_file(stale);
            }
        }
        for index in std::mem::take(&mut self.links) {
            let made = self.make_link(&entries[index]);
            self.note(&entries[index].path, made)?;
        }
        // Filling a folder changes its time, so that is set last.
        for folder in self.new_folders.iter().map(|index| &entries[*index]) {
            let _ = folder.modified.set(&self.roots.on_disk(&folder.path));
        }
        Ok(())
    }
}

fn is_part(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_bytes().starts_with(PART_PREFIX.as_bytes()))
}

fn is_disk_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

/// Gives a whole file its mode and its time. Some file systems, such as a memory stick's, have no modes.
fn seal(file: &File, entry: &Entry) -> io::Result<()> {
    let _ = file.set_permissions(Permissions::from_mode(entry.mode & 0o777));
    Ok(rustix::fs::futimens(file, &entry.modified.timestamps())?)
}
