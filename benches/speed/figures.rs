//! Sums up rounds, and prints figures beside their targets.

use std::{
    fmt,
    time::{Duration, Instant},
};

pub async fn timed(work: impl Future) -> Duration {
    let start = Instant::now();
    work.await;
    start.elapsed()
}

pub fn median(times: Vec<Duration>) -> Duration {
    percentile(times, 50)
}

pub fn percentile(mut times: Vec<Duration>, percent: usize) -> Duration {
    times.sort();
    times[times.len() * percent / 100]
}

/// One figure from each round. It prints as the median, with the least and the most.
#[derive(Default)]
pub struct Rounds(pub Vec<f64>);

impl Rounds {
    pub fn median(&self) -> f64 {
        self.sorted()[self.0.len() / 2]
    }

    /// Round by round, since a machine's speed drifts.
    pub fn over(&self, baseline: &Self) -> Self {
        Self(self.0.iter().zip(&baseline.0).map(|(ours, theirs)| ours / theirs).collect())
    }

    fn sorted(&self) -> Vec<f64> {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted
    }
}

impl fmt::Display for Rounds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (sorted, digits) = (self.sorted(), f.precision().unwrap_or(0));
        let (median, least, most) = (self.median(), sorted[0], sorted[sorted.len() - 1]);
        write!(f, "{median:.digits$} ({least:.digits$} to {most:.digits$})")
    }
}

/// Prints a figure beside its target, and gives `is_met` back.
pub fn verdict(figure: &str, target: &str, is_met: bool) -> bool {
    println!("  {figure}; the target is {target}: {}", if is_met { "met" } else { "MISSED" });
    is_met
}

pub fn at_least(what: &str, rounds: &Rounds, least: f64) -> bool {
    let digits = if least < 10.0 { 2 } else { 0 };
    let figure = format!("{what}: {rounds:.digits$}");
    verdict(&figure, &format!("{least} or more"), rounds.median() >= least)
}

pub fn at_most(what: &str, rounds: &Rounds, most: f64) -> bool {
    verdict(&format!("{what}: {rounds:.2}"), &format!("{most} or less"), rounds.median() <= most)
}
