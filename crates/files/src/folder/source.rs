//! Reads the files of a [`Scan`] for a transfer.
//!
//! A running job may be writing them. A file is given only as it was when it was listed: one that has
//! changed since is reported as missing, and never sent as a mix of two versions.

use std::{
    collections::HashMap,
    fs::File,
    io,
    os::unix::fs::{FileExt, MetadataExt},
    time::SystemTime,
};

use accelbus_protocol::Error;
use rustix::fs::{Mode, OFlags};

use super::{HashCache, Roots, Scan, Stamp};
use crate::{
    Hash, Listing,
    listing::{Cause, Missing, Modified, Piece},
    transfer::{Content, Source},
};

/// How many of a running job's largest files are opened at the start of a transfer.
const MOST_OPENED_EARLY: usize = 64;

/// A [`Source`] of files on this machine.
pub struct FolderSource {
    listing: Listing,
    files: Files,
    pub cache: HashCache,
    listed_at: SystemTime,
}

/// The listed files on disk.
struct Files {
    roots: Roots,
    stamps: Vec<Stamp>,
    is_live: bool,
    /// The files that have pieces left to read, by their index in the listing.
    open: HashMap<usize, File>,
}

impl FolderSource {
    pub fn new(scan: Scan, cache: HashCache) -> io::Result<Self> {
        let roots = scan.roots.clone();
        let (listing, stamps) = scan.into_parts()?;
        let files = Files { roots, stamps, is_live: false, open: HashMap::new() };
        Ok(Self { listing, files, cache, listed_at: SystemTime::now() })
    }

    /// Prepares for a job that is running. Its largest files are sent last, and it may replace or delete
    /// them long before that, so they are opened now.
    pub fn expect_changes(&mut self) {
        self.listing.is_live = true;
        self.files.is_live = true;
        let blocks = (0..self.listing.block_count()).rev();
        let firsts = blocks.flat_map(|block| self.listing.pieces(block).next());
        for piece in firsts.filter(|piece| piece.offset == 0).take(MOST_OPENED_EARLY) {
            if let Ok(file) = self.files.open(piece) {
                self.files.open.insert(piece.index, file);
            }
        }
    }

    /// The block's key in the cache. `None` if one of its files has changed too lately for that.
    fn key(&self, block: usize) -> Option<Hash> {
        let mut hasher = blake3::Hasher::new();
        for Piece { index, file, offset, length } in self.listing.pieces(block) {
            let stamp =
                Some(self.files.stamps[index]).filter(|it| it.is_settled(self.listed_at))?;
            hasher.update(stamp.key(&file.path).as_bytes());
            hasher.update(&offset.to_le_bytes()).update(&(length as u64).to_le_bytes());
        }
        Some(hasher.finalize())
    }
}

impl Files {
    fn open(&self, Piece { index, file, .. }: Piece) -> Result<File, Cause> {
        // A pipe or a link may have taken the file's place.
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let opened = rustix::fs::open(self.roots.on_disk(&file.path), flags, Mode::empty());
        let opened = match opened.map_err(io::Error::from) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Err(Cause::Changed),
            opened => File::from(opened?),
        };
        match opened.metadata()?.ino() == self.stamps[index].inode {
            true => Ok(opened),
            false => Err(Cause::Changed),
        }
    }

    fn read(&mut self, piece: Piece, into: &mut [u8]) -> Result<(), Cause> {
        let file = self.open.remove(&piece.index).map_or_else(|| self.open(piece), Ok)?;
        let read = file.read_exact_at(into, piece.offset);
        let (now, size) = (file.metadata()?, piece.file.size());
        let is_unchanged = now.len() == size && Modified::of(&now) == piece.file.modified;
        // A job's log grows all the time, and its beginning is what it held when it was listed.
        let has_grown = self.is_live && now.len() > size;
        if !is_unchanged && !has_grown {
            return Err(Cause::Changed);
        }
        if piece.offset + (piece.length as u64) < size {
            self.open.insert(piece.index, file);
        }
        Ok(read?)
    }
}

impl Source for FolderSource {
    fn listing(&self) -> &Listing {
        &self.listing
    }

    fn known_hash(&mut self, block: usize) -> Option<Hash> {
        self.key(block).and_then(|key| self.cache.get(key))
    }

    fn read(&mut self, block: usize, missing: &mut Missing) -> Result<Option<Content>, Error> {
        let mut bytes = vec![0; self.listing.block_length(block)];
        let (mut start, mut read, mut failed) = (0, 0, 0);
        for piece in self.listing.pieces(block) {
            let part = &mut bytes[start..start + piece.length];
            start += piece.length;
            match self.files.read(piece, part) {
                Ok(()) => read += 1,
                Err(cause) => {
                    part.fill(0);
                    missing.add(&piece.file.path, cause);
                    failed += 1;
                }
            }
        }
        let content = Content::new(bytes);
        if let Some(key) = self.key(block).filter(|_| failed == 0) {
            self.cache.insert(key, content.hash);
        }
        Ok((read > 0).then_some(content))
    }
}
