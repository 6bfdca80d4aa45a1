//! The draws that follow from a seed.

use std::{cell::RefCell, ops::RangeInclusive, time::Duration};

use fastrand::Rng;
use uuid::Uuid;

/// The source of all chance in a run.
pub struct Dice(RefCell<Rng>);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(Rng::with_seed(seed).into())
    }

    pub fn chance(&self, chance: f64) -> bool {
        self.0.borrow_mut().f64() < chance
    }

    pub fn number(&self, range: RangeInclusive<u64>) -> u64 {
        self.0.borrow_mut().u64(range)
    }

    pub fn pick<T: Clone>(&self, among: &[T]) -> T {
        among[self.number(0..=among.len() as u64 - 1) as usize].clone()
    }

    /// Up to one of these many milliseconds, so that short spans are as common as long ones.
    pub fn span(&self, bounds_ms: &[u64]) -> Duration {
        Duration::from_micros(self.number(100..=self.pick(bounds_ms) * 1000))
    }

    pub fn uuid(&self) -> Uuid {
        Uuid::from_u128(self.0.borrow_mut().u128(..))
    }
}
