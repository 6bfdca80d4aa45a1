//! Sets of files on this machine's disks. Links are listed as links, and are never followed.

mod cache;
mod removal;
mod roots;
mod scan;
mod sink;
mod source;
pub(crate) mod wanted;

pub use cache::HashCache;
pub use removal::{remove_all, remove_unlisted};
pub use roots::{Roots, WORK_FOLDER};
pub(crate) use scan::Choice;
pub use scan::{Scan, Stamp};
pub use sink::{Existing, FolderSink};
pub use source::FolderSource;
pub use wanted::Wanted;
