//! The list of a set of files.
//!
//! Anyone may have written a listing, so it is checked whenever one is made or read. Every path is
//! relative and has no `..`, none comes twice, and whatever holds an entry is a folder of the listing. No
//! entry therefore lies outside the set, or behind a link.

mod blocks;
mod entry;
mod paths;

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    io::{self, BufWriter, Read},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use accelbus_protocol::{
    limits::{FILES_PER_SET, SET_BYTES},
    phrase::{bytes, listed, quoted, shortened},
    results::Tally,
};
pub use blocks::BLOCK_BYTES;
use blocks::Layout;
pub(crate) use entry::without_dots;
pub use entry::{Cause, Entry, Kind, Modified};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use itertools::Itertools;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::Hash;

/// The most that a listing or a manifest may take as JSON.
pub(crate) const MOST_JSON_BYTES: u64 = 256 << 20;
const MOST_PATH_BYTES: usize = 4096;
/// How many of its largest files a [`Tally`] names.
const NAMED_IN_TALLY: usize = 3;

/// The paths whose content is missing, each with its cause. The empty path is the whole set.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Missing(#[serde(with = "paths::keyed")] pub BTreeMap<PathBuf, Cause>);

impl Missing {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, path: &Path) -> bool {
        self.0.contains_key(path)
    }

    /// The first cause that is given for a path stays.
    pub fn add(&mut self, path: &Path, cause: impl Into<Cause>) {
        self.0.entry(path.into()).or_insert_with(|| cause.into());
    }

    /// Names the first few, as in "`a.pt` (it was not saved) and 2 more".
    pub fn describe(&self) -> String {
        let each = self.0.iter().map(|(path, cause)| {
            format!("{} ({})", quote(path), shortened(&cause.to_string(), 200))
        });
        listed(each, "and")
    }

    /// The same, or `None` if nothing is missing.
    pub fn describe_any(&self) -> Option<String> {
        (!self.is_empty()).then(|| self.describe())
    }
}

/// A path of a set, as a message repeats it.
pub fn quote(path: &Path) -> String {
    quoted(&if path.as_os_str().is_empty() { ".".into() } else { path.to_string_lossy() })
}

/// The files, folders and links of a set, in the order of their paths.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(try_from = "Unchecked")]
pub struct Listing {
    entries: Vec<Entry>,
    pub missing: Missing,
    /// The set is one gzipped tar, which stands for the files in it.
    pub is_archive: bool,
    /// The files were listed while their job was running.
    pub is_live: bool,
    #[serde(skip)]
    layout: Layout,
}

#[derive(Deserialize)]
struct Unchecked {
    entries: Vec<Entry>,
    missing: Missing,
    is_archive: bool,
    is_live: bool,
}

impl TryFrom<Unchecked> for Listing {
    type Error = io::Error;

    fn try_from(
        Unchecked { entries, missing, is_archive, is_live }: Unchecked,
    ) -> io::Result<Self> {
        Ok(Self { missing, is_archive, is_live, ..Self::new(entries)? })
    }
}

/// The part of one file that is in a block.
#[derive(Clone, Copy, Debug)]
pub struct Piece<'a> {
    /// The file's place among the listing's entries.
    pub index: usize,
    pub file: &'a Entry,
    /// Where the piece begins in its file.
    pub offset: u64,
    pub length: usize,
}

impl Listing {
    /// Refuses entries that break the rules of a listing, with the kind `InvalidData`.
    pub fn new(entries: Vec<Entry>) -> io::Result<Self> {
        check(&entries).map_err(|fault| io::Error::new(io::ErrorKind::InvalidData, fault))?;
        Ok(Self { layout: Layout::of(&entries), entries, ..Self::default() })
    }

    /// The listing of an upload that came as a gzipped tar of `size` bytes.
    pub fn of_archive(size: u64) -> io::Result<Self> {
        let (path, kind) = ("upload.tar.gz".into(), Kind::File(size));
        let archive = Entry { path, kind, mode: 0o600, modified: Modified(0, 0) };
        Ok(Self { is_archive: true, ..Self::new(vec![archive])? })
    }

    /// The same files under other paths, with the same blocks. `rename` must keep each entry in its folder, and
    /// give no two the same path. `top` is a new folder that holds them all.
    pub(crate) fn renamed(&self, rename: impl Fn(&Entry) -> Entry, top: Option<Entry>) -> Self {
        let mut numbered: Vec<_> = self.entries.iter().map(rename).chain(top).enumerate().collect();
        numbered.sort_by(|(_, a), (_, b)| a.path.cmp(&b.path));
        let mut new_indices = vec![0; numbered.len()];
        for (new, (old, _)) in (0..).zip(&numbered) {
            new_indices[*old] = new;
        }
        let files = self.layout.files.iter().map(|old| new_indices[*old as usize]).collect();
        Self {
            entries: numbered.into_iter().map(|(_, entry)| entry).collect(),
            missing: Missing::default(),
            is_archive: self.is_archive,
            is_live: self.is_live,
            layout: Layout { files, blocks: self.layout.blocks.clone() },
        }
    }

    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    pub fn find(&self, path: &Path) -> Option<&Entry> {
        let place = self.entries.binary_search_by(|entry| entry.path.as_path().cmp(path));
        Some(&self.entries[place.ok()?])
    }

