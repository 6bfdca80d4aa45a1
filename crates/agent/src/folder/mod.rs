//! The agent's own folder, and its layout.

pub(crate) mod cleaning;
mod deployment;
pub(crate) mod disk;
pub(crate) mod overflow;
pub(crate) mod parking;
pub(crate) mod places;
pub(crate) mod running;

use std::{
    fmt,
    fs::{self, DirBuilder, File, TryLockError},
    io,
    os::{
        fd::AsRawFd,
        unix::fs::{DirBuilderExt, MetadataExt},
    },
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use accelbus_protocol::{
    Caller,
    api::agent::{Claimant, PROTOCOL},
    digest::Digest,
    job::{AttemptId, JobId, Stream},
    results::NodeId,
};
use deployment::{DeploymentState, OutputFolders};
use uuid::Uuid;

use crate::{
    attempts::journal,
    error::Error,
    logs::{Bookmark, Log, OrderFile},
};

const JOURNAL: &str = "journal";
pub(crate) const KEEPERS: &str = "keepers";
const LOGS: &str = "logs";
const BOOKMARKS: &str = "bookmarks";
const UPLOADS: &str = "uploads";
const MARKS: &str = "left-outputs";
/// No host's name begins with an underscore, so these can lie beside the hosts' own folders.
const OWN_OUTPUTS: &str = "_outputs";
const OUTPUTS_FOR_OTHERS: &str = "_all";

/// The name of one node's output folder: `7` for node 0 of job 7, and `7-node-2` for its node 2. The names differ
/// since the nodes' hosts may share a disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeFolder {
    pub job: JobId,
    pub rank: u32,
}

impl NodeFolder {
    /// The node whose output folder has this name.
    fn parse(name: &str) -> Option<Self> {
        let (job, rank) = name.split_once("-node-").unwrap_or((name, "0"));
        let node = Self { job: job_of_file(job)?, rank: rank.parse().ok()? };
        node.names().any(|own| own == name).then_some(node)
    }

    /// The name that node 0's output folder has while it is [parked](parking).
    pub(crate) fn parked_name(job: JobId) -> String {
        format!("{job}-node-0")
    }

    /// The names that its output folder can have.
    pub(crate) fn names(self) -> impl Iterator<Item = String> {
        let parked = (self.rank == 0).then(|| Self::parked_name(self.job));
        std::iter::once(self.to_string()).chain(parked)
    }
}

impl From<NodeId> for NodeFolder {
    fn from(NodeId { job, node }: NodeId) -> Self {
        Self { job, rank: node }
    }
}

impl fmt::Display for NodeFolder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.rank {
            0 => write!(f, "{}", self.job),
            rank => write!(f, "{}-node-{rank}", self.job),
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum AttemptFile {
    Socket,
    Script,
    /// The copy of its upload, as release 0.1.0 made one for each attempt.
    Work,
    /// The folder for the job's temporary files.
    Scratch,
    /// The folder with a Slurm script's commands.
    Slurm,
    /// The folder with the files that launchers need on a job's node.
    Launchers,
    /// Its output folder, if it has left that empty and the next job of its array is to get it.
    Reusable,
}

impl AttemptFile {
    pub const ALL: [Self; 7] = [
        Self::Socket,
        Self::Script,
        Self::Work,
        Self::Scratch,
        Self::Slurm,
        Self::Launchers,
        Self::Reusable,
    ];

    pub fn extension(self) -> &'static str {
        match self {
            Self::Socket => "sock",
            Self::Script => "script",
            Self::Work => "work",
            Self::Scratch => "scratch",
            Self::Slurm => "slurm",
            Self::Launchers => "launchers",
            Self::Reusable => "reusable",
        }
    }

    /// Its name, which lies beside the job's output folder so that the job's account can reach it.
    pub fn name(self, id: AttemptId, rank: u32) -> String {
        format!("{}.{}.{}", NodeFolder { job: id.job, rank }, id.attempt, self.extension())
    }
}

/// Locked for as long as any copy of this lives.
#[derive(Clone)]
pub struct Folder(Arc<Locked>);

struct Locked {
    path: PathBuf,
    outputs: OutputFolders,
    /// Where release 0.1.0 put them by default. What is there stays there.
    earlier_outputs: OutputFolders,
    /// Whether an agent had run in the folder before this one.
    was_used: bool,
    deployment: Mutex<DeploymentState>,
    directory: File,
    inode: u64,
    boot: String,
}

