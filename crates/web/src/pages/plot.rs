//! The scales of plots. A plot is boxes placed in percent, so that it fits any screen with its text unscaled.

use itertools::Itertools;
use std::collections::BTreeMap;

use super::words::{clock, percent};

/// As many as the style sheet has. The last is for all the rest.
pub const COLOURS: usize = 8;

/// A labelled position on an axis.
pub struct Tick {
    pub at: f64,
    pub label: String,
}

/// 0.1, 0.2, 0.5, 1, 2, 5, ...
fn round_numbers() -> impl DoubleEndedIterator<Item = f64> + Clone {
    (-3..12).flat_map(|power| [1.0, 2.0, 5.0].map(|digit| digit * 10_f64.powi(power)))
}

/// A linear scale in about four round steps.
pub struct Linear {
    step: f64,
    /// Where it starts, in steps from 0.
    first: f64,
    steps: u32,
}

impl Linear {
    /// From 0.
    pub fn up_to(most: f64) -> Self {
        let step = round_numbers().find(|&step| step >= 0.01 && 4.0 * step >= most).unwrap_or(most);
        Self { step, first: 0.0, steps: (most / step).ceil().max(1.0) as u32 }
    }

    /// From a round number below all `values` to one above. They may have any size and sign.
    pub fn around(values: impl Iterator<Item = f64>) -> Self {
        let (least, most) = values.minmax().into_option().unwrap_or_default();
        // The steps are never finer than the labels' digits.
        let finest = least.abs().max(most.abs()) / 5000.0;
        let rough = if most > least { (most - least) / 4.0 } else { least.abs() / 4.0 };
        let rough = if rough > 0.0 { rough.max(finest) } else { 1.0 };
        let power = 10_f64.powf(rough.log10().floor());
        let steps = [1.0, 2.0, 5.0].map(|digit| digit * power);
        let step = steps.into_iter().find(|step| *step >= rough * 0.999).unwrap_or(10.0 * power);
        // Values come as `f32`, so a round one may lie a little off its step.
        let (first, last) = ((least / step + 0.001).floor(), (most / step - 0.001).ceil());
        match last > first {
            true => Self { step, first, steps: (last - first) as u32 },
            false => Self { step, first: first - 1.0, steps: 2 },
        }
    }

    pub fn place(&self, value: f64) -> f64 {
        percent(value - self.first * self.step, self.step * f64::from(self.steps))
    }

    pub fn ticks(&self, label: impl Fn(f64) -> String) -> Vec<Tick> {
        let values = (0..=self.steps).map(|step| (self.first + f64::from(step)) * self.step);
        values.map(|value| Tick { at: self.place(value), label: label(value) }).collect()
    }
}

/// A scale of milliseconds from 0, with ticks at round times.
pub struct Elapsed(u64);

impl Elapsed {
    pub fn up_to(most_ms: u64) -> Self {
        Self(most_ms.max(1000))
    }

    pub fn place(&self, ms: u64) -> f64 {
        percent(ms as f64, self.0 as f64)
    }

    pub fn ticks(&self) -> Vec<Tick> {
        const DAY_MS: u64 = 86_400_000;
        let seconds =
            [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21_600, 43_200];
        let step = seconds.map(|it| it * 1000).into_iter().find(|step| 4 * step >= self.0);
        let step = step.unwrap_or(self.0.div_ceil(4 * DAY_MS) * DAY_MS);
        let label = |ms| if step >= 3_600_000 { format!("{}h", ms / 3_600_000) } else { clock(ms) };
        let times = (0..=self.0 / step).map(|index| index * step);
        times.map(|ms| Tick { at: self.place(ms), label: label(ms) }).collect()
    }
}

/// A logarithmic scale.
pub struct Logarithmic {
    least: f64,
    most: f64,
}

