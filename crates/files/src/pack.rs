//! An upload as a host keeps it: one file, from which each job's working folder is filled.
//!
//! The file holds the blocks in order, then the manifest, and then the manifest's length in eight bytes.

use std::{
    collections::HashMap,
    fs::File,
    io::{self, BufReader, Read},
    os::unix::fs::FileExt,
};

use accelbus_protocol::{Error, limits::UNPACKED_BYTES};

use crate::{
    Hash, Listing, archive,
    folder::{Existing, FolderSink, Roots},
    listing::{self, Cause, MOST_JSON_BYTES, Manifest, Missing},
    transfer::{self, Content, Need, Sink, Source},
};

/// A whole pack, open for reading.
pub struct Pack {
    file: File,
    manifest: Manifest,
    offsets: Vec<u64>,
}

/// Where each block begins, and then where the last one ends.
fn offsets(listing: &Listing) -> Vec<u64> {
    let mut offsets = vec![0];
    for block in 0..listing.block_count() {
        offsets.push(offsets[block] + listing.block_length(block) as u64);
    }
    offsets
}

/// `None` unless the file has a block with this hash between these offsets.
fn read_block(file: &File, offsets: &[u64], block: usize, hash: Hash) -> Option<Content> {
    let mut bytes = vec![0; (offsets[block + 1] - offsets[block]) as usize];
    file.read_exact_at(&mut bytes, offsets[block]).ok()?;
    Content::checked(bytes, hash)
}

impl Pack {
    pub fn open(file: File) -> io::Result<Self> {
        let end = file.metadata()?.len().saturating_sub(8);
        let mut length = [0; 8];
        file.read_exact_at(&mut length, end)?;
        let length = u64::from_be_bytes(length).min(end).min(MOST_JSON_BYTES);
        let mut encoded = vec![0; length as usize];
        file.read_exact_at(&mut encoded, end - length)?;
        let manifest: Manifest = listing::decode(&encoded)?;
        Ok(Self { file, offsets: offsets(&manifest.listing), manifest })
    }

    /// Writes the upload's files into a folder, around those that are there. An error of the kind
    /// `InvalidData` means that the upload is at fault, and not this machine.
    pub fn unpack(mut self, into: &std::path::Path) -> io::Result<()> {
        if self.manifest.listing.is_archive {
            let archive = BufReader::new((&self.file).take(self.manifest.listing.tally().bytes));
            let limits = archive::Limits::of_bytes(UNPACKED_BYTES);
            return archive::unpack(archive, into, limits, Existing::Keep).map(drop);
        }
        let mut sink = FolderSink::new(Roots::single(into), Existing::Keep);
        transfer::copy(&mut self, &mut sink).map_err(io::Error::other)?;
        match sink.missing.is_empty() {
            true => Ok(()),
            false => Err(io::Error::new(io::ErrorKind::InvalidData, sink.missing.describe())),
        }
    }
}

impl Source for Pack {
    fn listing(&self) -> &Listing {
        &self.manifest.listing
    }

    fn known_hash(&mut self, block: usize) -> Option<Hash> {
        self.manifest.hash(block)
    }

    fn read(&mut self, block: usize, _: &mut Missing) -> Result<Option<Content>, Error> {
        let hash = self.manifest.hash(block);
        let content = hash.and_then(|hash| read_block(&self.file, &self.offsets, block, hash));
        content.map(Some).ok_or_else(|| Error::internal("this host's copy of it is damaged"))
    }
}

/// A [`Sink`] that writes a pack. Its file may hold the beginning of one, from a transfer that broke off.
pub struct PackSink {
    file: File,
    offsets: Vec<u64>,
    hashes: Vec<Option<Hash>>,
    /// An earlier upload of the same user, with the number of each of its blocks.
    earlier: Option<(Pack, HashMap<Hash, usize>)>,
}

impl PackSink {
    /// The blocks that `earlier` has are copied from there, and not sent.
    pub fn new(file: File, earlier: Option<Pack>) -> Self {
        let earlier = earlier.map(|pack| {
            let numbers = 0..pack.manifest.listing.block_count();
            let blocks = numbers.filter_map(|block| Some((pack.manifest.hash(block)?, block)));
            let blocks = blocks.collect();
            (pack, blocks)
        });
        Self { file, offsets: Vec::new(), hashes: Vec::new(), earlier }
    }

    fn find_earlier(&self, hash: Hash) -> Option<Content> {
        let (pack, blocks) = self.earlier.as_ref()?;
        read_block(&pack.file, &pack.offsets, *blocks.get(&hash)?, hash)
    }
}

impl Sink for PackSink {
    fn begin(&mut self, listing: &Listing) -> Result<Vec<Need>, Error> {
        self.offsets = offsets(listing);
        self.hashes = vec![None; listing.block_count()];
        Ok(vec![Need::Maybe; listing.block_count()])
    }

    fn has(&mut self, listing: &Listing, offer: &[(usize, Hash)]) -> Result<Vec<bool>, Error> {
        for (block, hash) in offer.iter().copied() {
            if read_block(&self.file, &self.offsets, block, hash).is_some() {
                self.hashes[block] = Some(hash);
            } else if let Some(content) = self.find_earlier(hash) {
                self.write(listing, block, content)?;
            }
        }
        Ok(offer.iter().map(|(block, _)| self.hashes[*block].is_some()).collect())
    }

    fn write(&mut self, _: &Listing, block: usize, content: Content) -> Result<(), Error> {
        self.file.write_all_at(&content.bytes, self.offsets[block]).map_err(Error::internal)?;
        self.hashes[block] = Some(content.hash);
        Ok(())
    }

    fn finish(&mut self, listing: &Listing) -> Result<(), Error> {
        if !listing.missing.is_empty() {
            return Err(Error::not_found(format!("the upload is unusable: {}", Cause::Damaged)));
        }
        let mut tail = listing::encode(&Manifest::new(listing.clone(), self.hashes.clone()));
        tail.extend((tail.len() as u64).to_be_bytes());
        let end = self.offsets[self.offsets.len() - 1];
        let written = self.file.set_len(end).and_then(|()| self.file.write_all_at(&tail, end));
        written.and_then(|()| self.file.sync_data()).map_err(Error::internal)
    }
}