impl Folder {
    /// Output folders go into `outputs` if that is given. Otherwise they go beside this folder or, for
    /// the jobs of other accounts, under `public`.
    ///
    /// Neither default has the host's name in it, so a job that moves finds its results at the same path.
    /// Checkpoints hold such paths: Lightning, for one, starts a second `last.ckpt` if they have changed.
    pub fn open(path: &Path, outputs: Option<&Path>, public: &Path) -> Result<Self, Error> {
        // Before anything is made in the folder of a later release.
        journal::read(&path.join(JOURNAL))
            .map_err(|error| Error::File(path.join(JOURNAL), error))?;
        let open = || -> io::Result<Locked> {
            for part in [KEEPERS, LOGS, BOOKMARKS, UPLOADS, MARKS] {
                DirBuilder::new().recursive(true).mode(0o700).create(path.join(part))?;
            }
            let directory = File::open(path)?;
            let boot = procfs::sys::kernel::random::boot_id().map_err(io::Error::other)?;
            // It is written into JSON, and into jobs' environments.
            let path = fs::canonicalize(path)?;
            let named = outputs.map(std::path::absolute).transpose()?;
            let own = named.clone().unwrap_or_else(|| path.with_file_name(OWN_OUTPUTS));
            let for_others = named.unwrap_or_else(|| public.join(OUTPUTS_FOR_OTHERS));
            let earlier = OutputFolders {
                own: path.join("outputs"),
                for_others: public.join(path.file_name().unwrap_or_default()),
            };
            path.to_str()
                .and(own.to_str())
                .ok_or_else(|| io::Error::other("its path is not UTF-8"))?;
            let current = places::deployment_of(&path)?.unwrap_or_default();
            Ok(Locked {
                outputs: OutputFolders { own, for_others },
                earlier_outputs: earlier,
                was_used: path.join(JOURNAL).exists()
                    || fs::read_dir(path.join(LOGS))?.next().is_some(),
                deployment: Mutex::new(DeploymentState { current, pending: None }),
                inode: directory.metadata()?.ino(),
                path,
                directory,
                boot,
            })
        };
        let locked = open().map_err(|error| Error::File(path.into(), error))?;
        match locked.directory.try_lock() {
            Ok(()) => Ok(Self(Arc::new(locked))),
            Err(TryLockError::WouldBlock) => Err(Error::InUse(path.into())),
            Err(TryLockError::Error(error)) => Err(Error::File(path.into(), error)),
        }
    }

    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// Differs after every start of the machine.
    pub(crate) fn boot(&self) -> &str {
        &self.0.boot
    }

    /// A cloned VM has the same journal in another boot, and a copied folder has another inode.
    pub(crate) fn claimant(&self, journal: Uuid) -> Claimant {
        Claimant {
            protocol: PROTOCOL,
            lineage: format!("{journal}/{}/{}", self.0.boot, self.0.inode),
            boot: self.0.boot.clone(),
            description: format!(
                "process {} on {}",
                std::process::id(),
                rustix::system::uname().nodename().to_string_lossy()
            ),
        }
    }

    pub(crate) fn journal(&self) -> PathBuf {
        self.path().join(JOURNAL)
    }

    pub(crate) fn card_faults(&self) -> PathBuf {
        self.path().join("card-faults.json")
    }

    pub(crate) fn keepers(&self) -> PathBuf {
        self.path().join(KEEPERS)
    }

    /// A path to the keepers' folder that is short enough for a socket's address.
    pub(crate) fn keepers_short_path(&self) -> PathBuf {
        format!("/proc/self/fd/{}/{KEEPERS}", self.0.directory.as_raw_fd()).into()
    }

    /// Every name in here, and in `outputs`, begins with a job's id.
    pub(crate) fn logs(&self) -> PathBuf {
        self.path().join(LOGS)
    }

    pub(crate) fn log(&self, job: JobId, stream: Stream) -> Log {
        Log(self.logs().join(format!("{job}.{stream}")))
    }

    pub(crate) fn log_order(&self, job: JobId) -> OrderFile {
        OrderFile(self.logs().join(format!("{job}.order")))
    }

    /// The jobs whose logs have a reader.
    pub(crate) fn bookmarked_jobs(&self) -> Vec<JobId> {
        let files = fs::read_dir(self.bookmarks()).into_iter().flatten().flatten();
        let ids = files.filter_map(|file| file.file_name().to_str()?.parse::<u64>().ok());
        ids.filter_map(|id| id.try_into().ok()).collect()
    }

    fn bookmarks(&self) -> PathBuf {
        self.path().join(BOOKMARKS)
    }

    pub(crate) fn bookmark(&self, job: JobId) -> Bookmark {
        Bookmark(self.bookmarks().join(job.to_string()))
    }

    pub(crate) fn uploads(&self) -> PathBuf {
        self.path().join(UPLOADS)
    }

    /// Each user has uploads of their own, as at the broker.
    pub(crate) fn upload(&self, Caller { project, user }: &Caller, digest: &Digest) -> PathBuf {
        self.uploads().join(format!("{project}.{user}.{digest}"))
    }

    pub(crate) fn output_marks(&self) -> PathBuf {
        self.path().join(MARKS)
    }

    /// Says that a job of this agent made the folder. The outputs may lie among other people's files.
    pub(crate) fn output_mark(&self, node: NodeFolder) -> PathBuf {
        self.output_marks().join(node.to_string())
    }
}

/// The job that a file belongs to. Such a file's name begins with the job's id.
pub(crate) fn job_of_file(name: &str) -> Option<JobId> {
    JobId::try_from(name.split('.').next()?.parse::<u64>().ok()?).ok()
}
