//! Gives a node of a job the files of node 0 that it lacks, and tells them from its own.
//!
//! Training code saves a checkpoint on node 0 and loads it on every node. So a later attempt's other nodes
//! *borrow* a copy of node 0's results. A borrowed file is no result of the borrower until that changes it.
//! It is deleted before the next attempt, in which it would hide a newer file of node 0.
//!
//! The files arrive beside the node's folders, and are put on record there before they move in. So after any
//! crash, each borrowed file in the folders is on record.

use std::{
    collections::{BTreeSet, HashSet},
    fs::{self, Metadata, Permissions},
    io,
    os::unix::{
        ffi::OsStrExt,
        fs::{MetadataExt, PermissionsExt},
    },
    path::{Path, PathBuf},
};

use crate::{
    Hash, Listing, at,
    folder::{Choice, Roots},
    listing::Kind,
};

/// The record of the files, links and folders that a node has borrowed, in the state in which they arrived.
#[derive(Debug, Default, PartialEq)]
pub struct Borrowed(HashSet<Hash>);

impl Borrowed {
    /// Takes stock of these paths in the folders in which they have arrived, with all that they hold.
    pub fn of(arrived: &Roots, paths: &BTreeSet<PathBuf>) -> io::Result<Self> {
        let mut keys = HashSet::new();
        for path in paths {
            walk(arrived, &arrived.on_disk(path), &mut |_, path, about| {
                keys.insert(key(path, about));
                Ok(())
            })?;
        }
        Ok(Self(keys))
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        self.0.iter().flat_map(|key| *key.as_bytes()).collect()
    }

    pub fn from_bytes(bytes: &[u8]) -> Self {
        let (keys, _) = bytes.as_chunks::<{ blake3::OUT_LEN }>();
        Self(keys.iter().copied().map(Hash::from_bytes).collect())
    }

    fn has(&self, path: &Path, about: &Metadata) -> bool {
        !self.0.is_empty() && self.0.contains(&key(path, about))
    }

    /// Keeps what is borrowed out of a scan that would otherwise make this choice.
    pub(crate) fn narrow(&self, choice: Choice, path: &Path, about: &Metadata) -> Choice {
        match choice {
            Choice::List if self.has(path, about) && about.is_dir() => Choice::ListIfFilled,
            Choice::List if self.has(path, about) => Choice::Skip,
            choice => choice,
        }
    }

    /// Deletes the borrowed files that are unchanged, and the borrowed folders that are then empty.
    pub fn remove_from(&self, roots: &Roots) -> io::Result<()> {
        let mut remove = |on_disk: &Path, path: &Path, about: &Metadata| {
            if !self.has(path, about) {
                return Ok(());
            }
            let remove = if about.is_dir() { fs::remove_dir } else { fs::remove_file };
            match with_writable_parent(on_disk, || remove(on_disk.to_owned())) {
                Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => Ok(()),
                removed => removed.map_err(at(on_disk)),
            }
        };
        roots.folders().try_for_each(|folder| walk(roots, folder, &mut remove))
    }
}

/// The paths of the listing that the folders have nothing of their own for. A folder stands for all that it holds.
pub fn lacking(listing: &Listing, own: &Roots) -> BTreeSet<PathBuf> {
    let (mut lacking, mut decided) = (BTreeSet::new(), None::<&Path>);
    for entry in listing.entries() {
        if decided.is_some_and(|folder| entry.path.starts_with(folder)) {
            continue;
        }
        match fs::symlink_metadata(own.on_disk(&entry.path)) {
            Ok(about) if about.is_dir() && entry.kind == Kind::Folder => continue,
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                lacking.insert(entry.path.clone());
            }
            _ => {}
        }
        decided = Some(&entry.path);
    }
    lacking
}

/// Moves these paths from where they have arrived into a node's own folders. One that did not arrive is passed over.
pub fn move_in(arrived: &Roots, paths: &BTreeSet<PathBuf>, own: &Roots) -> io::Result<()> {
    for path in paths {
        let (from, to) = (arrived.on_disk(path), own.on_disk(path));
        if fs::symlink_metadata(&from).is_ok() {
            with_writable_parent(&to, || fs::rename(&from, &to)).map_err(at(&to))?;
        }
    }
    Ok(())
}

