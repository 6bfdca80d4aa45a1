//! `accelbus hosts`, and a host as commands show it.

use accelbus_protocol::{
    Empty, Error,
    amount::Mebibytes,
    api::{
        inventory::{AcceleratorQuery, ListHosts},
        tracker::{Availability, GetDisk, ListAvailability, ListHostUse},
    },
    hardware::{Accelerator, Host, describe_cards},
    phrase::shortened,
};
use itertools::{Itertools, chain};
use serde::Serialize;

use super::{accelerators, holders};
use crate::{
    broker::{BRIEFLY, Broker},
    print::{self, Format, or_dash},
};

#[derive(Serialize)]
pub struct HostStatus {
    #[serde(flatten)]
    pub host: Host,
    /// `ready`, `cordoned`, `maintenance`, `sick`, `needs upgrade`, `offline` or `not joined`.
    pub state: &'static str,
    pub online: bool,
    pub sick: Option<String>,
    pub needs_upgrade: bool,
    /// Of the GPUs that the caller may see, and that can take work.
    pub gpus: usize,
    pub gpus_held: usize,
    /// The cores and the RAM that all projects' jobs have booked.
    pub cpu_held: f64,
    pub memory_held_mib: Mebibytes,
    /// Of the GPUs that the caller may see, and that are out of use.
    pub gpus_faulty: usize,
    pub gpus_missing: usize,
    pub gpus_cordoned: usize,
    #[serde(skip)]
    pub cards: String,
    /// Set if all of its GPUs are of one model.
    #[serde(skip)]
    pub gpu_model: Option<String>,
    /// What is wrong with each faulty card.
    #[serde(skip)]
    pub faults: Vec<String>,
    /// It has real GPUs, and a job can open those of other jobs.
    #[serde(skip)]
    pub lacks_a_fence: bool,
}

/// A cordon is an admin's word, so it shows even while the host is down.
pub fn state(host: &Host, availability: Option<&Availability>) -> &'static str {
    match availability {
        _ if !host.joined => "not joined",
        _ if !host.is_open() => "cordoned",
        _ if host.is_in_maintenance(accelbus_bus::now()) => "maintenance",
        None | Some(Availability { online: false, .. }) => "offline",
        Some(availability) => availability.trouble().unwrap_or("ready"),
    }
}

pub async fn statuses(broker: &Broker, hosts: Vec<Host>) -> Result<Vec<HostStatus>, Error> {
    let filters = [("discovered".into(), true.into())].into_iter().collect();
    let cards = accelerators(broker, &AcceleratorQuery { filters, ..Default::default() }).await?;
    let (holders, all) = (holders(broker, &cards).await?, broker.all::<ListAvailability>().await?);
    let booked = broker.all::<ListHostUse>().await?;
    let status = |host: Host| {
        let known: Vec<_> =
            cards.iter().filter(|card| card.host.as_ref() == Some(&host.name)).collect();
        let own = || known.iter().copied().filter(|card| card.takes_work());
        let gpus = || own().filter(|card| card.device.is_gpu());
        let count_out = |outage| {
            let out =
                known.iter().filter(|card| card.device.is_gpu() && card.outage() == Some(outage));
            out.filter(|card| !card.is_replaced_among(known.iter().copied())).count()
        };
        let out = ["faulty", "missing", "cordoned"].map(|outage| (count_out(outage), outage));
        let out_text = out
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, outage)| format!(", {count} {outage}"));
        let faults = known.iter().filter_map(|card| {
            Some(format!("GPU {}: {}", card.device.index?, card.fault.as_ref()?))
        });
        let is_held =
            |card: &&Accelerator| holders.iter().any(|it| it.accelerators.contains(&card.uuid));
        let availability = all.iter().find(|it| it.host == host.name);
        let booked = booked.iter().find(|it| it.host == host.name);
        HostStatus {
            state: state(&host, availability),
            online: availability.is_some_and(|it| it.online),
            sick: availability.and_then(|it| it.sick.clone()),
            needs_upgrade: availability.is_some_and(|it| it.needs_upgrade),
            gpus: gpus().count(),
            gpus_held: gpus().filter(is_held).count(),
            cpu_held: booked.map_or(0.0, |it| it.cpu),
            memory_held_mib: booked.map(|it| it.memory_mib).unwrap_or_default(),
            gpus_faulty: out[0].0,
            gpus_missing: out[1].0,
            gpus_cordoned: out[2].0,
            cards: describe_cards(own().map(|card| &card.device)) + &out_text.collect::<String>(),
            gpu_model: gpus().map(|card| card.device.product_id.clone()).all_equal_value().ok(),
            faults: faults.collect(),
            lacks_a_fence: !host.facts.fences_cards() && gpus().any(|card| !card.device.simulated),
            host,
        }
    };
    Ok(hosts.into_iter().map(status).collect())
}

pub async fn run(format: Format, broker: &Broker) -> anyhow::Result<()> {
    let hosts = statuses(broker, broker.all::<ListHosts>().await?).await?;
    let header = ["HOST", "STATE", "CARDS", "HELD", "CORES", "RAM", "LABELS", "NOTE"];
    format.list(&hosts, "There are no hosts. Add one with `accelbus host add`.", header, |it| {
        let Host { name, facts, labels, reason, .. } = &it.host;
        let remark = chain!(&it.sick, &facts.discovery_error, reason, &it.faults).next();
        let remarks = chain!(
            it.host.maintenance_after(accelbus_bus::now()).next().map(ToString::to_string),
            remark.map(|remark| shortened(remark, 60)),
            it.lacks_a_fence.then(|| "no fence".into())
        );
        [
            name.to_string(),
            it.state.into(),
            it.cards.clone(),
            format!("{}/{}", it.gpus_held, it.gpus),
            format!("{}/{}", it.cpu_held, facts.cpu),
            format!("{}/{} GB", rounded_gb(it.memory_held_mib), rounded_gb(facts.memory_mib)),
            or_dash(Some(labels).filter(|labels| !labels.is_empty())),
            or_dash(remarks.reduce(|all, next| format!("{all}; {next}"))),
        ]
    })?;
    if let Ok(disk) = broker.call_within::<GetDisk>(&Empty {}, BRIEFLY).await
        && disk.full
    {
        print::warn(&[disk.to_string()]);
    }
    Ok(())
}

/// To a tenth, for a small amount.
fn rounded_gb(memory: Mebibytes) -> f64 {
    let gb = memory.as_gb();
    if gb < 10.0 { (gb * 10.0).round() / 10.0 } else { gb.round() }
}
