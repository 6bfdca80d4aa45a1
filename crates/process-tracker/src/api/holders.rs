//! Who holds which accelerator, and how much of each host is booked.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
    time::Duration,
};

use accelbus_protocol::{
    Caller, Error, HostName,
    amount::Amounts,
    api::{
        inventory::Page,
        tracker::{Holder, Holders, HoldersRequest, HostUse, HostUsePage, Settlement},
    },
    limits,
};
use accelbus_store::unavailable;
use tokio::time;
use uuid::Uuid;

use super::Api;
use crate::db;

const SETTLE_TIMEOUT: Duration = Duration::from_secs(10);

impl Api {
    pub(super) async fn settle(
        self: Arc<Self>,
        (): (),
        request: Settlement,
    ) -> Result<Holders, Error> {
        let mut copied = self.inventory_copied.clone();
        let caught_up = async { copied.wait_for(|at| at.has_reached(request.after)).await.is_ok() };
        match time::timeout(SETTLE_TIMEOUT, caught_up).await {
            Ok(true) => self.list_holders(Caller::admin(), request.holders).await,
            _ => Err(Error::unavailable("the tracker is behind the inventory")),
        }
    }

    pub(super) async fn list_host_use(
        self: Arc<Self>,
        _: Caller,
        Page { limit, marker }: Page<HostName>,
    ) -> Result<HostUsePage, Error> {
        let length = limits::page_length(limit)?;
        let mut booked = BTreeMap::<HostName, Amounts>::new();
        for job in db::placed_jobs(self.database.reader()).await.map_err(unavailable)? {
            for placement in job.open_placements().filter(|it| Some(&it.host) > marker.as_ref()) {
                let sum = booked.entry(placement.host.clone()).or_default();
                *sum = *sum + job.demand().amounts;
            }
        }
        let all =
            booked.into_iter().take(length + 1).map(|(host, Amounts { cpu, memory, jobs })| {
                HostUse { host, cpu: cpu.0 as f64 / 1000.0, memory_mib: memory, jobs }
            });
        let (hosts, more) = limits::fill_page(Vec::from_iter(all), length);
        let next_marker = hosts.last().filter(|_| more).map(|it| it.host.clone());
        Ok(HostUsePage { hosts, next_marker })
    }

    pub(super) async fn list_holders(
        self: Arc<Self>,
        caller: Caller,
        HoldersRequest { accelerators, host: whole_host }: HoldersRequest,
    ) -> Result<Holders, Error> {
        if accelerators.is_empty() && whole_host.is_none() {
            return Ok(Holders { holders: Vec::new() });
        }
        let reader = self.database.reader();
        // In this order, since a job that is lost passes from the first to the second.
        let placed = db::placed_jobs(reader).await.map_err(unavailable)?;
        let hosts = db::availability(reader, None, u32::MAX as usize).await.map_err(unavailable)?;

        let placed = placed.iter().flat_map(|job| {
            job.open_placements().map(|placement| Holder {
                job: Some(job.id),
                project: Some(job.owner.project.clone()),
                user: Some(job.owner.user.clone()),
                host: placement.host.clone(),
                accelerators: placement.accelerators().map(|card| card.uuid).collect(),
                since: placement.started_at(),
                withheld: false,
                share: placement.gpus.first().and_then(|card| card.share),
                preemptible: job.spec.scheduling.preemptible,
                rented: placement.is_rented,
                idle: job.attempt().is_some_and(|attempt| attempt.idle_since.is_some()),
                overrun: placement.overrun.is_some(),
            })
        });
        let withheld = hosts.iter().flat_map(|host| {
            host.withheld.iter().map(|lost| Holder {
                job: Some(lost.attempt.job),
                project: Some(lost.project.clone()),
                user: None,
                host: host.host.clone(),
                accelerators: lost.booking.accelerators.clone(),
                since: None,
                withheld: true,
                share: lost.booking.share,
                preemptible: false,
                rented: false,
                idle: false,
                overrun: false,
            })
        });
        let asked: HashSet<Uuid> = accelerators.into_iter().collect();
        let shown = placed.chain(withheld).filter_map(|mut holder| {
            holder.accelerators.retain(|uuid| asked.contains(uuid));
            if holder.project.as_ref().is_some_and(|project| !caller.sees(project)) {
                (holder.job, holder.project, holder.user) = (None, None, None);
            }
            let is_asked =
                !holder.accelerators.is_empty() || Some(&holder.host) == whole_host.as_ref();
            is_asked.then_some(holder)
        });
        Ok(Holders { holders: shown.collect() })
    }
}
