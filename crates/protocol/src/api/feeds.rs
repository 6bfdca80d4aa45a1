//! The three feeds together, for the readers that take events of any type.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{inventory::InventoryFeed, renter::RenterFeed, tracker::TrackerFeed};
use crate::{Error, event::Feed, phrase::quoted};

/// A service that has a feed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Tracker,
    Inventory,
    Renter,
}

impl Source {
    pub const ALL: [Self; 3] = [Self::Tracker, Self::Inventory, Self::Renter];

    /// Those that have any of these types.
    pub fn of(types: &[String]) -> Vec<Self> {
        Self::ALL.into_iter().filter(|source| !source.among(types).is_empty()).collect()
    }

    fn types(self) -> Vec<String> {
        match self {
            Self::Tracker => TrackerFeed::event_types().collect(),
            Self::Inventory => InventoryFeed::event_types().collect(),
            Self::Renter => RenterFeed::event_types().collect(),
        }
    }

    /// Those of these types that its feed has.
    pub fn among(self, types: &[String]) -> Vec<String> {
        self.types().into_iter().filter(|own| types.contains(own)).collect()
    }
}

/// Checks types of any feed. Gives each once, and with the prefix `accelbus.`, which may be left out.
pub fn full_type_names(types: &[String]) -> Result<Vec<String>, Error> {
    let known: Vec<_> = Source::ALL.into_iter().flat_map(Source::types).collect();
    let short = |name: &String| name.trim().trim_start_matches("accelbus.").to_owned();
    let full_name = |name: &String| {
        known.iter().find(|known| short(known) == short(name)).cloned().ok_or_else(|| {
            let known = known.iter().map(short).collect::<Vec<_>>().join(", ");
            Error::field("types", format!("has {}; the types are {known}", quoted(name)))
        })
    };
    Ok(Vec::from_iter(types.iter().map(full_name).collect::<Result<BTreeSet<_>, _>>()?))
}
