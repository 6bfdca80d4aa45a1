//! Reads a stored set of files for a transfer. It blocks, so it needs a thread of its own.

use std::collections::BTreeMap;

use accelbus_protocol::{Caller, Error};

use super::{Pending, REQUESTS_AT_ONCE, Store};
use crate::{
    Hash, Listing,
    listing::{BLOCK_BYTES, Cause, Manifest, Missing},
    transfer::{Content, Source},
};

/// How much is fetched ahead of a receiver that takes the blocks in order.
const READ_AHEAD_BYTES: usize = 2 * BLOCK_BYTES as usize;

/// A [`Source`] of one user's stored set.
pub struct StoreSource {
    store: Store,
    owner: Caller,
    manifest: Manifest,
    /// The blocks that are being fetched ahead, by number.
    ahead: BTreeMap<usize, Pending<Option<Content>>>,
    last_read: Option<usize>,
    /// The store has turned out to lack a block of the set.
    pub is_damaged: bool,
}

impl StoreSource {
    pub fn new(store: &Store, owner: &Caller, manifest: Manifest) -> Self {
        let (store, owner) = (store.clone(), owner.clone());
        Self { store, owner, manifest, ahead: BTreeMap::new(), last_read: None, is_damaged: false }
    }

    fn read_ahead(&mut self, first: usize) {
        let listing = &self.manifest.listing;
        let mut bytes = 0;
        for block in (first..listing.block_count()).take(REQUESTS_AT_ONCE) {
            bytes += listing.block_length(block);
            let hash = self.manifest.hash(block).filter(|_| bytes <= READ_AHEAD_BYTES);
            let Some(hash) = hash else { return };
            self.ahead.entry(block).or_insert_with(|| self.store.get(&self.owner, hash));
        }
    }
}

impl Source for StoreSource {
    fn listing(&self) -> &Listing {
        &self.manifest.listing
    }

    fn known_hash(&mut self, block: usize) -> Option<Hash> {
        self.manifest.hash(block)
    }

    fn read(&mut self, block: usize, missing: &mut Missing) -> Result<Option<Content>, Error> {
        let Some(hash) = self.manifest.hash(block) else { return Ok(None) };
        let fetch = self.ahead.remove(&block).unwrap_or_else(|| self.store.get(&self.owner, hash));
        match self.last_read.replace(block).is_some_and(|last| last + 1 == block) {
            true => self.read_ahead(block + 1),
            false => self.ahead.clear(),
        }
        let length = self.manifest.listing.block_length(block);
        let content = self.store.wait(fetch.result())?.filter(|it| it.bytes.len() == length);
        if content.is_none() {
            self.is_damaged = true;
            for piece in self.manifest.listing.pieces(block) {
                missing.add(&piece.file.path, Cause::Damaged);
            }
        }
        Ok(content)
    }
}
