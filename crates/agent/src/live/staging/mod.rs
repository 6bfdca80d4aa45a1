//! Brings an attempt's files to this host before it starts: its upload, its node's results from earlier
//! attempts and, for a further node, a copy of node 0's.

mod borrowing;
mod results;
mod target;
mod upload;

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use accelbus_bus::{Bus, stream::Stream};
use accelbus_protocol::{
    Error, HostName,
    api::agent::{Ending, Start},
    stream::{Peer, StreamId, Subjects},
};
use tokio::sync::OwnedMutexGuard;

use crate::{config::Config, folder::Folder, system::run_as::AccountRule};

const RETRY_INTERVAL: Duration = Duration::from_millis(500);

/// The right to write one path.
type Turn = Arc<OwnedMutexGuard<()>>;

/// What staging needs of the agent.
pub struct Stager {
    bus: Bus,
    host: HostName,
    folder: Folder,
    accounts: AccountRule,
    /// A lock for each path that is being written. The thread that writes holds it, since that may outlast
    /// a staging that is called off.
    turns: Mutex<HashMap<PathBuf, Arc<tokio::sync::Mutex<()>>>>,
}

impl Stager {
    pub fn new(bus: &Bus, config: &Config) -> Arc<Self> {
        let (host, folder, accounts) =
            (config.host.clone(), config.folder.clone(), config.accounts.clone());
        Arc::new(Self { bus: bus.clone(), host, folder, accounts, turns: Mutex::default() })
    }

    /// Whether the attempt needs nothing that is not here already.
    pub fn is_staged(&self, start: &Start) -> bool {
        start.log_offsets.is_none() && self.use_upload(start)
    }

    /// Gives the notice for a job that does not get all of its earlier results.
    pub async fn stage(&self, start: &Start) -> Result<Option<String>, Ending> {
        let mut notices = Vec::new();
        if start.log_offsets.is_some() {
            let target = Arc::new(self.target(start)?);
            let turn = self.turn(target.folders.roots.top.clone()).await;
            notices.extend(self.stage_results(start, &target, &turn).await?);
            if start.rank() > 0 {
                // Node 0 is fetching its own files meanwhile, and lends none until it has them.
                self.fetch_upload(start).await?;
                notices.extend(self.borrow(start, &target, &turn).await?);
            }
        }
        // The upload comes last, since the cleaner spares it only for a while after its use.
        self.fetch_upload(start).await?;
        Ok((!notices.is_empty()).then(|| notices.join("; ")))
    }

    async fn turn(&self, path: PathBuf) -> Turn {
        let turn = {
            let mut turns = self.turns.lock().unwrap_or_else(PoisonError::into_inner);
            turns.retain(|_, turn| Arc::strong_count(turn) > 1);
            turns.entry(path).or_default().clone()
        };
        Arc::new(turn.lock_owned().await)
    }

    async fn open_stream(&self, id: StreamId) -> Result<Stream, Error> {
        self.bus.open_stream(Subjects::of_peer(&Peer::Host(self.host.clone()), id)).await
    }
}
