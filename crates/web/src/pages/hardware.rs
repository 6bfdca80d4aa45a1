//! The cards and hosts that a project sees. They are many and seldom change, so the inventory's answer
//! is kept until its feed moves.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use accelbus_bus::user::{PAGE, all_pages};
use accelbus_protocol::{
    Error, ProjectName,
    api::{
        inventory::{AcceleratorQuery, ListAccelerators, ListHosts},
        tracker::{Holder, HoldersRequest, ListHolders},
    },
    event::Cursor,
    hardware::{Accelerator, Host},
};
use uuid::Uuid;

use super::Visit;
use crate::{directory::Directory, lock};

/// Their holders fit in one reply.
const CARDS_PER_CALL: usize = 2000;

/// A cache of the hardware that each project sees.
pub struct Hardware {
    directory: Directory,
    seen: Mutex<HashMap<ProjectName, Arc<Seen>>>,
}

/// The cards and hosts that one project sees.
pub struct Seen {
    version: Option<Cursor>,
    pub hosts: Vec<Host>,
    /// By host and index, less those that no job could use.
    pub cards: Vec<Accelerator>,
}

impl Seen {
    pub fn uuids(&self, is_wanted: fn(&Accelerator) -> bool) -> Vec<Uuid> {
        self.cards.iter().filter(|card| is_wanted(card)).map(|card| card.uuid).collect()
    }
}

impl Hardware {
    pub fn new(directory: Directory) -> Self {
        Self { directory, seen: Mutex::default() }
    }
}

impl Visit {
    pub(super) async fn hardware(&self) -> Result<Arc<Seen>, Error> {
        // Read first, so that a change during the calls voids their answers.
        let version = self.hardware.directory.version();
        lock(&self.hardware.seen).retain(|_, seen| seen.version == version);
        if let Some(seen) = lock(&self.hardware.seen).get(&self.caller.project) {
            return Ok(seen.clone());
        }
        let page = |marker| async move {
            let query = AcceleratorQuery { limit: PAGE, marker, ..Default::default() };
            let page = self.ask::<ListAccelerators>(&query).await?;
            Ok((page.accelerators, page.next_marker))
        };
        let mut cards = all_pages(page).await?;
        cards.retain(|card| card.host.is_some() || card.device.remotable == 1);
        cards.sort_by_cached_key(|card| {
            (card.host.clone(), !card.device.is_gpu(), card.device.index)
        });
        let seen = Arc::new(Seen { version, hosts: self.all::<ListHosts>().await?, cards });
        lock(&self.hardware.seen).insert(self.caller.project.clone(), seen.clone());
        Ok(seen)
    }

    pub(super) async fn holders(&self, cards: Vec<Uuid>) -> Result<Vec<Holder>, Error> {
        let mut holders = Vec::new();
        for cards in cards.chunks(CARDS_PER_CALL) {
            let request = HoldersRequest { accelerators: cards.into(), host: None };
            holders.extend(self.ask::<ListHolders>(&request).await?.holders);
        }
        Ok(holders)
    }
}
