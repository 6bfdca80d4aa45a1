//! Lists what is in a folder. Whatever cannot be listed is noted as missing, and the rest is still listed.

use std::{
    cmp::Reverse,
    collections::HashMap,
    fs::{self, Metadata},
    io,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use accelbus_protocol::{
    limits::{FILES_PER_SET, SET_BYTES},
    phrase::bytes,
};

use super::{Roots, WORK_FOLDER};
use crate::{
    Hash, Listing,
    listing::{Cause, Entry, Kind, Missing, Modified},
};

/// What the file system records of a file's last change. While it stays the same, so does the file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub(super) inode: u64,
    modified: Modified,
    /// The time of the last change of any kind, which no program can set.
    changed: (i64, i64),
}

impl Stamp {
    pub fn of(about: &Metadata) -> Self {
        let changed = (about.ctime(), about.ctime_nsec());
        Self { inode: about.ino(), modified: Modified::of(about), changed }
    }

    /// A hash that stands for the file at `path` in this state.
    pub fn key(self, path: &Path) -> Hash {
        let Self { inode, modified, changed } = self;
        let mut hasher = blake3::Hasher::new();
        for number in [inode as i64, modified.0, modified.1.into(), changed.0, changed.1] {
            hasher.update(&number.to_le_bytes());
        }
        hasher.update(path.as_os_str().as_bytes()).finalize()
    }

    /// Whether any change after `now` is sure to give another stamp. A file system's clock moves in ticks,
    /// and on some a tick takes two seconds.
    pub fn is_settled(self, now: SystemTime) -> bool {
        let (seconds, nanoseconds) = self.changed;
        let tick = Duration::from_millis(if nanoseconds == 0 { 2000 } else { 50 });
        let changed = Duration::new(seconds.max(0) as u64, nanoseconds as u32);
        SystemTime::UNIX_EPOCH + changed + tick < now
    }
}

/// What a scan does with a path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Choice {
    List,
    /// Leaves it out, with all that it holds.
    Skip,
    /// Looks into a folder, and lists it only if something in it is listed.
    ListIfFilled,
}

/// The files that have been found in some folders.
pub struct Scan {
    pub(super) roots: Roots,
    pub(super) found: Vec<(Entry, Stamp)>,
    pub(super) missing: Missing,
    bytes: u64,
    pub(crate) most_entries: usize,
    /// The folders that were given up for having too many entries.
    left_out: Vec<PathBuf>,
    /// The caches and environments in a working folder that were passed over, by their paths there.
    pub caches: Vec<PathBuf>,
}

impl Default for Scan {
    fn default() -> Self {
        Self::empty(Roots::default())
    }
}

impl Scan {
    pub(crate) fn empty(roots: Roots) -> Self {
        Self {
            roots,
            found: Vec::new(),
            missing: Missing::default(),
            bytes: 0,
            most_entries: FILES_PER_SET,
            left_out: Vec::new(),
            caches: Vec::new(),
        }
    }

    /// Finds everything in the folder, except sockets, pipes and devices.
    pub fn of(folder: &Path) -> Self {
        let mut scan = Self::empty(Roots::single(folder));
        scan.add_content(folder, &mut |_, _| Choice::List);
        scan
    }

