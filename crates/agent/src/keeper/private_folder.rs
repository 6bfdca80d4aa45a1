//! A folder that only the job's account can enter, and that goes with the attempt.

use std::{fs, io, path::PathBuf};

use accelbus_files::folder::remove_all;

use super::{files::make_folder, wire::Launch};

/// Dropping it deletes the folder.
pub struct PrivateFolder(PathBuf);

impl PrivateFolder {
    pub fn make(path: PathBuf, launch: &Launch) -> io::Result<Self> {
        // A keeper that was killed may have left it.
        let _ = remove_all(&path);
        make_folder(&path, launch.account.as_ref())?;
        Ok(Self(path))
    }
}

impl Drop for PrivateFolder {
    fn drop(&mut self) {
        // Most are empty. What stays is removed with the job's other leftovers.
        let _ = fs::remove_dir(&self.0).or_else(|_| remove_all(&self.0));
    }
}
