//! Deletes from the file store the blocks that no set uses.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use accelbus_protocol::Error;
use accelbus_store::{ROWS_PER_STATEMENT, unavailable};
use tokio::time::{self, Instant};

use super::{Files, RETRY_INTERVAL};
use crate::db::file_sets::{self, SetState};

/// How often the whole store is searched for blocks that a crash has left, and how old those must be.
/// The first search comes this long after the start, which leaves time to undo a restore of the wrong backup.
const SWEEP_INTERVAL: Duration = Duration::from_secs(24 * 3600);

impl Files {
    pub(super) async fn collect_garbage(self: Arc<Self>) {
        let mut next_sweep = Instant::now() + SWEEP_INTERVAL;
        loop {
            if let Err(error) = self.delete_sets().await {
                tracing::debug!("cannot delete from the file store yet: {error}");
                time::sleep(RETRY_INTERVAL).await;
            } else if time::timeout_at(next_sweep, self.has_garbage.notified()).await.is_err() {
                next_sweep = Instant::now() + SWEEP_INTERVAL;
                if let Err(error) = self.sweep().await {
                    tracing::warn!("cannot search the file store for unused blocks: {error}");
                }
            }
        }
    }

    /// A set's blocks go before its rows, so a crash in between leaves nothing that is not on record.
    async fn delete_sets(&self) -> Result<(), Error> {
        while let sets @ [_, ..] =
            &self.read(|reader| file_sets::in_state(reader, SetState::Deleted)).await?[..]
        {
            for set in sets {
                while let keys @ [_, ..] = &self.read(|reader| set.blocks(reader, "")).await?[..] {
                    self.delete_if_unused(keys.to_vec()).await?;
                    self.commit(|writes| set.remove_blocks(writes, keys)).await?;
                }
            }
            self.commit(|writes| sets.iter().for_each(|set| set.delete(writes))).await?;
        }
        Ok(())
    }

    async fn delete_if_unused(&self, keys: Vec<String>) -> Result<(), Error> {
        let unused = async |keys| {
            // A tracker that has been replaced knows nothing of its successor's pins.
            if !self.database.is_leading().await.map_err(unavailable)? {
                return Err(Error::unavailable("another tracker has taken over"));
            }
            self.read(|reader| file_sets::unused(reader, keys)).await
        };
        self.ready_store().await?.delete_unused(keys, unused).await
    }

    async fn sweep(&self) -> Result<(), Error> {
        let mut unfinished =
            self.read(|reader| file_sets::in_state(reader, SetState::Recording)).await?;
        unfinished.retain(|set| set.is_older_than(SWEEP_INTERVAL));
        self.commit(|writes| {
            unfinished.iter().for_each(|set| set.set_state(writes, SetState::Deleted))
        })
        .await?;

        let mut blocks =
            self.ready_store().await?.blocks_before(SystemTime::now() - SWEEP_INTERVAL);
        let mut keys = Vec::new();
        while blocks.recv_many(&mut keys, ROWS_PER_STATEMENT).await > 0 {
            self.delete_if_unused(std::mem::take(&mut keys)).await?;
        }
        Ok(())
    }
}
