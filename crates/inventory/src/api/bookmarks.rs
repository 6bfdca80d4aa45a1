//! Where the last record of each recent page stood when it was handed out.
//!
//! A marker is only a UUID. Without this, a list would jump or break off if that one record were
//! changed or deleted before the next page is asked for.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use accelbus_protocol::people::Owner;
use uuid::Uuid;

use crate::db::listing::Position;

const KEPT_FOR: Duration = Duration::from_secs(600);
/// In each of the two generations.
const MOST: usize = 5000;

/// The caller, the sort key and the marker.
type Key = (Owner, &'static str, Uuid);

/// The positions of recent pages' last records.
#[derive(Default)]
pub struct Bookmarks {
    newer: HashMap<Key, (Position, Instant)>,
    older: HashMap<Key, (Position, Instant)>,
}

impl Bookmarks {
    pub fn keep(&mut self, key: Key, position: Position) {
        if self.newer.len() >= MOST {
            self.older = std::mem::take(&mut self.newer);
        }
        self.newer.insert(key, (position, Instant::now()));
    }

    pub fn find(&self, key: &Key) -> Option<Position> {
        let (position, since) = self.newer.get(key).or(self.older.get(key))?;
        (since.elapsed() < KEPT_FOR).then(|| position.clone())
    }
}
