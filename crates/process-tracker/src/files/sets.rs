//! Puts a set of files on record, once its blocks are in the store.

use std::collections::BTreeSet;

use accelbus_files::{
    Hash,
    listing::Manifest,
    store::{self, Pins, StoreSource},
};
use accelbus_protocol::{Caller, Error};
use accelbus_store::unavailable;
use uuid::Uuid;

use super::Files;
use crate::db::file_sets::{Completeness, FileSet, SetKind, SetState};

/// The commit loop waits for each of these commits.
const BLOCKS_PER_COMMIT: usize = 2000;

/// The record of a whole set, still without its content.
pub fn new_set(kind: SetKind, owner: &Caller) -> FileSet {
    FileSet {
        id: Uuid::now_v7().simple().to_string(),
        kind,
        project: owner.project.to_string(),
        user_name: owner.user.to_string(),
        name: String::new(),
        job: None,
        node: 0,
        attempt: 0,
        manifest: String::new(),
        files: 0,
        bytes: 0,
        completeness: Completeness::Whole,
        state: SetState::Kept,
        used_ms: accelbus_bus::now().as_millisecond(),
    }
}

/// A set whose manifest is stored, and which is not on record yet.
pub struct Received {
    pub set: FileSet,
    keys: Vec<String>,
    pins: Pins,
}

impl Received {
    pub async fn new(set: FileSet, manifest: &Manifest, mut pins: Pins) -> Result<Self, Error> {
        let (hash, owner) = (pins.put_manifest(manifest).await?, set.owner().map_err(unavailable)?);
        let keys: BTreeSet<_> =
            manifest.hashes().chain([hash]).map(|it| store::key(&owner, it)).collect();
        let tally = manifest.listing.tally();
        let files = tally.files.saturating_sub(manifest.listing.missing.0.len() as u64) as i64;
        let set = FileSet {
            manifest: hash.to_string(),
            files,
            bytes: manifest.stored_bytes() as i64,
            ..set
        };
        Ok(Self { set, keys: keys.into_iter().collect(), pins })
    }
}

/// Whether a new set makes an `old` one of the same files useless.
fn replaces(new: &FileSet, old: &FileSet) -> bool {
    use Completeness::*;
    match (new.completeness, old.completeness) {
        (Whole, _)
        | (MissingFiles, MissingFiles | Interrupted | InterruptedSnapshot)
        | (Snapshot, Snapshot | InterruptedSnapshot) => true,
        (Interrupted, Interrupted) | (InterruptedSnapshot, InterruptedSnapshot) => {
            new.bytes >= old.bytes
        }
        _ => false,
    }
}

impl Files {
    /// Puts a set on record in place of those of its `earlier_sets` that it replaces. The caller holds the lock
    /// on decisions. A set that is not worth keeping is recorded as deleted, so that its blocks go.
    pub(super) async fn record(
        &self,
        received: Received,
        earlier_sets: &[FileSet],
    ) -> Result<(), Error> {
        let Received { set, keys, pins } = received;
        let is_twin =
            |old: &&FileSet| old.manifest == set.manifest && old.completeness == set.completeness;
        if let Some(twin) = earlier_sets.iter().find(is_twin) {
            return self.commit(|writes| twin.set_used(writes)).await;
        }
        let is_outdone =
            |old: &FileSet| old.completeness == set.completeness && !replaces(&set, old);
        let state = if earlier_sets.iter().any(is_outdone) { SetState::Deleted } else { set.state };

        let mut writes = self.database.writes();
        writes.insert(vec![FileSet { state: SetState::Recording, ..set.clone() }]);
        for (number, keys) in keys.chunks(BLOCKS_PER_COMMIT).enumerate() {
            if number > 0 {
                let full = std::mem::replace(&mut writes, self.database.writes());
                self.database.commit(full).await.map_err(unavailable)?;
            }
            set.add_blocks(&mut writes, keys);
        }
        set.set_state(&mut writes, state);
        let replaced =
            earlier_sets.iter().filter(|old| state == SetState::Kept && replaces(&set, old));
        for old in replaced {
            old.set_state(&mut writes, SetState::Deleted);
        }
        self.database.commit(writes).await.map_err(unavailable)?;
        drop(pins);
        if state == SetState::Deleted || !earlier_sets.is_empty() {
            self.has_garbage.notify_one();
        }
        self.has_grown.notify_one();
        Ok(())
    }

    /// Opens a set for reading. `not_found` means that the store has lost it.
    pub(super) async fn open_set(&self, set: &FileSet) -> Result<StoreSource, Error> {
        let (store, owner) = (self.ready_store().await?, set.owner().map_err(unavailable)?);
        let hash = Hash::from_hex(&set.manifest).map_err(Error::internal)?;
        let Some(manifest) = store.manifest(&owner, hash).await? else {
            self.note_damage(set).await;
            return Err(Error::not_found("the file store has lost or damaged its copy"));
        };
        let was_damaged =
            set.completeness == Completeness::MissingFiles && manifest.listing.missing.is_empty();
        if was_damaged && self.has_all_blocks(set).await? {
            self.commit(|writes| set.set_completeness(writes, Completeness::Whole)).await?;
        }
        Ok(StoreSource::new(store, &owner, manifest))
    }

    pub(super) async fn has_all_blocks(&self, set: &FileSet) -> Result<bool, Error> {
        let (store, mut after) = (self.ready_store().await?, String::new());
        while let keys @ [.., last] = &self.read(|reader| set.blocks(reader, &after)).await?[..] {
            if store.has(keys.to_vec()).result().await?.contains(&false) {
                return Ok(false);
            }
            after = last.clone();
        }
        Ok(true)
    }

    /// Notes that the store lacks a block of a set, so that no other copy is deleted on its strength.
    pub(super) async fn note_damage(&self, set: &FileSet) {
        tracing::error!(
            job = set.job,
            "the file store has lost or damaged a file of {}",
            set.user_name
        );
        if set.completeness == Completeness::Whole {
            // If this fails, the check before any deletion finds the same.
            let _ = self
                .commit(|writes| set.set_completeness(writes, Completeness::MissingFiles))
                .await;
        }
    }
}
