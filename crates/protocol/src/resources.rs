//! A resource request as people write it. The placement crate's `Demand` is what it means.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use crate::{
    Error, HostName, ProfileName,
    contract::Shorthand,
    gpu::{Capability, Model, Vendor, shorthand},
    labels::Labels,
    limits,
    wanted::Wanted,
};

/// Declares [`Resources`], whose fields are all optional and are left out when they are absent.
macro_rules! resources {
    ($($(#[$doc:meta])* $field:ident: $type:ty,)*) => {
        /// What a job needs: cards, cores and RAM, and where they may be.
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
        #[serde(default)]
        pub struct Resources {$(
            $(#[$doc])*
            #[serde(skip_serializing_if = "is_absent")]
            pub $field: $type,
        )*}

        impl Resources {
            /// Takes from `base` each field that is absent here.
            pub(crate) fn or(self, base: &Self) -> Self {
                Self {$($field: if is_absent(&self.$field) { base.$field.clone() } else { self.$field },)*}
            }
        }
    };
}

resources! {
    /// Cores, which may be fractional.
    cpu: Option<f64>,
    /// The host's RAM.
    memory_gb: Option<f64>,
    storage_gb: Option<f64>,
    /// Whole cards, for each node.
    gpu_count: Option<u32>,
    /// Any of these will do.
    gpu_models: Vec<Model>,
    gpu_vendor: Option<Vendor>,
    /// The least advertised size of each card.
    gpu_memory_gb: Option<f64>,
    gpu_memory_max_gb: Option<f64>,
    gpu_min_capability: Option<Capability>,
    /// Part of one card, as a share of its memory.
    gpu_fraction: Option<f64>,
    /// Part of one card, in the memory that the card reports.
    gpu_slice_gb: Option<f64>,
    /// Shorthand for the other `gpu_` fields, as in `H100:2` or `24GB..48GB`. A number is a count.
    #[schemars(with = "Option<Shorthand>")]
    #[serde(deserialize_with = "text_or_number")]
    gpu: Option<String>,
    /// Accelerators of any kind, beside the cards above.
    accelerators: Vec<Wanted>,
    /// The only hosts that may be used.
    hosts: Vec<HostName>,
    /// Hosts that must not be used.
    exclude: Vec<HostName>,
    /// Each must be on the host, or on every accelerator that the job gets.
    labels: Labels,
    /// Models to try first, best first.
    prefer: Vec<Model>,
    allow_spot: Option<bool>,
    providers: Vec<String>,
    regions: Vec<String>,
    max_hourly_cost: Option<f64>,
    qos: Option<Qos>,
    /// A named spec, from which the fields that are absent here are taken.
    profile: Option<ProfileName>,
}

fn text_or_number<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    match Value::deserialize(deserializer)? {
        Value::Number(count) => Ok(Some(count.to_string())),
        other => Option::deserialize(other).map_err(serde::de::Error::custom),
    }
}

pub(crate) fn is_absent<T: Default + PartialEq>(field: &T) -> bool {
    *field == T::default()
}

/// Kept, with no effect, so that a `ResourceSpec` from Tangle's blueprint-remote-providers is
/// accepted as it is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Qos {
    pub priority: Option<f64>,
    pub sla_target: Option<f64>,
    pub reliability_multiplier: Option<f64>,
}

const LARGEST_AMOUNT: f64 = 1e9;

impl Resources {
    /// Checks what holds for any request, and replaces the shorthand with the fields that it means.
    pub fn spelt_out(mut self) -> Result<Self, Error> {
        limits::check_size("resources", &self, limits::RESOURCES_BYTES)?;
        if let Some(text) = self.gpu.take() {
            self.merge(shorthand::parse(&text).map_err(|error| error.at("resources.gpu"))?)?;
        }
        self.check_amounts()?;
        let counts = || self.accelerators.iter().map(Wanted::count);
        if counts().any(|count| count == 0) || counts().sum::<usize>() > limits::OTHERS_PER_JOB {
            let most = limits::OTHERS_PER_JOB;
            let complaint = format!("takes counts from 1, and {most} at most in all");
            return Err(Error::field("resources.accelerators", complaint));
        }
        Ok(self)
    }

    /// Checks the request, spells it out and fills in a job's defaults.
    pub fn for_job(mut self) -> Result<Self, Error> {
        self = self.spelt_out()?;
        self.check_part()?;
        self.count_described_card()?;
        if self.gpu_count.unwrap_or(0) == 0 {
            self.cpu = self.cpu.or(Some(1.0));
        }
        Ok(self)
    }

    /// Checks a request for a machine to rent, and spells out its shorthand.
    pub fn for_offer(mut self) -> Result<Self, Error> {
        self = self.spelt_out()?;
        for (field, is_given) in [
            ("resources.accelerators", !self.accelerators.is_empty()),
            ("resources.hosts", !self.hosts.is_empty()),
            ("resources.labels", !self.labels.is_empty()),
        ] {
            if is_given {
                return Err(Error::field(
                    field,
                    "is for your own hosts, which no offer is; leave it out",
                ));
            }
        }
        let parts = self.gpu_fraction.iter().chain(&self.gpu_slice_gb).count();
        match (self.gpu_count, parts) {
            (_, 0) => self.count_described_card()?,
            (None | Some(1), 1) => {}
            _ => {
                let complaint = "takes one of `gpu_count`, `gpu_fraction` and `gpu_slice_gb`";
                return Err(Error::field("resources", complaint));
            }
        }
        Ok(self)
    }

    /// A job's part of a card is also its one card.
    fn check_part(&mut self) -> Result<(), Error> {
        let least = limits::SMALLEST_FRACTION;
        let (field, complaint) = match (self.gpu_fraction, self.gpu_slice_gb, self.gpu_count) {
            (None, None, _) => return Ok(()),
            (Some(_), Some(_), _) => ("gpu_slice_gb", "cannot go with a fraction: give one".into()),
            (.., Some(count @ (0 | 2..))) => {
                ("gpu_count", format!("is {count}, but a fraction or a slice is part of one card"))
            }
            (Some(fraction), ..) if !(least..=1.0).contains(&fraction) => {
                ("gpu_fraction", format!("must be from {least} to 1, and is {fraction}"))
            }
            (_, Some(gb), _) if gb * 1024.0 < 1.0 => {
                ("gpu_slice_gb", "must be 1 MB or more".into())
            }
            _ => {
                self.gpu_count = Some(1);
                return Ok(());
            }
        };
        Err(Error::field(&format!("resources.{field}"), complaint))
    }

    /// A request that describes a card asks for one, unless it gives a count.
    fn count_described_card(&mut self) -> Result<(), Error> {
        let describes_a_card = !self.gpu_models.is_empty()
            || !self.prefer.is_empty()
            || self.gpu_vendor.is_some()
            || self.gpu_memory_gb.is_some_and(|gb| gb > 0.0)
            || self.gpu_memory_max_gb.is_some()
            || self.gpu_min_capability.is_some();
        if describes_a_card && *self.gpu_count.get_or_insert(1) == 0 {
            return Err(Error::field("resources.gpu_count", "is 0, yet a card is described"));
        }
        Ok(())
    }

    fn merge(&mut self, shorthand: Self) -> Result<(), Error> {
        macro_rules! merge {
            ($($field:ident),*) => {$(
                if is_absent(&self.$field) {
                    self.$field = shorthand.$field;
                } else if !is_absent(&shorthand.$field) && self.$field != shorthand.$field {
                    let field = concat!("resources.", stringify!($field));
                    return Err(Error::field(field, "contradicts `resources.gpu`: give only one"));
                }
            )*};
        }
        merge!(gpu_count, gpu_fraction, gpu_models, gpu_vendor, gpu_min_capability);
        merge!(gpu_memory_gb, gpu_memory_max_gb);
        Ok(())
    }

    fn check_amounts(&self) -> Result<(), Error> {
        for (field, amount) in [
            ("resources.cpu", self.cpu),
            ("resources.memory_gb", self.memory_gb),
            ("resources.storage_gb", self.storage_gb),
            ("resources.gpu_memory_gb", self.gpu_memory_gb),
            ("resources.gpu_memory_max_gb", self.gpu_memory_max_gb),
            ("resources.gpu_fraction", self.gpu_fraction),
            ("resources.gpu_slice_gb", self.gpu_slice_gb),
            ("resources.max_hourly_cost", self.max_hourly_cost),
        ] {
            match amount {
                None | Some(0.0..=LARGEST_AMOUNT) => {}
                Some(amount @ ..0.0) => {
                    return Err(Error::field(
                        field,
                        format!("cannot be negative, and is {amount}"),
                    ));
                }
                Some(nan) if nan.is_nan() => return Err(Error::field(field, "is not a number")),
                Some(_) => return Err(Error::field(field, format!("is at most {LARGEST_AMOUNT}"))),
            }
        }
        match (self.gpu_memory_gb, self.gpu_memory_max_gb) {
            (Some(least), Some(most)) if least > most => Err(Error::field(
                "resources.gpu_memory_max_gb",
                format!("is {most}, below the least size of {least} GB"),
            )),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn for_job(request: Value) -> Result<Value, Error> {
        let resources: Resources = crate::decode::request(request.to_string().as_bytes())?;
        Ok(serde_json::to_value(resources.for_job()?).unwrap())
    }

    #[test]
    fn a_job_without_cards_gets_a_core_and_a_gpu_job_only_what_it_names() {
        assert_eq!(for_job(json!({"gpu": 2})), Ok(json!({"gpu_count": 2})));
        assert_eq!(for_job(json!({})), Ok(json!({"cpu": 1.0})));
        assert_eq!(for_job(json!({"memory_gb": 2})), Ok(json!({"cpu": 1.0, "memory_gb": 2.0})));
        assert_eq!(
            for_job(json!({"gpu": "a100"})),
            Ok(json!({"gpu_count": 1, "gpu_models": ["A100"]}))
        );
        assert_eq!(
            for_job(json!({"gpu": "24GB", "gpu_count": 2})),
            Ok(json!({"gpu_count": 2, "gpu_memory_gb": 24.0}))
        );
    }

    #[test]
    fn a_tangle_resource_spec_is_accepted_as_it_is() {
        let spec = json!({"cpu": 8.0, "memory_gb": 256.0, "storage_gb": 100.0, "gpu_count": 1,
            "allow_spot": false,
            "qos": {"priority": 0.0, "sla_target": 0.0, "reliability_multiplier": 0.0}});
        assert_eq!(for_job(spec.clone()), Ok(spec));
    }

    #[test]
    fn contradictions_and_impossible_amounts_name_their_field() {
        for (request, field) in [
            (json!({"cpu": -1}), "cpu"),
            (json!({"memory_gb": 1e300}), "memory_gb"),
            (json!({"gpu": "2", "gpu_count": 3}), "gpu_count"),
            (json!({"gpu": "A100:0"}), "gpu_count"),
            (json!({"gpu": "48GB..24GB"}), "gpu_memory_max_gb"),
            (json!({"gpu_fraction": 1.5}), "gpu_fraction"),
            (json!({"gpu": "0.0001"}), "gpu_fraction"),
            (json!({"gpu": "0.5", "gpu_slice_gb": 4}), "gpu_slice_gb"),
            (json!({"gpu_slice_gb": 0}), "gpu_slice_gb"),
            (json!({"gpu": "2", "gpu_slice_gb": 4}), "gpu_count"),
            (json!({"gpu": "2:3"}), "gpu"),
        ] {
            assert_eq!(for_job(request).unwrap_err().field, Some(format!("resources.{field}")));
        }
    }
}
