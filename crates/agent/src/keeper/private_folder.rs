//! A folder that only the job's account can enter, and that goes with the attempt.

use std::{
    fs, io, mem,
    path::{Path, PathBuf},
};

use accelbus_files::folder::remove_all;

use super::{files::make_folder, spare_folders::SpareFolders, wire::Launch};

/// Dropping it deletes the folder.
pub struct PrivateFolder(PathBuf);

impl PrivateFolder {
    pub fn make(path: PathBuf, launch: &Launch, spares: &mut SpareFolders) -> io::Result<Self> {
        // A keeper that was killed may have left it.
        let _ = remove_all(&path);
        spares.move_to(&path, launch);
        make_folder(&path, launch.account.as_ref())?;
        Ok(Self(path))
    }

    /// Takes charge of a folder that exists.
    pub fn adopt(path: PathBuf) -> Self {
        Self(path)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Renames the folder, and leaves its deletion to the caller. If that fails, the folder is deleted.
    pub fn hand_over_as(mut self, path: &Path) {
        if fs::rename(&self.0, path).is_ok() {
            drop(mem::take(&mut self.0));
            mem::forget(self);
        }
    }
}

impl Drop for PrivateFolder {
    fn drop(&mut self) {
        // Most are empty. What stays is removed with the job's other leftovers.
        let _ = fs::remove_dir(&self.0).or_else(|_| remove_all(&self.0));
    }
}
