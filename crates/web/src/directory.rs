//! Follows the inventory's feed, to know which users are active and whether anything has changed.

use std::{collections::HashMap, time::Duration};

use accelbus_bus::Bus;
use accelbus_protocol::{
    Caller, Error,
    api::inventory::InventoryFeed,
    event::Cursor,
    item::{Change, Item},
};
use accelbus_service::feed;
use serde::{Deserialize, Serialize};
use tokio::{
    sync::{mpsc, watch},
    time,
};
use uuid::Uuid;

/// How long to wait for an update that is on its way.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(2);

/// Identifies one period in which a user is active. A revocation ends it for good, and so does a
/// restore, which may have forgotten a revocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Welcome {
    generation: Uuid,
    pub revocations: u32,
}

#[derive(Default)]
struct Known {
    /// `None` until the inventory has answered.
    cursor: Option<Cursor>,
    /// By their UUIDs, less those who are revoked.
    users: HashMap<Uuid, Welcome>,
}

/// The active users, as the inventory's feed has them.
#[derive(Clone)]
pub struct Directory(watch::Receiver<Known>);

impl Directory {
    /// It is up to date for as long as the future is polled.
    pub fn follow(bus: Bus) -> (Self, impl Future<Output = ()>) {
        let (known, directory) = watch::channel(Known::default());
        let (sender, mut updates) = mpsc::channel(16);
        let hearing = async move {
            while let Some(update) = updates.recv().await {
                known.send_modify(|known| known.hear(update));
            }
        };
        (Self(directory), async {
            _ = tokio::join!(feed::follow::<InventoryFeed>(bus, sender), hearing)
        })
    }

    /// What the inventory has answered holds until this changes.
    pub fn version(&self) -> Option<Cursor> {
        self.0.borrow().cursor
    }

    /// `None` for a user who is revoked or unknown.
    pub async fn welcome(&self, caller: &Caller) -> Result<Option<Welcome>, Error> {
        self.once(|known| known.cursor.is_some()).await;
        let known = self.0.borrow();
        known.cursor.ok_or_else(|| {
            Error::unavailable("the inventory, which knows who may sign in, does not answer")
        })?;
        Ok(known.users.get(&caller.owner().user_id).copied())
    }

    /// Like [`Self::welcome`], but waits briefly for a user who may have been added a moment ago.
    pub async fn await_welcome(&self, caller: &Caller) -> Result<Option<Welcome>, Error> {
        self.once(|known| known.users.contains_key(&caller.owner().user_id)).await;
        self.welcome(caller).await
    }

    async fn once(&self, holds: impl Fn(&Known) -> bool) {
        let _ = time::timeout(CATCH_UP_TIMEOUT, self.0.clone().wait_for(holds)).await;
    }
}

impl Known {
    fn hear(&mut self, feed::Update { records, whole, cursor }: feed::Update<Change>) {
        if whole {
            self.users.clear();
        }
        for record in records {
            if let Change::Put(Item::User(user)) = record {
                let welcome =
                    Welcome { generation: cursor.generation, revocations: user.revocations };
                match user.revoked {
                    true => self.users.remove(&user.uuid),
                    false => self.users.insert(user.uuid, welcome),
                };
            }
        }
        self.cursor = Some(cursor);
    }
}
