//! Chance that follows from a seed, for tasks that share it.

use std::{cell::RefCell, ops::Range, time::Duration};

use fastrand::Rng;

pub struct Dice(RefCell<Rng>);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(Rng::with_seed(seed).into())
    }

    /// For a task whose throws must not depend on when others throw.
    pub fn split(&self) -> Self {
        Self(self.0.borrow_mut().fork().into())
    }

    pub fn below(&self, bound: u64) -> u64 {
        self.0.borrow_mut().u64(..bound)
    }

    pub fn one_in(&self, count: u64) -> bool {
        self.below(count) == 0
    }

    pub fn millis(&self, range: Range<u64>) -> Duration {
        Duration::from_millis(self.0.borrow_mut().u64(range))
    }

    pub fn shuffle<T>(&self, items: &mut [T]) {
        self.0.borrow_mut().shuffle(items)
    }
}
