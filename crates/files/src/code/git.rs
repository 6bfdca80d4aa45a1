//! Asks Git for the commit of a job's folder, for the files of that repository, and whether they differ from the commit.

use std::{
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use accelbus_protocol::job::Revision;
use tokio::{process::Command, time::timeout};

use super::search::{is_code, is_skipped};

/// A large repository on a network can take minutes to compare, which no submit should wait for.
const GIT_TIMEOUT: Duration = Duration::from_secs(3);

/// What Git says of the repository that a folder is in.
pub struct Repository {
    pub revision: Revision,
    /// Its tracked files, and its untracked code, relative to the folder. A submodule or a package is given as its folder.
    pub paths: Vec<PathBuf>,
}

/// `None` if Git fails, is missing or takes too long.
async fn git(folder: &Path, arguments: &[&str]) -> Option<String> {
    let mut git = Command::new("git");
    // The submit must not take the index's lock, which the user's own Git may want.
    git.args(["--no-optional-locks", "-c", "core.fsmonitor=false"]).args(arguments);
    git.current_dir(folder).stdin(Stdio::null()).kill_on_drop(true);
    for name in ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"] {
        git.env_remove(name);
    }
    let output = timeout(GIT_TIMEOUT, git.output()).await.ok()?.ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into())
}

/// `None` unless `folder` is in a repository that has a commit, and that does not ignore it. `named` are the files that the job's command names.
pub async fn read(folder: &Path, named: &[PathBuf]) -> Option<Repository> {
    let (depth, top) =
        folder.ancestors().enumerate().find(|(_, folder)| folder.join(".git").exists())?;
    let is_ignored =
        async { depth > 0 && git(folder, &["check-ignore", "-q", "."]).await.is_some() };
    let (commit, tracked, status, is_ignored) = tokio::join!(
        git(folder, &["rev-parse", "--verify", "HEAD"]),
        git(folder, &["ls-files", "-z", "--", ":/"]),
        git(folder, &["status", "--porcelain", "-z", "--untracked-files=normal", "--no-renames"]),
        is_ignored,
    );
    let commit = commit.filter(|_| !is_ignored)?.trim().into();
    let mut paths = Vec::from_iter(tracked?.split_terminator('\0').map(PathBuf::from));
    let mut dirty = named
        .iter()
        .any(|path| folder.join(path).is_file() && !paths.iter().any(|it| path.starts_with(it)));
    for entry in status.iter().flat_map(|status| status.split_terminator('\0')) {
        let Some(path) = entry.strip_prefix("?? ").map(Path::new) else {
            dirty = true;
            continue;
        };
        // Jobs leave their logs, results and copies of their settings untracked, and those are no change of the code.
        let is_new_code = is_code(path) || top.join(path).join("__init__.py").exists();
        if is_new_code && !path.iter().any(is_skipped) {
            dirty = true;
            paths.extend(pathdiff::diff_paths(top.join(path), folder));
        }
    }
    Some(Repository {
        revision: Revision { commit, dirty: (dirty || status.is_some()).then_some(dirty) },
        paths,
    })
}
