//! Decides which of a job's files are its results.
//!
//! All of its output folder is. So are the files in its working folder that it has made or changed, apart
//! from caches, environments and what a `.accelbusignore` names. Whatever a link in the output folder
//! points to is a result in any case. A file that a node has borrowed from node 0, and has not changed, is none.

use std::{
    collections::{HashMap, HashSet},
    fs::{self, Metadata},
    io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::{
    Hash, Listing,
    borrowed::Borrowed,
    folder::{Choice, Roots, Scan, Stamp, WORK_FOLDER, remove_unlisted},
};

const IGNORE_FILE: &str = ".accelbusignore";
/// A folder that holds one of these files is a cache or a Python environment.
const CACHE_MARKERS: [&str; 3] = ["CACHEDIR.TAG", "pyvenv.cfg", "conda-meta/history"];

/// The state of a working folder before its job began, by which the job's own changes are recognised.
#[derive(Debug, PartialEq)]
pub enum Baseline {
    /// The upload is being unpacked. Only these files, which earlier attempts left, are results.
    Unpacking(HashSet<Hash>),
    /// These files came from the upload.
    Unpacked(HashSet<Hash>),
}

impl Baseline {
    /// Takes stock of a working folder that holds nothing but results.
    pub fn before_unpacking(roots: &Roots) -> Self {
        Self::Unpacking(keys_of_all(roots))
    }

    /// Takes stock again, once the upload has been unpacked around those results.
    pub fn after_unpacking(self, roots: &Roots) -> Self {
        let (Self::Unpacking(results) | Self::Unpacked(results)) = self;
        Self::Unpacked(&keys_of_all(roots) - &results)
    }

    fn counts_as_result(&self, path: &Path, about: &Metadata) -> bool {
        match self {
            Self::Unpacking(results) => results.contains(&key(path, about)),
            Self::Unpacked(uploaded) => !uploaded.contains(&key(path, about)),
        }
    }

    /// The keys, followed by one more byte if the upload is unpacked.
    pub fn to_bytes(&self) -> Vec<u8> {
        let (Self::Unpacking(keys) | Self::Unpacked(keys)) = self;
        let mark = matches!(self, Self::Unpacked(_)).then_some(1);
        keys.iter().flat_map(|key| *key.as_bytes()).chain(mark).collect()
    }

    pub fn from_bytes(bytes: &[u8]) -> Self {
        let (keys, mark) = bytes.as_chunks::<{ blake3::OUT_LEN }>();
        let keys = keys.iter().copied().map(Hash::from_bytes).collect();
        if mark.is_empty() { Self::Unpacking(keys) } else { Self::Unpacked(keys) }
    }
}

/// A folder's stamp changes with what it holds, so a folder is known by its path alone.
fn key(path: &Path, about: &Metadata) -> Hash {
    match about.is_dir() {
        true => blake3::hash(path.as_os_str().as_bytes()),
        false => Stamp::of(about).key(path),
    }
}

fn keys_of_all(roots: &Roots) -> HashSet<Hash> {
    let mut keys = HashSet::new();
    if let Some(work) = &roots.work {
        Scan::empty(roots.clone()).add_content(work, &mut |path, about| {
            keys.insert(key(path, about));
            if about.is_dir() { Choice::ListIfFilled } else { Choice::Skip }
        });
    }
    keys
}

/// Lists a job's results. Without a baseline, the working folder has been pruned, and all of it counts.
pub fn scan(roots: &Roots, baseline: Option<&Baseline>, borrowed: &Borrowed) -> Scan {
    let mut linked = HashSet::new();
    loop {
        let mut scan = Scan::empty(roots.clone());
        // The job may have deleted its output folder, or put a link in its place.
        if fs::symlink_metadata(&roots.top).is_ok_and(|about| about.is_dir()) {
            scan.add_content(&roots.top, &mut |path, about| {
                borrowed.narrow(Choice::List, path, about)
            });
        }
        let Some(work) = &roots.work else { return scan };
        let Ok(about) = fs::symlink_metadata(work) else { return scan };
        add_link_targets(&scan, roots, &mut linked);
        let mut rules = Rules {
            roots,
            baseline,
            linked: &linked,
            ignore_files: HashMap::new(),
            caches: Vec::new(),
        };
        scan.visit(work, WORK_FOLDER.into(), &about, &mut |path, about| {
            borrowed.narrow(rules.choose(path, about), path, about)
        });
        scan.caches = rules.caches;
        // A link's target may be another link, such as `last.pt`, whose own target is then a result too.
        if baseline.is_none() || !add_link_targets(&scan, roots, &mut linked) {
            return scan;
        }
    }
}

/// Adds the paths in the working folder that the output folder's links lead to. Says whether any is new.
fn add_link_targets(scan: &Scan, roots: &Roots, linked: &mut HashSet<PathBuf>) -> bool {
    let known = linked.len();
    for entry in scan.entries() {
        let Some(target) = entry.target_in_set() else { continue };
        let is_followed = !entry.path.starts_with(WORK_FOLDER)
            || entry.path.ancestors().any(|path| linked.contains(path));
        if is_followed && target.starts_with(WORK_FOLDER) {
            // If the way there leads through a link to a folder, that link is followed in the next round.
            let folders: Vec<_> =
                target.ancestors().skip(1).filter(|it| it.starts_with(WORK_FOLDER)).collect();
            let link = folders.into_iter().rfind(|folder| roots.on_disk(folder).is_symlink());
            linked.insert(link.unwrap_or(&target).into());
        }
    }
    linked.len() > known
}

/// Deletes all from the working folder that is not among the listed results.
pub fn prune(roots: &Roots, results: &Listing) -> io::Result<()> {
    if results.missing.contains(Path::new("")) {
        return Err(io::Error::other("the results could not all be listed"));
    }
    let is_unreadable = |path: &Path| results.missing.contains(path);
    roots.work.iter().try_for_each(|work| remove_unlisted(roots, work, results, &is_unreadable))
}

/// A folder without a readable file has no rules, and a line that is no pattern is passed over.
fn read_ignore_file(folder: &Path) -> Gitignore {
    let file = Some(folder.join(IGNORE_FILE)).filter(|file| file.is_file());
    let Some(bytes) = file.and_then(|file| fs::read(file).ok()) else { return Gitignore::empty() };
    let mut rules = GitignoreBuilder::new(folder);
    for line in encoding_rs::UTF_8.decode(&bytes).0.lines() {
        let _ = rules.add_line(None, line);
    }
    rules.build().unwrap_or_else(|_| Gitignore::empty())
}

/// Judges the paths of a working folder.
struct Rules<'a> {
    roots: &'a Roots,
    baseline: Option<&'a Baseline>,
    linked: &'a HashSet<PathBuf>,
    /// For each folder that has been entered, its own rules, or `None` if all of it is left out.
    ignore_files: HashMap<PathBuf, Option<Gitignore>>,
    /// The folders that have been left out for a marker in them.
    caches: Vec<PathBuf>,
}

