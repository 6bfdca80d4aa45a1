//! Chooses which jobs to preempt for another, so that the least work is lost.

use std::cmp::Reverse;

use accelbus_protocol::Timestamp;

use super::{
    nodes,
    search::Search,
    state::{Place, PlanState},
};
use crate::view::{allocations::TimedAllocation, host::Load};

/// The cost of restarting a job in seconds, which is added to the time that it has run.
const RESTART: f64 = 60.0;

/// A place that a job can have once some others are preempted.
pub struct Eviction {
    pub place: Place,
    /// The jobs to preempt, as indices into the host's holders.
    pub leaving: Vec<usize>,
}

/// The work that preempting an allocation loses on all nodes of its job, in thousandths of a card times seconds.
pub fn loss(allocation: &TimedAllocation, state: &PlanState) -> u64 {
    if state.is_leaving(allocation) {
        return 0;
    }
    let cards = f64::from(allocation.size()) * f64::from(allocation.nodes);
    (cards * 1000.0 * seconds_lost(allocation.since, state.view.now)) as u64
}

/// How far preempting sets back a job that has run `since` then.
pub fn seconds_lost(since: Timestamp, now: Timestamp) -> f64 {
    now.duration_since(since).as_secs_f64().max(0.0) + RESTART
}

/// The places that the job can have for the least loss, by rank.
pub fn cheapest(search: &Search) -> Option<Vec<Eviction>> {
    if search.demand.spans_hosts() {
        return nodes::cheapest(search);
    }
    let mut best = None::<(u64, Eviction)>;
    for at in search.hosts_among(&search.state.preemptive_headroom) {
        let found = on_host(search, at);
        best = best.into_iter().chain(found).min_by_key(|(loss, _)| *loss);
        if best.as_ref().is_some_and(|(loss, _)| *loss == 0) {
            break;
        }
    }
    best.map(|(_, eviction)| vec![eviction])
}

/// The cheapest place for one node on a host, with its loss. It preempts nothing if the host has room.
pub fn on_host(search: &Search, at: usize) -> Option<(u64, Eviction)> {
    let (state, host) = (search.state, search.state.host(at));
    let (candidates, holders) = (search.candidates(&host.machine)?, &host.holders);
    let preemptible =
        holders.iter().enumerate().filter(|(_, holder)| holder.allocation.is_preemptible());
    let mut preemptible: Vec<_> =
        preemptible.map(|(number, it)| (loss(&it.allocation, state), number)).collect();
    preemptible.sort_by_key(|&(loss, number)| {
        Reverse((loss, Reverse(holders[number].allocation.attempt)))
    });
    let without = |leaving: &[(u64, usize)]| {
        let mut load = state.soon(at).clone();
        leaving.iter().for_each(|&(_, number)| load.remove(&holders[number].footprint));
        load
    };
    let has_room = |load: &Load| {
        search.fits(at, &candidates, &state.with_reservations(at, load, search.demand))
    };
    let mut load = without(&preemptible);
    if !has_room(&load) {
        return None;
    }

    // Start by preempting all, and then spare each that can be spared, the costliest first.
    let mut leaving = preemptible.clone();
    leaving.retain(|&(_, number)| {
        load.add(&holders[number].footprint);
        let must_leave = !has_room(&load);
        if must_leave {
            load.remove(&holders[number].footprint);
        }
        must_leave
    });
    // One large job may cost less than the several small ones that were chosen.
    let total = |leaving: &[(u64, usize)]| leaving.iter().map(|(loss, _)| loss).sum::<u64>();
    let single = preemptible
        .iter()
        .rev()
        .take_while(|(loss, _)| *loss < total(&leaving))
        .find(|it| has_room(&without(&[**it])));
    let leaving = single.map_or(leaving, |single| vec![*single]);

    let load = without(&leaving);
    let load = state.with_reservations(at, &load, search.demand);
    let place = search.place(at, &candidates, &load, |_| true)?;
    Some((
        total(&leaving),
        Eviction { place, leaving: leaving.into_iter().map(|(_, number)| number).collect() },
    ))
}
