//! Reads the three feeds for subscriptions: the tracker's from its database, and the others by request.

use std::time::Duration;

use accelbus_bus::Bus;
use accelbus_protocol::{
    Caller, Error, ProjectName,
    api::{feeds::Source, inventory, renter, tracker::TrackerFeed},
    event::{Cursor, EventPage, EventsRequest},
};
use accelbus_store::outbox::Outbox;

use super::record::{Positions, SubscriptionRecord};

/// A service that is slow to answer holds up the feeding of the tracker's events for this long.
const CALL_TIMEOUT: Duration = Duration::from_millis(500);
pub const PAGE_LENGTH: u32 = 1000;

/// The means to read every feed.
pub struct Feeds {
    pub bus: Bus,
    pub outbox: Outbox,
}

impl Feeds {
    /// Where each feed stands now. That of a service which is away is left out.
    pub async fn heads(&self, sources: Vec<Source>) -> Positions {
        let mut heads = Positions::new();
        for source in sources {
            let page =
                self.request(source, &ProjectName::admin(), Some("now".into()), Vec::new()).await;
            heads.extend(page.and_then(|page| page.next.parse()).map(|head| (source, head)));
        }
        heads
    }

    /// The next events of a subscription's types in one feed. Other projects' may be among them.
    pub async fn next_page(
        &self,
        source: Source,
        project: &ProjectName,
        subscription: &SubscriptionRecord,
    ) -> Result<EventPage, Error> {
        let after = subscription.fed.get(&source).map(Cursor::to_string);
        self.request(source, project, after, source.among(&subscription.types)).await
    }

    /// How many of a subscription's events wait in the feeds. Of another service's, it counts one page.
    pub async fn count_waiting(
        &self,
        project: &ProjectName,
        subscription: &SubscriptionRecord,
    ) -> u64 {
        let mut count = 0;
        for source in subscription.sources() {
            let counted = match (source, subscription.fed.get(&source)) {
                (Source::Tracker, Some(cursor)) => {
                    self.outbox
                        .count(*cursor, &subscription.projects(project), &subscription.types)
                        .await
                }
                _ => self.next_page(source, project, subscription).await.map(|page| {
                    page.events
                        .iter()
                        .filter(|it| subscription.carries(project, source, it))
                        .count() as u64
                }),
            };
            count += counted.unwrap_or(0);
        }
        count
    }

    async fn request(
        &self,
        source: Source,
        project: &ProjectName,
        after: Option<String>,
        types: Vec<String>,
    ) -> Result<EventPage, Error> {
        let request = EventsRequest { after, types, limit: Some(PAGE_LENGTH), timeout_ms: Some(0) };
        match source {
            Source::Tracker => {
                let member = Caller { project: project.clone(), ..Caller::admin() };
                self.outbox.read::<TrackerFeed>(&member, request).await
            }
            Source::Inventory => {
                self.bus.call_within::<inventory::CatchUp>(&(), &request, CALL_TIMEOUT).await
            }
            Source::Renter => {
                self.bus.call_within::<renter::CatchUp>(&(), &request, CALL_TIMEOUT).await
            }
        }
    }
}
