//! The folders that hold one job's results on its host, through all of its attempts there.
//!
//! Users may be able to write where these lie, so root follows no link there, and all that is inside them
//! is read and written under the account that owns them.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use accelbus_files::{
    folder::{Roots, Scan, remove_all},
    results::{self, Baseline},
};
use accelbus_protocol::results::Tally;

use crate::system::account::Account;

/// The extensions of what lies beside a job's output folder, under the same name.
pub const WORK: &str = "work";
pub const BASELINE: &str = "baseline";
/// This empty file says that several hosts see the folders.
pub const SHARED: &str = "shared";
/// The two folders into which an earlier attempt's results are fetched.
pub const FETCHED: [&str; 2] = ["fetched-output", "fetched-work"];

/// A job's output folder, and its working folder if it has an upload.
#[derive(Clone, Debug)]
pub struct ResultFolders {
    pub roots: Roots,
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
        let uid = owner(output)?;
        Some(Self::new(output, owner(&output.with_extension(WORK)) == Some(uid)))
    }

    pub fn beside(&self, extension: &str) -> PathBuf {
        self.roots.top.with_extension(extension)
    }

    /// Does `work` with the rights of the folders' owner.
    pub fn as_owner<T: Send>(&self, work: impl FnOnce() -> T + Send) -> io::Result<T> {
        let about = fs::symlink_metadata(&self.roots.top)?;
        match rustix::process::geteuid().is_root() && about.uid() != 0 {
            true => Account::bare(about.uid(), about.gid()).act(work),
            false => Ok(work()),
        }
    }

    /// There is one while an attempt runs, and after its keeper was killed.
    pub fn read_baseline(&self) -> io::Result<Option<Baseline>> {
        let mut options = File::options();
        options.read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
        let mut file = match options.open(self.beside(BASELINE)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => file?,
        };
        // One that another account has put there could have the job's results taken for uploaded files.
        if file.metadata()?.uid() != rustix::process::geteuid().as_raw() {
            return Ok(None);
        }
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        Ok(Some(Baseline::from_bytes(&bytes)))
    }

    pub fn write_baseline(&self, baseline: &Baseline) -> io::Result<()> {
        let (path, bytes) = (self.beside(BASELINE), baseline.to_bytes());
        let mut new = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
        new.write_all(&bytes)?;
        // If a power cut left it empty, no file of the working folder would count as a result.
        if !bytes.is_empty() {
            new.as_file().sync_data()?;
        }
        new.persist(path)?;
        Ok(())
    }

    pub fn scan(&self) -> io::Result<Scan> {
        let baseline = self.read_baseline()?;
        self.as_owner(|| results::scan(&self.roots, baseline.as_ref()))
    }

    /// Deletes all from the working folder that is no result. Gives the size of the results, if there are any.
    pub fn prune(&self) -> io::Result<Option<Tally>> {
        let listing = self.scan()?.into_listing()?;
        if self.roots.work.is_some() {
            // If this fails, the baseline stays and still tells the results from the rest.
            let pruned = self.as_owner(|| results::prune(&self.roots, &listing))?;
            let _ = pruned.and_then(|()| remove_all(&self.beside(BASELINE)));
        }
        let mut tally = listing.tally();
        // A folder that cannot be read may hold anything.
        tally.files = tally.files.max(listing.missing.0.len() as u64);
        Ok((tally.files > 0).then_some(tally))
    }

    /// Deletes the folders and all that lies beside them.
    pub fn remove(output: &Path) -> io::Result<()> {
        for extension in [WORK, BASELINE, SHARED].into_iter().chain(FETCHED) {
            remove_all(&output.with_extension(extension))?;
        }
        remove_all(output)
    }
}
