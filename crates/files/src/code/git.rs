//! Asks Git for the commit of a job's folder, and whether the folder differs from it.

use std::{path::Path, process::Stdio, time::Duration};

use accelbus_protocol::job::Revision;
use tokio::{process::Command, time::timeout};

/// A large repository on a network can take minutes to compare, which no submit should wait for.
const GIT_TIMEOUT: Duration = Duration::from_secs(3);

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

/// `None` unless `folder` is in a repository that has a commit, and that does not ignore it.
pub async fn revision(folder: &Path) -> Option<Revision> {
    let top = folder.ancestors().find(|folder| folder.join(".git").exists())?;
    let is_ignored =
        async { top != folder && git(folder, &["check-ignore", "-q", "."]).await.is_some() };
    let (commit, status, is_ignored) = tokio::join!(
        git(folder, &["rev-parse", "--verify", "HEAD"]),
        git(folder, &["status", "--porcelain", "-z", "--untracked-files=all", "--no-renames"]),
        is_ignored,
    );
    // Jobs leave their logs, results and copies of their settings untracked, and those are no change of the code.
    let is_a_change = |entry: &str| match entry.strip_prefix("?? ").map(Path::new) {
        Some(path) => super::is_code(path) && !path.iter().any(super::is_skipped),
        None => true,
    };
    let dirty = status.map(|status| status.split_terminator('\0').any(is_a_change));
    Some(Revision { commit: commit.filter(|_| !is_ignored)?.trim().into(), dirty })
}
