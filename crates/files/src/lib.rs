//! Uploads, results and saved logs: how a set of files is listed, transferred and stored.
//!
//! A set of files is a [`Listing`] and its content. The content is cut into blocks, each of which is known
//! by its hash, so a receiver takes only the blocks that it lacks. A transfer goes from a
//! [`transfer::Source`] to a [`transfer::Sink`], over any stream of bytes.
//!
//! | Module | Its job |
//! |---|---|
//! | [`listing`] | The list of files, its checks, and the blocks that follow from it |
//! | [`transfer`] | The conversation between a sender and a receiver |
//! | [`folder`] | Reads a folder on this machine, and writes one |
//! | [`upload`] | Decides which of a folder's files an upload holds |
//! | [`results`] | Decides which of a job's files are its results |
//! | [`borrowed`] | Gives a node the files of node 0 that it lacks, and tells them from its own |
//! | [`nodes`] | Joins the results of a job's nodes into one download |
//! | [`pack`] | An upload as one file, as a host keeps it |
//! | [`archive`] | Gzipped tars, for backups and for clients that use plain requests |
//! | `store` | The broker's file store |

pub mod archive;
pub mod borrowed;
#[cfg(any(test, feature = "checks"))]
pub mod checks;
pub mod code;
pub mod folder;
pub mod listing;
pub mod nodes;
pub mod pack;
pub mod results;
#[cfg(feature = "store")]
pub mod store;
#[cfg(test)]
mod tests;
pub mod transfer;
pub mod upload;

use std::{io, path::Path};

use accelbus_protocol::api::tracker::DiskSpace;
pub use blake3::Hash;
pub use listing::Listing;

/// The file at the top of every backup, by which a backup is recognised.
pub const BACKUP_MANIFEST: &str = "accelbus-backup.json";

/// The size and the free space of the disk under `path`.
pub fn disk_space(path: &Path) -> Option<DiskSpace> {
    let disk = rustix::fs::statvfs(path).ok().filter(|disk| disk.f_blocks > 0)?;
    Some(DiskSpace {
        free_bytes: disk.f_bavail.saturating_mul(disk.f_frsize),
        size_bytes: disk.f_blocks.saturating_mul(disk.f_frsize),
    })
}

/// Adds the path to an error's message.
fn at(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}
