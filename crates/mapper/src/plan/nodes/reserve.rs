//! Reserves a place for each node of a waiting job, all with one start.
//!
//! The job takes the hosts of a pool that have room soonest, and starts when the last of them does. Until
//! then, the others may run jobs that are certain to end in time.
//!
//! Each pass chooses the hosts anew, and yet the job keeps what it has gathered. Its reservation keeps a
//! chosen host from getting any later than the common start, so the next pass replaces that host only with
//! one that is at least as close to being free. The same holds for the choice among pools.

use std::{cmp::Reverse, collections::BinaryHeap};

use accelbus_protocol::{Timestamp, job::JobId, share::Share};

use super::{least_headroom, node_count, one_each, pools, take_accelerators, working};
use crate::{
    plan::{
        reserve::{
            Forecast, Wait, gathers, is_let, is_unbooked, keep_needless_ends, lasting_load,
            place_to_reserve, staying, wait_for_room,
        },
        search::Search,
        state::{Place, Reservation},
    },
    view::{
        HostPool,
        allocations::UNKNOWN,
        host::{Headroom, Load},
    },
};

/// A host that will have room for one node.
struct Prospect {
    host: usize,
    wait: Wait,
    /// The host's load at the end of `wait`.
    load: Load,
}

/// How long the job waits for a pool's soonest hosts. Lower is better, and the fields compare in order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct PoolWait {
    start: Timestamp,
    /// For the hosts that have room at an unknown time: their number, the cards that they lack, and the jobs
    /// that must end there. These come first, since backfill cannot raise them.
    unknown: (usize, usize, usize),
    /// The same for all hosts.
    all: (usize, usize, usize),
}

impl PoolWait {
    fn of(start: Timestamp, prospects: &[Prospect]) -> Self {
        let sum = |from: Timestamp| {
            let waits = prospects.iter().map(|it| it.wait).filter(|wait| wait.0 >= from);
            waits.fold((0, 0, 0), |sum, (_, cards, jobs)| (sum.0 + 1, sum.1 + cards, sum.2 + jobs))
        };
        Self { start, unknown: sum(UNKNOWN), all: sum(Timestamp::MIN) }
    }
}

/// One node's reserved place, before the times that all nodes share are known.
struct Claim {
    place: Place,
    load: Load,
    /// The start of a reservation that the node must follow.
    follows: Option<Timestamp>,
    gathers: bool,
}

pub fn soonest(search: &Search, job: JobId) -> Option<Forecast> {
    let mut best = None::<(PoolWait, Search, Vec<Prospect>)>;
    for pool in pools(search) {
        let latest = best.as_ref().map_or(UNKNOWN, |(wait, ..)| wait.start);
        let mut within = search.within(pool);
        let Some((start, prospects)) = soonest_in(&mut within, pool, latest) else { continue };
        let wait = PoolWait::of(start, &prospects);
        if best.as_ref().is_none_or(|(other, ..)| wait < *other) {
            best = Some((wait, within, prospects));
        }
    }
    let (PoolWait { start, .. }, mut within, prospects) = best?;

    let claim = |search: &Search, prospect| claim(search, prospect, start);
    let claims = one_each(&mut within, prospects, claim, |claim| &claim.place)?;
    let not_before = match start == UNKNOWN {
        true => claims.iter().filter_map(|claim| claim.follows).max().unwrap_or(UNKNOWN),
        false => start,
    };
    let gathers = claims.iter().any(|claim| claim.gathers);
    let reserve = |Claim { place, load, .. }| {
        let reservation = Reservation::new(job, search.demand, &place, load, start, not_before);
        (place, reservation)
    };
    Some(Forecast { nodes: claims.into_iter().map(reserve).collect(), gathers })
}

