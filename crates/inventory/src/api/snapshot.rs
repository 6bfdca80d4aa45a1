//! The inventory's state for those who follow it.

use std::sync::Arc;

use accelbus_protocol::{
    Error,
    event::{SnapshotPage, SnapshotRequest},
    item::{Change, Item},
    limits,
};
use accelbus_store::unavailable;

use super::Api;
use crate::db;

const PAGE_LENGTH: usize = 1000;

impl Api {
    /// The accelerators by id, and then all else by key. A marker is such an id or key.
    pub(super) async fn snapshot(
        self: Arc<Self>,
        (): (),
        request: SnapshotRequest,
    ) -> Result<SnapshotPage<Change>, Error> {
        let (cursor, reader) = (*self.outbox.head().borrow(), self.database.reader());
        let marker = request.marker.unwrap_or_else(|| "0".into());
        let (items, next_marker) = if let Ok(id) = marker.parse() {
            let found = db::accelerators_after(reader, id, PAGE_LENGTH + 1).await;
            let (cards, more) = limits::fill_page(found.map_err(unavailable)?, PAGE_LENGTH);
            let next =
                cards.last().filter(|_| more).map_or(String::new(), |card| card.id.to_string());
            (cards.into_iter().map(|card| Item::Accelerator(card.into())).collect(), Some(next))
        } else {
            let found = db::items(reader, "", &marker, PAGE_LENGTH + 1).await;
            let (items, more) = limits::fill_page(found.map_err(unavailable)?, PAGE_LENGTH);
            let next = items.last().filter(|_| more).map(|item| item.key().to_string());
            (items, next)
        };
        Ok(SnapshotPage {
            cursor,
            records: items.into_iter().map(Change::Put).collect(),
            next_marker,
        })
    }
}
