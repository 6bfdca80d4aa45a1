//! Finds the jobs that are running for an agent's folder, whether or not that agent runs.

use std::{
    fs::{self, File, TryLockError},
    path::Path,
};

use super::KEEPERS;
use crate::keeper::wire::Status;

/// A job that a keeper is running, as the agent's folder shows it.
pub struct RunningJob {
    keeper_pid: i32,
}

impl RunningJob {
    pub fn all_in(agent_folder: &Path) -> Vec<Self> {
        let entries = fs::read_dir(agent_folder.join(KEEPERS)).into_iter().flatten().flatten();
        entries.filter_map(|entry| Self::of_record(&entry.path())).collect()
    }

    fn of_record(record: &Path) -> Option<Self> {
        let status = Status::read(record)?;
        // A keeper holds the lock on its record for as long as it lives.
        let is_alive =
            matches!(File::open(record).ok()?.try_lock_shared(), Err(TryLockError::WouldBlock));
        (is_alive && status.attempt?.ending.is_none()).then_some(Self { keeper_pid: status.pid })
    }

    /// The folder may be shared with other machines, and with containers that have names of their own.
    pub fn is_on_this_machine(&self) -> bool {
        let of_keeper = Path::new("/proc").join(self.keeper_pid.to_string());
        let names = |process: &Path| fs::read_link(process.join("ns/uts")).ok();
        let name = fs::read_to_string(of_keeper.join("comm")).unwrap_or_default();
        name.trim() == crate::keeper::PROCESS_NAME
            && names(&of_keeper) == names(Path::new("/proc/self"))
    }
}
