//! The jobs that have been seen, counted by their shape and by the cards that they accept.

use std::{collections::HashMap, hash::Hash};

use accelbus_placement::{Demand, Part};
use accelbus_protocol::amount::Amounts;
use foldhash::fast::FixedState;

/// Past this many jobs, all counts are halved, so that the mix follows the work.
const MEMORY: f64 = 20_000.0;
/// A sweep is one decision, and says less of what is to come than as many jobs would.
const MOST_PER_ARRAY: u32 = 200;

/// How much a job asks for, regardless of which cards it accepts.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Shape {
    pub amounts: Amounts,
    pub gpu_count: usize,
    pub part: Option<Part>,
}

/// With a fixed hash, so that sums come out the same in every run.
type Counts<K> = HashMap<K, f64, FixedState>;

/// The distribution of recent GPU jobs.
#[derive(Clone, Default)]
pub struct Mix {
    shapes: Counts<Shape>,
    /// Counts of demands that are reduced to their card requirements.
    cards: Counts<Demand>,
    pub total: f64,
}

impl Mix {
    pub fn learn(&mut self, demand: &Demand, count: u32) {
        let count = f64::from(count.min(MOST_PER_ARRAY));
        let Demand { amounts, gpu_count, part, .. } = *demand;
        *self.shapes.entry(Shape { amounts, gpu_count, part }).or_default() += count;
        *self.cards.entry(demand.cards_alone()).or_default() += count;
        self.total += count;
        if self.total > MEMORY {
            self.total /= 2.0;
            halve(&mut self.shapes);
            halve(&mut self.cards);
        }
    }

    pub fn shapes(&self, most: usize) -> Vec<(&Shape, f64)> {
        commonest(&self.shapes, most)
    }

    pub fn cards(&self, most: usize) -> Vec<(&Demand, f64)> {
        commonest(&self.cards, most)
    }
}

fn halve<K: Eq + Hash>(counts: &mut Counts<K>) {
    counts.retain(|_, count| {
        *count /= 2.0;
        *count > 0.5
    });
}

fn commonest<K>(counts: &Counts<K>, most: usize) -> Vec<(&K, f64)> {
    let mut all: Vec<_> = counts.iter().map(|(key, count)| (key, *count)).collect();
    all.sort_by(|a, b| b.1.total_cmp(&a.1));
    all.truncate(most);
    all
}
