//! `accelbus gpus`

use std::{
    collections::HashMap,
    io::{self, IsTerminal, Write},
    time::Duration,
};

use accelbus_protocol::{
    Error, Timestamp, UserName,
    api::{
        inventory::{AcceleratorQuery, ListHosts},
        tracker::{Holder, ListAvailability},
    },
    hardware::{Accelerator, AcceleratorStatus},
    job::JobId,
    phrase::span,
};
use serde::Serialize;

use super::inventory::{Owners, accelerators, holders, hosts};
use crate::{
    broker::Broker,
    exit::{DONE, Status},
    print::{Format, note, or_dash, plain},
};

const REFRESH: Duration = Duration::from_secs(2);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[J";

#[derive(clap::Args)]
pub struct Args {
    /// Keep it up to date, until Ctrl-C
    #[arg(short, long)]
    watch: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Row {
    #[serde(flatten)]
    card: Accelerator,
    owner: String,
    state: &'static str,
    job: Option<JobId>,
    user: Option<UserName>,
    since: Option<Timestamp>,
}

pub async fn run(args: Args, broker: &Broker) -> Status {
    loop {
        let rows = rows(broker).await;
        if args.watch && io::stdout().is_terminal() && !args.format.json {
            write!(io::stdout(), "{CLEAR_SCREEN}").and_then(|()| io::stdout().flush())?;
        }
        match rows {
            Err(error) if args.watch && error.is_passing() => {
                note!("{}; trying again", plain(&error.message))
            }
            rows => {
                let header =
                    ["HOST", "GPU", "MODEL", "MEMORY", "STATE", "JOB", "USER", "TIME", "OWNER"];
                let none =
                    "No host has a GPU for you. `accelbus discover` shows what this machine has.";
                args.format.list(&rows?, none, header, Row::cells)?;
            }
        }
        if !args.watch {
            return Ok(DONE);
        }
        tokio::time::sleep(REFRESH).await;
    }
}

async fn rows(broker: &Broker) -> Result<Vec<Row>, Error> {
    let mut cards = accelerators(broker, &AcceleratorQuery::default()).await?;
    cards.retain(|card| card.host.is_some() || card.takes_work());
    let (hosts, availability) =
        (broker.all::<ListHosts>().await?, broker.all::<ListAvailability>().await?);
    let states: HashMap<_, _> = (hosts.iter().filter(|host| host.joined))
        .map(|host| {
            (&host.name, hosts::state(host, availability.iter().find(|it| it.host == host.name)))
        })
        .collect();
    let (owners, holders) = (Owners::of(broker, &cards).await?, holders(broker, &cards).await?);
    let held = holders
        .iter()
        .flat_map(|holder| holder.accelerators.iter().map(move |uuid| (uuid, holder)));
    let held: HashMap<_, _> = held.collect();

    // A pretend card that is no longer pretended is nothing that anyone misses.
    cards.retain(|card| {
        !card.device.simulated || card.takes_work() || held.contains_key(&card.uuid)
    });
    cards.sort_by_key(|card| {
        (card.host.is_none(), card.host.clone(), !card.device.is_gpu(), card.device.index)
    });
    let row = |card: Accelerator| {
        let holder = held.get(&card.uuid).copied();
        Row {
            state: state(
                &card,
                card.host.as_ref().and_then(|host| states.get(host).copied()),
                holder,
            ),
            owner: owners.name(&card),
            job: holder.and_then(|holder| holder.job),
            user: holder.and_then(|holder| holder.user.clone()),
            since: holder.and_then(|holder| holder.since),
            card,
        }
    };
    Ok(cards.into_iter().map(row).collect())
}

/// `host` is the state of its host, if that has an agent.
fn state(card: &Accelerator, host: Option<&'static str>, holder: Option<&Holder>) -> &'static str {
    match (card.status, holder, host) {
        (AcceleratorStatus::Missing, ..) => "missing",
        (AcceleratorStatus::NoDriver, ..) => "no driver",
        (_, _, Some("offline")) => "offline",
        (_, Some(holder), _) => {
            if holder.withheld {
                "withheld"
            } else {
                "held"
            }
        }
        (_, _, None) if card.device.remotable == 0 => "offline",
        (_, _, None | Some("ready")) if card.device.is_gpu() && !card.discovered => "unseen",
        (_, _, None | Some("ready")) => "free",
        (_, _, Some(trouble)) => trouble,
    }
}

impl Row {
    fn cells(&self) -> [String; 9] {
        let device = &self.card.device;
        let held_for =
            self.since.and_then(|since| Timestamp::now().duration_since(since).try_into().ok());
        let stranger =
            (self.job.is_none() && self.state.ends_with("held")).then(|| "another project".into());
        [
            or_dash(self.card.host.as_ref()),
            if device.is_gpu() { or_dash(device.index) } else { device.device_type.clone() },
            device.label(),
            or_dash(device.advertised_memory()),
            self.state.into(),
            or_dash(self.job),
            or_dash(self.user.as_ref().map(ToString::to_string).or(stranger)),
            or_dash(held_for.map(span)),
            self.owner.clone(),
        ]
    }
}
