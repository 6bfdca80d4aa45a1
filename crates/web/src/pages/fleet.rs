//! What is free: every host and card. A large fleet is drawn as marks, and a small one, or a part, in full.

use std::collections::HashMap;

use accelbus_protocol::{
    Empty, Error, HostName, Timestamp,
    api::{
        inventory::{Bookings, ListBookings},
        mapper::live::{HostLoad, ListLoads},
        tracker::{Availability, Holder, ListAvailability},
    },
    booking::Booked,
    hardware::Host,
    phrase::{counted, listed, plain, quoted},
};
use askama::Template;
use itertools::{Itertools, chain};
use serde::Deserialize;
use uuid::Uuid;

use super::{
    A_MOMENT, Page, Visit,
    card::{Card, Facts, Mark, trouble},
    hardware::Seen,
    words::{dollars, number},
};

const MOST_IN_FULL: usize = 96;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Query {
    /// Part of a host's name, a model or a holder's name.
    find: String,
    state: String,
    host: String,
}

#[derive(Template)]
#[template(path = "fleet.html")]
struct Fleet {
    query: Query,
    size: String,
    counts: Vec<Count>,
    hosts: Vec<Machine>,
    in_full: bool,
    has_hosts: bool,
    is_admin: bool,
}

struct Count {
    mark: Mark,
    cards: String,
    link: String,
    is_chosen: bool,
}

#[derive(Default)]
struct Machine {
    /// `None` gathers the accelerators that serve any host.
    name: Option<HostName>,
    trouble: Option<&'static str>,
    about: String,
    remark: Option<String>,
    cards: Vec<Card>,
}

impl Machine {
    fn name(&self) -> &str {
        self.name.as_ref().map_or("On no host", HostName::as_str)
    }

    /// Who is on it, or else what it has.
    fn caption(&self) -> String {
        let holders = self.cards.iter().flat_map(|card| &card.holders).map(|held| &held.who);
        let holders = holders.sorted().dedup().join(", ");
        match self.trouble {
            Some(trouble) => trouble.into(),
            None if holders.is_empty() => {
                self.cards.first().map_or("no cards", |card| card.state).into()
            }
            None => holders,
        }
    }

    fn model(&self) -> &str {
        self.cards.first().map_or("", |card| card.model.trim_start_matches("simulated "))
    }
}

pub async fn fleet(visit: Visit) -> Result<Page, Error> {
    let (query, seen): (Query, _) = (visit.query()?, visit.hardware().await?);
    let (availability, holders, bookings, loads) = tokio::join!(
        visit.all::<ListAvailability>(),
        visit.holders(seen.uuids(|_| true)),
        visit.ask::<ListBookings>(&Empty {}),
        visit.all::<ListLoads>(),
    );
    // Without the mapper there are no readings, and all else is still true.
    let (loads, now) = (loads.unwrap_or_default(), accelbus_bus::now());
    let mut hosts = machines(&seen, &availability?, &holders?, &bookings?, &loads, now);

    let has_hosts = !hosts.is_empty();
    hosts.retain(|host| query.host.is_empty() || host.name() == query.host);
    if !query.host.is_empty() && hosts.is_empty() {
        return Err(Error::not_found(format!("there is no host {}", quoted(&query.host))));
    }
    let wanted = query.find.trim().to_lowercase();
    keep_cards(&mut hosts, !wanted.is_empty(), |host, card| {
        host.contains(&wanted)
            || card.model.to_lowercase().contains(&wanted)
            || card.holders.iter().any(|held| held.who.contains(&wanted))
    });
    let cards = |hosts: &[Machine]| hosts.iter().map(|host| host.cards.len()).sum::<usize>();
    let marks = hosts.iter().flat_map(|host| &host.cards).map(|card| card.mark.key()).counts();
    let count = |mark: Mark| {
        let is_chosen = query.state == mark.key();
        let link = visit.link("state", if is_chosen { "" } else { mark.key() });
        let cards = number(marks.get(mark.key()).copied().unwrap_or(0));
        Count { mark, cards, link, is_chosen }
    };
    let counts = Mark::ALL.map(count).into();
    let on = hosts.iter().filter(|host| host.name.is_some()).count();
    let size =
        format!("{} on {}", counted(number(cards(&hosts)), "card"), counted(number(on), "host"));
    keep_cards(&mut hosts, !query.state.is_empty(), |_, card| card.mark.key() == query.state);

    let in_full = hosts.len() == 1 || cards(&hosts).max(4 * hosts.len()) <= MOST_IN_FULL;
    let is_admin = visit.caller.is_admin();
    let page = Fleet { query, size, counts, hosts, in_full, has_hosts, is_admin };
    Page::new("Fleet", A_MOMENT, &page)
}