impl Rules<'_> {
    fn choose(&mut self, path: &Path, about: &Metadata) -> Choice {
        let is_top = path == Path::new(WORK_FOLDER);
        let Some(baseline) = self.baseline else {
            return if is_top { Choice::ListIfFilled } else { Choice::List };
        };
        if path.ancestors().any(|path| self.linked.contains(path)) {
            return Choice::List;
        }
        let is_left_out =
            !is_top && (self.is_ignored(path, about) || self.note_if_cache(path, about));
        let is_result = !is_top && !is_left_out && baseline.counts_as_result(path, about);
        if !about.is_dir() {
            return if is_result { Choice::List } else { Choice::Skip };
        }
        if is_left_out && !self.linked.iter().any(|target| target.starts_with(path)) {
            return Choice::Skip;
        }
        let folder = self.roots.on_disk(path);
        let own_rules = (!is_left_out).then(|| read_ignore_file(&folder));
        self.ignore_files.insert(path.into(), own_rules);
        let is_empty = || fs::read_dir(folder).is_ok_and(|mut children| children.next().is_none());
        if is_result && is_empty() { Choice::List } else { Choice::ListIfFilled }
    }

    /// Says whether the path is a cache or an environment.
    fn note_if_cache(&mut self, path: &Path, about: &Metadata) -> bool {
        let has = |marker| self.roots.on_disk(path).join(marker).is_file();
        let is_marked = about.is_dir() && CACHE_MARKERS.into_iter().any(has);
        if is_marked {
            self.caches.push(path.iter().skip(1).collect());
        }
        is_marked || (about.is_dir() && path.ends_with("__pycache__"))
    }

    /// The nearest file that has a matching line decides.
    fn is_ignored(&self, path: &Path, about: &Metadata) -> bool {
        for folder in path.ancestors().skip(1) {
            match self.ignore_files.get(folder) {
                Some(None) => return true,
                Some(Some(rules)) if !rules.is_empty() => {
                    let verdict = rules.matched(self.roots.on_disk(path), about.is_dir());
                    if !verdict.is_none() {
                        return verdict.is_ignore();
                    }
                }
                _ => {}
            }
        }
        false
    }
}
