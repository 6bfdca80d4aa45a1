//! Named resource specs.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Error, ProfileName, phrase::listed, resources::Resources};

/// A resource spec with a name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Profile {
    pub name: ProfileName,
    pub description: Option<String>,
    /// With the shorthand spelt out.
    pub resources: Resources,
    /// It comes with Accelbus, and cannot be changed.
    pub built_in: bool,
    pub revision: u64,
}

impl Profile {
    pub fn built_in() -> impl Iterator<Item = Self> {
        let specs = [
            ("minimal", 0.5, 1.0, 10.0, true),
            ("basic", 2.0, 4.0, 20.0, false),
            ("recommended", 4.0, 16.0, 100.0, false),
            ("performance", 8.0, 32.0, 500.0, false),
        ];
        specs.into_iter().map(|(name, cpu, memory_gb, storage_gb, allow_spot)| Self {
            name: name.parse().expect("it is a name"),
            description: None,
            resources: Resources {
                cpu: Some(cpu),
                memory_gb: Some(memory_gb),
                storage_gb: Some(storage_gb),
                allow_spot: Some(allow_spot),
                ..Default::default()
            },
            built_in: true,
            revision: 1,
        })
    }
}

impl Resources {
    /// Takes from `base` what this leaves out. The `gpu` shorthand says all there is to say of cards.
    pub fn over(self, base: &Self) -> Result<Self, Error> {
        let mut base = base.clone();
        if self.gpu.is_some() {
            (base.gpu_count, base.gpu_fraction, base.gpu_slice_gb) = (None, None, None);
            (base.gpu_models, base.gpu_vendor, base.gpu_min_capability) = (Vec::new(), None, None);
            (base.gpu_memory_gb, base.gpu_memory_max_gb) = (None, None);
        }
        if self.gpu_fraction.is_some() || self.gpu_slice_gb.is_some() || self.gpu_count.is_some() {
            (base.gpu_count, base.gpu_fraction, base.gpu_slice_gb) = (None, None, None);
        }
        Ok(self.spelt_out()?.or(&base))
    }

    /// Fills in what the request leaves out from the profile that it names, if it names one.
    pub fn with_profile<'a>(self, added: impl Iterator<Item = &'a Profile>) -> Result<Self, Error> {
        let Some(name) = self.profile.clone() else { return Ok(self) };
        let known: Vec<_> = Profile::built_in().chain(added.cloned()).collect();
        match known.iter().find(|profile| profile.name == name) {
            Some(profile) => self.over(&profile.resources),
            None => {
                let names = listed(known.iter().map(|profile| &profile.name), "and");
                let message = format!("there is no profile `{name}`; the profiles are {names}");
                Err(Error::invalid(message).at("resources.profile"))
            }
        }
    }
}
