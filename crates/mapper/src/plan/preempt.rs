//! Room for a job from those that give way, at the least cost in work that is lost.

use std::cmp::Reverse;

use accelbus_protocol::Timestamp;

use super::{search::Search, state::Place};
use crate::view::allocations::{Tenure, TimedAllocation};

/// What a start costs a job, in seconds, beside the time that it has run.
const RESTART: f64 = 60.0;

pub struct Eviction {
    pub place: Place,
    /// The holders of its site, by their number.
    pub leaving: Vec<usize>,
}

/// In thousandths of a card, times seconds.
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
    let lent = holders.iter().enumerate().filter(|(_, holder)| holder.allocation.gives_way());
    let mut lent: Vec<_> =
        lent.map(|(number, it)| (loss(&it.allocation, state.view.now), number)).collect();
    lent.sort_by_key(|&(loss, number)| {
        Reverse((loss, Reverse(holders[number].allocation.attempt)))
    });
    let without = |leaving: &[(u64, usize)]| {
        let mut load = state.soon(at).clone();
        leaving.iter().for_each(|&(_, number)| load.remove(&holders[number].footprint));
        state.with_reservations(at, &load, search.demand).into_owned()
    };
    let is_enough = |leaving: &[(u64, usize)]| search.fits(at, &candidates, &without(leaving));
    if !is_enough(&lent) {
        return None;
    }

    // All leave, and then each is spared if it can be, the dearest first.
    let mut leaving = lent.clone();
    for spared in &lent {
        let others: Vec<_> = leaving.iter().copied().filter(|other| other != spared).collect();
        if is_enough(&others) {
            leaving = others;
        }
    }
    // That misses one large job that has done less than the several small ones in its stead.
    let total = |leaving: &[(u64, usize)]| leaving.iter().map(|(loss, _)| loss).sum::<u64>();
    let single = lent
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
