//! A provider's tiers: a rule of thumb from a request's `memory_gb` to an instance type and a price,
//! as in Tangle's blueprint-remote-providers.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Empty, money::MicroDollars, offer::ProviderName, operation::operations, resources::Resources,
};

operations! {
    /// The tier of a request.
    Map = "mapper.map" by Members: MapRequest => Mapping;
    /// The price of one card of an instance type.
    Estimate = "mapper.estimate" by Members: EstimateRequest => Estimated;
    /// Every provider's tiers.
    ListTiers = "mapper.tiers.list" by Members: Empty => AllTiers;
    /// Adds a provider's tiers, or replaces them.
    SetTiers = "mapper.tiers.set" by Admins: Tiers => Tiers;
    /// Forgets the tiers that were set for a provider. Built-in ones apply again.
    DeleteTiers = "mapper.tiers.delete" by Admins: ByProvider => Tiers;
}

/// Resources for which one of a provider's tiers is wanted.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct MapRequest {
    pub provider: ProviderName,
    #[serde(default)]
    pub resources: Resources,
}

/// The instance type and the price of the tier that a request falls in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Mapping {
    pub instance_type: String,
    pub spot_capable: bool,
    /// For one card.
    pub estimated_hourly_cost: MicroDollars,
    /// For `gpu_count` cards.
    pub total_hourly_cost: MicroDollars,
    /// What the rule hides.
    pub warnings: Vec<String>,
}

/// An instance type whose price is wanted.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct EstimateRequest {
    pub provider: ProviderName,
    pub instance_type: String,
}

/// The estimated price of one card of an instance type.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Estimated {
    pub estimated_hourly_cost: MicroDollars,
    pub warnings: Vec<String>,
}

/// Names one provider.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ByProvider {
    pub provider: ProviderName,
}

/// The tiers of every provider.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AllTiers {
    pub providers: Vec<Tiers>,
}

/// One provider's tiers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Tiers {
    pub provider: ProviderName,
    #[serde(default)]
    pub spot_capable: bool,
    /// The estimate for an instance type that is in no tier. Without one, such a type is not found.
    pub default_hourly_cost: Option<MicroDollars>,
    /// Kept with the highest threshold first. The lowest must be 0.
    pub tiers: Vec<Tier>,
}

/// An instance type and its price, for requests from a certain `memory_gb` up.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Tier {
    /// The least `memory_gb` of a request that is given this tier.
    pub memory_gb: f64,
    pub instance_type: String,
    /// For one card.
    pub hourly_cost: MicroDollars,
    /// What each card really has.
    pub gpu_memory_gb: Option<f64>,
}
