//! A machine that can be rented, and its price.

use std::{fmt, str::FromStr, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Error, HostName, Timestamp,
    contract::Time,
    gpu::{Capability, Vendor},
    money::MicroDollars,
    phrase::{counted, quoted},
    resources::is_absent,
};

/// A machine for rent at a price.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Offer {
    pub provider: ProviderName,
    pub region: Arc<str>,
    /// Where in the region this price holds, if the catalog has zones.
    pub zone: Option<Arc<str>>,
    pub instance_type: Arc<str>,
    /// As the catalog names it.
    pub gpu_model: Option<Arc<str>>,
    pub gpu_count: Cards,
    /// The advertised size of each card.
    pub gpu_memory_gb: Option<u32>,
    pub gpu_vendor: Option<Vendor>,
    pub gpu_generation: Option<Arc<str>>,
    pub gpu_capability: Option<Capability>,
    pub cpu: f64,
    pub memory_gb: f64,
    pub spot: bool,
    /// For the whole machine, without its disk.
    pub hourly_cost: MicroDollars,
    /// The URL or the file that gave the price.
    pub source: Arc<str>,
    /// When the source was last seen to give it.
    #[schemars(with = "Time")]
    pub as_of: Timestamp,
    /// A provider that is configured here had it at that time. A catalog does not say.
    #[serde(default, skip_serializing_if = "is_absent")]
    pub in_stock: bool,
}

/// "lambda gpu_2x_h100 in us-east-1 (2 x H100 with 80 GB, 52 cores, 450 GB of RAM) at $6.38/h"
impl fmt::Display for Offer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { provider, instance_type, region, gpu_count, memory_gb, hourly_cost, .. } = self;
        write!(f, "{provider} {instance_type} in {region} (")?;
        match (&self.gpu_model, self.gpu_memory_gb) {
            (Some(model), Some(gb)) => write!(f, "{gpu_count} x {model} with {gb} GB, ")?,
            (Some(model), None) => write!(f, "{gpu_count} x {model}, ")?,
            (None, _) => {}
        }
        let (cores, spot) = (counted(self.cpu, "core"), if self.spot { ", spot" } else { "" });
        write!(f, "{cores}, {memory_gb} GB of RAM) at {hourly_cost}/h{spot}")
    }
}

/// A number of cards, in thousandths: some machines have part of one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(from = "f64")]
pub struct Cards(pub u64);

impl Cards {
    pub const ONE: Self = Self(1000);
}

impl From<f64> for Cards {
    fn from(cards: f64) -> Self {
        Self((cards * 1000.0).round() as u64)
    }
}

impl From<Cards> for f64 {
    fn from(cards: Cards) -> Self {
        cards.0 as f64 / 1000.0
    }
}

/// Whole cards are a JSON integer.
impl Serialize for Cards {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 % 1000 {
            0 => serializer.serialize_u64(self.0 / 1000),
            _ => serializer.serialize_f64((*self).into()),
        }
    }
}

impl fmt::Display for Cards {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f64::from(*self).fmt(f)
    }
}

/// Typed in any letter case. It is safe as part of a file name or a URL.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProviderName(Arc<str>);

impl ProviderName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for ProviderName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let name: HostName = text.trim().to_ascii_lowercase().parse().map_err(|_| {
            Error::invalid(format!(
                "{} is no provider name: use up to 63 letters, digits, `-` and `_`",
                quoted(text)
            ))
        })?;
        Ok(Self(name.as_str().into()))
    }
}

impl fmt::Display for ProviderName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

text_on_the_wire!(ProviderName);
