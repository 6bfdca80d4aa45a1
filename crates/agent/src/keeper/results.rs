//! The folders that hold one node's results on its host, through all of its attempts there.
//!
//! Users may be able to write where these lie, so root follows no link there, and all that is inside them
//! is read and written under the account that owns them.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, Read, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, symlink},
    path::{Path, PathBuf},
};

use accelbus_files::{
    borrowed::Borrowed,
    folder::{Roots, Scan, remove_all},
    results::{self, Baseline},
};
use accelbus_protocol::results::Tally;
use rustix::fs::{Mode, OFlags};

use crate::system::account::Account;

/// The extensions of what lies beside a job's output folder, under the same name.
pub const WORK: &str = "work";
pub const BASELINE: &str = "baseline";
/// This file lists what the node has borrowed from node 0, for as long as any of that may be in its folders.
pub const BORROWED: &str = "borrowed";
/// This file says which hosts have used the folders, since several may share the disk.
pub const USERS: &str = "hosts";
/// What a job has put in the place of its output folder, while that is made anew.
const REPLACEMENT: &str = "replacement";
/// The two folders into which an earlier attempt's results are fetched.
pub const FETCHED: [&str; 2] = ["fetched-output", "fetched-work"];
/// All of those, apart from the fetched folders.
pub const COMPANIONS: [&str; 5] = [WORK, BASELINE, BORROWED, USERS, REPLACEMENT];

/// A job's output folder, and its working folder if it has an upload.
#[derive(Clone, Debug)]
pub struct ResultFolders {
    pub roots: Roots,
}

/// What came of pruning a job's folders.
pub struct Pruned {
    /// The size of the results, if there are any.
    pub results: Option<Tally>,
    /// The caches and environments that were deleted from the working folder.
    pub caches: Vec<PathBuf>,
}

impl ResultFolders {
    pub fn new(output: &Path, has_upload: bool) -> Self {
        let work = has_upload.then(|| output.with_extension(WORK));
        Self { roots: Roots { top: output.into(), work } }
    }

    /// The folders that exist for this output folder. `None` if there are none.
    pub fn find(output: &Path) -> Option<Self> {
        let owner = |path: &Path| {
            fs::symlink_metadata(path).ok().filter(|it| it.is_dir()).map(|it| it.uid())
        };
        let work_owner = owner(&output.with_extension(WORK));
        let uid = owner(output).or(work_owner)?;
        Some(Self::new(output, work_owner == Some(uid)))
    }

    pub fn beside(&self, extension: &str) -> PathBuf {
        self.roots.top.with_extension(extension)
    }

    /// Does `work` with the rights of the folders' owner.
    pub fn as_owner<T: Send>(&self, work: impl FnOnce() -> T + Send) -> io::Result<T> {
        let abouts = self.roots.folders().flat_map(fs::symlink_metadata);
        let about = abouts.min_by_key(|about| !about.is_dir()).ok_or(io::ErrorKind::NotFound)?;
        match rustix::process::geteuid().is_root() && about.uid() != 0 {
            true => Account::bare(about.uid(), about.gid()).act(work),
            false => Ok(work()),
        }
    }

    /// Makes the output folder anew if the job has deleted it or replaced it, as by a link. The
    /// replacement moves into it, under the name `output`.
    pub fn mend(&self) -> io::Result<()> {
        let (top, aside) = (&self.roots.top, self.beside(REPLACEMENT));
        let is_replaced = match fs::symlink_metadata(top) {
            Ok(about) if about.is_dir() => return Ok(()),
            found => found.is_ok(),
        };
        self.as_owner(|| {
            if is_replaced {
                fs::rename(top, &aside)?;
            }
            DirBuilder::new().mode(0o700).create(top)?;
            match fs::read_link(&aside) {
                Ok(target) => {
                    symlink(top.with_file_name("").join(target), top.join("output"))?;
                    fs::remove_file(&aside)
                }
                Err(_) if is_replaced => fs::rename(&aside, top.join("output")),
                Err(_) => Ok(()),
            }
        })?
    }

    /// Reads a file that the agent or a keeper has put beside the folders. One that another account has put
    /// there counts as absent, since it could have the job's results taken for something else.
    pub fn read_note(&self, extension: &str) -> io::Result<Option<Vec<u8>>> {
        let mut options = File::options();
        options.read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
        let mut file = match options.open(self.beside(extension)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => file?,
        };
        if file.metadata()?.uid() != rustix::process::geteuid().as_raw() {
            return Ok(None);
        }
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        Ok(Some(bytes))
    }

