//! Keeps the files of each deployment that an agent serves apart, since their jobs have the same ids.

use std::{
    fs::{self, DirBuilder},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::{MutexGuard, PoisonError},
};

use accelbus_protocol::{
    api::{agent::Deployment, tracker::DiskSpace},
    results::Pressure,
};
use itertools::Itertools;
use uuid::Uuid;

use super::{BOOKMARKS, Folder, LOGS, MARKS, NodeFolder, places};
use crate::keeper::results::ResultFolders;

/// Holds the logs of the deployments that the agent served before.
const EARLIER: &str = "earlier-deployments";

/// The folders that hold the places of outputs: see [`places`].
pub(super) struct OutputFolders {
    /// For the jobs that run under the agent's account.
    pub own: PathBuf,
    /// For the jobs of other accounts, which cannot enter the agent's folder.
    pub for_others: PathBuf,
}

impl OutputFolders {
    fn base(&self, is_for_another_account: bool) -> &Path {
        if is_for_another_account { &self.for_others } else { &self.own }
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct DeploymentState {
    /// The deployment whose jobs the folder holds.
    pub current: Uuid,
    /// Another one that has granted the host, and has to wait until the old one's jobs have ended.
    pub pending: Option<Uuid>,
}

impl Folder {
    /// The places that hold this deployment's output folders.
    pub(crate) fn places(&self) -> Vec<PathBuf> {
        let deployment = self.deployment().current;
        self.bases().filter_map(|base| places::find(base, deployment)).unique().collect()
    }

    fn bases(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.0.earlier_outputs, &self.0.outputs]
            .into_iter()
            .flat_map(|it| [&it.own, &it.for_others])
    }

    /// The place for a job of the agent's own account or of another one. It is made if need be.
    pub(crate) fn place(&self, is_for_another_account: bool) -> io::Result<PathBuf> {
        let base = self.0.outputs.base(is_for_another_account);
        places::find_or_make(base, self.deployment().current)
            .map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", base.display())))
    }

    /// The same as [`Self::place`], unless an earlier place already has something of this name.
    pub(crate) fn place_of(&self, name: &str, is_for_another_account: bool) -> io::Result<PathBuf> {
        let earlier = places::find(
            self.0.earlier_outputs.base(is_for_another_account),
            self.deployment().current,
        );
        earlier
            .filter(|place| place.join(name).exists())
            .map_or_else(|| self.place(is_for_another_account), Ok)
    }

    /// All paths at which the node's output folder may be.
    pub(crate) fn possible_outputs(&self, node: NodeFolder) -> Vec<PathBuf> {
        let places = self.places();
        places.iter().flat_map(|place| node.names().map(|name| place.join(name))).collect()
    }

    /// The node's output folder, if it has one here. The job may have deleted that, and kept its working folder.
    pub(crate) fn find_output(&self, node: NodeFolder) -> Option<PathBuf> {
        self.possible_outputs(node).into_iter().rfind(|path| ResultFolders::find(path).is_some())
    }

    /// The folders with the node's results, if it has any here.
    pub(crate) fn find_results(&self, node: NodeFolder) -> Option<ResultFolders> {
        ResultFolders::find(&self.find_output(node)?)
    }

    /// The state of the disk under the results.
    pub(crate) fn results_disk(&self) -> Option<DiskSpace> {
        let places =
            self.places().into_iter().filter_map(|place| accelbus_files::disk_space(&place));
        places.max_by_key(|space| Pressure::of(*space))
    }

    fn deployment(&self) -> MutexGuard<'_, DeploymentState> {
        self.0.deployment.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The id of the deployment that has granted the host.
    pub(crate) fn deployment_id(&self) -> Uuid {
        let state = self.deployment();
        state.pending.unwrap_or(state.current)
    }

    /// Takes note of the deployment that has granted the host.
    pub(crate) fn on_granted(&self, Deployment { id, is_upgraded }: Deployment) -> io::Result<()> {
        let mut state = self.deployment();
        if state.current.is_nil() && (is_upgraded || !self.0.was_used) {
            // What release 0.1.0 left here is this deployment's own.
            for base in self.bases().filter(|_| self.0.was_used) {
                places::mark(base, id)
                    .or_else(places::ignore_if_missing)
                    .or_else(ignore_if_forbidden)?;
            }
            places::mark(self.path(), id)?;
            state.current = id;
        }
        state.pending = (id != state.current).then_some(id);
        // It is made now for the admin to find. If that fails, the first job's start says why.
        let _ = places::find_or_make(&self.0.outputs.own, id);
        Ok(())
    }

    /// Whether the folder holds the jobs of another deployment than the one that the agent now serves.
    pub(crate) fn is_of_another_deployment(&self) -> bool {
        self.deployment().pending.is_some()
    }

    /// Moves the other deployment's logs aside. Its outputs stay where they are. No job may be running.
    pub(crate) fn change_deployment(&self) -> io::Result<()> {
        let mut state = self.deployment();
        let Some(pending) = state.pending else { return Ok(()) };
        let kept_for = |deployment: Uuid| self.path().join(EARLIER).join(deployment.to_string());
        let (old, new) = (kept_for(state.current), kept_for(pending));
        DirBuilder::new().recursive(true).mode(0o700).create(&old)?;
        for part in [LOGS, BOOKMARKS, MARKS] {
            let in_use = self.path().join(part);
            // After a crash in between, the old files have been moved already.
            if !old.join(part).exists() {
                fs::rename(&in_use, old.join(part))?;
            }
            // The agent may be returning to a deployment that it has served before.
            fs::rename(new.join(part), &in_use).or_else(places::ignore_if_missing)?;
            DirBuilder::new().recursive(true).mode(0o700).create(&in_use)?;
        }
        places::unmark(self.path())?;
        places::mark(self.path(), pending)?;
        *state = DeploymentState { current: pending, pending: None };
        Ok(())
    }
}

/// An agent that is not root cannot have used the folder for other accounts.
fn ignore_if_forbidden(error: io::Error) -> io::Result<()> {
    if error.kind() == io::ErrorKind::PermissionDenied { Ok(()) } else { Err(error) }
}
