//! Receives a set of files into the store. It blocks, so it needs a thread of its own.

use std::collections::VecDeque;

use accelbus_protocol::Error;

use super::{Pending, Pins, REQUESTS_AT_ONCE};
use crate::{
    Hash, Listing,
    listing::{BLOCK_BYTES, Manifest},
    transfer::{Content, Need, Sink},
};

/// The most that is on its way into the store at a time.
const MOST_PENDING_BYTES: usize = 3 * BLOCK_BYTES as usize;

/// A [`Sink`] into one user's part of the store.
pub struct StoreSink {
    pins: Pins,
    /// The hash of each block that is safely stored.
    hashes: Vec<Option<Hash>>,
    pending: VecDeque<PendingBlock>,
}

struct PendingBlock {
    number: usize,
    hash: Hash,
    length: usize,
    put: Pending<()>,
}

impl StoreSink {
    pub fn new(pins: Pins) -> Self {
        Self { pins, hashes: Vec::new(), pending: VecDeque::new() }
    }

    fn settle_oldest(&mut self) -> Result<(), Error> {
        if let Some(PendingBlock { number, hash, put, .. }) = self.pending.pop_front() {
            self.pins.store.wait(put.result())?;
            self.hashes[number] = Some(hash);
        }
        Ok(())
    }

    /// Gives the manifest of what has been stored, which is only a part if the transfer broke off. The
    /// pins must be kept until that is on record.
    pub fn into_manifest(mut self, listing: Listing) -> (Manifest, Pins) {
        while !self.pending.is_empty() {
            // A block that failed has no hash, so its files count as not saved.
            let _ = self.settle_oldest();
        }
        (Manifest::new(listing, self.hashes), self.pins)
    }
}

impl Sink for StoreSink {
    fn begin(&mut self, listing: &Listing) -> Result<Vec<Need>, Error> {
        self.hashes = vec![None; listing.block_count()];
        Ok(vec![Need::Maybe; listing.block_count()])
    }

    fn has(&mut self, _: &Listing, offer: &[(usize, Hash)]) -> Result<Vec<bool>, Error> {
        let hashes: Vec<_> = offer.iter().map(|(_, hash)| *hash).collect();
        let has = self.pins.store.clone().wait(self.pins.has(&hashes))?;
        for ((block, hash), _) in offer.iter().zip(&has).filter(|(_, has)| **has) {
            self.hashes[*block] = Some(*hash);
        }
        Ok(has)
    }

    fn write(&mut self, _: &Listing, number: usize, content: Content) -> Result<(), Error> {
        let (hash, length) = (content.hash, content.bytes.len());
        while self.pending.len() == REQUESTS_AT_ONCE
            || self.pending.iter().map(|it| it.length).sum::<usize>() + length > MOST_PENDING_BYTES
        {
            self.settle_oldest()?;
        }
        let put = self.pins.store.clone().wait(self.pins.put(content))?;
        self.pending.push_back(PendingBlock { number, hash, length, put });
        Ok(())
    }

    fn finish(&mut self, _: &Listing) -> Result<(), Error> {
        while !self.pending.is_empty() {
            self.settle_oldest()?;
        }
        Ok(())
    }
}
