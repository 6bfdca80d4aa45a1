//! `accelbus gpus`

use std::collections::HashMap;

use accelbus_protocol::{
    Timestamp,
    api::{
        inventory::{ListAccelerators, Page},
        tracker::{Availability, ListAvailability, ListRequest},
    },
    hardware::{Accelerator, AcceleratorStatus},
    job::{Job, JobId, State},
    phrase::span,
};
use serde::Serialize;

use crate::{
    broker::{Broker, all_pages},
    exit::{DONE, Status},
    print::{self, Format, note, or_dash},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Row<'a> {
    #[serde(flatten)]
    card: &'a Accelerator,
    /// `free`, `held`, `withheld`, `missing`, `offline` or `sick`.
    state: &'static str,
    job: Option<JobId>,
    #[serde(skip)]
    holder: Option<&'a Job>,
}

pub async fn run(args: Args, broker: &Broker) -> Status {
    let limit = Some(1000);
    let mut cards = all_pages(async |marker| {
        let page = broker.call::<ListAccelerators>(&Page { limit, marker }).await?;
        Ok((page.accelerators, page.next_marker))
    })
    .await?;
    let hosts = all_pages(async |marker| {
        let page = broker.call::<ListAvailability>(&Page { limit, marker }).await?;
        Ok((page.hosts, page.next_marker))
    })
    .await?;
    // In the order in which a job passes through them, so that none slips between two lists.
    let mut jobs = Vec::new();
    for state in [State::Assigned, State::Running, State::Stopping] {
        jobs.extend(broker.jobs(ListRequest { state: Some(state), ..Default::default() }).await?);
    }
    let holders: HashMap<_, _> = jobs
        .iter()
        .flat_map(|job| job.accelerators.iter().map(move |card| (card.uuid, job)))
        .collect();

    // A pretend card that is no longer pretended is nothing that anyone misses.
    cards.retain(|card| {
        !card.device.simulated
            || card.status != AcceleratorStatus::Missing
            || holders.contains_key(&card.uuid)
    });
    cards.sort_by(|a, b| (&a.host, a.device.index).cmp(&(&b.host, b.device.index)));
    let host_of =
        |card: &Accelerator| hosts.iter().find(|host| Some(&host.host) == card.host.as_ref());
    let rows: Vec<_> = cards
        .iter()
        .map(|card| Row::new(card, host_of(card), holders.get(&card.uuid).copied()))
        .collect();

    match (args.format.json, rows.is_empty()) {
        (true, _) => print::json(&rows)?,
        (_, true) => note!("No host has a GPU. `accelbus discover` shows what this machine has."),
        (_, false) => {
            let header = ["HOST", "GPU", "MODEL", "MEMORY", "STATE", "JOB", "USER", "TIME"]
                .map(String::from);
            print::table([header].into_iter().chain(rows.iter().map(Row::cells)))?;
        }
    }
    Ok(DONE)
}

impl<'a> Row<'a> {
    fn new(card: &'a Accelerator, host: Option<&Availability>, holder: Option<&'a Job>) -> Self {
        let mut withheld = host.into_iter().flat_map(|host| &host.withheld);
        let lost = withheld.find(|lost| lost.booking.accelerators.contains(&card.uuid));
        let state = match host {
            _ if card.status == AcceleratorStatus::Missing => "missing",
            None | Some(Availability { online: false, .. }) => "offline",
            _ if holder.is_some() => "held",
            _ if lost.is_some() => "withheld",
            Some(Availability { sick: Some(_), .. }) => "sick",
            Some(_) => "free",
        };
        Self {
            card,
            state,
            job: holder.map(|job| job.id).or(lost.map(|lost| lost.attempt.job)),
            holder,
        }
    }

    fn cells(&self) -> [String; 8] {
        let device = &self.card.device;
        [
            or_dash(self.card.host.as_ref()),
            device.index.to_string(),
            device.label(),
            or_dash(device.advertised_memory()),
            self.state.into(),
            or_dash(self.job),
            or_dash(self.holder.map(|job| &job.user)),
            or_dash(self.holder.and_then(|job| job.run_time(Timestamp::now())).map(span)),
        ]
    }
}
