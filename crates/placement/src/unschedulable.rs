//! Why a job would not fit even if every host were idle.

use std::{cmp::Reverse, collections::BTreeSet};

use accelbus_protocol::{
    hardware::{Accelerator, Host, HostFacts},
    job::Needs,
    labels::Labels,
    phrase::{counted, listed},
};

use crate::{Demand, Fleet, Part, too_few_hosts};

/// The first requirement that rules out every host that the job may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnschedulableReason {
    NoHosts,
    NoSuchHost,
    /// Only hosts that it excludes would do.
    RuledOut,
    /// Another host would do, but the job's files are not there.
    FilesElsewhere,
    /// It would fit a host that serves only another user.
    ServesAnother,
    /// It would fit, but for accelerators that belong to others.
    OwnedByOthers,
    /// It would fit, but no agent there can use Docker or Podman.
    NoContainerEngine,
    NoSuchLabels,
    NoSuchAccelerator,
    NoSuchCard,
    TooFewCards,
    TooFewCores,
    TooLittleMemory,
    /// Some hosts could hold a node of the job, but fewer than it has nodes.
    TooFewHosts,
    /// Enough hosts could hold a node, but not with one model of GPU.
    ModelsDiffer,
}

impl UnschedulableReason {
    pub fn find(fleet: &Fleet, demand: &Demand) -> Option<Self> {
        if demand.spans_hosts() {
            return Self::find_for_nodes(fleet, demand);
        }
        let hosts = fleet.allowed_hosts(demand);
        if hosts.iter().any(|host| fleet.could_hold(host, demand)) {
            return None;
        }
        if demand.needs != Needs::Nothing {
            let plain = Demand { needs: Needs::Nothing, ..demand.clone() };
            return Self::find(fleet, &plain).or(Some(Self::NoContainerEngine));
        }
        let with_cards = with_cards(fleet, demand, &hosts);
        let no_card = |host: &&Host| fleet.accepted_gpus(host, demand).next().is_none();
        let fits = |demand: Demand| hosts.iter().any(|host| fleet.could_hold(host, &demand));
        let gpus_alone = Demand { others: Vec::new(), ..demand.clone() };
        Some(if fleet.hosts().next().is_none() {
            Self::NoHosts
        } else if !ruled_out_but_able(fleet, demand).is_empty() {
            Self::RuledOut
        } else if hosts.is_empty() && demand.ruled_out.is_empty() {
            Self::NoSuchHost
        } else if hosts.is_empty() {
            return Self::find(fleet, &Demand { ruled_out: Vec::new(), ..demand.clone() });
        } else if !closed_to(fleet, demand, &hosts).is_empty() {
            Self::ServesAnother
        } else if demand.hosts.is_empty()
            && fleet.hosts().any(|host| {
                !demand.ruled_out.contains(&host.name) && fleet.could_hold(host, demand)
            })
        {
            Self::FilesElsewhere
        } else if fits(Demand { owner: None, ..demand.clone() }) {
            Self::OwnedByOthers
        } else if fits(Demand { labels: Labels::default(), ..demand.clone() })
            || (demand.gpu_count == 0 && demand.others.is_empty() && with_cards.is_empty())
        {
            Self::NoSuchLabels
        } else if with_cards.is_empty()
            && (demand.gpu_count == 0 || !self::with_cards(fleet, &gpus_alone, &hosts).is_empty())
        {
            Self::NoSuchAccelerator
        } else if with_cards.is_empty() {
            if hosts.iter().all(no_card) { Self::NoSuchCard } else { Self::TooFewCards }
        } else if with_cards.iter().all(|host| host.capacity().cpu < demand.amounts.cpu) {
            Self::TooFewCores
        } else {
            Self::TooLittleMemory
        })
    }

