//! What keeps a job off each host that could hold it, in words.

use std::{collections::BTreeMap, sync::Arc};

use accelbus_placement::{CardKind, Demand};
use accelbus_protocol::{
    Timestamp,
    amount::Amounts,
    hardware::{Accelerator, Host},
    limits::JOBS_PER_HOST,
    phrase::counted,
    share::Share,
};

use super::Explainer;
use crate::{
    plan::plan,
    view::{
        View,
        allocations::{Tenure, TimedAllocation},
    },
};

/// Keeps the reply short in a large fleet.
pub(super) const MOST_HOSTS: usize = 8;

/// Why `host` takes no work.
fn trouble(view: &View, host: &Host) -> Option<String> {
    let state = view.availability.get(&host.name).filter(|state| state.online);
    match (host.is_open(), &host.reason, state) {
        (false, Some(reason), _) => Some(format!("is cordoned: {reason}")),
        (false, None, _) => Some("is cordoned".into()),
        (true, _, None) => Some("is offline: its agent is stopped or silent".into()),
        (true, _, Some(state)) if state.needs_upgrade => {
            Some(format!("needs an upgrade: {}", state.sick.as_ref()?))
        }
        (true, _, Some(state)) => Some(format!("fails its own check: {}", state.sick.as_ref()?)),
    }
}

