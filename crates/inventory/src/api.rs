//! Turns messages into calls.

use std::sync::Arc;

use accelbus_bus::{Server, credentials::Role};
use accelbus_protocol::{
    Caller, Empty, Error, HostName,
    api::inventory::*,
    event::{SnapshotPage, SnapshotRequest},
    hardware::{Accelerator, Hardware},
    limits,
};
use accelbus_store::{Database, commit::Writer, outbox::Outbox, unavailable};
use uuid::Uuid;

use crate::{Authority, db, register};

#[derive(Clone)]
pub struct Api {
    pub database: Database,
    pub writer: Writer<db::Stored>,
    pub outbox: Outbox,
    pub authority: Option<Arc<Authority>>,
}

impl Api {
    pub async fn mount(self, server: &mut Server) -> Result<(), Error> {
        let events = async |api: Self, caller, request| {
            api.outbox.read::<InventoryFeed>(&caller, request).await
        };
        server.handle::<GetAccelerator, _, _>(&self, Self::get_accelerator).await?;
        server.handle::<ListAccelerators, _, _>(&self, Self::list_accelerators).await?;
        server.handle::<ListHosts, _, _>(&self, Self::list_hosts).await?;
        server.handle::<IssueHostCredential, _, _>(&self, Self::issue_host_credential).await?;
        server.handle::<ReportHardware, _, _>(&self, Self::report_hardware).await?;
        server.handle::<Snapshot, _, _>(&self, Self::snapshot).await?;
        server.handle::<Events, _, _>(&self, events).await?;
        server
            .handle::<CatchUp, _, _>(&self, move |api, (), request| {
                events(api, Caller::admin(), request)
            })
            .await
    }

    async fn get_accelerator(
        self,
        _: Caller,
        ByUuid { uuid }: ByUuid,
    ) -> Result<Accelerator, Error> {
        let card = db::accelerator(self.database.reader(), uuid).await.map_err(unavailable)?;
        card.ok_or_else(|| Error::not_found(format!("there is no accelerator {uuid}")))
    }

    async fn list_accelerators(
        self,
        _: Caller,
        page: Page<Uuid>,
    ) -> Result<AcceleratorPage, Error> {
        let (reader, length) = (self.database.reader(), limits::page_length(page.limit)?);
        let mut after = 0;
        if let Some(marker) = page.marker {
            let card = db::accelerator(reader, marker).await.map_err(unavailable)?;
            after = card.ok_or_else(|| Error::field("marker", "is no accelerator's uuid"))?.id;
        }
        let found = db::accelerators_after(reader, after, length + 1).await.map_err(unavailable)?;
        let (accelerators, more) = limits::fill_page(found, length);
        let next_marker = accelerators.last().filter(|_| more).map(|card| card.uuid);
        Ok(AcceleratorPage { accelerators, next_marker })
    }

    async fn list_hosts(self, _: Caller, page: Page<HostName>) -> Result<HostPage, Error> {
        let length = limits::page_length(page.limit)?;
        let found = db::hosts_after(self.database.reader(), page.marker.as_ref(), length + 1).await;
        let (hosts, more) = limits::fill_page(found.map_err(unavailable)?, length);
        let next_marker = hosts.last().filter(|_| more).map(|host| host.name.clone());
        Ok(HostPage { hosts, next_marker })
    }

    async fn issue_host_credential(
        self,
        _: Caller,
        ByName { name }: ByName,
    ) -> Result<HostCredential, Error> {
        let no_keys = || {
            Error::invalid("this inventory runs without signing keys, and issues no credentials")
        };
        let credentials = self.authority.ok_or_else(no_keys)?.issue(&Role::Agent(name));
        Ok(HostCredential { creds: credentials.map_err(Error::internal)?.text().into() })
    }

    async fn report_hardware(self, host: HostName, report: HardwareReport) -> Result<Empty, Error> {
        register::check(&report)?;
        self.writer.apply((host, report)).await
    }

    /// The accelerators by id, then the hosts by name. A marker is `accelerator.<uuid>`, `host.` or
    /// `host.<name>`.
    async fn snapshot(
        self,
        (): (),
        request: SnapshotRequest,
    ) -> Result<SnapshotPage<Hardware>, Error> {
        let cursor = *self.outbox.head().borrow();
        let (limit, admin) = (Some(1000), Caller::admin());
        let marker = request.marker.unwrap_or_default();
        let (records, next_marker) = match marker.split_once('.').unwrap_or_default() {
            ("host", name) => {
                let page =
                    self.list_hosts(admin, Page { limit, marker: name.parse().ok() }).await?;
                let records = page.hosts.into_iter().map(Hardware::Host).collect();
                (records, page.next_marker.map(|name| format!("host.{name}")))
            }
            (_, uuid) => {
                let page = self
                    .list_accelerators(admin, Page { limit, marker: uuid.parse().ok() })
                    .await?;
                let records = page.accelerators.into_iter().map(Hardware::Accelerator).collect();
                (
                    records,
                    Some(
                        page.next_marker
                            .map_or("host.".into(), |uuid| format!("accelerator.{uuid}")),
                    ),
                )
            }
        };
        Ok(SnapshotPage { cursor, records, next_marker })
    }
}
