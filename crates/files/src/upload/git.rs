//! Asks Git itself what a repository tracks and ignores.

use std::{
    collections::HashSet,
    ffi::OsStr,
    io::{self, Seek, Write},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    process::{Command, Output},
};

/// At the top of a repository. In a submodule or a linked worktree, it is a file.
pub const FOLDER: &str = ".git";
/// Git sets these for its hooks. They would point it at another repository, or change how it reads paths.
const MISLEADING_VARIABLES: [&str; 8] = [
    "GIT_DIR",
    "GIT_COMMON_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_LITERAL_PATHSPECS",
    "GIT_GLOB_PATHSPECS",
    "GIT_NOGLOB_PATHSPECS",
    "GIT_ICASE_PATHSPECS",
];

pub struct Repository(PathBuf);

impl Repository {
    /// The repository whose top is this folder. A broken `.git`, such as a copied worktree's, is none.
    pub fn at(folder: &Path) -> io::Result<Option<Self>> {
        if !folder.join(FOLDER).exists() {
            return Ok(None);
        }
        let answer = run(folder, git(&["rev-parse", "--resolve-git-dir", FOLDER]))?;
        Ok(answer.status.success().then(|| Self(folder.into())))
    }

    /// The innermost repository that holds this folder.
    pub fn around(folder: &Path) -> io::Result<Option<Self>> {
        folder.ancestors().find_map(|folder| Self::at(folder).transpose()).transpose()
    }

    pub fn top(&self) -> &Path {
        &self.0
    }

    /// It includes files that have been deleted from the disk, and each submodule as one path.
    pub fn tracked_in(&self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        let answer = run(folder, git(&["ls-files", "-z", "--cached"]))?;
        if !answer.status.success() {
            return Err(self.failure(&answer));
        }
        Ok(paths(folder, &answer).collect())
    }

    /// Those of the paths that match an ignore rule, whether or not they are tracked.
    pub fn ignored_among<'a>(
        &self,
        candidates: impl IntoIterator<Item = &'a Path>,
    ) -> io::Result<HashSet<PathBuf>> {
        let mut names = Vec::new();
        for path in candidates {
            // Without `./`, Git would give a leading colon a meaning.
            names.extend(b"./");
            names.extend(
                path.strip_prefix(&self.0).map_err(io::Error::other)?.as_os_str().as_bytes(),
            );
            names.push(0);
        }
        // A file, since two pipes could each wait for the other to be read.
        let mut input = tempfile::tempfile()?;
        input.write_all(&names)?;
        input.rewind()?;
        let mut command = git(&["check-ignore", "-z", "--stdin", "--no-index"]);
        command.stdin(input);
        let answer = run(&self.0, command)?;
        // Status 1 means that none is ignored.
        match answer.status.code() {
            Some(0 | 1) => Ok(paths(&self.0, &answer).collect()),
            _ => Err(self.failure(&answer)),
        }
    }

    fn failure(&self, answer: &Output) -> io::Error {
        let said = String::from_utf8_lossy(&answer.stderr);
        let said = said.split_whitespace().collect::<Vec<_>>().join(" ");
        io::Error::other(format!("Git cannot list the files of {}: {said}", self.0.display()))
    }
}

fn git(arguments: &[&str]) -> Command {
    let mut command = Command::new("git");
    command.args(arguments);
    for name in MISLEADING_VARIABLES {
        command.env_remove(name);
    }
    command
}

fn run(folder: &Path, mut command: Command) -> io::Result<Output> {
    command.current_dir(folder).output().map_err(|error| {
        io::Error::other(format!(
            "{} is in a Git repository, and `git` cannot be run ({error}); install Git",
            folder.display()
        ))
    })
}

fn paths<'a>(folder: &'a Path, answer: &'a Output) -> impl Iterator<Item = PathBuf> + 'a {
    let names = answer.stdout.split(|&byte| byte == 0).filter(|name| !name.is_empty());
    names.map(|name| folder.join(OsStr::from_bytes(name)))
}
