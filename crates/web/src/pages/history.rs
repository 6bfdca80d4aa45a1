//! The plots of what a job has used and reported over time.
//!
//! All plots share one axis of run time, on which each attempt follows the one before. Time in the queue is
//! left out, since a long wait would squeeze the attempts to nothing.

use std::time::Duration;

use accelbus_protocol::{
    amount::Mebibytes,
    api::tracker::{ByNode, GetUsageHistory},
    job::{AttemptUsage, Job, Point, State, UsageHistory},
    phrase::plain,
    results::NodeId,
};
use itertools::Itertools;

use super::{
    Visit,
    cache::Freshness,
    plot::{COLOURS, Elapsed, Linear, Tick},
    words::{clock, measurement, sentence},
};

/// How long the history of a job that is not complete is shown. Its host is asked for each new one.
const LASTS: Duration = Duration::from_secs(2);
/// Each attempt may report under other names.
const MOST_NUMBERS: usize = 16;
const MOST_READINGS: usize = 100;

/// The plots of one node of a job.
#[derive(Default)]
pub struct History {
    pub plots: Vec<Plot>,
    pub across: Vec<Tick>,
    /// Each attempt's colour and number.
    pub attempts: Vec<(usize, u32)>,
    /// Why there are no plots, if that is a fault.
    pub warning: Option<String>,
}

/// One quantity over time.
pub struct Plot {
    pub title: String,
    /// "peak 12 GB"
    pub summary: String,
    pub up: Vec<Tick>,
    /// Each attempt's colour, and its points as SVG writes them.
    pub curves: Vec<(usize, String)>,
    pub readings: Vec<Reading>,
}

/// A strip of a plot, which tells its value to a pointer that rests on it.
pub struct Reading {
    pub left: f64,
    pub width: f64,
    pub text: String,
}

/// `None` if there is nothing to plot.
pub async fn history(visit: &Visit, job: &Job, node: u32) -> Option<History> {
    if job.started_at.is_none() && job.earlier_attempts.is_empty() {
        return None;
    }
    let (id, asker, is_complete) = (job.id, visit.clone(), job.state == State::Completed);
    let fetch = async move { asker.ask::<GetUsageHistory>(&ByNode { id, node }).await };
    let freshness = Freshness::new(is_complete, if is_complete { Duration::MAX } else { LASTS });
    let subject = NodeId { job: id, node };
    match visit.caches.histories.get(&visit.caller, subject, freshness, fetch).await? {
        Ok(found) => Some(History::of(&found.attempts)).filter(|it| !it.plots.is_empty()),
        Err(error) => {
            let warning = Some(sentence(&format!("the plots are left out: {error}")));
            Some(History { warning, ..Default::default() })
        }
    }
}

/// The points of one quantity in each attempt, as milliseconds on the shared axis and a value.
struct Series(Vec<Vec<(u64, f64)>>);

impl Series {
    fn of(attempts: &[AttemptUsage], pick: impl Fn(&UsageHistory) -> &[Point]) -> Self {
        let (mut curves, mut start) = (Vec::new(), 0_u64);
        for AttemptUsage { history, .. } in attempts {
            let points = pick(history).iter().filter(|(_, value)| value.is_finite());
            let place = |&(at, value): &Point| (start.saturating_add(at), f64::from(value));
            curves.push(points.map(place).collect());
            start = start.saturating_add(length_ms(history));
        }
        Self(curves)
    }

    fn values(&self) -> impl Iterator<Item = f64> + Clone {
        self.0.iter().flatten().map(|(_, value)| *value)
    }

    fn plot(
        &self,
        (title, summary): (&str, String),
        (across, up): (&Elapsed, Linear),
        label: impl Fn(f64) -> String,
    ) -> Plot {
        let point = |&(at, value): &(u64, f64)| {
            format!("{},{:.1}", across.place(at), 100.0 - up.place(value))
        };
        // The first point is there twice, so that a curve of one point shows as a dot.
        let curves = self.0.iter().enumerate().filter_map(|(index, points)| {
            Some((
                index % COLOURS,
                [points.first()?].into_iter().chain(points).map(point).join(" "),
            ))
        });
        let step = self.values().count().div_ceil(MOST_READINGS).max(1);
        let (mut readings, mut left) = (Vec::new(), 0.0);
        for &(at, value) in self.0.iter().flatten().step_by(step) {
            let (right, text) = (across.place(at), format!("{} at {}", label(value), clock(at)));
            readings.push(Reading { left, width: ((right - left) * 10.0).round() / 10.0, text });
            left = right;
        }
        Plot {
            title: plain(title),
            summary,
            up: up.ticks(label),
            curves: curves.collect(),
            readings,
        }
    }
}

