//! Remembers what was learned from reading files, so that an unchanged file is not read again.

use std::{collections::HashMap, fs, io::Write, path::Path};

use crate::Hash;

const PAIR_BYTES: usize = 2 * blake3::OUT_LEN;

/// Hashes by key. A key is made from the [`Stamp`](super::Stamp)s of the files that were read.
#[derive(Default)]
pub struct HashCache {
    /// The entries from before the last scan that have not been asked for since.
    unused: HashMap<Hash, Hash>,
    used: HashMap<Hash, Hash>,
}

impl HashCache {
    /// A file that cannot be read gives an empty cache, which costs only time.
    pub fn load(file: &Path) -> Self {
        let content = fs::read(file).unwrap_or_default();
        let (hashes, _) = content.as_chunks::<{ blake3::OUT_LEN }>();
        let (pairs, _) = hashes.as_chunks::<2>();
        let unused = pairs.iter().map(|[key, hash]| ((*key).into(), (*hash).into())).collect();
        Self { unused, used: HashMap::new() }
    }

    /// Writes the entries that have been used, for their owner's eyes only.
    pub fn save(&self, file: &Path) -> std::io::Result<()> {
        let folder = file.parent().unwrap_or(file);
        fs::create_dir_all(folder)?;
        let mut content = Vec::with_capacity(self.used.len() * PAIR_BYTES);
        for (key, hash) in &self.used {
            content.extend(key.as_bytes().iter().chain(hash.as_bytes()));
        }
        let mut new = tempfile::NamedTempFile::new_in(folder)?;
        new.write_all(&content)?;
        new.persist(file)?;
        Ok(())
    }

    /// Drops the entries that have not been used since the last call. A transfer of only the listing has used none, and drops none.
    pub fn forget_unused(&mut self) {
        if !self.used.is_empty() {
            self.unused = std::mem::take(&mut self.used);
        }
    }

    pub(crate) fn get(&mut self, key: Hash) -> Option<Hash> {
        self.used.extend(self.unused.remove_entry(&key));
        self.used.get(&key).copied()
    }

    pub(crate) fn insert(&mut self, key: Hash, hash: Hash) {
        self.used.insert(key, hash);
    }
}
