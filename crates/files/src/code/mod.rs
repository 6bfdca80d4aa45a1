//! Which code a job is submitted with, and whether it is still the same when the job starts.
//!
//! The submit lists the files of code in the job's folder, and the keeper compares just those. A file that is new does
//! not count, since jobs themselves write scripts and settings into their folder.

mod git;
mod search;

use std::{
    cmp::Reverse,
    fs::{self, Metadata},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use accelbus_protocol::{
    digest::Digest,
    job::{CodeFile, Revision},
    limits::{self, CODE_FILES, CODE_FILES_BYTES},
    phrase::{plain, shortened},
};
use search::{is_code, search};

/// A larger file is told by its size and its time alone.
const MOST_HASHED_BYTES: u64 = 1 << 20;
/// A file system's clock is coarse, so a file that is younger may be written again under the same time.
const SETTLING_TIME: Duration = Duration::from_secs(2);
const MOST_NAMED_CHANGES: usize = 5;

fn modified_us(file: &Metadata) -> u64 {
    (file.mtime().max(0) as u64)
        .saturating_mul(1_000_000)
        .saturating_add(file.mtime_nsec() as u64 / 1000)
}

fn hash(path: &Path, size: u64) -> Option<String> {
    match size {
        ..=MOST_HASHED_BYTES => Some(Digest::of(fs::read(path).ok()?).as_str()[..16].into()),
        _ => Some(String::new()),
    }
}

/// The code that a job is submitted with.
pub struct Code<'a> {
    folder: &'a Path,
    /// The files that the job's command names, relative to `folder`.
    named: Vec<PathBuf>,
    repository: Option<git::Repository>,
}

impl<'a> Code<'a> {
    /// With `has_script`, the first word of `command` names no file.
    pub async fn of(folder: &'a Path, command: &[String], has_script: bool) -> Self {
        let program = command.first().filter(|program| program.contains('/') && !has_script);
        let words = command
            .iter()
            .skip(has_script.into())
            .flat_map(|word| word.split([' ', '=', ';']))
            .map(Path::new);
        // A second notebook is the one that the job writes.
        let notebook = words.clone().find(|word| word.extension().is_some_and(|it| it == "ipynb"));
        let named =
            words.filter(|word| is_code(word)).chain(notebook).chain(program.map(Path::new));
        let named =
            named.map(|path| path.strip_prefix(folder).or(path.strip_prefix(".")).unwrap_or(path));
        // A program of the system may differ from host to host, and one of an environment is no code of the job's.
        let is_own = |path: &&Path| {
            path.is_relative()
                && !path.parent().is_some_and(|it| {
                    it.ends_with("bin") && folder.join(it).with_file_name("pyvenv.cfg").exists()
                })
        };
        let named = Vec::from_iter(named.filter(is_own).map(PathBuf::from).take(CODE_FILES));
        Self { folder, repository: git::read(folder, &named).await, named }
    }

    pub fn revision(&self) -> Option<Revision> {
        self.repository.as_ref().map(|repository| repository.revision.clone())
    }

    /// The files by which a change is noticed. `script` travels with the job, so an edit of it changes nothing.
    pub fn files(self, script: Option<&Path>) -> Vec<CodeFile> {
        let Self { folder, named, repository } = self;
        let paths = repository.map_or(vec![PathBuf::new()], |repository| repository.paths);
        let (mut paths, others): (Vec<_>, Vec<_>) =
            paths.into_iter().partition(|path| is_code(path));
        paths.extend(search(
            folder,
            others.into_iter().filter(|path| path.extension().is_none()).collect(),
        ));
        describe(folder, &named, paths, script)
    }
}

/// If there are too many `paths`, the `named` ones come first, and then those that were edited last.
fn describe(
    folder: &Path,
    named: &[PathBuf],
    paths: Vec<PathBuf>,
    script: Option<&Path>,
) -> Vec<CodeFile> {
    let script = script.and_then(|script| fs::metadata(script).ok()).map(|it| (it.dev(), it.ino()));

    let mut files = Vec::new();
    for path in named.iter().cloned().chain(paths) {
        if let Ok(about) = fs::metadata(folder.join(&path))
            && about.is_file()
            && script != Some((about.dev(), about.ino()))
        {
            files.push((!named.contains(&path), Reverse(modified_us(&about)), path, about));
        }
    }
    files.sort_by(|a, b| (a.0, a.1, &a.2).cmp(&(b.0, b.1, &b.2)));
    files.dedup_by(|a, b| a.2 == b.2);

    let describe = |(_, Reverse(modified), path, about): (_, _, PathBuf, Metadata)| {
        let age = SystemTime::now().duration_since(about.modified().ok()?).unwrap_or_default();
        let is_told_by_time = age >= SETTLING_TIME || about.len() > MOST_HASHED_BYTES;
        Some(CodeFile {
            hash: hash(&folder.join(&path), about.len())?,
            path: path.into_os_string().into_string().ok()?,
            size: about.len(),
            modified_us: is_told_by_time.then_some(modified),
        })
    };
    let mut bytes = 2;
    let fits = |file: &CodeFile| {
        bytes += limits::json_size(file) + 1;
        bytes <= CODE_FILES_BYTES
    };
    files.into_iter().filter_map(describe).take(CODE_FILES).take_while(fits).collect()
}

/// The first few of `files` that are gone, or whose content is no longer the same.
pub fn changed(folder: &Path, files: &[CodeFile]) -> Vec<String> {
    let has_changed = |file: &&CodeFile| {
        let path = folder.join(&file.path);
        match fs::metadata(&path) {
            Ok(about) if !about.is_file() || about.len() != file.size => true,
            Ok(about) if file.modified_us == Some(modified_us(&about)) => false,
            Ok(_) if file.size > MOST_HASHED_BYTES => true,
            // A file that the job's account cannot read is no code of the job's.
            Ok(_) => hash(&path, file.size).is_some_and(|hash| hash != file.hash),
            Err(error) => error.kind() == std::io::ErrorKind::NotFound,
        }
    };
    let changed = files.iter().filter(has_changed).take(MOST_NAMED_CHANGES);
    changed.map(|file| shortened(&plain(&file.path), 100)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_an_edit_of_code_that_was_there_at_the_submit_is_a_change() {
        let folder = tempfile::tempdir().unwrap();
        let write = |name: &str, text: &str| {
            let path = folder.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        };
        let names =
            ["train.py", "lib/model.py", "same.yaml", "gone.sh", "job.sh", "log.txt", "env/x.py"];
        for name in names.into_iter().chain(["env/pyvenv.cfg"]) {
            write(name, "one");
        }
        let command = ["python".into(), "./train.py".into(), "--log=log.txt".into()];
        let files = Code::of(folder.path(), &command, false)
            .await
            .files(Some(&folder.path().join("job.sh")));
        assert_eq!((files.len(), files[0].path.as_str()), (4, "train.py"));

        for name in ["lib/model.py", "job.sh", "log.txt", "env/x.py", "outputs/config.yaml"] {
            write(name, "two");
        }
        write("same.yaml", "one");
        fs::remove_file(folder.path().join("gone.sh")).unwrap();

        let mut changed = changed(folder.path(), &files);
        changed.sort();
        assert_eq!(changed, ["gone.sh", "lib/model.py"]);
    }
}
