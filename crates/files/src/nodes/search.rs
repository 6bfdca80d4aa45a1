//! Looks for the paths that a person has asked for in one node's files after another.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use accelbus_protocol::{Error, job::JobId};

use super::DownloadedNode;
use crate::{
    Listing,
    folder::{
        WORK_FOLDER, Wanted,
        wanted::{glob, namesake, no_match},
    },
    listing::{Cause, Missing},
};

/// What a download has found in the nodes that it has been through.
#[derive(Clone, Debug)]
pub struct Search {
    wanted: Wanted,
    /// The paths that have matched nothing yet, each with a file that may have been meant.
    unmatched: BTreeMap<PathBuf, Option<PathBuf>>,
    /// Some node has had files, whether or not they were wanted.
    has_seen_files: bool,
    /// The nodes whose files cannot be had.
    failures: Vec<(DownloadedNode, Error)>,
}

impl Search {
    pub fn new(paths: &[String]) -> Self {
        let wanted = Wanted::new(paths);
        let unmatched = wanted.paths().iter().map(|path| (path.clone(), None)).collect();
        Self { wanted, unmatched, has_seen_files: false, failures: Vec::new() }
    }

    /// Whether the node can have any of what is wanted. If not, it need not be asked.
    pub fn concerns(&self, place: DownloadedNode) -> bool {
        let paths = self.wanted.paths();
        paths.is_empty() || paths.iter().any(|path| may_lie_in(path, place))
    }

    /// Works out what is wanted of a node's files. `listing` has the paths of the download.
    pub fn look_in(&mut self, place: DownloadedNode, listing: &Listing) -> Result<Wanted, Error> {
        let mut wanted = self.wanted.clone();
        if place.nodes == 1 {
            wanted.resolve(listing)?;
            self.unmatched.clear();
            self.has_seen_files = true;
            return Ok(wanted);
        }
        self.has_seen_files |= !listing.entries().is_empty() || !listing.missing.is_empty();
        let unmatched = wanted.resolve_some(listing, |path| in_work_folder(path, place));
        self.unmatched.retain(|path, _| unmatched.contains(path));
        for (path, meant) in self.unmatched.iter_mut().filter(|(_, meant)| meant.is_none()) {
            *meant = namesake(path, listing).map(Into::into);
        }
        Ok(wanted)
    }

    /// Notes that the node's files cannot be had. That matters only if any of them may be wanted.
    pub fn give_up(&mut self, place: DownloadedNode, error: Error) {
        if self.concerns(place) {
            self.unmatched.retain(|path, _| !may_lie_in(path, place));
            self.failures.push((place, error));
        }
    }

    /// Gives the folders of the nodes that were given up. It fails if there was nothing to download at all, or
    /// if a path has matched nothing.
    pub fn conclude(self, job: JobId, nodes: u32) -> Result<Missing, Error> {
        if let (false, Some((_, first))) = (self.has_seen_files, self.failures.first()) {
            let message = match self.failures.len() - 1 {
                0 => first.message.clone(),
                1 => format!("{first}. One more node's cannot be had either"),
                more => format!("{first}. Those of {more} more nodes cannot be had either"),
            };
            return Err(Error { message, ..first.clone() });
        }
        if let Some((path, meant)) = self.unmatched.first_key_value() {
            let mut error = no_match(path, meant.as_deref());
            let is_of_node_0 =
                |node| may_lie_in(path, DownloadedNode { node, nodes }) == (node == 0);
            if meant.is_none() && nodes > 1 && (0..nodes).all(is_of_node_0) {
                error.message.push_str("; the files of node R are under `_node-R/`");
            }
            return Err(error);
        }
        if !self.has_seen_files {
            return Err(Self::nothing_left(job));
        }
        let mut missing = Missing::default();
        for (place, error) in self.failures {
            missing.add(&place.folder(), Cause::Failed(error.message));
        }
        Ok(missing)
    }

    /// The answer to a download of a job that has no results.
    pub fn nothing_left(job: JobId) -> Error {
        Error::not_found(format!(
            "job {job} has left nothing in its ACCELBUS_OUTPUT or in an uploaded folder"
        ))
    }
}

/// Whether a path or a pattern can match any file of the node.
fn may_lie_in(path: &Path, place: DownloadedNode) -> bool {
    let Some(first) = path.iter().next().map(Path::new) else { return true };
    if place.node == 0 {
        return !first.to_str().is_some_and(|name| place.is_a_nodes_folder(name));
    }
    match (glob(path), glob(first)) {
        // A pattern without a slash matches at any depth.
        (Some(_), _) if first == path => true,
        (Some(_), Some(pattern)) => pattern.is_match(place.folder()),
        // Its alternatives in braces reach beyond its first part.
        (Some(_), None) if first.to_string_lossy().contains('{') => true,
        _ => first == place.folder(),
    }
}

/// The path that is meant if the node's output folder lacks this one, and its working folder has it.
fn in_work_folder(path: &Path, place: DownloadedNode) -> PathBuf {
    let mut parts = path.iter();
    let folder = if place.node > 0 { parts.next() } else { None };
    folder.into_iter().chain([WORK_FOLDER.as_ref()]).chain(parts).collect()
}
