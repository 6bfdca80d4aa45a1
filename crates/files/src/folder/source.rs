//! Reads the files of a [`Scan`] for a transfer.
//!
//! A running job may be writing them. A file is given only as it was when it was listed: one that has
//! changed since is reported as missing, and never sent as a mix of two versions. A log that has
//! only been appended to is still given, up to its listed length.

use std::{
    collections::{HashMap, HashSet},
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
    listing::{BLOCK_BYTES, Cause, Missing, Modified, Piece},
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
#[derive(Default)]
struct Files {
    roots: Roots,
    stamps: Vec<Stamp>,
    is_live: bool,
    /// The files that have pieces left to read, by their index in the listing.
    open: HashMap<usize, File>,
    /// The hash that each piece of a running job's large files has had, by its file's index and its offset.
    seen: HashMap<(usize, u64), Hash>,
    /// The files that have grown since they were listed, all of whose pieces are in `seen`.
    grown: HashSet<usize>,
}

impl FolderSource {
    pub fn new(scan: Scan, cache: HashCache) -> io::Result<Self> {
        let roots = scan.roots.clone();
        let (listing, stamps) = scan.into_parts()?;
        let files = Files { roots, stamps, ..Files::default() };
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

    /// Notes the hash of a block of a running job's large file, and says whether it has had no other.
    fn note_hash(&mut self, block: usize, hash: Hash) -> bool {
        let piece = self.listing.pieces(block).next();
        let of_large_file =
            piece.filter(|it| self.files.is_live && it.length as u64 != it.file.size());
        of_large_file.is_none_or(|piece| self.files.is_as_seen(piece.index, piece.offset, hash))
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
        let has_grown = self.is_live && now.len() > size;
        if !(is_unchanged || has_grown && self.has_only_grown(&file, piece, into)?) {
            return Err(Cause::Changed);
        }
        if piece.offset + (piece.length as u64) < size {
            self.open.insert(piece.index, file);
        }
        Ok(read?)
    }

    /// Tells a log from a file that is also updated in place, such as a database, by reading it twice.
    /// The extra reading goes backwards, so that there is a moment at which all pieces were as they are given.
    fn has_only_grown(&mut self, file: &File, piece: Piece, bytes: &[u8]) -> io::Result<bool> {
        let size = piece.file.size();
        if self.grown.insert(piece.index) {
            for offset in (0..size.div_ceil(BLOCK_BYTES)).rev().map(|number| number * BLOCK_BYTES) {
                let mut again = vec![0; BLOCK_BYTES.min(size - offset) as usize];
                file.read_exact_at(&mut again, offset)?;
                if !self.is_as_seen(piece.index, offset, blake3::hash(&again)) {
                    return Ok(false);
                }
            }
        }
        Ok(self.is_as_seen(piece.index, piece.offset, blake3::hash(bytes)))
    }

    fn is_as_seen(&mut self, index: usize, offset: u64, hash: Hash) -> bool {
        *self.seen.entry((index, offset)).or_insert(hash) == hash
    }
}

impl Source for FolderSource {
    fn listing(&self) -> &Listing {
        &self.listing
    }

    fn known_hash(&mut self, block: usize) -> Option<Hash> {
        let hash = self.key(block).and_then(|key| self.cache.get(key));
        hash.filter(|hash| self.note_hash(block, *hash))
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
        self.note_hash(block, content.hash);
        if let Some(key) = self.key(block).filter(|_| failed == 0) {
            self.cache.insert(key, content.hash);
        }
        Ok((read > 0).then_some(content))
    }
}
