//! Deleting hardware, in two steps.
//!
//! A record is first marked `retiring`, after which the tracker gives it to no job. It is deleted only
//! once the tracker has seen that mark and has said that no job holds it.

use accelbus_protocol::{
    Error,
    hardware::{Accelerator, Host},
    item::{Item, Key},
};
use uuid::Uuid;

use super::{Inventory, Output, conflict, not_found};

impl Inventory {
    pub(super) fn on_retire(&mut self, key: &Key) -> Result<Output, Error> {
        let cards = self.cards_under(key)?;
        self.mark(key, &cards, true);
        Ok(Output::Retired(cards))
    }

    pub(super) fn on_reinstate(&mut self, key: Option<&Key>) -> Output {
        let keys = key.map_or_else(|| self.all_retiring(), |key| vec![key.clone()]);
        for key in keys {
            self.mark(&key, &self.cards_under(&key).unwrap_or_default(), false);
        }
        Output::Done
    }

    pub(super) fn on_delete(&mut self, key: &Key) -> Result<Item, Error> {
        let cards = self.cards_under(key)?;
        // Another request may have reinstated it, or a new card may have come, since the tracker spoke.
        if matches!(self.items.get(key), Some(Item::Host(host)) if !host.retiring)
            || cards.iter().any(|uuid| !self.cards[uuid].record.retiring)
        {
            return Err(conflict("it changed while it was being deleted; try again".into()));
        }
        let records = Vec::from_iter(cards.iter().map(|uuid| self.cards[uuid].record.clone()));
        let cards = cards.into_iter().map(Key::Accelerator).filter(|card| card != key);
        cards.for_each(|card| drop(self.remove(&card)));
        let deleted = self.remove(key).ok_or_else(|| not_found(key));
        self.mend_bookings(&records);
        deleted
    }

    /// The accelerator itself, or those of the host.
    fn cards_under(&self, key: &Key) -> Result<Vec<Uuid>, Error> {
        match key {
            Key::Accelerator(uuid) => Ok(vec![self.card(*uuid)?.record.uuid]),
            Key::Host(name) => {
                self.host(name).map(|_| self.cards_of(name).map(|card| card.record.uuid).collect())
            }
            _ => Err(not_found(key)),
        }
    }

    fn all_retiring(&self) -> Vec<Key> {
        let hosts =
            self.items.values().filter(|item| matches!(item, Item::Host(host) if host.retiring));
        let cards = self.cards.values().filter(|card| card.record.retiring);
        hosts.map(Item::key).chain(cards.map(|card| Key::Accelerator(card.record.uuid))).collect()
    }

    fn mark(&mut self, key: &Key, cards: &[Uuid], retiring: bool) {
        let what = if retiring { "retiring" } else { "updated" };
        if let Some(Item::Host(host)) = self.items.get(key) {
            self.put(Item::Host(Host { retiring, ..host.clone() }), what);
        }
        for uuid in cards {
            let record = Accelerator { retiring, ..self.cards[uuid].record.clone() };
            self.put_card(record, None, what);
        }
    }
}
