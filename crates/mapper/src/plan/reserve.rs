//! Finds the place that a job can have soonest, going by the time limits of the jobs that are there.

use accelbus_protocol::{Timestamp, job::JobId, share::Share};

use super::{
    candidates::Candidates,
    nodes,
    search::Search,
    state::{Place, Reservation},
};
use crate::view::{
    allocations::{Tenure, UNKNOWN},
    host::{Footprint, Holder, Load},
};

/// The earliest places for a waiting job, with the reservations that would secure them.
pub struct Forecast {
    /// One for each node. All the reservations have the same times.
    pub nodes: Vec<(Place, Reservation)>,
    /// The job collects its cards one by one, and would starve if it lost its turn meanwhile.
    pub gathers: bool,
}

impl Forecast {
    pub fn first(&self) -> &Reservation {
        &self.nodes[0].1
    }
}

/// The start time, how many cards are not free yet, and how many jobs must end. Lower is better.
pub type Wait = (Timestamp, usize, usize);

/// An allocation or a reservation on a host, with the time for which it occupies that.
pub struct Stay<'a> {
    pub footprint: &'a Footprint,
    from: Option<Timestamp>,
    pub gone_by: Timestamp,
}

pub fn soonest(search: &Search, job: JobId) -> Option<Forecast> {
    if search.demand.spans_hosts() {
        return nodes::soonest(search, job);
    }
    let mut best = None::<(Wait, usize, Load)>;
    for at in search.hosts() {
        let bound = best.as_ref().map(|(wait, ..)| *wait);
        if let Some((wait, load)) = wait_on(search, at, bound) {
            best = Some((wait, at, load));
        }
    }
    let ((start, _, count), at, mut load) = best?;

    let host = search.state.host(at);
    let candidates = search.candidates(&host.machine)?;
    let not_before = match start == UNKNOWN {
        true => keep_needless_ends(search, at, &candidates, count, &mut load).unwrap_or(UNKNOWN),
        false => start,
    };
    let place = place_to_reserve(search, at, &candidates, &load)?;
    let gathers = gathers(search, &candidates, &place);
    let reservation = Reservation::new(job, search.demand, &place, load, start, not_before);
    Some(Forecast { nodes: vec![(place, reservation)], gathers })
}

/// Picks the cards to reserve among those that are free under `load`. It prefers cards that are held now,
/// which leaves the free ones to other jobs meanwhile.
pub fn place_to_reserve(
    search: &Search,
    at: usize,
    candidates: &Candidates,
    load: &Load,
) -> Option<Place> {
    // A job that this one could preempt does not count. Otherwise its start would move the reservation, a
    // job behind would preempt it for the room that this leaves, and its end would move the reservation back.
    let holders = search.state.host(at).holders.iter();
    let lasting = holders.filter(|it| search.demand.preemptible || !it.allocation.is_preemptible());
    let held: Vec<_> = lasting.flat_map(|it| &it.footprint.cards).map(|&(card, _)| card).collect();
    search.place(at, candidates, load, |card| held.contains(&card))
}

/// Without a known start, a job can count only on those ends that it needs in any case. `load` is without
/// the host's first `count` stays, and this puts back all others among them. Returns the latest known start
/// of a reservation that the job must follow.
pub fn keep_needless_ends(
    search: &Search,
    at: usize,
    candidates: &Candidates,
    count: usize,
    load: &mut Load,
) -> Option<Timestamp> {
    let mut not_before = None;
    for Stay { footprint, from, .. } in staying(search, at).into_iter().take(count) {
        load.add(footprint);
        if !search.fits(at, candidates, load) {
            load.remove(footprint);
            not_before = not_before.max(from);
        }
    }
    not_before
}

/// Whether the job must collect `place` piece by piece.
pub fn gathers(search: &Search, candidates: &Candidates, place: &Place) -> bool {
    let host = search.state.host(place.host);
    let frees_enough = |holder: &Holder| {
        let mut load = host.load.clone();
        load.remove(&holder.footprint);
        search.fits(place.host, candidates, &load)
    };
    match place.footprint.cards.as_slice() {
        [] | [_] => !host.holders.iter().any(frees_enough),
        cards => cards.iter().any(|&(card, _)| host.load.shares[card] == Share::NONE),
    }
}

