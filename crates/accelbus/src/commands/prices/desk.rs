//! Who answers: the broker's mapper, or else the same code in this process, on a cache of its own.

use std::{path::Path, time::Duration};

use accelbus_deployment::{home::Home, note};
use accelbus_prices::{PriceOperation, Prices, Scope};
use accelbus_protocol::{
    Caller, Error,
    api::mapper::catalog::{SyncCatalogs, SyncReport, SyncRequest},
    limits,
    operation::Route,
};

use crate::{
    broker::{Broker, Target},
    print::plain,
};

/// In the home folder.
pub const CACHE: &str = "price-cache";
/// For storing a catalog, after its download's own deadline.
const SYNC_MARGIN: Duration = Duration::from_secs(30);

pub enum Desk {
    Broker(Box<Broker>),
    Cache(Prices),
    Folder(Prices),
}

impl Desk {
    /// A broker that was named, or logged in to, must answer. The local deployment need not exist, or run.
    pub async fn find(target: &Target, scope: Scope) -> anyhow::Result<Self> {
        let home = Home::find()?;
        let is_named = target.server.is_some() || target.creds.is_some() || home.login().exists();
        let error = match target.connect().await {
            Ok(broker) => return Ok(Self::Broker(broker.into())),
            Err(error) if is_named => return Err(error),
            Err(error) => error,
        };
        let cache = home.path().join(CACHE);
        if home.admin_credentials().exists() {
            note!("warning: {}", plain(&format!("{error:#}")));
            note!(
                "Using the prices in {}, which are not the broker's.",
                plain(&cache.to_string_lossy())
            );
        }
        Ok(Self::Cache(Prices::open(cache, scope).await?))
    }

    pub fn read(folder: &Path, scope: Scope) -> anyhow::Result<Self> {
        let (prices, failures) = Prices::read_folder(folder, scope)?;
        failures.iter().for_each(|failure| note!("warning: {}", plain(&failure.message)));
        Ok(Self::Folder(prices))
    }

    pub async fn ask<O>(&self, request: O::Request) -> Result<O::Reply, Error>
    where
        O: PriceOperation<Route: Route<Party = Caller>>,
    {
        match self {
            Self::Broker(broker) => broker.call::<O>(&request).await,
            Self::Cache(prices) | Self::Folder(prices) => prices.answer::<O>(request).await,
        }
    }

    /// Unlike other calls, it may take minutes.
    pub async fn sync(&self, request: SyncRequest) -> Result<SyncReport, Error> {
        match self {
            Self::Broker(broker) => {
                let limit = limits::timeout(request.timeout_ms)? + SYNC_MARGIN;
                broker.call_within::<SyncCatalogs>(&request, limit).await
            }
            _ => self.ask::<SyncCatalogs>(request).await,
        }
    }
}
