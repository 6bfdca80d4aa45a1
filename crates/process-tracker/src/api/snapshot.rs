//! The tracker's state for those who follow it.

use std::sync::Arc;

use accelbus_protocol::{
    Caller, Error, HostName,
    api::{inventory::Page, tracker::*},
    event::{SnapshotPage, SnapshotRequest},
    limits,
};
use accelbus_store::unavailable;

use super::Api;
use crate::db;

const PAGE_LENGTH: usize = 1000;

impl Api {
    pub(super) async fn list_availability(
        self: Arc<Self>,
        caller: Caller,
        page: Page<HostName>,
    ) -> Result<AvailabilityPage, Error> {
        let length = limits::page_length(page.limit)?;
        let found =
            db::availability(self.database.reader(), page.marker.as_ref(), length + 1).await;
        let (mut hosts, more) = limits::fill_page(found.map_err(unavailable)?, length);
        hosts.iter_mut().for_each(|host| host.withheld.retain(|lost| caller.sees(&lost.project)));
        Ok(AvailabilityPage {
            next_marker: hosts.last().filter(|_| more).map(|last| last.host.clone()),
            hosts,
        })
    }

    /// The unfinished jobs by id, then the hosts by name. A marker is `job.<id>`, `host.` or
    /// `host.<name>`.
    pub(super) async fn snapshot(
        self: Arc<Self>,
        (): (),
        request: SnapshotRequest,
    ) -> Result<SnapshotPage<Work>, Error> {
        let cursor = *self.outbox.head().borrow();
        let marker = request.marker.unwrap_or_default();
        let (records, next_marker) = match marker.split_once('.').unwrap_or_default() {
            ("host", name) => {
                let page = Page { limit: Some(PAGE_LENGTH as u32), marker: name.parse().ok() };
                let page = self.list_availability(Caller::admin(), page).await?;
                let records = page.hosts.into_iter().map(Work::Availability).collect();
                (records, page.next_marker.map(|name| format!("host.{name}")))
            }
            (_, id) => {
                let marker = id.parse::<u64>().ok().and_then(|id| id.try_into().ok());
                let request = ListRequest { marker, unfinished: true, ..Default::default() };
                let (reader, admin) = (self.database.reader(), Caller::admin());
                let found = db::jobs(reader, &admin, &request, PAGE_LENGTH + 1).await;
                let outlines =
                    found.map_err(unavailable)?.map(|job| Box::new(JobOutline::from(&job)));
                let (jobs, more) = limits::fill_page(outlines, PAGE_LENGTH);
                let next = jobs
                    .last()
                    .filter(|_| more)
                    .map_or("host.".into(), |job| format!("job.{}", job.id));
                (jobs.into_iter().map(Work::Job).collect(), Some(next))
            }
        };
        Ok(SnapshotPage { cursor, records, next_marker })
    }
}
