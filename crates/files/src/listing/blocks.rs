//! Cuts the content of a listing's files into blocks.
//!
//! Small files come first, bundled, so that a transfer that is cut off has saved the most files. Where a
//! bundle ends depends on its last file alone, so a change to one file leaves the other bundles as they
//! were. Large files follow in order of size, each in blocks of its own.
//!
//! Stored sets are read by these rules, so they must never change.

use std::{ops::Range, os::unix::ffi::OsStrExt};

use super::{Entry, Kind};

/// The size of the blocks of a large file, and the most that any block holds.
pub const BLOCK_BYTES: u64 = 4 << 20;
/// Smaller files are bundled. It is also the mean size of a bundle.
const SMALL_BYTES: u64 = 128 << 10;
/// A bundle ends at the latest with the file that takes it past this size.
const FULL_BUNDLE_BYTES: u64 = 384 << 10;
/// Each file counts for this much more, which bounds the number of empty files in a bundle.
const FILE_OVERHEAD_BYTES: u64 = 64;

/// A run of small files, or a part of one large file.
#[derive(Clone, Debug)]
pub(super) struct Block {
    /// Its files, as places in [`Layout::files`].
    pub files: Range<u32>,
    /// Where it begins in its file. It is 0 for a bundle.
    pub offset: u64,
    pub length: u32,
}

/// The blocks of a listing.
#[derive(Clone, Debug, Default)]
pub(super) struct Layout {
    /// The indices of the entries that are files, in the order of their content.
    pub files: Vec<u32>,
    pub blocks: Vec<Block>,
}

impl Layout {
    pub fn of(entries: &[Entry]) -> Self {
        let entry = |index: u32| &entries[index as usize];
        let all = (0..entries.len() as u32).filter(|it| matches!(entry(*it).kind, Kind::File(_)));
        let (mut files, mut large): (Vec<_>, Vec<_>) =
            all.partition(|index| entry(*index).size() < SMALL_BYTES);
        large.sort_by_key(|index| entry(*index).size());

        let mut blocks = Vec::new();
        let (mut first, mut length) = (0, 0);
        for (end, index) in (1..).zip(&files) {
            length += entry(*index).size();
            let is_full = length + u64::from(end - first) * FILE_OVERHEAD_BYTES > FULL_BUNDLE_BYTES;
            if is_full || end as usize == files.len() || ends_a_bundle(entry(*index)) {
                blocks.push(Block { files: first..end, offset: 0, length: length as u32 });
                first = end;
                length = 0;
            }
        }
        for index in large {
            let (place, size) = (files.len() as u32, entry(index).size());
            files.push(index);
            for offset in (0..size).step_by(BLOCK_BYTES as usize) {
                let length = BLOCK_BYTES.min(size - offset) as u32;
                blocks.push(Block { files: place..place + 1, offset, length });
            }
        }
        Self { files, blocks }
    }
}

/// The chance is proportional to the file's size, and is drawn from its path.
fn ends_a_bundle(file: &Entry) -> bool {
    let [a, b, c, ..] = *blake3::hash(file.path.as_os_str().as_bytes()).as_bytes();
    u64::from(u32::from_le_bytes([a, b, c, 0])) % SMALL_BYTES < file.size() + FILE_OVERHEAD_BYTES
}
