//! Finds the place that a job can have soonest, going by the time limits of the jobs that are there.

use accelbus_protocol::{Timestamp, job::JobId, share::Share};

use super::{
    search::Search,
    state::{Place, Reservation},
};
use crate::view::{
    allocations::{Tenure, UNKNOWN},
    host::{Footprint, Holder, Load},
};

/// The earliest place for a waiting job, with the reservation that would secure it.
pub struct Forecast {
    pub place: Place,
    pub reservation: Reservation,
    /// The job collects its cards one by one, and would starve if it lost its turn meanwhile.
    pub gathers: bool,
}

/// The start time, how many cards are not free yet, and how many jobs must end. Lower is better.
type Wait = (Timestamp, usize, usize);

/// An allocation or a reservation on a host, with the time for which it occupies that.
struct Stay<'a> {
    footprint: &'a Footprint,
    from: Option<Timestamp>,
    gone_by: Timestamp,
}

pub fn soonest(search: &Search, job: JobId) -> Option<Forecast> {
    let (state, demand) = (search.state, search.demand);
    let mut best = None::<(Wait, usize, Load)>;
    for at in search.hosts() {
        let bound = best.as_ref().map(|(wait, ..)| *wait);
        if let Some((wait, load)) = wait_on(search, at, bound) {
            best = Some((wait, at, load));
        }
    }
    let ((start, _, count), at, mut load) = best?;

    let host = state.host(at);
    let candidates = search.candidates(&host.machine)?;
    let mut not_before = Some(start).filter(|&start| start != UNKNOWN);
    if start == UNKNOWN {
        // Without a known start, the job can count only on those ends that it needs in any case.
        for Stay { footprint, from, .. } in staying(search, at).into_iter().take(count) {
            load.add(footprint);
            if !search.fits(at, &candidates, &load) {
                load.remove(footprint);
                not_before = not_before.max(from);
            }
        }
    }
    let not_before = not_before.unwrap_or(UNKNOWN);
    // Prefer cards that are held now, which leaves the free ones to other jobs meanwhile.
    let is_held = |card: usize| host.load.shares[card] > Share::NONE;
    let place = search.place(at, &candidates, &load, is_held)?;
    let frees_enough = |holder: &Holder| {
        let mut load = host.load.clone();
        load.remove(&holder.footprint);
        search.fits(at, &candidates, &load)
    };
    let gathers = match place.footprint.cards.as_slice() {
        [] | [_] => !host.holders.iter().any(frees_enough),
        cards => cards.iter().any(|&(card, _)| !is_held(card)),
    };
    load.add(&place.footprint);
    let gone_by = demand.gone_by(start).unwrap_or(UNKNOWN);
    let reservation = Reservation {
        job,
        start,
        not_before,
        gone_by,
        footprint: place.footprint.clone(),
        load,
        is_firm: !demand.preemptible,
    };
    Some(Forecast { place, reservation, gathers })
}

/// The allocations and earlier reservations that the job may have to wait for, by their end.
fn staying<'a>(search: &'a Search, at: usize) -> Vec<Stay<'a>> {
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
    let (state, demand, host) = (search.state, search.demand, search.state.host(at));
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

    let (candidates, mut load) = (search.candidates(&host.machine)?, state.soon(at).clone());
    for reservation in state.reservations(at) {
        load.add(&reservation.footprint);
    }
    let preemptible =
        host.holders.iter().filter(|holder| preempts && holder.allocation.is_preemptible());
    preemptible.for_each(|holder| load.remove(&holder.footprint));
    let mut wait =
        (state.view.now, demand.gpu_count.saturating_sub(candidates.free_count(&load)), 0);
    let mut staying = staying(search, at).into_iter();
    while !search.fits(at, &candidates, &load) {
        let Stay { gone_by, footprint, .. } = staying.next()?;
        wait = (wait.0.max(gone_by), wait.1, wait.2 + 1);
        if !is_better(wait) {
            return None;
        }
        load.remove(footprint);
    }
    // A later start may run into a booking that a start now would avoid.
    let is_let = |card: usize| {
        wait.0 == UNKNOWN || state.view.fleet.lets(host.machine.cards[card].uuid, demand, wait.0)
    };
    let open =
        candidates.iter().filter(|candidate| candidate.is_free(&load) && is_let(candidate.card));
    (is_better(wait) && open.count() >= demand.gpu_count).then_some((wait, load))
}
