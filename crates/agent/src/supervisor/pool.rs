//! Which of an agent's keepers are starting, ready and busy. It does no I/O.
//!
//! Keepers are started ahead and reused, since a process per job costs much of the throughput.

use std::{collections::BTreeMap, time::Instant};

use crate::{attempts::Attempts, keeper::wire::KeeperId};

/// How many keepers are kept ready beyond those that are needed.
const SPARES: usize = 2;

/// Where a keeper is in its life, as its agent sees it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum KeeperState {
    Starting,
    Ready,
    Busy,
    /// The keeper has been told to exit.
    Dismissed,
}

/// The keepers of one agent.
#[derive(Default)]
pub struct Pool {
    states: BTreeMap<KeeperId, KeeperState>,
    /// The ready keepers with the time at which each became ready, oldest first.
    ready: Vec<(KeeperId, Instant)>,
    /// The dead keepers whose files are still there.
    dead: Vec<KeeperId>,
    /// Starting a keeper has failed, so no spares are started until the next tick.
    pub is_failing: bool,
}

impl Pool {
    /// Sets the state of a keeper that is not ready.
    pub fn set(&mut self, id: KeeperId, state: KeeperState) {
        self.states.insert(id, state);
    }

    /// How many keepers are ready for a job, or are about to be.
    pub fn unused(&self) -> usize {
        self.ready.len()
            + self.states.values().filter(|state| **state == KeeperState::Starting).count()
    }

    /// How many keepers must be started to have one for each waiting job, and some to spare.
    pub fn lacking(&self, waiting: usize) -> usize {
        (waiting + if self.is_failing { 0 } else { SPARES }).saturating_sub(self.unused())
    }

    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    /// Takes the keeper that was used last, so that the others grow old and are dismissed.
    pub fn take_ready(&mut self) -> KeeperId {
        let (id, _) = self.ready.pop().expect("`has_ready` was checked");
        self.set(id, KeeperState::Busy);
        id
    }

    pub fn mark_ready(&mut self, id: KeeperId, now: Instant) {
        if let Some(state @ (KeeperState::Starting | KeeperState::Busy)) = self.states.get_mut(&id)
        {
            *state = KeeperState::Ready;
            self.ready.push((id, now));
        }
    }

    /// Forgets a keeper that has exited, and says whether it died before it was ever ready.
    pub fn remove(&mut self, id: KeeperId) -> bool {
        self.ready.retain(|(ready, _)| *ready != id);
        self.dead.push(id);
        let died_starting = self.states.remove(&id) == Some(KeeperState::Starting);
        self.is_failing |= died_starting;
        died_starting
    }

    /// Takes the dead keepers whose files are no longer needed to find strays.
    pub fn take_dead(&mut self, attempts: &Attempts) -> impl Iterator<Item = KeeperId> {
        self.dead.extract_if(.., |id| attempts.kept_by(*id).is_none())
    }

    /// Takes the keepers that have been ready too long, as `is_old` judges, but leaves the spares.
    pub fn take_surplus(&mut self, is_old: impl Fn(Instant) -> bool) -> Vec<KeeperId> {
        let old = self.ready.iter().take_while(|(_, since)| is_old(*since)).count();
        let surplus = old.min(self.ready.len().saturating_sub(SPARES));
        self.ready.drain(..surplus).map(|(id, _)| id).collect()
    }

    /// Takes all the keepers that have no job.
    pub fn take_idle(&mut self) -> Vec<KeeperId> {
        self.ready.clear();
        self.states
            .iter()
            .filter(|(_, state)| **state != KeeperState::Busy)
            .map(|(id, _)| *id)
            .collect()
    }
}
