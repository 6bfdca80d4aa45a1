//! The agent's journal, on a disk that fills up, and that loses what is not synced with its power.

use std::{collections::BTreeMap, io, time::Duration};

use accelbus_agent::deciding::Entry;
use accelbus_protocol::job::AttemptId;

use crate::{services::tables::read_back, world::Dice};

pub type Entries = BTreeMap<AttemptId, Entry>;

/// A model of the journal's file.
#[derive(Default)]
pub struct Journal {
    pub identity: u32,
    /// `None` forgets the attempt.
    lines: Vec<(AttemptId, Option<Entry>)>,
    synced: usize,
    /// A write has failed, so the next writes it all anew.
    is_torn: bool,
    pub full_until: Duration,
}

impl Journal {
    pub fn open(&mut self, now: Duration) -> Entries {
        let mut entries = Entries::new();
        for (id, entry) in &self.lines {
            match entry {
                Some(entry) => entries.insert(*id, entry.clone()),
                None => entries.remove(id),
            };
        }
        entries.values_mut().for_each(|entry| *entry = read_back(entry));
        self.is_torn = true;
        // On a full disk, the next write tries again.
        let _ = self.write(&[], &entries, now);
        entries
    }

    pub fn write(
        &mut self,
        changed: &[AttemptId],
        entries: &Entries,
        now: Duration,
    ) -> io::Result<()> {
        if self.full_until > now && (self.is_torn || !changed.is_empty()) {
            self.is_torn = true;
            return Err(io::ErrorKind::StorageFull.into());
        }
        if std::mem::take(&mut self.is_torn) {
            let handed_over = entries.iter().filter(|(_, entry)| entry.keeper.is_some());
            self.lines = handed_over.map(|(id, entry)| (*id, Some(entry.clone()))).collect();
            self.sync();
        } else {
            self.lines.extend(changed.iter().map(|id| (*id, entries.get(id).cloned())));
        }
        Ok(())
    }

    pub fn is_synced(&self) -> bool {
        self.synced == self.lines.len()
    }

    pub fn sync(&mut self) {
        self.synced = self.lines.len();
    }

    pub fn lose_power(&mut self, dice: &Dice) {
        self.lines.truncate(dice.number(self.synced as u64..=self.lines.len() as u64) as usize);
        self.sync();
    }

    pub fn delete(&mut self) {
        *self =
            Self { identity: self.identity + 1, full_until: self.full_until, ..Self::default() };
    }
}