fn length_ms(UsageHistory { gpu_memory_mib, gpu_load_percent, numbers }: &UsageHistory) -> u64 {
    let all =
        [gpu_memory_mib, gpu_load_percent].into_iter().chain(numbers.iter().map(|it| &it.points));
    all.filter_map(|points| Some(points.last()?.0)).max().unwrap_or(0)
}

fn reported<'a>(history: &'a UsageHistory, name: &str) -> &'a [Point] {
    history.numbers.iter().find(|it| it.name == name).map_or(&[], |it| &it.points)
}

impl History {
    fn of(attempts: &[AttemptUsage]) -> Self {
        let lengths = attempts.iter().map(|it| length_ms(&it.history));
        let across = Elapsed::up_to(lengths.fold(0, u64::saturating_add));
        let mut plots = Vec::new();

        let mut memory = Series::of(attempts, |history| &history.gpu_memory_mib);
        if let Some(peak) = memory.values().reduce(f64::max) {
            let (unit, mib_each) = if peak < 1024.0 { ("MB", 1.0) } else { ("GB", 1024.0) };
            for (_, value) in memory.0.iter_mut().flatten() {
                *value /= mib_each;
            }
            plots.push(memory.plot(
                ("GPU memory", format!("peak {}", Mebibytes(peak as u64))),
                (&across, Linear::up_to((peak / mib_each).max(1.0))),
                |value| format!("{} {unit}", measurement((value * 10.0).round() / 10.0)),
            ));
        }
        let load = Series::of(attempts, |history| &history.gpu_load_percent);
        if let count @ 1.. = load.values().count() {
            let summary = format!("mean {:.0}%", load.values().sum::<f64>() / count as f64);
            let scales = (&across, Linear::up_to(100.0));
            plots.push(load.plot(("GPU load", summary), scales, |value| format!("{value:.0}%")));
        }
        let names = attempts.iter().rev().flat_map(|it| &it.history.numbers).map(|it| &it.name);
        for name in names.unique().take(MOST_NUMBERS) {
            let series = Series::of(attempts, |history| reported(history, name));
            let Some(last) = series.values().last() else { continue };
            let scales = (&across, Linear::around(series.values()));
            plots.push(series.plot(
                (name, format!("ends at {}", measurement(last))),
                scales,
                measurement,
            ));
        }
        let attempts = attempts.iter().enumerate().map(|(index, it)| (index % COLOURS, it.attempt));
        Self { plots, across: across.ticks(), attempts: attempts.collect(), warning: None }
    }
}

#[cfg(test)]
mod tests {
    use accelbus_protocol::{Timestamp, job::NamedPoints};

    use super::*;

    #[test]
    fn each_attempt_goes_on_where_the_one_before_has_ended() {
        let attempt = |attempt, points: &[Point]| {
            let numbers = vec![NamedPoints { name: "reward".into(), points: points.into() }];
            let history = UsageHistory { numbers, ..Default::default() };
            AttemptUsage { attempt, started_at: Timestamp::UNIX_EPOCH, history }
        };
        let history =
            History::of(&[attempt(1, &[(0, -2.0), (30_000, 0.0)]), attempt(3, &[(30_000, 2.0)])]);
        let [plot] = &history.plots[..] else { panic!("there must be one plot") };
        let curves = [(0, "0,100.0 0,100.0 50,50.0".into()), (1, "100,0.0 100,0.0".into())];
        assert_eq!(plot.curves, curves);
        assert_eq!(plot.up.iter().map(|tick| &tick.label).join(" "), "-2 -1 0 1 2");
        assert_eq!(
            history.across.iter().map(|tick| &tick.label).join(" "),
            "0:00 0:15 0:30 0:45 1:00"
        );
    }
}
