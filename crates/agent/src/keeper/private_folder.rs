//! A folder that only the job's account can enter, and that goes with the attempt.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use accelbus_files::folder::remove_all;

use super::{files::make_folder, reusable_folders::ReusableFolders, wire::Launch};

/// Dropping it deletes the folder.
pub struct PrivateFolder {
    path: PathBuf,
    is_handed_over: bool,
}

impl PrivateFolder {
    pub fn make(
        path: PathBuf,
        launch: &Launch,
        reusable: &mut ReusableFolders,
    ) -> io::Result<Self> {
        // A keeper that was killed may have left it.
        let _ = remove_all(&path);
        reusable.move_to(&path, launch);
        make_folder(&path, launch.account.as_ref())?;
        Ok(Self::adopt(path))
    }

    /// Takes charge of a folder that exists.
    pub fn adopt(path: PathBuf) -> Self {
        Self { path, is_handed_over: false }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Renames the folder, and leaves its deletion to the caller. If that fails, the folder is deleted.
    pub fn hand_over_as(mut self, path: &Path) {
        self.is_handed_over = fs::rename(&self.path, path).is_ok();
    }
}

impl Drop for PrivateFolder {
    fn drop(&mut self) {
        if self.is_handed_over {
            return;
        }
        // Most are empty. What stays is removed with the job's other leftovers.
        let _ = fs::remove_dir(&self.path).or_else(|_| remove_all(&self.path));
    }
}
