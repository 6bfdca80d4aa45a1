//! `accelbus hosts`, and a host as commands show it.

use accelbus_protocol::{
    Empty, Error,
    amount::Millicores,
    api::{
        inventory::{AcceleratorQuery, ListHosts},
        tracker::{Availability, GetDisk, ListAvailability},
    },
    hardware::{Accelerator, Host, describe_cards},
};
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
    /// `ready`, `cordoned`, `sick`, `needs upgrade`, `offline` or `not joined`.
    pub state: &'static str,
    pub online: bool,
    pub sick: Option<String>,
    pub needs_upgrade: bool,
    /// Of the GPUs that the caller may see, and that can take work.
    pub gpus: usize,
    pub gpus_held: usize,
    #[serde(skip)]
    pub cards: String,
}

/// A cordon is an admin's word, so it shows even while the host is down.
pub fn state(host: &Host, availability: Option<&Availability>) -> &'static str {
    match availability {
        _ if !host.joined => "not joined",
        _ if !host.is_open() => "cordoned",
        None | Some(Availability { online: false, .. }) => "offline",
        Some(availability) => availability.trouble().unwrap_or("ready"),
    }
}

pub async fn statuses(broker: &Broker, hosts: Vec<Host>) -> Result<Vec<HostStatus>, Error> {
    let filters = [("discovered".into(), true.into())].into_iter().collect();
    let mut cards =
        accelerators(broker, &AcceleratorQuery { filters, ..Default::default() }).await?;
    cards.retain(Accelerator::takes_work);
    let (holders, all) = (holders(broker, &cards).await?, broker.all::<ListAvailability>().await?);
    let status = |host: Host| {
        let own = || cards.iter().filter(|card| card.host.as_ref() == Some(&host.name));
        let gpus = || own().filter(|card| card.device.is_gpu());
        let is_held =
            |card: &&Accelerator| holders.iter().any(|it| it.accelerators.contains(&card.uuid));
        let availability = all.iter().find(|it| it.host == host.name);
        HostStatus {
            state: state(&host, availability),
            online: availability.is_some_and(|it| it.online),
            sick: availability.and_then(|it| it.sick.clone()),
            needs_upgrade: availability.is_some_and(|it| it.needs_upgrade),
            gpus: gpus().count(),
            gpus_held: gpus().filter(is_held).count(),
            cards: describe_cards(own().map(|card| &card.device)),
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
        let remark = it.sick.as_ref().or(facts.discovery_error.as_ref()).or(reason.as_ref());
        [
            name.to_string(),
            it.state.into(),
            it.cards.clone(),
            format!("{}/{}", it.gpus_held, it.gpus),
            Millicores::from_cores(facts.cpu).to_string(),
            facts.memory_mib.to_string(),
            or_dash(Some(labels).filter(|labels| !labels.is_empty())),
            or_dash(remark.map(|remark| accelbus_protocol::phrase::shortened(remark, 60))),
        ]
    })?;
    if let Ok(disk) = broker.call_within::<GetDisk>(&Empty {}, BRIEFLY).await
        && disk.full
    {
        print::warn(&[disk.to_string()]);
    }
    Ok(())
}
