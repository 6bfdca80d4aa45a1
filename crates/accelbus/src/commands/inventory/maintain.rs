//! `accelbus host maintain`

use std::time::Duration;

use accelbus_placement::Demand;
use accelbus_protocol::{
    Empty, HostName, Timestamp,
    api::{
        inventory::{AcceleratorQuery, ListBookings, MaintainHost, MaintenancePlan},
        tracker::ListRequest,
    },
    maintenance::Maintenance,
    phrase::listed,
};
use itertools::Itertools;

use super::{accelerators, host::jobs_on};
use crate::{
    broker::Broker,
    exit::usage,
    print::{self, Format},
    typed,
};

#[derive(clap::Args)]
pub struct Args {
    /// The host's name
    #[arg(value_name = "HOST")]
    name: HostName,
    /// A local time such as '2027-03-01 08:00', a day, or +7d [default: now]
    #[arg(long, value_name = "TIME", value_parser = typed::start)]
    from: Option<Timestamp>,
    /// How long it lasts
    #[arg(long = "for", value_name = "DURATION", value_parser = typed::duration, required_unless_present = "cancel")]
    length: Option<Duration>,
    /// Why, for all users to read
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Call maintenance off, or end it early
    #[arg(long, conflicts_with_all = ["length", "reason"])]
    cancel: bool,
    #[command(flatten)]
    format: Format,
}

pub async fn run(args: Args, broker: &Broker) -> anyhow::Result<()> {
    let Args { name, from, length, reason, cancel, format } = args;
    let now = accelbus_bus::now();
    let ends_at = length.map(|length| from.unwrap_or(now).checked_add(length)).transpose();
    let ends_at = ends_at.map_err(|_| usage("--for is too long"))?;
    let plan = MaintenancePlan { name, starts_at: from, ends_at, reason, cancel };
    let host = broker.call::<MaintainHost>(&plan).await?;
    let mut windows = host.maintenance.iter().map(|window| {
        let [from, to] = [window.starts_at, window.ends_at].map(print::local_time);
        format!("from {from} to {to}")
    });
    format.one(&host, || match host.maintenance.is_empty() {
        true => format!("{} has no maintenance planned", host.name),
        false => format!("{} has maintenance {}", host.name, windows.join(", and ")),
    })?;
    if let Some(window) = host.maintenance.iter().find(|window| Some(window.ends_at) == ends_at) {
        warn_of_jobs(&host.name, window, broker).await?;
        warn_of_bookings(&host.name, window, broker).await?;
    }
    Ok(())
}

async fn warn_of_jobs(
    host: &HostName,
    window: &Maintenance,
    broker: &Broker,
) -> anyhow::Result<()> {
    let ids = jobs_on(broker, host).await?;
    if ids.is_empty() {
        return Ok(());
    }
    let mut jobs = broker.jobs(ListRequest { ids, ..Default::default() }).await?;
    jobs.retain(|job| {
        let start = job.started_at.unwrap_or_else(accelbus_bus::now);
        window.overlaps(start, Demand::of(job).gone_by(start))
    });
    if !jobs.is_empty() {
        print::warn(&[format!(
            "these running jobs may still be there then: {}. `accelbus requeue` moves a job, and `accelbus update --time-limit` ends it in time",
            listed(jobs.iter().map(|job| job.id), "and")
        )]);
    }
    Ok(())
}

async fn warn_of_bookings(
    host: &HostName,
    window: &Maintenance,
    broker: &Broker,
) -> anyhow::Result<()> {
    let filters = [("host".into(), host.as_str().into())].into_iter().collect();
    let cards = accelerators(broker, &AcceleratorQuery { filters, ..Default::default() }).await?;
    let mut bookings = broker.call::<ListBookings>(&Empty {}).await?.bookings;
    bookings.retain(|it| {
        window.overlaps(it.booked.starts_at, Some(it.booked.ends_at))
            && cards.iter().any(|card| it.booked.accelerators.contains(&card.uuid))
    });
    if !bookings.is_empty() {
        print::warn(&[format!(
            "these bookings have cards of {host} at that time: {}. Delete them and book again, to get other cards",
            listed(bookings.iter().map(|it| &it.name), "and")
        )]);
    }
    Ok(())
}
