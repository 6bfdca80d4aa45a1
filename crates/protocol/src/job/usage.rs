//! What a job has used, and what would have been enough.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Job, Outcome};
use crate::{Timestamp, amount::Mebibytes, contract::Time, phrase::counted, resources::is_absent};

/// Memory is sampled, so advice leaves room for a peak between two samples.
const HEADROOM: f64 = 1.25;
/// JAX takes 75% of a card at its start, vLLM 90% and TensorFlow nearly all.
const LEAST_PREALLOCATED_PART: f64 = 0.7;
/// A shorter job spends most of its time on starting, so its use of cores says little.
const SHORTEST_TELLING_RUN_MS: u64 = 60_000;

/// The time and the memory that a job has used. The `gpu` fields are absent unless its cards were read while it ran.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Usage {
    pub wall_ms: u64,
    /// User and system time, of all its processes.
    pub cpu_ms: u64,
    /// The most RAM that it used on one host.
    pub peak_memory_mib: Mebibytes,
    /// The most memory that it was seen to use on one card.
    #[serde(skip_serializing_if = "is_absent")]
    pub gpu_memory_peak_mib: Option<Mebibytes>,
    /// The memory of that card, or of its share of it.
    #[serde(skip_serializing_if = "is_absent")]
    pub gpu_memory_held_mib: Option<Mebibytes>,
    /// Its GPU memory stayed at the peak for most of the run.
    #[serde(default, skip_serializing_if = "is_absent")]
    pub gpu_memory_is_steady: bool,
    /// The mean load of its cards. On a shared card, that includes its neighbours' work.
    #[serde(skip_serializing_if = "is_absent")]
    pub gpu_load_mean_percent: Option<u8>,
    /// The most cards of one host that it was seen to use at a time. It is absent unless they were read three times.
    #[serde(skip_serializing_if = "is_absent")]
    pub gpus_used: Option<u32>,
}

impl Usage {
    /// Of all nodes of one attempt. A peak is that of the node which took most, as a limit is for each.
    pub fn of_nodes(nodes: impl Iterator<Item = Self> + Clone) -> Option<Self> {
        let wall_ms = nodes.clone().map(|node| node.wall_ms).max()?;
        Some(Self { wall_ms, ..nodes.reduce(Self::and)? })
    }

    /// Of this attempt and a later one.
    pub fn and(self, later: Self) -> Self {
        let highest =
            if self.gpu_memory_peak_mib > later.gpu_memory_peak_mib { self } else { later };
        let gpu_load_mean_percent = match (self.gpu_load_mean_percent, later.gpu_load_mean_percent)
        {
            (Some(first), Some(second)) => {
                let [before, after] = [self, later].map(|it| it.wall_ms.max(1) as f64);
                let sum = f64::from(first) * before + f64::from(second) * after;
                Some((sum / (before + after)).round() as u8)
            }
            (first, second) => first.or(second),
        };
        Self {
            wall_ms: self.wall_ms.saturating_add(later.wall_ms),
            cpu_ms: self.cpu_ms.saturating_add(later.cpu_ms),
            peak_memory_mib: self.peak_memory_mib.max(later.peak_memory_mib),
            gpu_memory_peak_mib: highest.gpu_memory_peak_mib,
            gpu_memory_held_mib: highest.gpu_memory_held_mib,
            gpu_memory_is_steady: highest.gpu_memory_is_steady
                && [self, later]
                    .iter()
                    .all(|it| it.gpu_memory_is_steady || it.gpu_memory_peak_mib.is_none()),
            gpu_load_mean_percent,
            gpus_used: self.gpus_used.max(later.gpus_used),
        }
    }

    /// "12 GB of 80 GB"
    pub fn gpu_memory_in_words(&self) -> Option<String> {
        let peak = self.gpu_memory_peak_mib?;
        Some(self.gpu_memory_held_mib.map_or(peak.to_string(), |held| format!("{peak} of {held}")))
    }
}

