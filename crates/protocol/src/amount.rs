//! Cores and memory as integers, so that booking and releasing them never drifts.

use std::{fmt, ops};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// An amount of CPU, in thousandths of a core.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
)]
pub struct Millicores(pub u64);

impl Millicores {
    pub fn from_cores(cores: f64) -> Self {
        Self((cores * 1000.0).round() as u64)
    }
}

impl fmt::Display for Millicores {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&crate::phrase::counted(self.0 as f64 / 1000.0, "core"))
    }
}

/// An amount of memory, in MiB.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
)]
pub struct Mebibytes(pub u64);

impl Mebibytes {
    /// A GB is a GiB throughout Accelbus.
    pub fn from_gb(gb: f64) -> Self {
        Self((gb * 1024.0).round() as u64)
    }

    pub fn as_gb(self) -> f64 {
        self.0 as f64 / 1024.0
    }
}

impl fmt::Display for Mebibytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            1..1024 => write!(f, "{} MB", self.0),
            _ => write!(f, "{} GB", (self.as_gb() * 10.0).round() / 10.0),
        }
    }
}

/// What a host has, or what jobs take of it, apart from cards.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Amounts {
    pub cpu: Millicores,
    pub memory: Mebibytes,
    pub jobs: u64,
}

impl Amounts {
    pub fn covers(self, wanted: Self) -> bool {
        self.cpu >= wanted.cpu && self.memory >= wanted.memory && self.jobs >= wanted.jobs
    }

    fn combine(self, other: Self, with: fn(u64, u64) -> u64) -> Self {
        Self {
            cpu: Millicores(with(self.cpu.0, other.cpu.0)),
            memory: Mebibytes(with(self.memory.0, other.memory.0)),
            jobs: with(self.jobs, other.jobs),
        }
    }
}

impl ops::Add for Amounts {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }
}

/// Stops at zero: a host may come back smaller than what its jobs hold.
impl ops::Sub for Amounts {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.combine(other, u64::saturating_sub)
    }
}
