//! Decides which of a folder's files an upload holds.
//!
//! An upload holds what Git tracks plus what Git does not ignore, as those files are on disk now. Each
//! repository answers for its own files, so submodules and nested repositories follow their own rules.
//! Outside a repository, the `.gitignore` files within the folder apply.
//!
//! Secrets are left out whatever Git says, because an upload may end up on a rented machine.

mod git;
mod ignore_files;
mod secrets;
#[cfg(test)]
mod tests;

use std::{
    collections::HashSet,
    fs, io,
    path::{Component, Path, PathBuf},
    time::SystemTime,
};

use git::Repository;
use ignore_files::IgnoreFiles;
pub use secrets::Secret;

use crate::{
    at,
    folder::{HashCache, Roots, Scan, Stamp},
};

/// What an upload holds, and what it does not. Paths are relative to the folder.
#[derive(Default)]
pub struct Selection {
    pub scan: Scan,
    /// How many of the scan's entries are files or links.
    pub files: usize,
    /// An ignored folder stands for all that it holds. Those nearest to the top come first.
    pub ignored: Vec<PathBuf>,
    pub secrets: Vec<(PathBuf, Secret)>,
    /// Links that are sent although their targets are outside the folder.
    pub outward_links: Vec<PathBuf>,
    /// The top of a repository that ignores the whole folder, and whose rules were therefore not used.
    pub ignoring_repository: Option<PathBuf>,
}

struct Entry {
    path: PathBuf,
    is_folder: bool,
}

enum Rules {
    Git(Repository),
    Files(IgnoreFiles),
}

struct Walk<'a> {
    folder: &'a Path,
    home: Option<&'a Path>,
    /// What the repositories seen so far track, with every folder on the way there.
    tracked: HashSet<PathBuf>,
    selection: Selection,
    cache: &'a mut HashCache,
    began: SystemTime,
}

impl Selection {
    /// `home` is the user's `ACCELBUS_HOME`, which is left out. Both paths must be canonical.
    pub fn of(folder: &Path, home: Option<&Path>, cache: &mut HashCache) -> io::Result<Self> {
        let selection = Self { scan: Scan::empty(Roots::single(folder)), ..Self::default() };
        let mut walk = Walk {
            folder,
            home,
            tracked: HashSet::new(),
            selection,
            cache,
            began: SystemTime::now(),
        };
        if let Some(secret) = walk.secret_in_folder(folder) {
            return Err(io::Error::other(format!("it holds {secret}")));
        }
        let rules = walk.rules_of_top()?;
        walk.visit(folder, rules)?;

        let mut selection = walk.selection;
        selection.ignored.sort_by_cached_key(|path| (path.components().count(), path.clone()));
        selection.secrets.sort();
        selection.outward_links.sort();
        Ok(selection)
    }
}

impl Walk<'_> {
    fn rules_of_top(&mut self) -> io::Result<Rules> {
        let own_files = Rules::Files(IgnoreFiles::within(self.folder));
        let Some(repository) = Repository::around(self.folder)? else { return Ok(own_files) };
        self.add_tracked(repository.tracked_in(self.folder)?);
        // A home folder is often a repository of dotfiles that ignores `*`. It knows nothing of the
        // projects beneath it, and the user has asked for this one.
        if repository.top() != self.folder
            && self.tracked.is_empty()
            && !repository.ignored_among([self.folder])?.is_empty()
        {
            self.selection.ignoring_repository = Some(repository.top().into());
            return Ok(own_files);
        }
        Ok(Rules::Git(repository))
    }

    fn add_tracked(&mut self, files: Vec<PathBuf>) {
        for file in files {
            for path in file.ancestors() {
                if !self.tracked.insert(path.into()) {
                    break;
                }
            }
        }
    }

    /// Goes down one level at a time, so that Git is asked once for each level.
    fn visit(&mut self, top: &Path, mut rules: Rules) -> io::Result<()> {
        let mut level = vec![top.to_owned()];
        while !level.is_empty() {
            let entries = entries_in(&std::mem::take(&mut level))?;
            let untracked = entries.iter().filter(|entry| !self.tracked.contains(&entry.path));
            let ignored = match &mut rules {
                Rules::Git(repository) => {
                    repository.ignored_among(untracked.map(|it| &*it.path))?
                }
                Rules::Files(files) => files.ignored_among(untracked),
            };
            for Entry { path, is_folder } in entries {
                let is_taken = self.consider(&path, ignored.contains(&path)).map_err(at(&path))?;
                if !is_taken || !is_folder {
                    continue;
                }
                if let Some(nested) = Repository::at(&path)? {
                    self.add_tracked(nested.tracked_in(&path)?);
                    self.visit(&path, Rules::Git(nested))?;
                } else {
                    level.push(path);
                }
            }
        }
        Ok(())
    }

    /// Adds the path to the scan or to what is left out, and says whether it is in the scan.
    fn consider(&mut self, path: &Path, is_ignored: bool) -> io::Result<bool> {
        let name = path.strip_prefix(self.folder).map_err(io::Error::other)?;
        if is_ignored {
            self.selection.ignored.push(name.into());
            return Ok(false);
        }
        let about = fs::symlink_metadata(path)?;
        if !about.is_file() && !about.is_dir() && !about.is_symlink() {
            return Ok(false);
        }
        let secret = if about.is_dir() {
            self.secret_in_folder(path)
        } else if about.is_file() {
            self.secret_in_file(path, Stamp::of(&about))?
        } else {
            None
        };
        if let Some(secret) = secret {
            self.selection.secrets.push((name.into(), secret));
            return Ok(false);
        }
        if about.is_symlink()
            && let target = fs::read_link(path)?
            && leads_out(name, &target)
            && !target.starts_with(self.folder)
        {
            self.selection.outward_links.push(name.into());
        }
        self.selection.files += usize::from(!about.is_dir());
        self.selection.scan.add(name.into(), &about)?;
        Ok(true)
    }

    /// A file that was found harmless is not read again while it stays as it is.
    fn secret_in_file(&mut self, path: &Path, stamp: Stamp) -> io::Result<Option<Secret>> {
        let by_name = Secret::in_name(path).filter(|_| !self.tracked.contains(path));
        // A later version may recognise more secrets.
        let (key, harmless) = (stamp.key(path), blake3::hash(env!("CARGO_PKG_VERSION").as_bytes()));
        if by_name.is_some() || self.cache.get(key) == Some(harmless) {
            return Ok(by_name);
        }
        let secret = Secret::in_file(path)?;
        if secret.is_none() && stamp.is_settled(self.began) {
            self.cache.insert(key, harmless);
        }
        Ok(secret)
    }

    fn secret_in_folder(&self, path: &Path) -> Option<Secret> {
        if Some(path) == self.home { Some(Secret::Home) } else { Secret::in_folder(path) }
    }
}

fn entries_in(folders: &[PathBuf]) -> io::Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for folder in folders {
        for entry in fs::read_dir(folder).map_err(at(folder))? {
            let entry = entry.map_err(at(folder))?;
            if entry.file_name() != git::FOLDER {
                let is_folder = entry.file_type().map_err(at(folder))?.is_dir();
                entries.push(Entry { path: entry.path(), is_folder });
            }
        }
    }
    Ok(entries)
}

/// Whether the link called `name` would point outside a copy of the folder.
fn leads_out(name: &Path, target: &Path) -> bool {
    let mut depth = name.components().count() - 1;
    for part in target.components() {
        match part {
            Component::Normal(_) => depth += 1,
            Component::CurDir => {}
            Component::ParentDir if depth > 0 => depth -= 1,
            _ => return true,
        }
    }
    false
}