    fn find_for_nodes(fleet: &Fleet, demand: &Demand) -> Option<Self> {
        if too_few_hosts::fits(fleet, demand) {
            return None;
        }
        Some(if let Some(reason) = Self::find(fleet, &demand.one_node()) {
            reason
        } else if too_few_hosts::fits(fleet, &Demand { mixed_gpus: true, ..demand.clone() }) {
            Self::ModelsDiffer
        } else {
            Self::TooFewHosts
        })
    }

    /// Names what is lacking, the nearest thing that there is, and the way out.
    pub fn describe(self, fleet: &Fleet, demand: &Demand) -> String {
        match self {
            Self::TooFewHosts | Self::ModelsDiffer => too_few_hosts::describe(fleet, demand),
            _ if demand.spans_hosts() => self.describe_node(fleet, &demand.one_node(), demand),
            _ => self.describe_node(fleet, demand, demand),
        }
    }

    /// Describes why no host can hold `demand`, which is that of one node of `job`.
    fn describe_node(self, fleet: &Fleet, demand: &Demand, job: &Demand) -> String {
        let demand = &Demand { needs: Needs::Nothing, ..demand.clone() };
        // Where no host at all would do, it does not matter where the job's files are.
        let anywhere = Demand { stays_on: None, ..demand.clone() };
        match Self::find(fleet, &anywhere) {
            Some(reason) if reason != self => return reason.describe_node(fleet, &anywhere, job),
            _ => {}
        }
        let hosts = fleet.allowed_hosts(&anywhere);
        let names = |hosts: &[&Host]| listed(hosts.iter().map(|host| &host.name), "or");
        let no_host = match demand.hosts.as_slice() {
            [] => "no host".into(),
            named => format!("no host that it names ({})", listed(named, "or")),
        };
        let and_cards = match demand.gpu_count {
            0 => String::new(),
            _ => format!(" beside {}", demand.describe_cards()),
        };
        let wanted = demand.amounts;
        let borrow = match Self::find(fleet, &Demand { preemptible: true, ..demand.clone() }) {
            None => " (--preemptible borrows it)",
            Some(_) => "",
        };
        let mut with_cards = with_cards(fleet, demand, &hosts).into_iter();
        if matches!(self, Self::NoSuchCard | Self::TooFewCards | Self::NoSuchLabels)
            && let Some(cards) = cards_out_of_use(fleet, demand, &hosts)
        {
            return format!(
                "{no_host} has {} in working order, since {cards}. See `accelbus gpus`",
                demand.describe_cards()
            );
        }

        match self {
            Self::NoHosts => "no host has joined yet. Start one with `accelbus agent`".into(),
            Self::NoSuchHost => format!(
                "there is no host named {}, only {}",
                listed(&demand.hosts, "or"),
                listed(fleet.hosts().map(|host| &host.name), "and"),
            ),
            Self::RuledOut
                if demand.stays_on.is_some() && Self::find(fleet, &anywhere).is_none() =>
            {
                format!(
                    "it excludes {}, where it was submitted and its files are. To run it elsewhere, submit from a \
                 shared path or add --upload",
                    names(&ruled_out_but_able(fleet, demand)),
                )
            }
            Self::RuledOut => format!(
                "it excludes {}, and no other host can give it {}",
                listed(ruled_out_but_able(fleet, demand).iter().map(|host| &host.name), "and"),
                demand.describe(),
            ),
            Self::FilesElsewhere => {
                let others: Vec<_> =
                    fleet.hosts().filter(|host| fleet.could_hold(host, demand)).collect();
                let unowned = Demand { owner: None, ..demand.clone() };
                let owned = match Self::find(fleet, &unowned) {
                    None => format!(", since what would serve is owned by others{borrow}"),
                    Some(_) => String::new(),
                };
                format!(
                    "it stays on {}, where it was submitted and its files are, and that host cannot \
                     give it {}{owned}. To run it on {}, submit from a shared path or name the host with --host",
                    names(&fleet.allowed_hosts(demand)),
                    demand.describe(),
                    names(&others),
                )
            }
            Self::ServesAnother => {
                let closed = closed_to(fleet, demand, &fleet.allowed_hosts(demand));
                let users = closed.iter().filter_map(|host| host.facts.only_user.as_ref());
                format!(
                    "the agent on {} cannot keep users apart, so it runs only the jobs of {}. {}",
                    names(&closed),
                    listed(users.map(|it| &it.user).collect::<BTreeSet<_>>(), "or"),
                    HostFacts::WAYS_TO_SERVE_ALL,
                )
            }
            Self::OwnedByOthers => format!(
                "{no_host} has {} for you, since what would serve is owned by another project or \
                 user{borrow}. Ask for something else, or have an admin change the owner",
                demand.describe(),
            ),
            Self::NoContainerEngine => {
                let mut able = fleet.allowed_hosts(demand);
                able.retain(|host| fleet.could_hold(host, demand));
                format!(
                    "it has an image, and no agent on {} can use Docker or Podman. `accelbus doctor` there says why",
                    names(&able),
                )
            }
            Self::NoSuchLabels => format!(
                "{no_host} has {}. `accelbus hosts` shows the labels that there are",
                demand.describe(),
            ),
            Self::NoSuchAccelerator => format!(
                "{no_host} has {}{and_cards}, or can reach that remotely. \
                 `accelbus accelerator list` shows what there is",
                listed(&demand.others, "and"),
            ),
            Self::NoSuchCard => {
                format!(
                    "{no_host} has {}; {}",
                    demand.describe_cards(),
                    cards_there_are(fleet, demand, &hosts)
                )
            }
            Self::TooFewHosts | Self::ModelsDiffer => too_few_hosts::describe(fleet, job),
            Self::TooFewCards => {
                let count = |host: &Host| fleet.accepted_gpus(host, demand).count();
                let most_cards = hosts.iter().map(|host| count(host)).max().unwrap_or(0);
                if let Some(advice) = too_few_hosts::advise_more_nodes(fleet, job, most_cards) {
                    let (cards, most) = (demand.describe_cards(), most(hosts.into_iter(), count));
                    return format!("{no_host} has {cards}; the most is {most}. {advice}");
                }
                format!(
                    "{no_host} has {}; the most is {}, and {}",
                    demand.describe_cards(),
                    most(hosts.iter().copied(), count),
                    cards_there_are(fleet, demand, &hosts),
                )
            }
            Self::TooFewCores => format!(
                "{no_host} has {}{and_cards}; the most is {}. Ask for less",
                wanted.cpu,
                most(with_cards, |host| host.capacity().cpu),
            ),
            Self::TooLittleMemory => format!(
                "{no_host} has {} of RAM{and_cards}; the most is {}. Ask for less",
                wanted.memory,
                most(
                    with_cards.by_ref().filter(|host| host.capacity().cpu >= wanted.cpu),
                    |host| host.capacity().memory
                ),
            ),
        }
    }
}