/// What a job's attempt has used over time. Each list has at most 100 points, which are merged as the job goes on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UsageHistory {
    /// The most that it used on one card.
    pub gpu_memory_mib: Vec<Point>,
    pub gpu_load_percent: Vec<Point>,
    /// The first eight names that it has reported numbers for in the text of its progress.
    pub numbers: Vec<NamedPoints>,
}

impl UsageHistory {
    /// The peak and the mean of the points, for an attempt that has no [`Usage`] yet.
    pub fn summary(&self) -> Usage {
        let peak = self.gpu_memory_mib.iter().map(|(_, mib)| Mebibytes(*mib as u64)).max();
        let loads = &self.gpu_load_percent;
        let mean = || loads.iter().map(|(_, load)| load).sum::<f32>() / loads.len() as f32;
        Usage {
            wall_ms: self.gpu_memory_mib.last().map_or(0, |(at_ms, _)| *at_ms),
            gpu_memory_peak_mib: peak,
            gpu_load_mean_percent: (!loads.is_empty()).then(|| mean().round() as u8),
            ..Usage::default()
        }
    }
}

/// The milliseconds since the attempt's start, and a value.
pub type Point = (u64, f32);

/// The values that a job has reported under one name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NamedPoints {
    pub name: String,
    pub points: Vec<Point>,
}

/// The history of one attempt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AttemptUsage {
    pub attempt: u32,
    #[schemars(with = "Time")]
    pub started_at: Timestamp,
    #[serde(flatten)]
    pub history: UsageHistory,
}

/// Whole gigabytes that hold `peak` with some room.
fn enough_gb(peak: Mebibytes) -> f64 {
    (peak.as_gb() * HEADROOM).ceil().max(1.0)
}

impl Job {
    /// What a smaller request would have served as well. Only a job that has succeeded has shown all that it needs.
    pub fn sizing_advice(&self) -> Vec<String> {
        let Some(usage) = self.usage.filter(|_| self.outcome == Some(Outcome::Succeeded)) else {
            return Vec::new();
        };
        let mut advice = Vec::from_iter(self.advice_on_cards(usage));
        let ram_gb = enough_gb(usage.peak_memory_mib);
        if self.resources.memory_gb.is_some_and(|held| held >= 4.0 * ram_gb) {
            advice.push(format!("--memory {ram_gb}G would have been enough"));
        }
        let cores =
            usage.cpu_ms as f64 / usage.wall_ms.max(1) as f64 / f64::from(self.node_count());
        let enough_cores = (cores * HEADROOM).ceil().max(1.0);
        if usage.wall_ms >= SHORTEST_TELLING_RUN_MS
            && self.resources.cpu.is_some_and(|held| held >= 4.0 * enough_cores)
        {
            advice.push(format!(
                "it kept {cores:.1} cores busy on average, so --cpus {enough_cores} would have been enough"
            ));
        }
        advice
    }

    fn advice_on_cards(&self, usage: Usage) -> Option<String> {
        let (peak, held) = usage.gpu_memory_peak_mib.zip(usage.gpu_memory_held_mib)?;
        let (count, used) = (self.resources.gpu_count?, usage.gpus_used?);
        if peak > held {
            return None;
        }
        if used == 0 {
            return Some("it was never seen to use a GPU".into());
        }
        if used < count {
            let cards = counted(count, "card");
            return Some(format!(
                "it used only {used} of its {cards}, so {used} would have been enough"
            ));
        }
        if usage.gpu_memory_is_steady && peak.as_gb() >= held.as_gb() * LEAST_PREALLOCATED_PART {
            return Some(format!(
                "it held {peak} of GPU memory throughout. JAX, TensorFlow and vLLM take most of a card at \
                 their start, so under those this does not show what it needs"
            ));
        }
        let gb = enough_gb(peak);
        // A job that keeps its card busy would slow its neighbours, so it is only pointed to a smaller card.
        let can_share = count == 1 && usage.gpu_load_mean_percent.is_none_or(|load| load < 50);
        (held.as_gb() >= 2.0 * gb).then(|| match can_share {
            true => format!("--gpu-slice {gb}G would have been enough"),
            false => {
                format!("a card of {gb} GB would have been enough, as in --gpu {gb}GB:{count}")
            }
        })
    }
}
