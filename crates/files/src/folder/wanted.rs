//! The part of a set of files that a person has asked for.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use accelbus_protocol::Error;
use globset::{GlobBuilder, GlobMatcher};

use super::without_dots;
use crate::{
    Listing,
    listing::{Kind, Missing, quote},
};

/// Some paths and patterns. A folder stands for all that it holds, and none at all for the whole set.
#[derive(Clone, Debug, Default)]
pub struct Wanted {
    paths: BTreeSet<PathBuf>,
    /// For the paths that may be patterns. A name such as `run[1]` is also matched as it stands.
    globs: Vec<GlobMatcher>,
}

impl Wanted {
    pub fn new(texts: &[String]) -> Self {
        let paths: BTreeSet<_> = texts.iter().map(|text| without_dots(text.as_ref())).collect();
        Self { globs: paths.iter().filter_map(|path| glob(path)).collect(), paths }
    }

    /// These paths as they stand, none of which is taken as a pattern.
    pub fn exactly<'a>(paths: impl Iterator<Item = &'a PathBuf>) -> Self {
        Self { paths: paths.cloned().collect(), globs: Vec::new() }
    }

    pub fn covers(&self, path: &Path) -> bool {
        let is_named =
            |it: &Path| self.paths.contains(it) || self.globs.iter().any(|glob| glob.is_match(it));
        self.paths.is_empty() || path.ancestors().any(is_named)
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

    /// Refuses a path or a pattern that matches nothing, since it is most likely mistyped.
    pub fn check(&self, listing: &Listing) -> Result<(), Error> {
        for path in &self.paths {
            let matches =
                |glob: GlobMatcher| listing.entries().iter().any(|it| glob.is_match(&it.path));
            let is_known = path.as_os_str().is_empty()
                || listing.find(path).is_some()
                || path.ancestors().any(|it| listing.missing.contains(it));
            if !is_known && !glob(path).is_some_and(matches) {
                return Err(
                    Error::not_found(format!("no file matches {}", quote(path))).at("paths")
                );
            }
        }
        Ok(())
    }
}

/// As in a `.gitignore`, a pattern without a slash matches at any depth.
fn glob(path: &Path) -> Option<GlobMatcher> {
    let text = path.to_str().filter(|text| text.contains(['*', '?', '[', '{']))?;
    let text = if text.contains('/') { text.into() } else { format!("**/{text}") };
    Some(GlobBuilder::new(&text).literal_separator(true).build().ok()?.compile_matcher())
}
