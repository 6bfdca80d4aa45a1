//! Joins the results of a job's nodes into one download.
//!
//! Each node's results are a set of their own, and travel in a transfer of their own. In a download, node 0's
//! files are at the top and node R's are under `_node-R`. If node 0 has a `_node-R` of its own, that appears
//! as `_node-R.output`. The paths that a person asks for are those of the download.

mod place;
mod search;
#[cfg(test)]
mod tests;

pub use place::{DownloadedNode, PlacedSink};
pub use search::Search;