/// The allocations and earlier reservations that the job may have to wait for, by their end.
pub fn staying<'a>(search: &'a Search, at: usize) -> Vec<Stay<'a>> {
    let holders =
        search.state.host(at).holders.iter().filter(|holder| match holder.allocation.tenure {
            Tenure::Firm => true,
            Tenure::Preemptible | Tenure::Leaving => search.demand.preemptible,
            Tenure::Lost => false,
        });
    let reservations = search.state.reservations(at).iter().map(|it| Stay {
        footprint: &it.footprint,
        from: Some(it.not_before).filter(|&from| from != UNKNOWN),
        gone_by: it.gone_by,
    });
    let holders =
        holders.map(|it| Stay { footprint: &it.footprint, from: None, gone_by: it.gone_by });
    let mut all: Vec<_> = holders.chain(reservations).collect();
    all.sort_by_key(|stay| stay.gone_by);
    all
}

/// The job's wait for this host, and the host's load then. `None` unless the wait is below `bound`.
fn wait_on(search: &Search, at: usize, bound: Option<Wait>) -> Option<(Wait, Load)> {
    let (demand, host) = (search.demand, search.state.host(at));
    let preempts = host.preemptive_headroom.is_some() && !demand.preemptible;
    let is_better = |wait: Wait| bound.is_none_or(|bound| wait < bound);
    let first = host.holders.first().filter(|_| !preempts).map_or(Timestamp::MIN, |it| it.gone_by);
    let short =
        demand.gpu_count.saturating_sub((host.headroom.cards.thousandths() / 1000) as usize);
    if !is_better((first, if preempts { 0 } else { short }, 1))
        || !host.machine.capacity.covers(demand.amounts)
    {
        return None;
    }

    let candidates = search.candidates(&host.machine)?;
    let (wait, load) = wait_for_room(search, at, &candidates, is_better)?;
    (is_better(wait) && is_unbooked(search, at, &candidates, &load, wait.0)).then_some((wait, load))
}

/// The load of a host with its reservations, and without the jobs that this job would preempt.
pub fn lasting_load(search: &Search, at: usize) -> Load {
    let (state, host) = (search.state, search.state.host(at));
    let mut load = state.soon(at).clone();
    for reservation in state.reservations(at) {
        load.add(&reservation.footprint);
    }
    if host.preemptive_headroom.is_some() && !search.demand.preemptible {
        for holder in host.holders.iter().filter(|holder| holder.allocation.is_preemptible()) {
            load.remove(&holder.footprint);
        }
    }
    load
}

/// The wait until one node fits a host, and the load then. It gives up once the wait is not `is_better`.
pub fn wait_for_room(
    search: &Search,
    at: usize,
    candidates: &Candidates,
    is_better: impl Fn(Wait) -> bool,
) -> Option<(Wait, Load)> {
    let (state, demand, mut load) = (search.state, search.demand, lasting_load(search, at));
    let mut wait =
        (state.view.now, demand.gpu_count.saturating_sub(candidates.free_count(&load)), 0);
    let mut staying = staying(search, at).into_iter();
    while !search.fits(at, candidates, &load) {
        let Stay { gone_by, footprint, .. } = staying.next()?;
        wait = (wait.0.max(gone_by), wait.1, wait.2 + 1);
        if !is_better(wait) {
            return None;
        }
        load.remove(footprint);
    }
    Some((wait, load))
}

/// Whether bookings leave the job enough of the cards that are free under `load`. A later `start` may run
/// into a booking or into maintenance that a start now would avoid.
pub fn is_unbooked(
    search: &Search,
    at: usize,
    candidates: &Candidates,
    load: &Load,
    start: Timestamp,
) -> bool {
    let free = candidates.iter().filter(|candidate| candidate.is_free(load));
    let host = &search.state.host(at).machine.host;
    free.filter(|it| is_let(search, at, it.card, start)).count() >= search.demand.gpu_count
        && (start == UNKNOWN || search.demand.runs_into(host, start).is_none())
}

/// Whether bookings allow the job to take a host's card at `start`, as far as that is known.
pub fn is_let(search: &Search, at: usize, card: usize, start: Timestamp) -> bool {
    let uuid = search.state.host(at).machine.cards[card].uuid;
    start == UNKNOWN || search.state.view.fleet.lets(uuid, search.demand, start)
}
