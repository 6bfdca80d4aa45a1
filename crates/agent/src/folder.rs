//! The agent's own folder, and its layout.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io,
    os::{
        fd::AsRawFd,
        unix::fs::{DirBuilderExt, MetadataExt},
    },
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use accelbus_protocol::{
    api::agent::{Claimant, Deployment},
    digest::Digest,
    job::{AttemptId, JobId, Stream},
};
use uuid::Uuid;

use crate::{Error, journal, keeper::wire::Status, logs::Log, places, readers::Bookmark};

const JOURNAL: &str = "journal";
const KEEPERS: &str = "keepers";
const LOGS: &str = "logs";
const BOOKMARKS: &str = "bookmarks";
const UPLOADS: &str = "uploads";
const MARKS: &str = "left-outputs";
const OUTPUTS: &str = "outputs";
/// Holds the logs of the deployments that the agent served before.
const EARLIER: &str = "earlier-deployments";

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

    /// Its name, which lies beside the job's output folder so that the job's account can reach it.
    pub fn name(self, id: AttemptId) -> String {
        format!("{}.{}.{}", id.job, id.attempt, self.extension())
    }
}

/// Locked for as long as any copy of this lives.
#[derive(Clone)]
pub struct Folder(Arc<Locked>);

struct Locked {
    path: PathBuf,
    outputs: OutputFolders,
    /// Whether an agent had run in the folder before this one.
    was_used: bool,
    deployment: Mutex<Served>,
    directory: File,
    inode: u64,
    boot: String,
}

/// The folders that hold the places of outputs: see [`places`].
struct OutputFolders {
    /// For the jobs that run under the agent's account.
    own: PathBuf,
    /// For the jobs of other accounts, which cannot enter the agent's folder.
    for_others: PathBuf,
}

#[derive(Clone, Copy, Default)]
struct Served {
    /// The deployment whose jobs the folder holds.
    present: Uuid,
    /// Another one that has granted the host, and has to wait until the old one's jobs have ended.
    next: Option<Uuid>,
}

