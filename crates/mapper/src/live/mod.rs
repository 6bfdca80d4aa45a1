//! Serves what the dashboard and monitoring poll for: the queue, the cards' readings, and gauges.

pub(crate) mod estimates;
mod gauges;
mod loads;
pub(crate) mod queue;

use std::sync::Arc;

use accelbus_bus::now;
use accelbus_protocol::{
    Caller, Empty, Error, HostName,
    api::{inventory::Page, mapper::live::*},
    limits,
};
use accelbus_service::{Server, metrics};
use estimates::EstimateCache;
use loads::Loads;
use tokio::sync::Mutex;

use crate::api::Api;

pub struct Live {
    api: Api,
    loads: Mutex<Loads>,
    /// Locked while a queue page is computed, so that a core is left to the planner.
    estimates: Arc<Mutex<EstimateCache>>,
}

impl Live {
    pub async fn mount(api: Api, server: &mut Server) -> Result<(), Error> {
        let live = Arc::new(Self { api, loads: Mutex::default(), estimates: Arc::default() });
        server.handle::<ListQueue, _, _>(&live, Self::queue).await?;
        server.handle::<ListLoads, _, _>(&live, Self::loads).await?;
        server.handle::<ReportLoad, _, _>(&live, Self::update).await?;
        server.service.spawn(metrics::measure(move |gauges| {
            // Nobody holds these locks across an await. If one were taken, the scrape would only lack
            // gauges.
            if let (Ok(mut view), Ok(loads)) = (live.api.view.try_lock(), live.loads.try_lock())
                && view.has_snapshots()
            {
                view.settle(now());
                gauges::measure(&view, &loads, gauges);
            }
        }));
        Ok(())
    }

    async fn queue(self: Arc<Self>, caller: Caller, request: QueueRequest) -> Result<Queue, Error> {
        let length = limits::page_length(request.limit)?;
        let expected_ends = self.api.expected_ends().await;
        let mut estimates = self.estimates.clone().lock_owned().await;
        let mut view = self.api.whole_view().await?.clone();
        let answer = tokio::task::spawn_blocking(move || {
            view.settle(now());
            queue::page(view, &caller, &request, length, &expected_ends, &mut estimates)
        });
        answer.await.map_err(Error::internal)
    }

    async fn loads(
        self: Arc<Self>,
        caller: Caller,
        page: Page<HostName>,
    ) -> Result<LoadPage, Error> {
        let length = limits::page_length(page.limit)?;
        let (view, loads) = (self.api.view.lock().await, self.loads.lock().await);
        let (is_admin, owner) = (caller.is_admin(), caller.owner());
        let names = view.fleet.hosts().map(|host| &host.name);
        let hosts = names.filter(|&name| Some(name) > page.marker.as_ref()).filter_map(|host| {
            let cards: Vec<_> = (loads.of(host, &view.fleet))
                .filter(|(card, _)| {
                    is_admin || card.project_id.is_none_or(|id| id == owner.project_id)
                })
                .map(|(card, load)| CardLoad { uuid: card.uuid, load })
                .collect();
            (!cards.is_empty()).then(|| HostLoad { host: host.clone(), cards })
        });
        let (hosts, more) = limits::fill_page(hosts, length);
        Ok(LoadPage { next_marker: hosts.last().filter(|_| more).map(|it| it.host.clone()), hosts })
    }

    async fn update(self: Arc<Self>, host: HostName, readings: Readings) -> Result<Empty, Error> {
        self.loads.lock().await.update(host, readings);
        Ok(Empty {})
    }
}