impl Logarithmic {
    /// From the round number below all `values` to the one above.
    pub fn around(values: impl Iterator<Item = f64> + Clone) -> Self {
        let (least, most) = (values.clone().fold(f64::MAX, f64::min), values.fold(0.0, f64::max));
        let least = round_numbers().rfind(|&round| round < least).unwrap_or(0.001);
        Self { least, most: round_numbers().find(|&round| round > most.max(least)).unwrap_or(most) }
    }

    pub fn place(&self, value: f64) -> f64 {
        percent((value.max(self.least) / self.least).ln(), (self.most / self.least).ln())
    }

    pub fn ticks(&self, label: impl Fn(f64) -> String) -> Vec<Tick> {
        let values: Vec<_> =
            round_numbers().filter(|it| (self.least..=self.most).contains(it)).collect();
        let shown = values.iter().step_by(if values.len() > 9 { 3 } else { 1 });
        shown.map(|&value| Tick { at: self.place(value), label: label(value) }).collect()
    }
}

/// Gives the weightiest names a colour each, and the rest one between them.
pub struct Legend(Vec<String>);

impl Legend {
    pub fn of<'a>(weights: impl Iterator<Item = (&'a str, f64)>) -> Self {
        let mut totals = BTreeMap::<_, f64>::new();
        weights.for_each(|(name, weight)| *totals.entry(name).or_default() += weight);
        let mut totals: Vec<_> = totals.into_iter().collect();
        totals.sort_by(|a, b| b.1.total_cmp(&a.1));
        let has_others = totals.len() > COLOURS;
        totals.truncate(COLOURS - usize::from(has_others));
        // By name, so that no colour changes when one overtakes another.

        let names = totals.iter().map(|(name, _)| *name).sorted();
        Self(names.chain(has_others.then_some("all others")).map(String::from).collect())
    }

    pub fn names(&self) -> &[String] {
        &self.0
    }

    pub fn colour(&self, name: &str) -> usize {
        self.0.iter().position(|own| own == name).unwrap_or(COLOURS - 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(ticks: Vec<Tick>) -> String {
        ticks.iter().map(|tick| format!("{}@{}", tick.label, tick.at)).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn scales_end_at_round_numbers() {
        assert_eq!(
            shown(Linear::up_to(130.0).ticks(|it| it.to_string())),
            "0@0 50@33.3 100@66.7 150@100"
        );
        assert_eq!(shown(Linear::up_to(0.0).ticks(|it| it.to_string())), "0@0 0.01@100");
        let scale = Logarithmic::around([16.0, 80.0].into_iter());
        assert_eq!(shown(scale.ticks(|it| it.to_string())), "10@0 20@30.1 50@69.9 100@100");
        assert_eq!(Logarithmic::around([0.0].into_iter()).place(0.0), 0.0);
    }

    #[test]
    fn reported_numbers_of_any_size_get_a_scale() {
        let labels = |values: &[f32]| {
            let scale = Linear::around(values.iter().copied().map(f64::from));
            scale.ticks(super::super::words::measurement).iter().map(|tick| &tick.label).join(" ")
        };
        assert_eq!(labels(&[0.91, 0.93]), "0.91 0.915 0.92 0.925 0.93");
        assert_eq!(labels(&[3e-4]), "2e-4 3e-4 4e-4");
        assert_eq!(labels(&[0.0]), "-1 0 1");
        assert_eq!(labels(&[f32::MIN, f32::MAX]), "-4e38 -2e38 0 2e38 4e38");
    }

    #[test]
    fn the_lightest_names_share_a_colour() {
        let names: Vec<_> = (0..10).map(|number| number.to_string()).collect();
        let legend = Legend::of(names.iter().map(|name| (name.as_str(), name.parse().unwrap())));
        assert_eq!(legend.names().join(" "), "3 4 5 6 7 8 9 all others");
        assert_eq!(["0", "2", "3", "9"].map(|name| legend.colour(name)), [7, 7, 0, 6]);
    }
}