/// The hosts that could hold the job if it did not exclude them.
fn ruled_out_but_able<'a>(fleet: &'a Fleet, demand: &Demand) -> Vec<&'a Host> {
    let mut hosts = fleet.allowed_hosts(&Demand { ruled_out: Vec::new(), ..demand.clone() });
    hosts.retain(|host| demand.ruled_out.contains(&host.name) && fleet.could_hold(host, demand));
    hosts
}

/// Those of `hosts` that could hold the job, if they did not serve only another user.
fn closed_to<'a>(fleet: &Fleet, demand: &Demand, hosts: &[&'a Host]) -> Vec<&'a Host> {
    let anyones = Demand { owner: None, ..demand.clone() };
    let is_closed = |host: &Host| demand.owner.is_some_and(|owner| !host.facts.serves(owner));
    hosts
        .iter()
        .copied()
        .filter(|host| is_closed(host) && fleet.could_hold(host, &anyones))
        .collect()
}

fn with_cards<'a>(fleet: &Fleet, demand: &Demand, hosts: &[&'a Host]) -> Vec<&'a Host> {
    let enough = |host: &&Host| fleet.choose(host, demand, |_| true).is_some();
    hosts.iter().copied().filter(enough).collect()
}

/// Names the cards that are out of use on a host which would have enough with them.
fn cards_out_of_use(fleet: &Fleet, demand: &Demand, hosts: &[&Host]) -> Option<String> {
    let would_serve = fleet.out_of_use_for(demand, hosts);
    hosts.iter().find_map(|host| {
        let cards: Vec<_> =
            would_serve.iter().filter(|card| card.host.as_ref() == Some(&host.name)).collect();
        let first = cards.first()?;
        let cause = first.fault.as_ref().or(first.reason.as_ref());
        let is_shared = |cause: &&String| {
            cards.iter().all(|card| card.fault.as_ref().or(card.reason.as_ref()) == Some(cause))
        };
        let cause = cause.filter(is_shared);
        let text = format!(
            "{} of {} {} {}{}",
            counted(cards.len(), "card"),
            host.name,
            if cards.len() == 1 { "is" } else { "are" },
            listed(cards.iter().filter_map(|card| card.outage()).collect::<BTreeSet<_>>(), "or"),
            cause.map_or(String::new(), |cause| format!(" ({cause})")),
        );
        let count = fleet.accepted_gpus(host, demand).count() + cards.len();
        (count >= demand.gpu_count).then_some(text)
    })
}

