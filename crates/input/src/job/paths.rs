//! Paths as they are typed, made absolute.

use std::path::{Component, Path, PathBuf};

use accelbus_protocol::container::Mount;

/// The base of a path that is relative to the current folder.
pub const HERE: &str = "";

/// A job's folder. It is kept as typed, since with an image it is no path on this machine.
#[derive(Debug, PartialEq)]
pub struct Folder {
    pub path: PathBuf,
    pub base: PathBuf,
}

impl Folder {
    pub fn local(&self) -> Result<PathBuf, String> {
        absolute(&self.path, &self.base)
    }
}

/// No shell has seen a path that is in a file, so `~` is expanded here.
pub fn absolute(path: &Path, base: &Path) -> Result<PathBuf, String> {
    let joined = match path.strip_prefix("~") {
        Ok(rest) => std::env::home_dir().ok_or("there is no home folder for `~`")?.join(rest),
        Err(_) => base.join(path),
    };
    let whole = std::path::absolute(joined)
        .map_err(|error| format!("cannot tell where `{}` is: {error}", path.display()))?;
    // A path with `..` would not count as being under a shared one.
    let climbs = whole.components().any(|part| part == Component::ParentDir);
    let resolved = climbs.then(|| whole.canonicalize().ok()).flatten();
    Ok(resolved.unwrap_or_else(|| whole.components().collect()))
}

pub fn as_text(path: PathBuf) -> Result<String, String> {
    let text = path.into_os_string().into_string();
    text.map_err(|path| format!("the folder {} is not named in UTF-8", path.display()))
}

/// `SOURCE[:TARGET][:ro]`, of which the source may be relative.
pub fn mount(text: &str, base: &Path) -> Result<Mount, String> {
    match text.split_at(text.find(':').unwrap_or(text.len())) {
        ("", _) => super::parsed(text),
        (source, rest) => super::parsed(&(as_text(absolute(source.as_ref(), base)?)? + rest)),
    }
}

/// Expands a leading `~/`, and leaves any other path as it is.
pub fn with_home(text: &str) -> Result<String, String> {
    match text.starts_with("~/") {
        true => as_text(absolute(text.as_ref(), HERE.as_ref())?),
        false => Ok(text.into()),
    }
}
