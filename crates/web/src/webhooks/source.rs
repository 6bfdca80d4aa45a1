//! The reliable feeds from which webhooks read.

use std::{collections::BTreeSet, time::Duration};

use accelbus_bus::Bus;
use accelbus_protocol::{
    Caller, Error,
    api::{inventory, renter, tracker, web::Webhook},
    event::{EventPage, EventsRequest, Feed},
    phrase::quoted,
};
use serde::{Deserialize, Serialize};

pub const CALL_TIMEOUT: Duration = Duration::from_secs(5);

/// A service whose feed webhooks read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Tracker,
    Inventory,
    Renter,
}

impl Source {
    const ALL: [Self; 3] = [Self::Tracker, Self::Inventory, Self::Renter];

    /// Those that have any of these types.
    pub fn of(types: &[String]) -> Vec<Self> {
        Self::ALL.into_iter().filter(|source| !source.among(types).is_empty()).collect()
    }

    fn types(self) -> Vec<String> {
        match self {
            Self::Tracker => tracker::TrackerFeed::event_types().collect(),
            Self::Inventory => inventory::InventoryFeed::event_types().collect(),
            Self::Renter => renter::RenterFeed::event_types().collect(),
        }
    }

    fn among(self, types: &[String]) -> Vec<String> {
        self.types().into_iter().filter(|own| types.contains(own)).collect()
    }

    /// As a member of the webhook's project. It does not wait for events, since the service would then
    /// search again after each of its commits, for each webhook.
    pub async fn read(
        self,
        bus: &Bus,
        hook: &Webhook,
        after: Option<String>,
    ) -> Result<EventPage, Error> {
        let reader = &Caller { project: hook.project.clone(), user: crate::SERVICE.parse()? };
        let request = &EventsRequest {
            after,
            types: self.among(&hook.types),
            limit: None,
            timeout_ms: Some(0),
        };
        match self {
            Self::Tracker => bus.call_as::<tracker::Events>(reader, request, CALL_TIMEOUT).await,
            Self::Renter => bus.call_as::<renter::Events>(reader, request, CALL_TIMEOUT).await,
            Self::Inventory => {
                bus.call_as::<inventory::Events>(reader, request, CALL_TIMEOUT).await
            }
        }
    }
}

/// Each once, and with the prefix `accelbus.`, which may be left out.
pub fn full_names(types: &[String]) -> Result<Vec<String>, Error> {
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
