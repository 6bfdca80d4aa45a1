//! A job's results: what it wrote to its output folder, or into its uploaded folder.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    HostName, ProjectName, UserName,
    api::tracker::DiskSpace,
    job::JobId,
    phrase::{bytes, counted, listed, quoted},
    resources::is_absent,
};

/// One node of a job, through all of its attempts. Each node has results and logs of its own, and a job on
/// one host has only node 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId {
    pub job: JobId,
    /// Its rank.
    #[serde(default, skip_serializing_if = "is_absent")]
    pub node: u32,
}

/// "job 7" for node 0, and otherwise "node 2 of job 7"
impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.node {
            0 => write!(f, "job {}", self.job),
            node => write!(f, "node {node} of job {}", self.job),
        }
    }
}

/// The size of a set of files.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    /// How many files and links it has.
    pub files: u64,
    pub bytes: u64,
    /// The paths of its few largest files.
    pub largest: Vec<String>,
    /// Names the files that are left out, since they cannot be read or are over a limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub missing: Option<String>,
}

/// "`model.pt`, `log.csv` and 12 more (3.5 GB)"
impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut names: Vec<_> = self.largest.iter().map(|name| quoted(name)).collect();
        match self.files.saturating_sub(names.len() as u64) {
            rest if names.is_empty() => names.push(counted(rest, "file")),
            0 => {}
            rest => names.push(format!("{rest} more")),
        }
        write!(f, "{} ({})", listed(names, "and"), bytes(self.bytes))
    }
}

/// The copies that there are of one job's results.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct JobResults {
    pub id: JobId,
    pub project: ProjectName,
    pub user: UserName,
    /// In the order of the nodes. For each node, the newest attempt's come first.
    pub copies: Vec<ResultCopy>,
}

impl JobResults {
    /// The copies of each node that has any.
    pub fn by_node(&self) -> impl Iterator<Item = &[ResultCopy]> {
        self.copies.chunk_by(|a, b| a.node == b.node)
    }

    /// The size of the newest copies of all nodes together.
    pub fn bytes(&self) -> u64 {
        self.by_node().map(|copies| copies[0].bytes).sum()
    }

    /// How many files those copies have. `None` while none of them has been counted.
    pub fn files(&self) -> Option<u64> {
        self.by_node().filter_map(|copies| copies[0].files).reduce(u64::saturating_add)
    }
}

/// One copy of the results of one of a job's nodes, as one attempt left them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ResultCopy {
    /// The rank of the node that wrote them.
    #[serde(default, skip_serializing_if = "is_absent")]
    pub node: u32,
    pub attempt: u32,
    /// The host that has it. Null means the broker's file store.
    pub host: Option<HostName>,
    /// Null while nobody has counted them, as after a lost attempt.
    pub files: Option<u64>,
    pub bytes: u64,
    /// False if files are missing from it, or if it was saved while its attempt still ran.
    pub whole: bool,
    /// Another copy has all that this one has, so it may be cleaned up automatically.
    pub spare: bool,
}

impl ResultCopy {
    /// The host's name, or "the file store".
    pub fn place(&self) -> String {
        self.host.as_ref().map_or("the file store".into(), HostName::to_string)
    }
}

/// What happened to some of a job's results.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ResultsNews {
    pub id: JobId,
    pub project: ProjectName,
    pub user: UserName,
    /// The size of the copies concerned.
    pub bytes: u64,
    pub message: String,
}

/// How close a disk is to being full.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Pressure {
    /// It has room.
    Low,
    /// Less than 15% of it is free, and less than 500 GB. Admins and the largest holders are warned.
    Filling,
    /// Less than 5% of it is free, and less than 100 GB. The largest holders' new jobs wait.
    NearlyFull,
}

impl Pressure {
    /// The margin below which a disk counts as full is not taken as free.
    pub fn of(space: DiskSpace) -> Self {
        let has_less_than = |percent: u64, gigabytes: u64| {
            space.room() < (space.size_bytes / 100 * percent).min(gigabytes << 30)
        };
        match (has_less_than(5, 100), has_less_than(15, 500)) {
            (true, _) => Self::NearlyFull,
            (_, true) => Self::Filling,
            _ => Self::Low,
        }
    }
}

/// A disk that holds results, and the users who take the most of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ResultsDisk {
    /// The host whose disk it is. Null means the disk under the broker's file store.
    pub host: Option<HostName>,
    pub space: DiskSpace,
    pub pressure: Pressure,
    /// Its largest holders. A member sees only those of their own project.
    pub holders: Vec<DiskHolder>,
}

/// A user whose files take a large part of a disk.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct DiskHolder {
    pub project: ProjectName,
    pub user: UserName,
    pub bytes: u64,
}

impl ResultsDisk {
    /// "gpu-1's disk is filling, with 20 GB of 500 GB free"
    pub fn describe_space(&self) -> String {
        let whose = self.host.as_ref().map_or("the file store".into(), HostName::to_string);
        let state = match self.pressure {
            Pressure::Low => "has room again",
            Pressure::Filling => "is filling",
            Pressure::NearlyFull => "is nearly full",
        };
        format!("{whose}'s disk {state}, with {}", self.space)
    }
}

impl fmt::Display for ResultsDisk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.describe_space())?;
        let share =
            |it: &DiskHolder| format!("{} of {} ({})", it.user, it.project, bytes(it.bytes));
        match self.holders.as_slice() {
            [] => Ok(()),
            holders => write!(
                f,
                "; the most results there are from {}",
                listed(holders.iter().map(share), "and")
            ),
        }
    }
}
