//! What a submit says about the process and the folder that it comes from, so that the job can get the
//! same conditions.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The umask of a job whose submit has none.
pub const DEFAULT_UMASK: u32 = 0o022;

/// A process's soft limits, in the units of `setrlimit`. -1 is unlimited.
pub type Ulimits = BTreeMap<Ulimit, i64>;

/// A resource limit of a process, named as in `setrlimit`.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Ulimit {
    As,
    Core,
    Cpu,
    Data,
    Fsize,
    Memlock,
    Nofile,
    Nproc,
    Stack,
}

/// The machine that a submit comes from. Its name alone proves nothing, since a laptop may have the
/// name of a host, and a folder with the path of a shared one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Origin {
    /// The kernel's boot id, on Linux.
    pub boot: Option<String>,
    /// The job's `cwd` as that machine sees it, if it has one.
    pub folder: Option<FolderIdentity>,
    /// A file of the submitter's that the command or the script names.
    pub named_file: Option<String>,
}

/// Tells a folder from a copy of it at the same path on another machine.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FolderIdentity {
    /// The boot id of the machine that looked at it, on Linux.
    pub boot: Option<String>,
    /// The number of its file system, which means something only within one boot.
    pub device: u64,
    /// Its file system is of a type that lies on a machine's own disk.
    pub is_local: bool,
    /// The folder itself, and then those above it on the same file system.
    pub levels: Vec<Inode>,
}

/// A network file system shows the same values to every machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Inode {
    pub number: u64,
    /// Its change time, which no copy can keep, in nanoseconds since 1970.
    pub changed_ns: i64,
}

impl FolderIdentity {
    /// Whether both are the same folder. They may have been taken days apart.
    pub fn matches(&self, other: &Self) -> bool {
        let number = |identity: &Self| identity.levels.first().map(|inode| inode.number);
        let can_be_one_file_system = if self.is_from_same_kernel(other) {
            self.device == other.device
        } else {
            !(self.is_local && other.is_local)
        };
        can_be_one_file_system && number(self) == number(other)
    }

    /// Like [`Self::matches`], for two that were taken at the same moment. It also rules out two disks
    /// that happen to use the same inode number. One equal level is enough, because a busy folder
    /// changes between the two looks.
    pub fn matches_simultaneous(&self, other: &Self) -> bool {
        let has_an_equal_level = self.levels.iter().any(|level| other.levels.contains(level));
        self.matches(other) && (self.is_from_same_kernel(other) || has_an_equal_level)
    }

    /// Whether one kernel saw both on its own disks.
    fn is_from_same_kernel(&self, other: &Self) -> bool {
        self.boot.is_some() && self.boot == other.boot && self.is_local && other.is_local
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn folder(boot: &str, is_local: bool, levels: [(u64, i64); 2]) -> FolderIdentity {
        let levels = levels.map(|(number, changed_ns)| Inode { number, changed_ns }).into();
        FolderIdentity { boot: Some(boot.into()), device: 1, is_local, levels }
    }

    #[test]
    fn a_folder_is_the_same_through_nfs_and_a_copy_or_a_cloned_disk_is_not() {
        let on_server = folder("server", true, [(7, 100), (2, 50)]);
        for (what, other, is_same) in [
            ("an NFS client", folder("client", false, [(7, 100), (2, 50)]), true),
            ("a client with an old cache", folder("client", false, [(7, 90), (2, 50)]), true),
            ("the server, a moment later", folder("server", true, [(7, 101), (2, 51)]), true),
            ("a copy", folder("laptop", false, [(9, 100), (2, 50)]), false),
            ("a cloned disk", folder("clone", true, [(7, 100), (2, 50)]), false),
            ("the same number by chance", folder("other", false, [(7, 33), (2, 22)]), false),
            (
                "another disk of the server",
                FolderIdentity { device: 2, ..on_server.clone() },
                false,
            ),
        ] {
            assert_eq!(on_server.matches_simultaneous(&other), is_same, "{what}");
        }
    }
}
