//! Copies of the shared libraries that this binary runs with.
//!
//! A session's server is this binary, inside the job's container. The image may have an older C library, or
//! none of that kind, so the server is started there with the host's own loader and libraries.

use std::{
    fs::{self, Permissions},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use accelbus_protocol::digest::Hasher;

/// The name of the loader's copy.
pub const LOADER: &str = "loader";

/// Gives the folder in `place` that has the copies, and makes it if need be. `None` for a static binary.
pub fn copy_into(place: &Path) -> io::Result<Option<PathBuf>> {
    let mut hasher = Hasher::default();
    let mut contents = Vec::new();
    for (name, path) in list()? {
        let content = fs::read(path)?;
        hasher.add(&content);
        contents.push((name, content));
    }
    if contents.is_empty() {
        return Ok(None);
    }
    // It is named by its content, since hosts with other libraries may share the place.
    let folder = place.join(format!(".libraries-{:.16}", hasher.finish().to_string()));
    if !folder.exists() {
        let for_everyone = || Permissions::from_mode(0o755);
        let partial = tempfile::Builder::new().prefix(".libraries").tempdir_in(place)?;
        for (name, content) in contents {
            fs::write(partial.path().join(&name), content)?;
            fs::set_permissions(partial.path().join(&name), for_everyone())?;
        }
        fs::set_permissions(partial.path(), for_everyone())?;
        // If this fails because another host was quicker, its folder serves as well.
        let _ = fs::rename(partial.path(), &folder);
    }
    // An admin may have let users write to the place, and one of them must not choose what runs in others' jobs.
    let trusted = [fs::metadata(place)?.uid(), rustix::process::geteuid().as_raw()];
    if !trusted.contains(&fs::symlink_metadata(&folder)?.uid()) {
        return Err(io::Error::other(format!("{} is another account's", folder.display())));
    }
    Ok(Some(folder))
}

/// Each library's name and path. The loader lists them in place of running the binary, as it does for `ldd`.
fn list() -> io::Result<Vec<(String, PathBuf)>> {
    let mut command = Command::new("/proc/self/exe");
    command
        .env("LD_TRACE_LOADED_OBJECTS", "1")
        .env_remove("LD_PRELOAD")
        .arg("--version")
        .stdin(Stdio::null());
    let listed = String::from_utf8_lossy(&command.output()?.stdout).into_owned();
    let library = |line: &str| {
        let (named, _address) = line.trim().rsplit_once(" (")?;
        let (name, path) = named.split_once(" => ").unwrap_or((named, named));
        let name = if name.starts_with('/') { LOADER } else { name };
        path.starts_with('/').then(|| (name.to_owned(), path.into()))
    };
    Ok(listed.lines().filter_map(library).collect())
}
