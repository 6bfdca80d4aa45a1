//! The part of a set of files that a person has asked for.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use accelbus_protocol::Error;
use globset::{GlobBuilder, GlobMatcher};

use super::WORK_FOLDER;
use crate::{
    Listing,
    listing::{Entry, Kind, Missing, quote, without_dots},
};

/// Some paths and patterns. A folder stands for all that it holds, and none at all for the whole set.
#[derive(Clone, Debug, Default)]
pub struct Wanted {
    paths: BTreeSet<PathBuf>,
    /// For the paths that may be patterns. A name such as `run[1]` is also matched as it stands.
    globs: Vec<GlobMatcher>,
    /// If it is set, nothing outside these paths is wanted.
    among: Option<BTreeSet<PathBuf>>,
}

impl Wanted {
    pub fn new(texts: &[String]) -> Self {
        let mut wanted = Self::default();
        texts.iter().for_each(|text| wanted.add(without_dots(text.as_ref())));
        wanted
    }

    fn add(&mut self, path: PathBuf) {
        self.globs.extend(glob(&path));
        self.paths.insert(path);
    }

    /// Narrows it down to what lies in these paths, none of which is taken as a pattern.
    pub fn among(self, paths: BTreeSet<PathBuf>) -> Self {
        Self { among: Some(paths), ..self }
    }

    /// The paths and patterns. There are none if the whole set is wanted.
    pub(crate) fn paths(&self) -> &BTreeSet<PathBuf> {
        &self.paths
    }

    pub fn covers(&self, path: &Path) -> bool {
        let is_named =
            |it: &Path| self.paths.contains(it) || self.globs.iter().any(|glob| glob.is_match(it));
        let is_among = |paths: &BTreeSet<_>| path.ancestors().any(|it| paths.contains(it));
        (self.paths.is_empty() || path.ancestors().any(is_named))
            && self.among.as_ref().is_none_or(is_among)
    }

    /// Those of the listing's missing paths that are wanted, or are folders that may hold what is wanted.
    pub fn missing_in(&self, listing: &Listing) -> Missing {
        let may_hold_wanted = |folder: &PathBuf| {
            let next = self.paths.range(folder.clone()..).next();
            let is_a_folder = listing.find(folder).is_none_or(|entry| entry.kind == Kind::Folder);
            is_a_folder && (!self.globs.is_empty() || next.is_some_and(|it| it.starts_with(folder)))
        };
        let mut missing = listing.missing.clone();
        missing.0.retain(|path, _| self.covers(path) || may_hold_wanted(path));
        missing
    }

    /// Works out what is meant among these files. A path that the top lacks is looked for in the working
    /// folder, and a link brings its target along. A path that matches nothing is refused as mistyped.
    pub fn resolve(&mut self, listing: &Listing) -> Result<(), Error> {
        let unmatched = self.resolve_some(listing, |path| Path::new(WORK_FOLDER).join(path));
        unmatched.first().map_or(Ok(()), |path| Err(no_match(path, namesake(path, listing))))
    }

    /// The same for files that are only some of a set. Gives the paths that match none of them.
    pub(crate) fn resolve_some(
        &mut self,
        listing: &Listing,
        in_work_folder: impl Fn(&Path) -> PathBuf,
    ) -> Vec<PathBuf> {
        let mut unmatched = Vec::new();
        for path in self.paths.clone().into_iter().filter(|path| !is_known(path, listing)) {
            let other = in_work_folder(&path);
            if is_known(&other, listing) {
                self.paths.remove(&path);
                self.add(other);
            } else {
                unmatched.push(path);
            }
        }
        loop {
            let links = listing
                .entries()
                .iter()
                .filter(|it| !self.paths.is_empty() && self.covers(&it.path));
            // A target may itself lie behind a link to a folder, which is then the next step.
            let next_step = |target: PathBuf| {
                target
                    .ancestors()
                    .find_map(|it| listing.find(it))
                    .filter(|it| it.path == target || it.kind != Kind::Folder)
            };
            let steps = links.filter_map(Entry::target_in_set).filter_map(next_step);
            let new: Vec<_> =
                steps.map(|it| it.path.clone()).filter(|it| !self.paths.contains(it)).collect();
            if new.is_empty() {
                return unmatched;
            }
            self.paths.extend(new);
        }
    }
}

/// A file that has this name in another folder.
pub(crate) fn namesake<'a>(path: &Path, listing: &'a Listing) -> Option<&'a Path> {
    listing.entries().iter().map(|entry| entry.path.as_path()).find(|other| other.ends_with(path))
}

/// The refusal of a path that matches nothing.
pub(crate) fn no_match(path: &Path, namesake: Option<&Path>) -> Error {
    let hint = namesake.map(|other| format!("; did you mean {}?", quote(other)));
    let message = format!("no file matches {}{}", quote(path), hint.unwrap_or_default());
    Error::not_found(message).at("paths")
}

fn is_known(path: &Path, listing: &Listing) -> bool {
    let matches = |glob: GlobMatcher| listing.entries().iter().any(|it| glob.is_match(&it.path));
    path.as_os_str().is_empty()
        || listing.find(path).is_some()
        || path.ancestors().any(|it| listing.missing.contains(it))
        || glob(path).is_some_and(matches)
}

/// As in a `.gitignore`, a pattern without a slash matches at any depth.
pub(crate) fn glob(path: &Path) -> Option<GlobMatcher> {
    let text = path.to_str().filter(|text| text.contains(['*', '?', '[', '{']))?;
    let text = if text.contains('/') { text.into() } else { format!("**/{text}") };
    Some(GlobBuilder::new(&text).literal_separator(true).build().ok()?.compile_matcher())
}
