//! Chooses which jobs to preempt for another, so that the least work is lost.

use std::cmp::Reverse;

use accelbus_protocol::Timestamp;

use super::{search::Search, state::Place};
use crate::view::allocations::{Tenure, TimedAllocation};

/// The cost of restarting a job in seconds, which is added to the time that it has run.
const RESTART: f64 = 60.0;

/// A place that a job can have once some others are preempted.
pub struct Eviction {
    pub place: Place,
    /// The jobs to preempt, as indices into the host's holders.
    pub leaving: Vec<usize>,
}

/// The work that preempting an allocation loses, in thousandths of a card times seconds.
fn loss(allocation: &TimedAllocation, now: Timestamp) -> u64 {
    let seconds = now.duration_since(allocation.since).as_secs_f64().max(0.0) + RESTART;
    if allocation.tenure == Tenure::Leaving {
        0
    } else {
        (f64::from(allocation.size()) * 1000.0 * seconds) as u64
    }
}

pub fn cheapest(search: &Search) -> Option<Eviction> {
    let mut best = None::<(u64, Eviction)>;
    for at in search.hosts_among(&search.state.preemptive_headroom) {
        let found = on_host(search, at);
        best = best.into_iter().chain(found).min_by_key(|(loss, _)| *loss);
        if best.as_ref().is_some_and(|(loss, _)| *loss == 0) {
            break;
        }
    }
    best.map(|(_, eviction)| eviction)
}

fn on_host(search: &Search, at: usize) -> Option<(u64, Eviction)> {
    let (state, host) = (search.state, search.state.host(at));
    let (candidates, holders) = (search.candidates(&host.machine)?, &host.holders);
    let preemptible =
        holders.iter().enumerate().filter(|(_, holder)| holder.allocation.is_preemptible());
    let mut preemptible: Vec<_> =
        preemptible.map(|(number, it)| (loss(&it.allocation, state.view.now), number)).collect();
    preemptible.sort_by_key(|&(loss, number)| {
        Reverse((loss, Reverse(holders[number].allocation.attempt)))
    });
    let without = |leaving: &[(u64, usize)]| {
        let mut load = state.soon(at).clone();
        leaving.iter().for_each(|&(_, number)| load.remove(&holders[number].footprint));
        state.with_reservations(at, &load, search.demand).into_owned()
    };
    let is_enough = |leaving: &[(u64, usize)]| search.fits(at, &candidates, &without(leaving));
    if !is_enough(&preemptible) {
        return None;
    }

    // Start by preempting all, and then spare each that can be spared, the costliest first.
    let mut leaving = preemptible.clone();
    for spared in &preemptible {
        let others: Vec<_> = leaving.iter().copied().filter(|other| other != spared).collect();
        if is_enough(&others) {
            leaving = others;
        }
    }
    // One large job may cost less than the several small ones that were chosen.
    let total = |leaving: &[(u64, usize)]| leaving.iter().map(|(loss, _)| loss).sum::<u64>();
    let single = preemptible
        .iter()
        .rev()
        .take_while(|(loss, _)| *loss < total(&leaving))
        .find(|it| is_enough(&[**it]));
    let leaving = single.map_or(leaving, |single| vec![*single]);

    let place = search.place(at, &candidates, &without(&leaving), |_| true)?;
    Some((
        total(&leaving),
        Eviction { place, leaving: leaving.into_iter().map(|(_, number)| number).collect() },
    ))
}
