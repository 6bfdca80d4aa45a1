//! Gzipped tars: backups, and the files of clients that use plain requests in place of a stream.
//!
//! Files keep their modes and their modification times. Links are packed as links and never followed, and
//! nothing is unpacked outside its folder.

mod modified;
mod pack;
#[cfg(test)]
mod tests;
mod unpack;

pub use pack::{Packer, TarSink};
pub use unpack::{Limits, unpack};
