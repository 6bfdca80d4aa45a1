//! Leaves out the offers on which the agent could not run. Such a machine would bill until its boot timeout.

use std::{
    fs::File,
    path::PathBuf,
    sync::{Arc, LazyLock},
    time::Duration,
};

use accelbus_protocol::HostName;
use accelbus_service::http::client_builder;
use async_trait::async_trait;
use reqwest::header::RANGE;

use super::{Created, Fault, Machine, Order, Provider};
use crate::{
    account::Account,
    market::Listing,
    platform::{Platform, Processor},
};

const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(2);

/// What the renter's own executable needs.
static OWN: LazyLock<Platform> = LazyLock::new(|| match File::open("/proc/self/exe") {
    Ok(executable) => Platform::needed_by(executable),
    Err(_) => Platform { processor: Some(Processor::Other), glibc: None },
});

pub struct Runnable {
    pub provider: Box<dyn Provider>,
    pub account: Arc<Account>,
    /// Where an admin may have put a build for rented machines.
    pub given_agent: PathBuf,
}

impl Runnable {
    /// Nothing is known of an agent at an address that only the machines can reach.
    async fn agents_needs(&self) -> Platform {
        match &self.account.settings.agent_url {
            Some(url) => {
                head_of(url).await.map(|head| Platform::needed_by_head(&head)).unwrap_or_default()
            }
            None => File::open(&self.given_agent).map_or(*OWN, Platform::needed_by),
        }
    }
}

async fn head_of(url: &str) -> Option<Vec<u8>> {
    let client = client_builder().timeout(DOWNLOAD_TIMEOUT).build().ok()?;
    let mut response = client.get(url).header(RANGE, "bytes=0-63").send().await.ok()?;
    Some(response.chunk().await.ok()??.into())
}

#[async_trait]
impl Provider for Runnable {
    async fn offers(&self) -> Result<Vec<Listing>, Fault> {
        let mut listings = self.provider.offers().await?;
        if listings.iter().all(|listing| listing.platform == Platform::default()) {
            return Ok(listings);
        }
        let needs = self.agents_needs().await;
        let obstacle = listings.iter().find_map(|listing| needs.obstacle_on(listing.platform));
        listings.retain(|listing| needs.obstacle_on(listing.platform).is_none());
        match obstacle.filter(|_| listings.is_empty()) {
            Some(obstacle) => Err(Fault::declined(format!(
                "no machine of {} could join: {obstacle}. Put a release build for them at renter/agent \
                 in ACCELBUS_HOME, or give --agent-url",
                self.account.name
            ))),
            None => Ok(listings),
        }
    }

    async fn create(&self, order: &Order) -> Result<Created, Fault> {
        self.provider.create(order).await
    }

    async fn list(&self) -> Result<Vec<Machine>, Fault> {
        self.provider.list().await
    }

    async fn delete(&self, id: &str) -> Result<(), Fault> {
        self.provider.delete(id).await
    }

    fn is_creating(&self, name: &HostName) -> bool {
        self.provider.is_creating(name)
    }
}