    /// The size of the files.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.found.iter().map(|(entry, _)| entry)
    }

    /// Adds what is in a folder on disk, as far as `choose` allows. It is given each path within the set.
    pub(crate) fn add_content(
        &mut self,
        folder: &Path,
        choose: &mut impl FnMut(&Path, &Metadata) -> Choice,
    ) {
        let name = self.roots.in_set(folder).unwrap_or_default();
        let children = fs::read_dir(folder).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        let children = match children {
            Ok(children) => children,
            Err(error) => return self.note_failure(&name, error),
        };
        let mut children: Vec<_> =
            children.into_iter().map(|it| (it.file_name(), it.metadata())).collect();
        // If there are too many, it is the smallest files that are left out.
        let size = |about: &io::Result<Metadata>| about.as_ref().map_or(0, Metadata::len);
        children.sort_by_key(|(_, about)| Reverse(size(about)));
        // Only the top can hold a name that the set spells differently.
        let is_top = name.as_os_str().is_empty();
        for (child, about) in children {
            if self.is_left_out(&name) {
                return;
            }
            let on_disk = folder.join(&child);
            let path = is_top.then(|| self.roots.in_set(&on_disk)).flatten();
            let path = path.unwrap_or_else(|| name.join(child));
            match about {
                Ok(about) => self.visit(&on_disk, path, &about, choose),
                Err(error) => self.note_failure(&path, error),
            }
        }
    }

    /// Adds one path, and what it holds, as far as `choose` allows.
    pub(crate) fn visit(
        &mut self,
        on_disk: &Path,
        path: PathBuf,
        about: &Metadata,
        choose: &mut impl FnMut(&Path, &Metadata) -> Choice,
    ) {
        let choice = choose(&path, about);
        if choice == Choice::Skip {
            return;
        }
        if self.found.len() == self.most_entries {
            self.leave_out_fullest_folder();
            if self.is_left_out(&path) {
                return;
            }
        }
        let before = (self.found.len(), self.missing.0.len());
        if let Err(error) = self.add(path.clone(), about) {
            return self.note_failure(&path, error);
        }
        if about.is_dir() {
            self.add_content(on_disk, choose);
            let is_unfilled = (self.found.len() - 1, self.missing.0.len()) == before;
            if choice == Choice::ListIfFilled && is_unfilled {
                self.found.pop();
            }
        }
    }

    fn is_left_out(&self, path: &Path) -> bool {
        self.left_out.iter().any(|folder| path.starts_with(folder))
    }

    /// Makes room in a scan that is full, so that an unpacked data set does not crowd out a checkpoint. It
    /// gives up the deepest folder that holds a tenth of all entries. If only a root does, the scan ends here.
    fn leave_out_fullest_folder(&mut self) {
        let mut counts = HashMap::<_, usize>::new();
        for folder in self.entries().flat_map(|entry| entry.path.ancestors().skip(1)) {
            *counts.entry(folder).or_default() += 1;
        }
        let is_root =
            |folder: &Path| folder.as_os_str().is_empty() || folder == Path::new(WORK_FOLDER);
        counts.retain(|folder, count| *count >= self.most_entries / 10 && !is_root(folder));
        let fullest =
            counts.into_iter().max_by_key(|(it, count)| (it.components().count(), *count, *it));
        let fullest = fullest.map(|(folder, _)| folder.to_owned());
        if let Some(fullest) = &fullest {
            self.found
                .retain(|(entry, _)| entry.path == *fullest || !entry.path.starts_with(fullest));
        }
        let fullest = fullest.unwrap_or_default();
        self.bytes = self.entries().map(Entry::size).sum();
        let cause = format!("it has too many files, as the limit is {} in all", self.most_entries);
        self.missing.add(&fullest, Cause::Failed(cause));
        self.left_out.push(fullest);
    }

    /// Adds one path. An error of the kind `FileTooLarge` means that the set has reached a limit.
    pub(crate) fn add(&mut self, path: PathBuf, about: &Metadata) -> io::Result<()> {
        let kind = if about.is_file() {
            Kind::File(about.len())
        } else if about.is_dir() {
            Kind::Folder
        } else if about.is_symlink() {
            let target = fs::read_link(self.roots.on_disk(&path))?;
            self.roots.inner_target(&path, &target).map_or(Kind::Link(target), Kind::InnerLink)
        } else {
            return Ok(());
        };
        let mut entry = Entry::new(path, kind, about);
        if self.roots.work.is_some() && entry.path == Path::new(WORK_FOLDER) {
            // Its own mode keeps the host's other users out, and is not the job's choice.
            entry.mode = 0o755;
        }
        let too_large = |fault| Err(io::Error::new(io::ErrorKind::FileTooLarge, fault));
        if self.found.len() == self.most_entries {
            return too_large(format!("it has more than {} files", self.most_entries));
        }
        if self.bytes.saturating_add(entry.size()) > SET_BYTES {
            return too_large(format!("it takes more than {}", bytes(SET_BYTES)));
        }
        self.bytes += entry.size();
        self.found.push((entry, Stamp::of(about)));
        Ok(())
    }

    /// What a running job deletes during the scan is simply not there.
    fn note_failure(&mut self, path: &Path, error: io::Error) {
        if error.kind() != io::ErrorKind::NotFound {
            self.missing.add(path, error);
        }
    }

    /// Gives the listing, and the stamp of each of its entries.
    pub(super) fn into_parts(mut self) -> io::Result<(Listing, Vec<Stamp>)> {
        self.found.sort_by(|(a, _), (b, _)| a.path.cmp(&b.path));
        // Two paths on disk have one name in the set only if a job uses both of the reserved names.
        let is_repeated = |pair: &&[(Entry, Stamp)]| pair[0].0.path == pair[1].0.path;
        if let Some(name) = self.found.windows(2).find(is_repeated).map(|it| it[0].0.path.clone()) {
            self.found.retain(|(entry, _)| !entry.path.starts_with(&name));
            self.missing.add(&name, Cause::Failed("its name is reserved".into()));
        }
        let (entries, stamps) = self.found.into_iter().unzip();
        let mut listing = Listing::new(entries)?;
        listing.missing = self.missing;
        Ok((listing, stamps))
    }

    pub fn into_listing(self) -> io::Result<Listing> {
        Ok(self.into_parts()?.0)
    }
}
