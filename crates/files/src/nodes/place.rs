//! Gives one node's files the paths that they have in a download.

use std::{
    borrow::Cow,
    ffi::OsStr,
    path::{Path, PathBuf},
};

use accelbus_protocol::Error;

use crate::{
    Hash, Listing,
    listing::{Entry, Kind, Missing, Modified, without_dots},
    transfer::{Content, Need, Sink},
};

const FOLDER_PREFIX: &str = "_node-";
/// It is added to a name of node 0's that another node's folder needs.
const DISPLACED_SUFFIX: &str = ".output";

/// One node among those of a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DownloadedNode {
    pub node: u32,
    /// How many nodes the job has.
    pub nodes: u32,
}

impl DownloadedNode {
    /// The folder of the download that holds the node's files. For node 0 it is the empty path.
    pub fn folder(self) -> PathBuf {
        match self.node {
            0 => PathBuf::new(),
            node => format!("{FOLDER_PREFIX}{node}").into(),
        }
    }

    /// Whether this is the name of the folder of one of the job's nodes.
    pub(super) fn is_a_nodes_folder(self, name: &str) -> bool {
        let node = name.strip_prefix(FOLDER_PREFIX).and_then(|rank| rank.parse().ok());
        node.is_some_and(|node| {
            node < self.nodes && Self { node, ..self }.folder() == Path::new(name)
        })
    }

    /// Where a path of the node's results is in the download.
    fn path(self, path: &Path) -> PathBuf {
        if self.node > 0 {
            return self.folder().iter().chain(path).collect();
        }
        // A name that has the suffix already gets it once more, so that no two names become one.
        let is_taken =
            |name: &&str| self.is_a_nodes_folder(name.trim_end_matches(DISPLACED_SUFFIX));
        let mut parts = path.iter();
        match parts.next().and_then(OsStr::to_str).filter(is_taken) {
            Some(name) => {
                Path::new(&format!("{name}{DISPLACED_SUFFIX}")).iter().chain(parts).collect()
            }
            None => path.into(),
        }
    }

    fn entry(self, entry: &Entry) -> Entry {
        let kind = match &entry.kind {
            Kind::InnerLink(target) => Kind::InnerLink(self.path(target)),
            Kind::Link(target) if self.node == 0 => self
                .displaced_target(&entry.path, target)
                .map_or(entry.kind.clone(), Kind::InnerLink),
            kind => kind.clone(),
        };
        Entry { path: self.path(&entry.path), kind, mode: entry.mode, modified: entry.modified }
    }

    /// The new path of what a link of node 0 points to, if that has had to make way for a node's folder.
    fn displaced_target(self, link: &Path, target: &Path) -> Option<PathBuf> {
        let top = Path::new("/top");
        let target = without_dots(&top.join(link).parent()?.join(target));
        let target = target.strip_prefix(top).ok()?;
        Some(self.path(target)).filter(|moved| moved != target)
    }

    fn missing(self, missing: &Missing) -> Missing {
        Missing(missing.0.iter().map(|(path, cause)| (self.path(path), cause.clone())).collect())
    }

    /// The node's listing, with the paths of the download.
    pub fn listing(self, own: &Listing) -> Cow<'_, Listing> {
        if self.nodes == 1 {
            return Cow::Borrowed(own);
        }
        let newest = own.entries().iter().map(|entry| entry.modified.0).max();
        let top = newest.filter(|_| self.node > 0).map(|seconds| Entry {
            path: self.folder(),
            kind: Kind::Folder,
            mode: 0o755,
            modified: Modified(seconds, 0),
        });
        let mut listing = own.renamed(|entry| self.entry(entry), top);
        listing.missing = self.missing(&own.missing);
        Cow::Owned(listing)
    }

    /// A sink for the node's transfer, which hands the files on under the paths of the download.
    pub fn sink<S: Sink>(self, inner: &mut S) -> PlacedSink<'_, S> {
        PlacedSink { place: self, inner, placed: None }
    }
}

/// See [`DownloadedNode::sink`].
pub struct PlacedSink<'a, S> {
    place: DownloadedNode,
    inner: &'a mut S,
    placed: Option<Listing>,
}

impl<S> PlacedSink<'_, S> {
    /// The inner sink, and the listing that it is to see.
    fn parts<'a>(&'a mut self, own: &'a Listing) -> (&'a mut S, &'a Listing) {
        if self.place.nodes == 1 {
            return (self.inner, own);
        }
        let placed = self.placed.get_or_insert_with(|| self.place.listing(own).into_owned());
        // More files may turn out to be missing during the transfer.
        if placed.missing.0.len() != own.missing.0.len() {
            placed.missing = self.place.missing(&own.missing);
        }
        (self.inner, placed)
    }
}

impl<S: Sink> Sink for PlacedSink<'_, S> {
    fn begin(&mut self, listing: &Listing) -> Result<Vec<Need>, Error> {
        let (inner, listing) = self.parts(listing);
        inner.begin(listing)
    }

    fn has(&mut self, listing: &Listing, offer: &[(usize, Hash)]) -> Result<Vec<bool>, Error> {
        let (inner, listing) = self.parts(listing);
        inner.has(listing, offer)
    }

    fn write(&mut self, listing: &Listing, block: usize, content: Content) -> Result<(), Error> {
        let (inner, listing) = self.parts(listing);
        inner.write(listing, block, content)
    }

    fn finish(&mut self, listing: &Listing) -> Result<(), Error> {
        let (inner, listing) = self.parts(listing);
        inner.finish(listing)
    }
}
