//! Tells code from other files, and finds it in a folder that Git does not list.

use std::{
    collections::{HashSet, VecDeque},
    ffi::OsStr,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

/// Those of programs, and of the settings that they read.
const EXTENSIONS: [&str; 24] = [
    "py", "pyx", "sh", "bash", "r", "jl", "pl", "lua", "js", "m", "c", "cc", "cpp", "h", "hpp",
    "cu", "cuh", "f90", "yaml", "yml", "toml", "ini", "cfg", "gin",
];
/// Jobs write their results as JSON too, so such a file counts only if its path has one of these.
const SIGNS_OF_SETTINGS: [&str; 4] = ["conf", "cfg", "param", "setting"];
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
/// These mark a Python environment and a cache, such as Cargo's `target`.
const MARKS_OF_SKIPPED_FOLDERS: [&str; 3] = ["pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"];
/// These bound the search of a folder that also holds data. The files nearest to its top are found first.
const MOST_ENTRIES: usize = 100_000;
const LONGEST_SEARCH: Duration = Duration::from_millis(500);

pub fn is_code(path: &Path) -> bool {
    let has = |known: &str| path.extension().is_some_and(|it| it.eq_ignore_ascii_case(known));
    let is_settings = || {
        SIGNS_OF_SETTINGS.iter().any(|sign| path.to_string_lossy().to_lowercase().contains(sign))
    };
    EXTENSIONS.into_iter().any(has) || (has("json") && is_settings())
}

pub fn is_skipped(name: &OsStr) -> bool {
    (name.as_encoded_bytes().starts_with(b".") && name != "..")
        || SKIPPED_FOLDERS.iter().any(|it| name == *it)
}

/// The files of code in `folders`. Both are relative to `base`.
pub fn search(base: &Path, mut folders: VecDeque<PathBuf>) -> Vec<PathBuf> {
    let (start, mut entries) = (Instant::now(), 0);
    let (mut found, mut seen) = (Vec::new(), HashSet::new());
    while let Some(folder) = folders.pop_front()
        && entries < MOST_ENTRIES
        && start.elapsed() < LONGEST_SEARCH
    {
        let path = base.join(&folder);
        let is_marked = || MARKS_OF_SKIPPED_FOLDERS.iter().any(|mark| path.join(mark).exists());
        // Links are followed, and may lead to one folder twice.
        if !fs::metadata(&path).is_ok_and(|it| it.is_dir() && seen.insert((it.dev(), it.ino())))
            || (folder != Path::new("") && is_marked())
        {
            continue;
        }
        for entry in fs::read_dir(path).into_iter().flatten().flatten().take(MOST_ENTRIES - entries)
        {
            entries += 1;
            let name = entry.file_name();
            match folder.join(&name) {
                _ if is_skipped(&name) => {}
                path if is_code(&path) => found.push(path),
                path if entry.file_type().is_ok_and(|kind| !kind.is_file()) => {
                    folders.push_back(path)
                }
                _ => {}
            }
        }
    }
    found
}
