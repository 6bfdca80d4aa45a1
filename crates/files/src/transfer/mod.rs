//! Moves a set of files from a [`Source`] to a [`Sink`].
//!
//! The sender gives its listing, and the receiver says which blocks it needs. For a block that it may have
//! already, it asks to hear the hash first. So a transfer that is repeated after a break sends only the
//! rest, and neither side keeps any record of the break. Every block is checked against its hash.
//!
//! A file that cannot be read does not end a transfer. It is reported as missing, and the others go on.

mod receive;
mod send;
mod wire;

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use accelbus_protocol::Error;
pub use receive::Receiver;
pub use send::send;
use serde::{Deserialize, Serialize};

use crate::{Hash, Listing, listing::Missing};

/// Where the files of a transfer come from.
pub trait Source {
    fn listing(&self) -> &Listing;

    /// The block's hash, if that is known without reading the block.
    fn known_hash(&mut self, block: usize) -> Option<Hash>;

    /// Reads a block, and adds the files that cannot be read to `missing`. Their pieces are zeros. Gives
    /// `None` if nothing of the block can be read.
    fn read(&mut self, block: usize, missing: &mut Missing) -> Result<Option<Content>, Error>;
}

/// The bytes of a block, with their hash.
pub struct Content {
    pub hash: Hash,
    pub bytes: Vec<u8>,
}

impl Content {
    pub fn new(bytes: Vec<u8>) -> Self {
        Self { hash: blake3::hash(&bytes), bytes }
    }

    /// `None` unless the bytes have this hash.
    pub fn checked(bytes: Vec<u8>, hash: Hash) -> Option<Self> {
        Some(Self::new(bytes)).filter(|content| content.hash == hash)
    }
}

/// Whether a receiver needs a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Need {
    No,
    Yes,
    /// It may have the block, and can tell once it hears the hash.
    Maybe,
}

/// Where the files of a transfer go. A sink writes no file that its listing has as missing.
pub trait Sink {
    /// Gives its need of each block.
    fn begin(&mut self, listing: &Listing) -> Result<Vec<Need>, Error>;

    /// Says which of these blocks it has. Those count as received.
    fn has(&mut self, listing: &Listing, offer: &[(usize, Hash)]) -> Result<Vec<bool>, Error>;

    fn write(&mut self, listing: &Listing, block: usize, content: Content) -> Result<(), Error>;

    /// Called once every needed block has been received, or its files are known to be missing.
    fn finish(&mut self, listing: &Listing) -> Result<(), Error>;
}

/// How far a transfer has come, in bytes. Clones share the counts, so another thread can watch.
#[derive(Clone, Debug, Default)]
pub struct Progress(Arc<Counts>);

#[derive(Debug, Default)]
struct Counts {
    total: AtomicU64,
    done: AtomicU64,
    moved: AtomicU64,
}

impl Progress {
    /// The size of all the blocks that the receiver may need.
    pub fn total(&self) -> u64 {
        self.0.total.load(Relaxed)
    }

    /// How much of [`Self::total`] the receiver has.
    pub fn done(&self) -> u64 {
        self.0.done.load(Relaxed)
    }

    /// How much content has had to travel, in this transfer and in earlier ones with this `Progress`.
    pub fn moved(&self) -> u64 {
        self.0.moved.load(Relaxed)
    }

    fn begin(&self, listing: &Listing, needs: &[Need]) {
        let needed = (0..needs.len()).filter(|block| needs[*block] != Need::No);
        self.0.total.store(needed.map(|block| listing.block_length(block) as u64).sum(), Relaxed);
        self.0.done.store(0, Relaxed);
    }

    fn count_present(&self, bytes: usize) {
        self.0.done.fetch_add(bytes as u64, Relaxed);
    }

    fn count_moved(&self, bytes: usize) {
        self.count_present(bytes);
        self.0.moved.fetch_add(bytes as u64, Relaxed);
    }
}

/// Moves files within this process. Gives the listing, with all that turned out to be missing.
pub fn copy(source: &mut impl Source, sink: &mut impl Sink) -> Result<Listing, Error> {
    let mut listing = source.listing().clone();
    for (block, need) in sink.begin(&listing)?.into_iter().enumerate() {
        if need != Need::No
            && let Some(content) = source.read(block, &mut listing.missing)?
        {
            sink.write(&listing, block, content)?;
        }
    }
    sink.finish(&listing)?;
    Ok(listing)
}

/// Lets jobs and small requests go before the calling thread, which is to move bulk data. It still gets
/// a tenth of a busy core. Other systems than Linux could lower only the whole process.
pub fn lower_thread_priority() {
    if cfg!(target_os = "linux") {
        let _ = rustix::process::setpriority_process(None, 10);
    }
}
