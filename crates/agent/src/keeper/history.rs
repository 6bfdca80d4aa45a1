//! Keeps what a job does with its cards, and the numbers that it reports, in a few points however long it runs.

use accelbus_protocol::{
    job::{NamedPoints, Point, Steps, Usage, UsageHistory},
    limits::{HISTORY_NAMES, HISTORY_POINTS},
};
use tokio::time::Instant;

use super::wire::GpuSample;

/// Memory is steady if it is within this part of its peak at most of the points.
const NEAR_THE_PEAK: f32 = 0.98;
/// Fewer may all be from the job's start-up.
const FEWEST_TELLING_POINTS: usize = 3;

/// Successive values, which are shown as one point.
#[derive(Clone, Copy)]
struct Bucket {
    /// The time of the last value.
    at_ms: u64,
    count: u64,
    sum: f64,
    most: f32,
}

impl Bucket {
    fn and(self, later: Self) -> Self {
        Self {
            at_ms: later.at_ms,
            count: self.count + later.count,
            sum: self.sum + later.sum,
            most: self.most.max(later.most),
        }
    }

    fn mean(self) -> f32 {
        (self.sum / self.count as f64) as f32
    }
}

/// All buckets but the last hold equally many values. When there is no room for another, they are merged in pairs.
#[derive(Default)]
struct Series(Vec<Bucket>);

impl Series {
    fn add(&mut self, at_ms: u64, value: f32) {
        let new = Bucket { at_ms, count: 1, sum: value.into(), most: value };
        if let [first, .., last] = self.0.as_mut_slice()
            && last.count < first.count
        {
            *last = last.and(new);
            return;
        }
        if self.0.len() == HISTORY_POINTS {
            self.0 =
                self.0.as_chunks().0.iter().map(|&[first, second]| first.and(second)).collect();
        }
        self.0.push(new);
    }

    fn whole(&self) -> Option<Bucket> {
        self.0.iter().copied().reduce(Bucket::and)
    }

    fn points(&self, value: fn(Bucket) -> f32) -> Vec<Point> {
        self.0.iter().map(|bucket| (bucket.at_ms, value(*bucket))).collect()
    }
}

/// The history of one attempt.
pub struct History {
    start: Instant,
    memory: Series,
    load: Series,
    numbers: Vec<(String, Series)>,
    /// The sample with the most memory.
    peak: Option<GpuSample>,
    cards_used: Option<u32>,
}

impl History {
    pub fn start() -> Self {
        let (memory, load, numbers) = Default::default();
        Self { start: Instant::now(), memory, load, numbers, peak: None, cards_used: None }
    }

    fn elapsed_ms(&self) -> u64 {
        self.start.elapsed().as_millis() as u64
    }

    pub fn add_sample(&mut self, sample: GpuSample) {
        let at_ms = self.elapsed_ms();
        self.memory.add(at_ms, sample.memory.0 as f32);
        if let Some(load) = sample.load {
            self.load.add(at_ms, load);
        }
        if self.peak.is_none_or(|peak| peak.memory < sample.memory) {
            self.peak = Some(sample);
        }
        self.cards_used = self.cards_used.max(Some(sample.cards_used));
    }

    pub fn add_report(&mut self, steps: &Steps) {
        let at_ms = self.elapsed_ms();
        for (name, value) in steps.numbers() {
            let is_new = self.numbers.iter().all(|(known, _)| known != name);
            if is_new && self.numbers.len() < HISTORY_NAMES {
                self.numbers.push((name.into(), Series::default()));
            }
            if let Some((_, series)) = self.numbers.iter_mut().find(|(known, _)| known == name) {
                series.add(at_ms, value);
            }
        }
    }

    /// Adds what is known of the job's cards to its other usage.
    pub fn complete(&self, usage: Usage) -> Usage {
        let near = self.memory.whole().map_or(0.0, |all| all.most * NEAR_THE_PEAK);
        let in_use = self.memory.0.iter().filter(|bucket| bucket.most > 0.0);
        let at_the_peak = in_use.clone().filter(|bucket| bucket.most >= near).count();
        Usage {
            gpu_memory_peak_mib: self.peak.map(|peak| peak.memory),
            gpu_memory_held_mib: self.peak.and_then(|peak| peak.held),
            gpu_memory_is_steady: at_the_peak >= FEWEST_TELLING_POINTS
                && 4 * at_the_peak >= 3 * in_use.count(),
            gpu_load_mean_percent: self.load.whole().map(|all| all.mean().round() as u8),
            gpus_used: self.cards_used.filter(|_| self.memory.0.len() >= FEWEST_TELLING_POINTS),
            ..usage
        }
    }

    pub fn points(&self) -> UsageHistory {
        let named = |(name, series): &(String, Series)| NamedPoints {
            name: name.clone(),
            points: series.points(Bucket::mean),
        };
        UsageHistory {
            gpu_memory_mib: self.memory.points(|bucket| bucket.most),
            gpu_load_percent: self.load.points(Bucket::mean),
            numbers: self.numbers.iter().map(named).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use accelbus_protocol::amount::Mebibytes;

    use super::*;

    #[test]
    fn a_long_run_keeps_its_one_peak_and_its_mean_in_a_bounded_history() {
        let mut history = History::start();
        for step in 0..100_000 {
            let memory = Mebibytes(if step == 31_337 { 9000 } else { 1000 });
            let load = Some(if step < 25_000 { 100.0 } else { 20.0 });
            history.add_sample(GpuSample { memory, held: None, load, cards_used: 1 });
            let text = Some(format!("loss {step} name{step} 1"));
            history.add_report(&Steps { done: 0, total: 1, text });
        }

        let (usage, points) = (history.complete(Usage::default()), history.points());
        assert_eq!(usage.gpu_memory_peak_mib, Some(Mebibytes(9000)));
        assert_eq!((usage.gpu_load_mean_percent, usage.gpu_memory_is_steady), (Some(40), false));
        assert_eq!(points.gpu_memory_mib.iter().filter(|(_, mib)| *mib == 9000.0).count(), 1);
        assert_eq!((points.gpu_memory_mib.len(), points.numbers.len()), (98, 8));
        assert_eq!(points.numbers[0].points[0].1, 511.5);
    }
}
