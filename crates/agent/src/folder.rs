//! The agent's own folder, and its layout.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io,
    os::{
        fd::AsRawFd,
        unix::fs::{DirBuilderExt, MetadataExt},
    },
    path::{Path, PathBuf},
    sync::Arc,
};

use accelbus_protocol::{
    api::agent::Claimant,
    digest::Digest,
    job::{AttemptId, JobId, Stream},
};
use uuid::Uuid;

use crate::{Error, journal, logs::Log};

const JOURNAL: &str = "journal";
const KEEPERS: &str = "keepers";
const LOGS: &str = "logs";
const UPLOADS: &str = "uploads";
const MARKS: &str = "left-outputs";
const OUTPUTS: &str = "outputs";

#[derive(Clone, Copy)]
pub(crate) enum AttemptFile {
    Socket,
    Script,
    /// The copy of its upload.
    Work,
    /// The folder with a Slurm script's `srun` and scratch space.
    Slurm,
}

impl AttemptFile {
    pub const ALL: [Self; 4] = [Self::Socket, Self::Script, Self::Work, Self::Slurm];

    pub fn extension(self) -> &'static str {
        match self {
            Self::Socket => "sock",
            Self::Script => "script",
            Self::Work => "work",
            Self::Slurm => "slurm",
        }
    }
}

/// Locked for as long as any copy of this lives.
#[derive(Clone)]
pub struct Folder(Arc<Locked>);

struct Locked {
    path: PathBuf,
    outputs: PathBuf,
    directory: File,
    inode: u64,
    boot: String,
}

impl Folder {
    /// `outputs` is where jobs' output folders go, if not in here, which other accounts cannot enter.
    pub fn open(path: &Path, outputs: Option<&Path>) -> Result<Self, Error> {
        // Before anything is made in the folder of a later release.
        journal::read(&path.join(JOURNAL))
            .map_err(|error| Error::File(path.join(JOURNAL), error))?;
        let open = || -> io::Result<Locked> {
            for part in [KEEPERS, LOGS, UPLOADS, MARKS] {
                DirBuilder::new().recursive(true).mode(0o700).create(path.join(part))?;
            }
            let directory = File::open(path)?;
            let boot = procfs::sys::kernel::random::boot_id().map_err(io::Error::other)?;
            // It is written into JSON, and into jobs' environments.
            let path = fs::canonicalize(path)?;
            let outputs =
                std::path::absolute(outputs.map_or_else(|| path.join(OUTPUTS), Into::into))?;
            DirBuilder::new().recursive(true).mode(0o711).create(&outputs)?;
            path.to_str()
                .and(outputs.to_str())
                .ok_or_else(|| io::Error::other("its path is not UTF-8"))?;
            Ok(Locked { path, outputs, inode: directory.metadata()?.ino(), directory, boot })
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

    pub(crate) fn keepers(&self) -> PathBuf {
        self.path().join(KEEPERS)
    }

    /// A path to the keepers' folder that is short enough for a socket's address.
    pub(crate) fn keepers_briefly(&self) -> PathBuf {
        format!("/proc/self/fd/{}/{KEEPERS}", self.0.directory.as_raw_fd()).into()
    }

    /// Every name in here, and in `outputs`, begins with a job's id.
    pub(crate) fn logs(&self) -> PathBuf {
        self.path().join(LOGS)
    }

    pub(crate) fn log(&self, job: JobId, stream: Stream) -> Log {
        Log(self.logs().join(format!("{job}.{stream}")))
    }

    pub(crate) fn uploads(&self) -> PathBuf {
        self.path().join(UPLOADS)
    }

    pub(crate) fn upload(&self, digest: &Digest) -> PathBuf {
        self.uploads().join(digest.as_str())
    }

    pub(crate) fn outputs(&self) -> &Path {
        &self.0.outputs
    }

    pub(crate) fn output(&self, job: JobId) -> PathBuf {
        self.outputs().join(job.to_string())
    }

    pub(crate) fn output_marks(&self) -> PathBuf {
        self.path().join(MARKS)
    }

    /// Says that a job of this agent made the folder. The outputs may lie among other people's files.
    pub(crate) fn output_mark(&self, job: JobId) -> PathBuf {
        self.output_marks().join(job.to_string())
    }

    /// For what only one attempt needs, and its account must be able to reach.
    pub(crate) fn of_attempt(&self, id: AttemptId, kind: AttemptFile) -> PathBuf {
        self.outputs().join(format!("{}.{}.{}", id.job, id.attempt, kind.extension()))
    }
}