/// The first time at which enough hosts of `pool` have room, and those hosts. `None` if it is after `latest`.
fn soonest_in<'a>(
    search: &mut Search<'a>,
    pool: &'a HostPool,
    latest: Timestamp,
) -> Option<(Timestamp, Vec<Prospect>)> {
    // Each host enters with a cheap lower bound on its wait. Only when that comes to the top is its true
    // wait worked out, with which it enters again. So most hosts of a large pool are never examined.
    let least = least_headroom(search);
    let bounds = working(search, pool).map(|at| (least_wait(search, at, least), at));
    let in_time = bounds.filter(|(wait, _)| wait.0 <= latest);
    let mut heap: BinaryHeap<_> = in_time.map(|(wait, at)| Reverse((wait, at, None))).collect();
    let (mut loads, mut chosen) = (Vec::<Load>::new(), Vec::new());
    while heap.len() + chosen.len() >= node_count(search) {
        let Reverse((wait, host, examined)) = heap.pop()?;
        let Some(candidates) = search.candidates(&search.state.host(host).machine) else {
            continue;
        };
        let Some(number): Option<usize> = examined else {
            if let Some((wait, load)) =
                wait_for_room(search, host, &candidates, |it| it.0 <= latest)
            {
                heap.push(Reverse((wait, host, Some(loads.len()))));
                loads.push(load);
            }
            continue;
        };
        let load = std::mem::take(&mut loads[number]);
        if !search.demand.others.is_empty() {
            let Some(place) = search.place(host, &candidates, &load, |_| true) else { continue };
            take_accelerators(search, &place);
        }
        chosen.push(Prospect { host, wait, load });
        if chosen.len() == node_count(search) {
            chosen.retain(|prospect| is_unbooked_at(search, prospect, wait.0));
            if chosen.len() == node_count(search) {
                return Some((wait.0, chosen));
            }
        }
    }
    None
}

/// A lower bound on the wait until a host has the headroom `least`. It ignores reservations, and which
/// cards the job accepts.
fn least_wait(search: &Search, at: usize, least: Headroom) -> Wait {
    let (state, host) = (search.state, search.state.host(at));
    // Preemptible jobs are not waited for if this job can preempt them, or if another may have.
    let preemptive = match state.plan_for(at) {
        Some(_) => Some(state.spare(at).at_most),
        None => host.preemptive_headroom.filter(|_| !search.demand.preemptible),
    };
    let mut room = preemptive.unwrap_or(host.headroom);
    let short = match search.demand.part {
        Some(_) => usize::from(room.cards < least.cards),
        None => (least.cards - room.cards).thousandths().div_ceil(1000) as usize,
    };
    let mut wait = (state.view.now, short, 0);
    for holder in &host.holders {
        if room.covers(least) {
            break;
        }
        if preemptive.is_none() || !holder.allocation.is_preemptible() {
            room = room.at_most_without(&holder.footprint);
            wait = (wait.0.max(holder.gone_by), short, wait.2 + 1);
        }
    }
    wait
}

/// Whether bookings leave the job enough of a host's cards at the common `start`.
fn is_unbooked_at(search: &Search, prospect: &Prospect, start: Timestamp) -> bool {
    let at = prospect.host;
    search.candidates(&search.state.host(at).machine).is_some_and(|candidates| {
        is_unbooked(search, at, &candidates, &prospect.load, start)
            || is_unbooked(search, at, &candidates, &load_at(search, at, start), start)
    })
}

/// A host's load at a known time, going by time limits.
fn load_at(search: &Search, at: usize, time: Timestamp) -> Load {
    let mut load = lasting_load(search, at);
    for stay in staying(search, at).iter().take_while(|stay| stay.gone_by <= time) {
        load.remove(stay.footprint);
    }
    load
}

/// Chooses what one node reserves of its host.
fn claim(search: &Search, prospect: Prospect, start: Timestamp) -> Option<Claim> {
    let Prospect { host: at, wait: (_, _, ends), mut load } = prospect;
    let (candidates, mut follows) = (search.candidates(&search.state.host(at).machine)?, None);
    if start == UNKNOWN {
        follows = keep_needless_ends(search, at, &candidates, ends, &mut load);
    } else {
        load = load_at(search, at, start);
    }
    let mut unbooked = load.clone();
    for booked in candidates.iter().filter(|it| !is_let(search, at, it.card, start)) {
        unbooked.shares[booked.card] = Share::WHOLE;
    }
    let place = place_to_reserve(search, at, &candidates, &unbooked)?;
    let gathers = ends == 0 || gathers(search, &candidates, &place);
    Some(Claim { place, load, follows, gathers })
}