    pub fn tally(&self) -> Tally {
        let files = self.layout.files.iter().map(|index| &self.entries[*index as usize]);
        let largest = files.k_smallest_by_key(NAMED_IN_TALLY, |it| (Reverse(it.size()), &it.path));
        let name = |file: &Entry| shortened(&file.path.to_string_lossy(), 100);
        Tally {
            files: self.entries.iter().filter(|entry| entry.kind != Kind::Folder).count() as u64,
            bytes: self.entries.iter().map(Entry::size).sum(),
            largest: largest.map(name).collect(),
            missing: self.missing.describe_any(),
        }
    }

    pub fn block_count(&self) -> usize {
        self.layout.blocks.len()
    }

    pub fn block_length(&self, block: usize) -> usize {
        self.layout.blocks[block].length as usize
    }

    /// The pieces that make up a block, in order.
    pub fn pieces(&self, block: usize) -> impl Iterator<Item = Piece<'_>> {
        let block = &self.layout.blocks[block];
        let files = &self.layout.files[block.files.start as usize..block.files.end as usize];
        files.iter().map(|index| {
            let (index, offset) = (*index as usize, block.offset);
            let file = &self.entries[index];
            Piece { index, file, offset, length: BLOCK_BYTES.min(file.size() - offset) as usize }
        })
    }

    /// Marks every file that has a piece in the block as missing.
    pub fn lose_block(&mut self, block: usize, cause: &Cause) {
        let paths: Vec<_> = self.pieces(block).map(|piece| piece.file.path.clone()).collect();
        for path in paths {
            self.missing.add(&path, cause.clone());
        }
    }
}

fn check(entries: &[Entry]) -> Result<(), String> {
    if entries.len() > FILES_PER_SET {
        return Err(format!("it has more than {FILES_PER_SET} files"));
    }
    if entries.iter().map(Entry::size).fold(0, u64::saturating_add) > SET_BYTES {
        return Err(format!("it takes more than {}", bytes(SET_BYTES)));
    }
    let mut before = Path::new("");
    let mut open_folders = vec![before];
    for Entry { path, kind, .. } in entries {
        let name = || quote(path);
        if !is_plain(path) {
            return Err(format!("{} would lie outside its folder", name()));
        }
        if **path <= *before {
            return Err(format!("{} is listed twice, or out of order", name()));
        }
        before = path;
        let depth = open_folders.iter().rposition(|folder| Some(*folder) == path.parent());
        open_folders.truncate(depth.ok_or_else(|| format!("{} lies in no folder", name()))? + 1);
        match kind {
            Kind::Folder => open_folders.push(path),
            Kind::InnerLink(target) if !target.as_os_str().is_empty() && !is_plain(target) => {
                return Err(format!("the link {} has no target in its folder", name()));
            }
            _ => {}
        }
    }
    Ok(())
}

/// Whether the path is relative, and each of its parts is an ordinary name.
fn is_plain(path: &Path) -> bool {
    let path = path.as_os_str().as_bytes();
    let is_a_name = |part: &[u8]| !matches!(part, b"" | b"." | b"..") && !part.contains(&0);
    path.len() <= MOST_PATH_BYTES && path.split(|byte| *byte == b'/').all(is_a_name)
}

/// A set of files as it is stored: its listing, and the hash of each of its blocks that is there.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub listing: Listing,
    hashes: Vec<Option<Hash>>,
}

impl Manifest {
    /// The files of the blocks that have no hash are marked as not saved.
    pub fn new(mut listing: Listing, mut hashes: Vec<Option<Hash>>) -> Self {
        hashes.resize(listing.block_count(), None);
        for block in (0..hashes.len()).filter(|block| hashes[*block].is_none()) {
            listing.lose_block(block, &Cause::NotSaved);
        }
        Self { listing, hashes }
    }

    pub fn hash(&self, block: usize) -> Option<Hash> {
        *self.hashes.get(block)?
    }

    /// The size of the blocks that are there.
    pub fn stored_bytes(&self) -> u64 {
        let stored = (0..self.listing.block_count()).filter(|block| self.hash(*block).is_some());
        stored.map(|block| self.listing.block_length(block) as u64).sum()
    }

    pub fn hashes(&self) -> impl Iterator<Item = Hash> {
        self.hashes.iter().flatten().copied()
    }
}

/// Writes a listing or a manifest as gzipped JSON.
pub fn encode(value: &impl Serialize) -> Vec<u8> {
    let write = || {
        let mut json = BufWriter::new(GzEncoder::new(Vec::new(), Compression::fast()));
        serde_json::to_writer(&mut json, value)?;
        json.into_inner()?.finish()
    };
    write().expect("it has only text keys, and is written to memory")
}

/// The reverse of [`encode`].
pub fn decode<T: DeserializeOwned>(encoded: &[u8]) -> io::Result<T> {
    let mut json = Vec::new();
    GzDecoder::new(encoded).take(MOST_JSON_BYTES).read_to_end(&mut json)?;
    Ok(serde_json::from_slice(&json)?)
}