/// A file's key stays the same if it is moved, linked to or given another mode, as none of those is a change
/// for which it should hide node 0's next version. A folder is known by its path alone.
fn key(path: &Path, about: &Metadata) -> Hash {
    let state = match about.is_dir() {
        true => [0; 4],
        false => [about.ino(), about.len(), about.mtime() as u64, about.mtime_nsec() as u64],
    };
    let mut hasher = blake3::Hasher::new();
    for number in state {
        hasher.update(&number.to_le_bytes());
    }
    hasher.update(path.as_os_str().as_bytes()).finalize()
}

/// Visits all that a path holds and then the path itself, each with its path on disk and in the set. It follows
/// no link, and passes over the roots themselves and whatever cannot be read.
fn walk(
    roots: &Roots,
    on_disk: &Path,
    visit: &mut impl FnMut(&Path, &Path, &Metadata) -> io::Result<()>,
) -> io::Result<()> {
    let Ok(about) = fs::symlink_metadata(on_disk) else { return Ok(()) };
    if about.is_dir() {
        let children = fs::read_dir(on_disk).into_iter().flatten().flatten();
        for child in children.map(|child| child.path()).collect::<Vec<_>>() {
            walk(roots, &child, visit)?;
        }
    }
    let path = roots.in_set(on_disk).filter(|_| roots.folders().all(|root| root != on_disk));
    path.map_or(Ok(()), |path| visit(on_disk, &path, &about))
}

/// Makes a change to `path`, even if the job has made the folder that holds it read-only.
fn with_writable_parent(path: &Path, change: impl Fn() -> io::Result<()>) -> io::Result<()> {
    match (change(), path.parent()) {
        (Err(error), Some(folder)) if error.kind() == io::ErrorKind::PermissionDenied => {
            let mode = fs::symlink_metadata(folder)?.mode();
            fs::set_permissions(folder, Permissions::from_mode(mode | 0o700))?;
            change().and(fs::set_permissions(folder, Permissions::from_mode(mode)))
        }
        (changed, _) => changed,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        folder::Scan,
        results,
        tests::{files_in, folder_of, write},
    };

    #[test]
    fn a_borrowed_file_becomes_a_result_only_by_a_change_and_is_otherwise_given_back() {
        let lent =
            ["both/lent", "both/own", "changed", "clash/file", "kept/linked", "new/deep/model"];
        let arrived = folder_of(&lent.map(|name| (name, "node 0")));
        let own = folder_of(&[("both/own", "node 1"), ("clash", "node 1")]);
        let (from, roots) = (Roots::single(arrived.path()), Roots::single(own.path()));

        let paths = lacking(&Scan::of(arrived.path()).into_listing().unwrap(), &roots);
        let borrowed = Borrowed::from_bytes(&Borrowed::of(&from, &paths).unwrap().to_bytes());
        move_in(&from, &paths, &roots).unwrap();

        let all = || files_in(Scan::of(own.path()));
        assert_eq!(
            all(),
            ["both/lent", "both/own", "changed", "clash", "kept/linked", "new/deep/model"]
        );
        assert_eq!(fs::read_to_string(own.path().join("both/own")).unwrap(), "node 1");
        write(own.path(), &[("changed", "node 1, later"), ("kept/added", "")]);
        fs::hard_link(own.path().join("kept/linked"), arrived.path().join("link")).unwrap();
        fs::set_permissions(own.path().join("both/lent"), Permissions::from_mode(0o400)).unwrap();
        let expected = ["both/own", "changed", "clash", "kept/added"];
        assert_eq!(files_in(results::scan(&roots, None, &borrowed)), expected);
        borrowed.remove_from(&roots).unwrap();
        assert_eq!(all(), expected);
        assert!(!own.path().join("new").exists());
    }
}
