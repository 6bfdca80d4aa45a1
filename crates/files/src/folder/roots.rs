//! Maps the paths of a set of files to the folders that hold them.
//!
//! Most sets lie in one folder. A job with an upload has two: its output folder is the top of its results,
//! and its working folder appears in them as `_workdir`.

use std::path::{Path, PathBuf};

use accelbus_protocol::container::OWN_FOLDER;

use crate::listing::without_dots;

/// The name under which a job's working folder appears among its results.
pub const WORK_FOLDER: &str = "_workdir";
/// The name under which a `_workdir` that a job made in its output folder appears.
const DISPLACED: &str = "_workdir.output";

/// The folders that hold a set of files.
#[derive(Clone, Debug, Default)]
pub struct Roots {
    pub top: PathBuf,
    /// A job's working folder.
    pub work: Option<PathBuf>,
}

impl Roots {
    pub fn single(top: impl Into<PathBuf>) -> Self {
        Self { top: top.into(), work: None }
    }

    /// The same folders, as a job in a container sees them.
    pub fn in_container(&self) -> Self {
        let inside = |name| Path::new(OWN_FOLDER).join(name);
        Self { top: inside("output"), work: self.work.as_ref().map(|_| inside("work")) }
    }

    pub fn folders(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.top].into_iter().chain(&self.work)
    }

    /// Where a path of the set is on disk.
    pub fn on_disk(&self, path: &Path) -> PathBuf {
        let Some(work) = &self.work else { return joined(&self.top, path) };
        match (path.strip_prefix(WORK_FOLDER), path.strip_prefix(DISPLACED)) {
            (Ok(rest), _) => joined(work, rest),
            (_, Ok(rest)) => joined(&self.top.join(WORK_FOLDER), rest),
            _ => joined(&self.top, path),
        }
    }

    /// The reverse of [`Self::on_disk`]. `None` for a path outside the folders.
    pub fn in_set(&self, path: &Path) -> Option<PathBuf> {
        let in_top = path.strip_prefix(&self.top).ok();
        let Some(work) = &self.work else { return in_top.map(Into::into) };
        if let Ok(rest) = path.strip_prefix(work) {
            return Some(joined(WORK_FOLDER.as_ref(), rest));
        }
        Some(match in_top?.strip_prefix(WORK_FOLDER) {
            Ok(rest) => joined(DISPLACED.as_ref(), rest),
            Err(_) => in_top?.into(),
        })
    }

    /// The path of the set that the link at `link` points to, if its `target` would not lead there in a
    /// copy of the set. That is so if it is absolute, or leads from one folder into the other.
    pub(super) fn inner_target(&self, link: &Path, target: &Path) -> Option<PathBuf> {
        let inner = [self, &self.in_container()].into_iter().find_map(|roots| {
            roots.in_set(&without_dots(&roots.on_disk(link).parent()?.join(target)))
        })?;
        let from_elsewhere = Path::new("/elsewhere");
        let in_a_copy = without_dots(&from_elsewhere.join(link).parent()?.join(target));
        (in_a_copy != from_elsewhere.join(&inner)).then_some(inner)
    }

    /// The target to give the link at `link`, so that it points to the path `inner` of the set.
    pub(crate) fn target_for(&self, link: &Path, inner: &Path) -> PathBuf {
        if self.work.is_some() {
            return self.on_disk(inner);
        }
        let relative = pathdiff::diff_paths(inner, link.parent().unwrap_or(link));
        relative.filter(|path| !path.as_os_str().is_empty()).unwrap_or_else(|| ".".into())
    }
}

/// Unlike `join`, this adds no slash for an empty path. A slash would make the system follow a link.
fn joined(folder: &Path, path: &Path) -> PathBuf {
    if path.as_os_str().is_empty() { folder.into() } else { folder.join(path) }
}