/// "16 cores on gpu-1"
fn most<'a, T: Ord + std::fmt::Display>(
    hosts: impl Iterator<Item = &'a Host>,
    amount: impl Fn(&Host) -> T,
) -> String {
    let best = hosts.min_by_key(|host| Reverse(amount(host)));
    best.map_or("none".into(), |host| format!("{} on {}", amount(host), host.name))
}

fn cards_there_are(fleet: &Fleet, demand: &Demand, hosts: &[&Host]) -> String {
    let cards: Vec<(&Host, &Accelerator)> = hosts
        .iter()
        .flat_map(|&host| fleet.gpus(&host.name).map(move |card| (host, card)))
        .filter(|(_, card)| demand.may_use(card))
        .collect();
    let Some((host, largest)) =
        cards.iter().min_by_key(|(_, card)| Reverse(card.device.gpu_memory_gb))
    else {
        let failed =
            hosts.iter().find_map(|host| Some((&host.name, host.facts.discovery_error.as_ref()?)));
        let is_gpu = |card: &Accelerator| card.device.is_gpu() && demand.may_use(card);
        let typed = hosts.iter().find(|host| fleet.others(&host.name).any(is_gpu));
        return match (failed, typed) {
            (Some((host, error)), _) => format!("no GPUs are known, and on {host} {error}"),
            (_, Some(host)) => {
                format!("{} has GPUs on record, but its agent has found none", host.name)
            }
            _ => "there are no GPUs that you can use; see `accelbus gpus`. Leave out --gpu, or add a host"
                .into(),
        };
    };
    let label = largest.device.label();
    let size =
        largest.device.advertised_memory().map_or("size unknown".into(), |size| size.to_string());
    let others: BTreeSet<_> =
        cards.iter().map(|(_, card)| card.device.label()).filter(|other| *other != label).collect();
    let reported =
        largest.device.memory_mib.filter(|_| matches!(demand.part, Some(Part::Slice(_))));
    let size =
        reported.map_or(size.clone(), |mib| format!("{size}, of which it reports {} MB", mib.0));
    let alone = match demand.gpu_count > 1 && cards.iter().any(|(_, card)| card.device.is_mig()) {
        true => ". A job can use only one MIG instance",
        false => "",
    };
    let others = match others.is_empty() {
        true => String::new(),
        false => format!(", and there is also {}", listed(others, "and")),
    };
    format!(
        "the largest card is the {label} on {} ({size}){others}{alone}. Ask for less, or add a host",
        host.name
    )
}
