//! Keeps the blocks of a transfer from being deleted before their set is on record.

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard, PoisonError},
};

use accelbus_protocol::{Caller, Error};
use tokio::sync::RwLock;

use super::{Pending, Store, key};
use crate::{
    Hash,
    listing::{self, Manifest},
    transfer::Content,
};

/// The pins of all transfers.
#[derive(Default)]
pub(super) struct PinTable {
    counts: Mutex<HashMap<String, usize>>,
    /// A deletion holds this from its look at the pins until the blocks are gone.
    pub gate: RwLock<()>,
}

impl PinTable {
    fn counts(&self) -> MutexGuard<'_, HashMap<String, usize>> {
        self.counts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn contains(&self, key: &str) -> bool {
        self.counts().contains_key(key)
    }
}

/// Adds one user's blocks to the store, and keeps each of them there until this is dropped.
pub struct Pins {
    pub(super) store: Store,
    owner: Caller,
    keys: Vec<String>,
}

impl Pins {
    pub fn new(store: &Store, owner: &Caller) -> Self {
        Self { store: store.clone(), owner: owner.clone(), keys: Vec::new() }
    }

    async fn pin(&mut self, hash: Hash) -> String {
        let (table, key) = (&self.store.0.pins, key(&self.owner, hash));
        let _no_deletion = table.gate.read().await;
        *table.counts().entry(key.clone()).or_default() += 1;
        self.keys.push(key.clone());
        key
    }

    /// Says which of these blocks the store has.
    pub async fn has(&mut self, hashes: &[Hash]) -> Result<Vec<bool>, Error> {
        let mut keys = Vec::new();
        for hash in hashes {
            keys.push(self.pin(*hash).await);
        }
        self.store.has(keys).result().await
    }

    /// Begins to store a block.
    pub async fn put(&mut self, content: Content) -> Result<Pending<()>, Error> {
        let key = self.pin(content.hash).await;
        self.store.put(key, content.bytes)
    }

    /// Stores a manifest, even on a full disk, and gives its hash.
    pub async fn put_manifest(&mut self, manifest: &Manifest) -> Result<Hash, Error> {
        let manifest = manifest.clone();
        let encode = move || Content::new(listing::encode(&manifest));
        let encoded = self.store.0.runtime.spawn_blocking(encode);
        let Content { hash, bytes } = encoded.await.map_err(Error::internal)?;
        if self.has(&[hash]).await? == [false] {
            self.store.put_anyway(key(&self.owner, hash), bytes).result().await?;
        }
        Ok(hash)
    }
}

impl Drop for Pins {
    fn drop(&mut self) {
        let mut counts = self.store.0.pins.counts();
        for key in &self.keys {
            match counts.get_mut(key) {
                Some(count @ 2..) => *count -= 1,
                _ => _ = counts.remove(key),
            }
        }
    }
}