impl Folder {
    /// Output folders go into `outputs` if that is given. Otherwise they go into this folder or, for
    /// the jobs of other accounts, into `usual_for_others`.
    pub fn open(
        path: &Path,
        outputs: Option<&Path>,
        usual_for_others: &Path,
    ) -> Result<Self, Error> {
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
            let own = named.clone().unwrap_or_else(|| path.join(OUTPUTS));
            let for_others = named.unwrap_or_else(|| usual_for_others.into());
            path.to_str()
                .and(own.to_str())
                .ok_or_else(|| io::Error::other("its path is not UTF-8"))?;
            let present = places::deployment_of(&path)?.unwrap_or_default();
            Ok(Locked {
                outputs: OutputFolders { own, for_others },
                was_used: path.join(JOURNAL).exists()
                    || fs::read_dir(path.join(LOGS))?.next().is_some(),
                deployment: Mutex::new(Served { present, next: None }),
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

    /// How many jobs are running for the agent whose folder is at `path`, whether or not that agent runs.
    pub fn running_jobs(path: &Path) -> usize {
        let is_running = |record: &PathBuf| {
            let attempt = Status::read(record).and_then(|status| status.attempt);
            // A keeper holds the lock on its record for as long as it lives.
            let lock = File::open(record).map(|file| file.try_lock_shared());
            attempt.is_some_and(|it| it.ending.is_none())
                && matches!(lock, Ok(Err(TryLockError::WouldBlock)))
        };
        let entries = fs::read_dir(path.join(KEEPERS)).into_iter().flatten().flatten();
        entries.map(|entry| entry.path()).filter(is_running).count()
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

    pub(crate) fn bookmarks(&self) -> PathBuf {
        self.path().join(BOOKMARKS)
    }

    pub(crate) fn bookmark(&self, job: JobId) -> Bookmark {
        Bookmark(self.bookmarks().join(job.to_string()))
    }

    pub(crate) fn uploads(&self) -> PathBuf {
        self.path().join(UPLOADS)
    }

    pub(crate) fn upload(&self, digest: &Digest) -> PathBuf {
        self.uploads().join(digest.as_str())
    }

    /// The places that hold this deployment's output folders.
    pub(crate) fn places(&self) -> Vec<PathBuf> {
        let (OutputFolders { own, for_others }, deployment) =
            (&self.0.outputs, self.served().present);
        let mut all: Vec<_> =
            [own, for_others].iter().flat_map(|base| places::find(base, deployment)).collect();
        all.dedup();
        all
    }

    /// The place for a job of the agent's own account or of another one. It is made if need be.
    pub(crate) fn place(&self, is_for_another_account: bool) -> io::Result<PathBuf> {
        let OutputFolders { own, for_others } = &self.0.outputs;
        let base = if is_for_another_account { for_others } else { own };
        places::claim(base, self.served().present)
            .map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", base.display())))
    }

    /// The job's output folder, if it has one here.
    pub(crate) fn find_output(&self, job: JobId) -> Option<PathBuf> {
        let candidates = self.places().into_iter().map(|place| place.join(job.to_string()));
        candidates.rev().find(|path| path.symlink_metadata().is_ok())
    }

    pub(crate) fn output_marks(&self) -> PathBuf {
        self.path().join(MARKS)
    }

    /// Says that a job of this agent made the folder. The outputs may lie among other people's files.
    pub(crate) fn output_mark(&self, job: JobId) -> PathBuf {
        self.output_marks().join(job.to_string())
    }

    fn served(&self) -> MutexGuard<'_, Served> {
        self.0.deployment.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes note of the deployment that has granted the host.
    pub(crate) fn on_granted(&self, Deployment { id, is_upgraded }: Deployment) -> io::Result<()> {
        let mut served = self.served();
        if served.present.is_nil() && (is_upgraded || !self.0.was_used) {
            // What release 0.1.0 left here is this deployment's own.
            let OutputFolders { own, for_others } = &self.0.outputs;
            for base in [own, for_others].into_iter().filter(|_| self.0.was_used) {
                places::mark(base, id)
                    .or_else(places::ignore_if_missing)
                    .or_else(ignore_if_forbidden)?;
            }
            places::mark(self.path(), id)?;
            served.present = id;
        }
        served.next = (id != served.present).then_some(id);
        // It is made now for the admin to find. If that fails, the first job's start says why.
        let _ = places::claim(&self.0.outputs.own, id);
        Ok(())
    }

    /// Whether the folder holds the jobs of another deployment than the one that the agent now serves.
    pub(crate) fn is_of_another_deployment(&self) -> bool {
        self.served().next.is_some()
    }

    /// Moves the other deployment's logs aside. Its outputs stay where they are. No job may be running.
    pub(crate) fn change_deployment(&self) -> io::Result<()> {
        let mut served = self.served();
        let Some(next) = served.next else { return Ok(()) };
        let kept_for = |deployment: Uuid| self.path().join(EARLIER).join(deployment.to_string());
        let (old, new) = (kept_for(served.present), kept_for(next));
        DirBuilder::new().recursive(true).mode(0o700).create(&old)?;
        for part in [LOGS, BOOKMARKS, MARKS] {
            let current = self.path().join(part);
            // After a crash in between, the old files have been moved already.
            if !old.join(part).exists() {
                fs::rename(&current, old.join(part))?;
            }
            // The agent may be returning to a deployment that it has served before.
            fs::rename(new.join(part), &current).or_else(places::ignore_if_missing)?;
            DirBuilder::new().recursive(true).mode(0o700).create(&current)?;
        }
        places::unmark(self.path())?;
        places::mark(self.path(), next)?;
        *served = Served { present: next, next: None };
        Ok(())
    }
}

/// An agent that is not root cannot have used the folder for other accounts.
fn ignore_if_forbidden(error: io::Error) -> io::Result<()> {
    if error.kind() == io::ErrorKind::PermissionDenied { Ok(()) } else { Err(error) }
}