impl Explainer<'_> {
    /// Describes the hosts that could hold the job, beginning with the one at index `first`.
    pub(super) fn explain_hosts(&mut self, first: Option<usize>) {
        let (view, demand) = (self.view, self.demand);
        if demand.spans_hosts() {
            return self.explain_nodes(first);
        }
        let mut hosts = view.fleet.allowed_hosts(demand);
        hosts.retain(|host| view.fleet.could_hold(host, demand));
        hosts.sort_by_key(|host| {
            (view.layout.index_of(&host.name) != first, !view.takes_work(&host.name))
        });
        for host in hosts.iter().take(MOST_HOSTS) {
            if let Some(at) = view.layout.index_of(&host.name) {
                self.explain_host(at, None);
            }
        }
        if hosts.len() > MOST_HOSTS {
            self.say(format!(
                "{} could hold it too.",
                counted(hosts.len() - MOST_HOSTS, "more host")
            ));
        }
        self.explain_files(&hosts);
    }

    /// Describes what keeps the job off one host, where it may have only GPUs of `kind` if one is given.
    pub(super) fn explain_host(&mut self, at: usize, kind: Option<&CardKind>) {
        let (view, demand, state) = (self.view, self.demand, &self.plan.state);
        let (fleet, host_state) = (&view.fleet, state.host(at));
        let (host, name) = (&host_state.machine.host, host_state.name());
        if let Some(trouble) = trouble(view, host) {
            let what = if demand.spans_hosts() { "a node" } else { "it" };
            return self.say(format!("{name} could hold {what}, but {trouble}."));
        }
        if let Some(window) = demand.runs_into(host, view.now) {
            let why = match (window.starts_at <= view.now, demand.time_limit) {
                (true, _) => "",
                (_, Some(_)) => ", which starts before its time limit would end it",
                (_, None) => ", and it has no time limit to end it before then",
            };
            return self.say(format!("{name} has {window}{why}."));
        }
        let gpus = fleet.accepted_gpus(host, demand);
        let gpus = gpus.filter(|card| kind.is_none_or(|kind| kind.includes(&card.device)));
        let serving: Vec<_> = gpus.chain(fleet.accepted_others(host, demand)).collect();
        let is_up =
            |card: &Accelerator| fleet.home_of(card).is_none_or(|home| view.takes_work(home));
        if fleet.choose_of_kind(host, demand, kind, is_up).is_none() {
            let mut homes = serving.iter().filter_map(|card| fleet.host(fleet.home_of(card)?));
            if let Some((home, trouble)) =
                homes.find_map(|home| Some((&home.name, trouble(view, home)?)))
            {
                self.say(format!("{name} needs an accelerator of {home}, which {trouble}."));
            }
            return;
        }

        let is_free = |card: &Accelerator| match view.layout.place_of(card.uuid) {
            Some((home, number)) if home == at => {
                host_state.load.shares[number] + demand.share_of(&card.device) <= Share::WHOLE
            }
            _ => state.is_remote_free(card, demand),
        };
        let is_open = |card: &Accelerator| is_free(card) && fleet.lets(card.uuid, demand, view.now);
        let (free, wanted) =
            (host_state.machine.capacity - host_state.load.amounts, demand.amounts);
        // The pass has dropped the jobs that it preempts from its own copy, but they still hold their part.
        let own = || {
            (host_state.holders.iter().chain(&view.layout.hosts[at].holders))
                .filter(|holder| holder.allocation.host == *name)
                .map(|holder| &holder.allocation)
        };
        let mut on_the_cards = Vec::new();
        if fleet.choose_of_kind(host, demand, kind, is_open).is_none() {
            self.explain_cards(host, &serving);
            let slots: Vec<_> = serving.iter().flat_map(|card| fleet.silicon_of(card)).collect();
            let planned = own().filter(|allocation| {
                allocation.resources.accelerators.iter().any(|it| slots.contains(it))
            });
            on_the_cards.extend(
                slots.iter().flat_map(|&uuid| view.allocations.on_card(uuid)).chain(planned),
            );
        }
        let (lacking, allocations): (String, Vec<_>) = if !on_the_cards.is_empty() {
            ("the cards".into(), on_the_cards)
        } else if free.cpu < wanted.cpu {
            (
                format!("the cores ({} free)", free.cpu),
                own().filter(|it| it.resources.amounts.cpu.0 > 0).collect(),
            )
        } else if free.memory < wanted.memory {
            (
                format!("the RAM ({} free)", free.memory),
                own().filter(|it| it.resources.amounts.memory.0 > 0).collect(),
            )
        } else if let kept = host_state.load.kept_from(demand, &host_state.machine)
            && kept != Amounts::default()
            && !free.covers(wanted + kept)
        {
            self.say(format!(
                "{name} keeps {} and {} of RAM for its free cards.",
                kept.cpu, kept.memory
            ));
            ("the rest of the cores and RAM".into(), own().collect())
        } else if free.jobs == 0 {
            (format!("all {JOBS_PER_HOST} places for jobs"), own().collect())
        } else {
            return self.explain_reservations(at);
        };
        self.explain_holders(&allocations, &format!("{lacking} on {name}"));
    }

    fn explain_reservations(&mut self, at: usize) {
        let (state, now) = (&self.plan.state, self.view.now);
        let (Some(host_plan), name) = (state.plan_for(at), state.host(at).name()) else {
            return;
        };
        let promised = host_plan.soon.iter().map(|(job, _)| (*job, None));
        let reservations =
            host_plan.reservations.iter().filter(|reservation| reservation.binds(self.demand, now));
        let mut all = promised
            .chain(reservations.map(|reservation| (reservation.job, Some(reservation.start))));
        if let Some((job, start)) = all.find(|(job, _)| *job != self.job) {
            let start = start.and_then(|start| self.span_until(start));
            let start = start.map_or(String::new(), |span| format!(", and starts in about {span}"));
            let whom = self.name_as_in_the_way(job);
            self.say(format!(
                "What is free on {name} is kept for {whom}, which is ahead of it{start}."
            ));
        }
    }

    /// Describes the bookings and the outside use of the cards that would serve the job.
    fn explain_cards(&mut self, host: &Host, serving: &[&Accelerator]) {
        let (view, name) = (self.view, &host.name);
        let mut terms = BTreeMap::<_, (_, usize)>::new();
        for card in serving.iter().filter(|_| !self.demand.preemptible) {
            let first = view
                .fleet
                .terms_against(card.uuid, self.demand, view.now)
                .min_by_key(|it| it.starts_at);
            if let Some(term) = first {
                terms.entry(&term.name).or_insert((term, 0)).1 += 1;
            }
        }
        for (term, count) in terms.into_values() {
            let whose = match self.caller.sees(&term.project) {
                true => format!("Booking {}", term.name),
                false => "Another project's booking".into(),
            };
            let span = |time| self.span_until(time).unwrap_or_default();
            let when = match (term.starts_at <= view.now, self.demand.time_limit) {
                (true, _) => format!("for {} more", span(term.ends_at)),
                (_, Some(_)) => {
                    format!("from {} on, before its time limit would end it", span(term.starts_at))
                }
                (_, None) => format!(
                    "from {} on, and it has no time limit to end it before then",
                    span(term.starts_at)
                ),
            };
            self.say(format!("{whose} has {} on {name} {when}.", counted(count, "card")));
        }
        for card in serving.iter().filter(|card| card.host.as_ref() == Some(name)) {
            let outsider = view.availability.get(name).and_then(|it| it.outsider_on(&card.device));
            if let Some((outsider, index)) = outsider.zip(card.device.index) {
                self.say(format!(
                    "Card {index} on {name} is in use outside Accelbus, by {outsider}."
                ));
            }
        }
    }

    /// Names the jobs that hold `what`, which is a phrase such as "the cards on gpu-1".
    pub(super) fn explain_holders(&mut self, allocations: &[&Arc<TimedAllocation>], what: &str) {
        let allocations: BTreeMap<_, _> =
            allocations.iter().map(|allocation| (allocation.attempt, *allocation)).collect();
        let (lost, allocations): (Vec<_>, Vec<_>) =
            allocations.into_values().partition(|it| it.tenure == Tenure::Lost);
        if !allocations.is_empty() {
            let paced = |allocation: &TimedAllocation| {
                self.expected_ends.get(&allocation.attempt.job).copied()
            };
            let ends = allocations
                .iter()
                .map(|allocation| allocation.ends_by.into_iter().chain(paced(allocation)).min());
            let last =
                ends.collect::<Option<Vec<Timestamp>>>().and_then(|ends| ends.into_iter().max());
            self.has_unknown_end |= last.is_none();
            let about = if allocations.iter().any(|allocation| paced(allocation).is_some()) {
                "about"
            } else {
                "at most"
            };
            let until = last.and_then(|last| self.span_until(last));
            let until = until.map_or(String::new(), |left| format!(", for {about} {left} more"));
            let (who, is_one) = self.name_all_as_in_the_way(
                allocations.iter().map(|it| (it.attempt.job, &*it.project)),
            );
            self.say(format!("{who} {} {what}{until}.", if is_one { "holds" } else { "hold" }));
        }
        for lost in lost {
            let id = lost.attempt.job;
            let sentence = if self.caller.sees(&lost.project) {
                self.answer.blocked_by.push(id);
                format!(
                    "Job {id} was lost, and keeps {what} until its processes are gone; `accelbus cancel {id}` ends them."
                )
            } else {
                format!("Another project's lost job keeps {what} until its processes are gone.")
            };
            self.say(sentence);
        }
    }

    /// Adds a hint if the job could start on another host, but stays where its files are.
    fn explain_files(&mut self, hosts: &[&Host]) {
        let Some(machine) = &self.demand.stays_on else { return };
        let mut view = self.view.clone();
        view.requeue(self.job, Some(Demand { stays_on: None, ..self.demand.clone() }));
        let plan = plan(&view);
        let Some(&[other]) = plan.hosts_of(self.job).as_deref() else { return };
        self.say(format!(
            "It stays on {machine}, where it was submitted and its files are. {other} is free: to use \
             it, submit from a shared path or with --host {other}."
        ));
        // A host stays offline for good when its machine's agent has been given another name.
        let is_offline =
            |host: &&&Host| view.availability.get(&host.name).is_none_or(|it| !it.online);
        if let Some(Host { name, .. }) = hosts.iter().find(is_offline) {
            self.say(format!(
                "If {name} is gone for good, `accelbus host remove {name}` lets the job go."
            ));
        }
    }
}
