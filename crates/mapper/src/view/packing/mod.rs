//! Packing: what a host is worth to the jobs to come. A job goes where that drops least.
//!
//! The worth has three parts, all in thousandths of a card: the free cards, as far as they are likely
//! to be used and dearer where they are scarce; how much of that the free cores and RAM can serve;
//! and a bonus for a host whose cards are all free. All three follow from the [`Mix`].

mod mix;
mod rates;

use std::sync::Arc;

use accelbus_placement::Demand;
use mix::Mix;
pub use rates::Rates;

use crate::view::host::HostState;

/// The most jobs that may come or go before the rates are computed again.
const LONGEST_GAP: f64 = 400.0;

/// The mix of jobs, and the rates that were last computed from it.
#[derive(Clone, Default)]
pub struct Packing {
    mix: Mix,
    pub rates: Arc<Rates>,
    /// How many more jobs may come or go before the rates are worked out again.
    credit: f64,
}

impl Packing {
    pub fn learn(&mut self, demand: &Demand, count: u32) {
        if demand.gpu_count > 0 {
            self.mix.learn(demand, count.saturating_mul(demand.nodes));
            self.credit -= f64::from(count);
        }
    }

    /// Notes that a job has ended.
    pub fn age(&mut self) {
        self.credit -= 1.0;
    }

    pub fn outdate(&mut self) {
        self.credit = 0.0;
    }

    pub fn refresh(&mut self, hosts: &[HostState]) {
        if self.credit <= 0.0 {
            self.rates = Arc::new(Rates::new(&self.mix, hosts));
            self.credit = (self.mix.total / 10.0).floor().clamp(1.0, LONGEST_GAP);
        }
    }
}