fn keep_cards(hosts: &mut Vec<Machine>, is_asked: bool, keep: impl Fn(&str, &Card) -> bool) {
    hosts.retain_mut(|host| {
        let name = host.name().to_owned();
        host.cards.retain(|card| !is_asked || keep(&name, card));
        !is_asked || !host.cards.is_empty()
    });
}

fn machines(
    seen: &Seen,
    availability: &[Availability],
    holders: &[Holder],
    bookings: &Bookings,
    loads: &[HostLoad],
    now: Timestamp,
) -> Vec<Machine> {
    let availability: HashMap<_, _> = availability.iter().map(|it| (&it.host, it)).collect();
    let loads: HashMap<_, _> =
        loads.iter().flat_map(|host| &host.cards).map(|it| (it.uuid, it.load)).collect();
    let booked = booked(bookings, now);
    let mut held = HashMap::<_, Vec<_>>::new();
    for holder in holders {
        holder.accelerators.iter().for_each(|uuid| held.entry(uuid).or_default().push(holder));
    }

    let known = seen
        .hosts
        .iter()
        .map(|host| (Some(&host.name), machine(host, availability.get(&host.name).copied())));
    let mut machines: HashMap<_, _> = known.collect();
    for card in &seen.cards {
        let holders = held.get(&card.uuid).map_or(&[][..], Vec::as_slice);
        if card.is_no_longer_simulated() && holders.is_empty() {
            continue;
        }
        let host = card.host.as_ref();
        let machine = machines.entry(host).or_insert_with(|| {
            let trouble = host.map(|_| "not joined");
            Machine { name: host.cloned(), trouble, ..Default::default() }
        });
        let facts = Facts {
            card,
            trouble: machine.trouble,
            availability: host.and_then(|host| availability.get(host).copied()),
            holders,
            booked: booked.get(&card.uuid).map(String::as_str),
            load: loads.get(&card.uuid).copied().unwrap_or_default(),
        };
        machine.cards.push(facts.card(now));
    }
    let mut machines: Vec<_> = machines.into_values().collect();
    // So that gpu-2 comes before gpu-10.
    machines.sort_by_cached_key(|host| {
        let stem = host.name().trim_end_matches(|c: char| c.is_ascii_digit());
        (host.name.is_none(), stem.to_owned(), host.name().len(), host.name.clone())
    });
    machines
}

fn machine(host: &Host, availability: Option<&Availability>) -> Machine {
    let facts = &host.facts;
    let mut about =
        format!("{}, {} GB of RAM", counted(facts.cpu, "core"), facts.memory_mib.as_gb().round());
    if let Some(rented) = &host.rented {
        let price = dollars(rented.hourly_cost.into());
        about += &format!(", rented from {} at {price}/h for {}", rented.provider, rented.user);
    }
    let sick = availability.and_then(|it| it.sick.as_ref());
    let window = host.maintenance_after(accelbus_bus::now()).next().map(ToString::to_string);
    let remarks = chain!(&window, &host.reason, sick, &facts.discovery_error).collect_vec();
    Machine {
        name: Some(host.name.clone()),
        trouble: trouble(host, availability),
        about: if host.joined { about } else { String::new() },
        remark: (!remarks.is_empty()).then(|| plain(&listed(remarks, "and"))),
        cards: Vec::new(),
    }
}

/// For whom each card is booked now.
fn booked(Bookings { bookings, others }: &Bookings, now: Timestamp) -> HashMap<Uuid, String> {
    let own = bookings.iter().map(|it| {
        (&it.booked, it.user.as_ref().map_or(it.project.to_string(), ToString::to_string))
    });
    let all = own.chain(others.iter().map(|booked| (booked, "another project".into())));
    let is_now = |booked: &Booked| (booked.starts_at..booked.ends_at).contains(&now);
    all.filter(|(booked, _)| is_now(booked))
        .flat_map(|(booked, whom)| {
            booked.accelerators.iter().map(move |&uuid| (uuid, whom.clone()))
        })
        .collect()
}
