//! Reads the three feeds for subscriptions: the tracker's from its database, and the others by request.

use std::{collections::BTreeMap, time::Duration};

use accelbus_bus::Bus;
use accelbus_protocol::{
    Caller, Error, ProjectName,
    api::{feeds::Source, inventory, renter, tracker::TrackerFeed},
    event::{Cursor, EventPage, EventsRequest},
};
use accelbus_store::outbox::Outbox;
use tokio::{sync::Mutex, time::Instant};

use super::record::{Positions, SubscriptionRecord};

/// A service that is slow to answer holds up the feeding of the tracker's events for this long.
const CALL_TIMEOUT: Duration = Duration::from_millis(500);
/// It is then left alone for this long, so that it does not hold them up once for each subscription.
const PAUSE_AFTER_A_TIMEOUT: Duration = Duration::from_secs(2);
pub const PAGE_LENGTH: u32 = 1000;

/// The means to read every feed.
pub struct Feeds {
    bus: Bus,
    pub outbox: Outbox,
    /// When each service last let a request time out.
    timed_out_at: Mutex<BTreeMap<Source, Instant>>,
}

impl Feeds {
    pub fn new(bus: &Bus, outbox: &Outbox) -> Self {
        Self { bus: bus.clone(), outbox: outbox.clone(), timed_out_at: Mutex::default() }
    }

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
        let timed_out_at = self.timed_out_at.lock().await.get(&source).copied();
        if timed_out_at.is_some_and(|at| at.elapsed() < PAUSE_AFTER_A_TIMEOUT) {
            return Err(Error::unavailable("its service does not answer"));
        }
        let asked_at = Instant::now();
        let page = self.request(source, project, after, source.among(&subscription.types)).await;
        if page.is_err() && asked_at.elapsed() >= CALL_TIMEOUT {
            self.timed_out_at.lock().await.insert(source, Instant::now());
        }
        page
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