    pub fn write_note(&self, extension: &str, bytes: &[u8]) -> io::Result<()> {
        let path = self.beside(extension);
        let mut new = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
        new.write_all(bytes)?;
        // If a power cut left a baseline empty, no file of the working folder would count as a result.
        if !bytes.is_empty() {
            new.as_file().sync_data()?;
        }
        new.persist(path)?;
        Ok(())
    }

    /// Reads the baseline, which exists while an attempt runs or after its keeper was killed.
    pub fn read_baseline(&self) -> io::Result<Option<Baseline>> {
        Ok(self.read_note(BASELINE)?.as_deref().map(Baseline::from_bytes))
    }

    pub fn write_baseline(&self, baseline: &Baseline) -> io::Result<()> {
        self.write_note(BASELINE, &baseline.to_bytes())
    }

    fn read_borrowed(&self) -> io::Result<Option<Borrowed>> {
        Ok(self.read_note(BORROWED)?.as_deref().map(Borrowed::from_bytes))
    }

    pub fn has_borrowed(&self) -> bool {
        self.read_borrowed().is_ok_and(|record| record.is_some_and(|it| it != Borrowed::default()))
    }

    pub fn scan(&self) -> io::Result<Scan> {
        loop {
            let borrowed = self.read_borrowed()?;
            let scan = self.scan_without(borrowed.as_ref().unwrap_or(&Borrowed::default()))?;
            // The node's next attempt may have borrowed other files meanwhile.
            if self.read_borrowed()? == borrowed {
                return Ok(scan);
            }
        }
    }

    fn scan_without(&self, borrowed: &Borrowed) -> io::Result<Scan> {
        let baseline = self.read_baseline()?;
        self.as_owner(|| results::scan(&self.roots, baseline.as_ref(), borrowed))
    }

    /// Deletes the borrowed files that the node has not changed. If that fails, they stay on record.
    pub fn remove_borrowed(&self) -> io::Result<()> {
        let Some(borrowed) = self.read_borrowed()? else { return Ok(()) };
        self.as_owner(|| borrowed.remove_from(&self.roots))??;
        remove_all(&self.beside(BORROWED))
    }

    /// Deletes what a killed keeper has left of the upload, and keeps what is borrowed for the coming attempt.
    pub fn remove_old_upload(&self) -> io::Result<()> {
        if self.read_baseline()?.is_some() {
            self.prune_to(self.scan_without(&Borrowed::default())?)?;
        }
        Ok(())
    }

    /// Deletes all from the folders that is no result.
    pub fn prune(&self) -> io::Result<Pruned> {
        let scan = self.scan()?;
        // What cannot be deleted is still no result.
        let _ = self.remove_borrowed();
        self.prune_to(scan)
    }

    /// Deletes all from the working folder that the scan has not found.
    fn prune_to(&self, mut scan: Scan) -> io::Result<Pruned> {
        let caches = std::mem::take(&mut scan.caches);
        let mut listing = scan.into_listing()?;
        let suspects =
            listing.entries().iter().filter(|entry| entry.size() > 0 && entry.mode & 0o400 == 0);
        let suspects: Vec<_> = suspects.map(|entry| entry.path.clone()).collect();
        for path in suspects {
            if let Err(error) = self.as_owner(|| {
                rustix::fs::open(
                    self.roots.on_disk(&path),
                    OFlags::NONBLOCK | OFlags::NOFOLLOW | OFlags::CLOEXEC,
                    Mode::empty(),
                )
            })? {
                listing.missing.add(&path, io::Error::from(error));
            }
        }
        if self.roots.work.is_some() {
            // If this fails, the baseline stays and still tells the results from the rest.
            let pruned = self.as_owner(|| results::prune(&self.roots, &listing))?;
            let _ = pruned.and_then(|()| remove_all(&self.beside(BASELINE)));
        }
        let mut tally = listing.tally();
        // A folder that cannot be read may hold anything.
        tally.files = tally.files.max(listing.missing.0.len() as u64);
        Ok(Pruned { results: (tally.files > 0).then_some(tally), caches })
    }

    /// Deletes the folders and all that lies beside them.
    pub fn remove(output: &Path) -> io::Result<()> {
        for extension in COMPANIONS.into_iter().chain(FETCHED) {
            remove_all(&output.with_extension(extension))?;
        }
        remove_all(output)
    }
}
