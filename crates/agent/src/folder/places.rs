//! Where jobs' output folders go.
//!
//! A job's folder is named by its id, and ids are unique only within a deployment. So each *place*, the
//! folder that holds such folders, has a file that names its deployment. If another deployment has the
//! configured folder, this one gets a subfolder of it.

use std::{
    fs::{self, DirBuilder, Permissions},
    io,
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{Path, PathBuf},
};

use uuid::Uuid;

/// A link, whose target is the deployment's id. It appears whole, even if hosts share the folder.
const MARKER: &str = ".accelbus-deployment";

pub fn deployment_of(folder: &Path) -> io::Result<Option<Uuid>> {
    match fs::read_link(folder.join(MARKER)) {
        Ok(id) => Ok(Some(id.to_string_lossy().parse().map_err(io::Error::other)?)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

/// Marks the folder as this deployment's, unless it is marked already.
pub fn mark(folder: &Path, deployment: Uuid) -> io::Result<()> {
    match std::os::unix::fs::symlink(deployment.to_string(), folder.join(MARKER)) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        marked => marked,
    }
}

pub fn unmark(folder: &Path) -> io::Result<()> {
    fs::remove_file(folder.join(MARKER)).or_else(ignore_if_missing)
}

pub fn ignore_if_missing(error: io::Error) -> io::Result<()> {
    if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) }
}

fn subfolder(base: &Path, deployment: Uuid) -> PathBuf {
    base.join(format!("deployment-{:08x}", deployment.as_fields().0))
}

/// The deployment's place in `base`, if it has one.
pub fn find(base: &Path, deployment: Uuid) -> Option<PathBuf> {
    let is_its = |folder: &PathBuf| deployment_of(folder).is_ok_and(|id| id == Some(deployment));
    [subfolder(base, deployment), base.into()].into_iter().find(is_its)
}

/// The deployment's place in `base`, which is made if need be.
pub fn find_or_make(base: &Path, deployment: Uuid) -> io::Result<PathBuf> {
    if let Some(place) = find(base, deployment) {
        return Ok(place);
    }
    make_passable(base)?;
    let is_a_jobs =
        |entry: fs::DirEntry| entry.file_name().to_string_lossy().parse::<u64>().is_ok();
    if !fs::read_dir(base)?.flatten().any(is_a_jobs) {
        mark(base, deployment)?;
    }
    if deployment_of(base)? == Some(deployment) {
        return Ok(base.into());
    }
    let place = subfolder(base, deployment);
    make_passable(&place)?;
    mark(&place, deployment)?;
    Ok(place)
}

/// Makes the missing folders of `path` such that any account can pass through them, whatever the umask.
fn make_passable(path: &Path) -> io::Result<()> {
    let missing: Vec<_> = path.ancestors().take_while(|folder| !folder.exists()).collect();
    DirBuilder::new().recursive(true).mode(0o711).create(path)?;
    missing.iter().try_for_each(|folder| fs::set_permissions(folder, Permissions::from_mode(0o711)))
}
