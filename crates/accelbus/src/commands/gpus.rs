//! `accelbus gpus`

use std::{
    collections::{BTreeSet, HashMap},
    io::{self, IsTerminal, Write},
    time::Duration,
};

use accelbus_deployment::note;
use accelbus_protocol::{
    Empty, Error, Timestamp, UserName,
    api::{
        inventory::{AcceleratorQuery, ListBookings, ListHosts},
        tracker::{Holder, ListAvailability, Outsider},
    },
    booking::Booked,
    hardware::{Accelerator, AcceleratorStatus},
    job::JobId,
    phrase::span,
    share::Share,
};
use itertools::{Itertools, chain};
use serde::Serialize;

use super::inventory::{Owners, accelerators, holders, hosts};
use crate::{
    broker::Broker,
    print::{Format, local_time, or_dash, plain},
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
pub(super) struct Row {
    #[serde(flatten)]
    pub card: Accelerator,
    owner: String,
    pub state: &'static str,
    job: Option<JobId>,
    user: Option<UserName>,
    since: Option<Timestamp>,
    /// The three above are the first's.
    holders: Vec<Holder>,
    outsider: Option<Outsider>,
    /// Of the booking that it is in, or else of its next.
    booked_from: Option<Timestamp>,
    booked_until: Option<Timestamp>,
}

pub async fn run(args: Args, broker: &Broker) -> anyhow::Result<()> {
    loop {
        let rows = rows(broker).await;
        if args.watch && io::stdout().is_terminal() && !args.format.json {
            write!(io::stdout(), "{CLEAR_SCREEN}").and_then(|()| io::stdout().flush())?;
        }
        match rows {
            Err(error) if args.watch && error.is_transient() => {
                note!("{}; trying again", plain(&error.message))
            }
            rows => {
                let rows = rows?;
                let notes =
                    if rows.iter().any(|row| !row.notes().is_empty()) { "NOTES" } else { "" };
                let header = [
                    "HOST", "GPU", "MODEL", "MEMORY", "STATE", "JOB", "USER", "TIME", "OWNER",
                    notes,
                ];
                let none =
                    "No host has a GPU for you. `accelbus discover` shows what this machine has.";
                args.format.list(&rows, none, header, Row::cells)?;
            }
        }
        if !args.watch {
            return Ok(());
        }
        tokio::time::sleep(REFRESH).await;
    }
}

pub(super) async fn rows(broker: &Broker) -> Result<Vec<Row>, Error> {
    let mut cards = accelerators(broker, &AcceleratorQuery::default()).await?;
    cards.retain(|card| card.host.is_some() || card.device.remotable == 1);
    let (hosts, availability) =
        (broker.all::<ListHosts>().await?, broker.all::<ListAvailability>().await?);
    let states: HashMap<_, _> = (hosts.iter().filter(|host| host.joined))
        .map(|host| {
            (&host.name, hosts::state(host, availability.iter().find(|it| it.host == host.name)))
        })
        .collect();
    let (owners, holders) = (Owners::of(broker, &cards).await?, holders(broker, &cards).await?);
    let mut held = (holders.iter())
        .flat_map(|holder| holder.accelerators.iter().map(|uuid| (*uuid, holder.clone())))
        .into_group_map();
    let (bookings, now) = (broker.call::<ListBookings>(&Empty {}).await?, Timestamp::now());
    let booked = bookings.bookings.into_iter().map(|booking| booking.booked).chain(bookings.others);
    let booked: Vec<Booked> = booked.filter(|booked| booked.ends_at > now).collect();

    cards.retain(|card| !card.is_no_longer_simulated() || held.contains_key(&card.uuid));
    cards.sort_by_key(|card| {
        (card.host.is_none(), card.host.clone(), !card.device.is_gpu(), card.device.index)
    });
    let row = |card: Accelerator| {
        let holders = held.remove(&card.uuid).unwrap_or_default();
        let host = availability.iter().find(|it| Some(&it.host) == card.host.as_ref());
        let booked = booked.iter().filter(|it| it.accelerators.contains(&card.uuid));
        let (booked, first) = (booked.min_by_key(|it| it.starts_at), holders.first());
        let mut row = Row {
            state: "",
            owner: owners.name(&card),
            job: first.and_then(|holder| holder.job),
            user: first.and_then(|holder| holder.user.clone()),
            since: first.and_then(|holder| holder.since),
            outsider: host.and_then(|host| host.outsider_on(&card.device)).cloned(),
            booked_from: booked.map(|booked| booked.starts_at),
            booked_until: booked.map(|booked| booked.ends_at),
            holders,
            card,
        };
        row.state =
            row.state(row.card.host.as_ref().and_then(|host| states.get(host).copied()), now);
        row
    };
    Ok(cards.into_iter().map(row).collect())
}

impl Row {
    /// `host` is the state of its host, if that has an agent.
    fn state(&self, host: Option<&'static str>, now: Timestamp) -> &'static str {
        let card = &self.card;
        match (card.status, self.holders.as_slice(), host) {
            (AcceleratorStatus::Missing, ..) => "missing",
            (AcceleratorStatus::NoDriver, ..) => "no driver",
            (AcceleratorStatus::Faulty, ..) => "faulty",
            (_, _, Some("offline")) => "offline",
            (_, holders, _) if holders.iter().any(|holder| holder.withheld) => "withheld",
            (_, [_, ..], _) => "held",
            _ if card.cordoned => "cordoned",
            _ if self.outsider.is_some() => "outside",
            (_, _, None) if card.device.remotable == 0 => "offline",
            (_, _, None | Some("ready")) if card.device.is_gpu() && !card.discovered => "unseen",
            (_, _, None | Some("ready")) if self.booked_from.is_some_and(|from| from <= now) => {
                "booked"
            }
            (_, _, None | Some("ready")) => "free",
            (_, _, Some(trouble)) => trouble,
        }
    }

    fn notes(&self) -> Vec<String> {
        let held = self.holders.iter().map(|it| it.share.unwrap_or(Share::WHOLE)).sum::<Share>();
        let left =
            Some(Share::WHOLE - held).filter(|left| held > Share::NONE && left.thousandths() > 0);
        let flags = self.holders.iter().flat_map(|holder| {
            let who = holder
                .job
                .filter(|_| self.holders.len() > 1)
                .map_or(String::new(), |id| format!("{id} "));
            let flags = [
                (holder.preemptible, "preemptible"),
                (holder.idle, "idle"),
                (holder.overrun, "over its share"),
            ];
            flags
                .into_iter()
                .filter(|(is_set, _)| *is_set)
                .map(move |(_, flag)| format!("{who}{flag}"))
        });
        let booked = self.booked_from.zip(self.booked_until).map(|(from, until)| {
            match from <= Timestamp::now() {
                true => format!("booked until {}", local_time(until)),
                false => format!("booked from {}", local_time(from)),
            }
        });
        let outside = self.outsider.as_ref().map(|outsider| format!("in use by {outsider}"));
        let left = left.filter(|_| self.card.takes_work()).map(|left| format!("{left} free"));
        chain!(self.card.outage_notes(), left, flags, outside, booked).collect()
    }

    fn cells(&self) -> [String; 10] {
        let device = &self.card.device;
        let held_for =
            self.since.and_then(|since| Timestamp::now().duration_since(since).try_into().ok());
        let jobs = self.holders.iter().filter_map(|holder| holder.job).join(",");
        let users = self.holders.iter().filter_map(|holder| match holder.job {
            Some(_) => holder.user.as_ref().map(ToString::to_string),
            None => Some("another project".into()),
        });
        let outsider = self.outsider.as_ref().filter(|_| self.holders.is_empty());
        let users: BTreeSet<_> = users.chain(outsider.and_then(|it| it.account.clone())).collect();
        let unless_empty = |all: String| or_dash(Some(all).filter(|all| !all.is_empty()));
        [
            or_dash(self.card.host.as_ref()),
            if device.is_gpu() { or_dash(device.index) } else { device.device_type.clone() },
            device.label(),
            or_dash(device.advertised_memory()),
            self.state.into(),
            unless_empty(jobs),
            unless_empty(users.iter().join(",")),
            or_dash(held_for.map(span)),
            self.owner.clone(),
            self.notes().join("; "),
        ]
    }
}
