//! Deletes files, even from folders that a job has made read-only.

use std::{
    fs::{self, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::Path,
};

use super::Roots;
use crate::{Listing, listing::Kind};

/// Deletes a file, a link, or a folder with all that it holds. It need not exist.
pub fn remove_all(path: &Path) -> io::Result<()> {
    let remove = || match fs::symlink_metadata(path)?.is_dir() {
        true => fs::remove_dir_all(path),
        false => fs::remove_file(path),
    };
    match remove() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        // Root needs no permission, and must not change one by a path that a user can steer.
        Err(error)
            if error.kind() == io::ErrorKind::PermissionDenied
                && !rustix::process::geteuid().is_root() =>
        {
            make_writable(path);
            remove()
        }
        removed => removed,
    }
}

fn make_writable(path: &Path) {
    if fs::symlink_metadata(path).is_ok_and(|about| about.is_dir()) {
        let _ = fs::set_permissions(path, Permissions::from_mode(0o700));
        for child in fs::read_dir(path).into_iter().flatten().flatten() {
            make_writable(&child.path());
        }
    }
}

/// Deletes all in `folder`, which is one of the `roots`, that the listing lacks and `spares` does not keep.
pub fn remove_unlisted(
    roots: &Roots,
    folder: &Path,
    listing: &Listing,
    spares: &impl Fn(&Path) -> bool,
) -> io::Result<()> {
    let mode = fs::symlink_metadata(folder)?.permissions().mode();
    if mode & 0o700 != 0o700 && !rustix::process::geteuid().is_root() {
        fs::set_permissions(folder, Permissions::from_mode(mode | 0o700))?;
    }
    for child in fs::read_dir(folder)? {
        let child = child?;
        let on_disk = child.path();
        let Some(path) = roots.in_set(&on_disk).filter(|path| !spares(path)) else { continue };
        let is_listed_as_folder = listing.find(&path).map(|entry| entry.kind == Kind::Folder);
        match (is_listed_as_folder, child.file_type()?.is_dir()) {
            (Some(true), true) => remove_unlisted(roots, &on_disk, listing, spares)?,
            (Some(false), false) => {}
            _ => remove_all(&on_disk)?,
        }
    }
    Ok(())
}
