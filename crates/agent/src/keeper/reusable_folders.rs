//! Passes the folders that a short job has left empty to the next job of its array.
//!
//! Making and removing a folder costs several times as much as renaming one, and for a very short job it is the larger
//! part of the keeper's work. A folder passes only within one array, and so never to another user.

use std::{fs, io, path::Path, time::Duration};

use accelbus_protocol::job::JobId;
use rustix::fs::{Dir, Mode, OFlags};

use super::{private_folder::PrivateFolder, wire::Launch};

/// How long a keeper without a job keeps the folders.
pub const REUSE_TIMEOUT: Duration = Duration::from_millis(100);
/// A longer job would gain nothing that could be measured.
const SHORT_JOB: Duration = Duration::from_millis(100);

/// Dropping it deletes the folders.
#[derive(Default)]
pub struct ReusableFolders {
    array: Option<JobId>,
    folders: Vec<PrivateFolder>,
}

impl ReusableFolders {
    pub fn is_empty(&self) -> bool {
        self.folders.is_empty()
    }

    pub fn clear(&mut self) {
        self.folders.clear();
    }

    /// Renames a kept folder to `path`, if it came from the same array. The caller creates `path` if it is still missing.
    pub fn move_to(&mut self, path: &Path, launch: &Launch) {
        if launch.folder_reuse.as_ref().map(|reuse| reuse.array) != self.array {
            self.clear();
        }
        if let Some(folder) = self.folders.pop() {
            folder.hand_over_as(path);
        }
    }

    /// Keeps an ended job's scratch and output folders if they are still empty and private. The output folder is
    /// renamed, so that it is not taken for results.
    pub fn take_from(
        &mut self,
        launch: &Launch,
        scratch: Option<PrivateFolder>,
        ran_for: Duration,
    ) {
        let Some(reuse) = launch.folder_reuse.as_ref().filter(|_| ran_for < SHORT_JOB) else {
            return;
        };
        self.array = Some(reuse.array);
        let is_unused = |path: &Path| is_private_and_empty(path, launch.uid()).unwrap_or(false);
        self.folders.extend(scratch.filter(|folder| is_unused(folder.path())));
        if is_unused(&launch.output) && fs::rename(&launch.output, &reuse.parked_at).is_ok() {
            self.folders.push(PrivateFolder::adopt(reuse.parked_at.clone()));
        }
    }
}

fn is_private_and_empty(path: &Path, uid: u32) -> io::Result<bool> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let mut folder = Dir::new(rustix::fs::open(path, flags, Mode::empty())?)?;
    let about = folder.stat()?;
    let is_empty =
        folder.all(|entry| entry.is_ok_and(|it| matches!(it.file_name().to_bytes(), b"." | b"..")));
    Ok(is_empty && about.st_uid == uid && about.st_mode & 0o7777 == 0o700)
}
