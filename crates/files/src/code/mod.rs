//! Which code a job is submitted with, and whether it is still the same when the job starts.
//!
//! The submit lists the files of code in the job's folder, and the keeper compares just those. A file that is new does
//! not count, since jobs themselves write scripts and settings into their folder.

mod git;

use std::{
    cmp::Reverse,
    collections::VecDeque,
    ffi::OsStr,
    fs::{self, Metadata},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, Instant, SystemTime},
};

use accelbus_protocol::{
    digest::Digest,
    job::CodeFile,
    limits::{self, CODE_FILES, CODE_FILES_BYTES},
    phrase::{plain, shortened},
};
pub use git::revision;

/// The languages that run without being built, and the settings that programs read.
const EXTENSIONS: [&str; 16] = [
    "py", "pyx", "sh", "bash", "r", "jl", "pl", "lua", "js", "cu", "yaml", "yml", "toml", "ini",
    "cfg", "gin",
];
/// Folders of installed packages, and those in which tools record their runs.
const SKIPPED_FOLDERS: [&str; 7] = [
    "site-packages",
    "node_modules",
    "__pycache__",
    "wandb",
    "mlruns",
    "lightning_logs",
    "multirun",
];
/// These bound the search of a folder that also holds data. The files nearest to its top are found first.
const MOST_ENTRIES: usize = 20_000;
const MOST_ENTRIES_PER_FOLDER: usize = 2000;
const LONGEST_SEARCH: Duration = Duration::from_secs(1);
/// A larger file is told by its size and its time alone.
const MOST_HASHED_BYTES: u64 = 1 << 20;
/// A file system's clock is coarse, so a file that is younger may be written again under the same time.
const SETTLING_TIME: Duration = Duration::from_secs(2);
const MOST_NAMED_CHANGES: usize = 5;

fn is_code(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known))
}

fn is_skipped(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b".") || SKIPPED_FOLDERS.iter().any(|it| name == *it)
}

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

/// The files of code in `folder`, relative to it.
fn search(folder: &Path) -> Vec<PathBuf> {
    let (start, mut entries) = (Instant::now(), 0);
    let (mut found, mut folders) = (Vec::new(), VecDeque::from([PathBuf::new()]));
    while let Some(inner) = folders.pop_front()
        && entries < MOST_ENTRIES
        && start.elapsed() < LONGEST_SEARCH
    {
        let listing = fs::read_dir(folder.join(&inner)).into_iter().flatten().flatten();
        let listing = Vec::from_iter(listing.take(MOST_ENTRIES_PER_FOLDER));
        entries += listing.len();
        // These mark a Python environment and a cache, such as Cargo's `target`.
        let marks = ["pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"];
        if listing.iter().any(|entry| marks.iter().any(|mark| entry.file_name() == *mark))
            && inner != Path::new("")
        {
            continue;
        }
        for entry in listing {
            let name = entry.file_name();
            if is_skipped(&name) {
                continue;
            }
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                folders.push_back(inner.join(name));
            } else if is_code(name.as_ref()) {
                found.push(inner.join(name));
            }
        }
    }
    found
}

/// The code with which `command` would run in `folder`. If there is too much to list, the files that the command names
/// come first, and then those that were edited last. `script` travels with the job, so an edit of it changes nothing.
pub fn list(folder: &Path, command: &[String], script: Option<&Path>) -> Vec<CodeFile> {
    let program = command.first().filter(|program| program.contains('/') && script.is_none());
    let words = command.iter().flat_map(|word| word.split([' ', '=', ';']));
    let named = words.map(Path::new).filter(|word| is_code(word)).chain(program.map(Path::new));
    let named =
        named.map(|path| path.strip_prefix(folder).or(path.strip_prefix(".")).unwrap_or(path));
    // A program of the system may differ from host to host.
    let named =
        Vec::from_iter(named.filter(|path| path.is_relative()).map(PathBuf::from).take(CODE_FILES));
    let script = script.and_then(|script| fs::metadata(script).ok()).map(|it| (it.dev(), it.ino()));

    let mut files = Vec::new();
    for path in named.iter().cloned().chain(search(folder)) {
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

    #[test]
    fn only_an_edit_of_code_that_was_there_at_the_submit_is_a_change() {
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
        let files = list(folder.path(), &command, Some(&folder.path().join("job.sh")));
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
