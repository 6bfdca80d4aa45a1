//! A reservation: the place that a job can have soonest, going by the time limits of those in it.

use accelbus_protocol::{Timestamp, job::JobId, share::Share};

use super::{
    room::{Claim, Place},
    search::Search,
};
use crate::view::{
    holds::{Tenure, UNKNOWN},
    site::{Holder, Load, Need},
};

pub struct Reservation {
    pub place: Place,
    pub claim: Claim,
    /// The job gathers its place bit by bit, and would never have it if it lost its turn meanwhile.
    pub gathers: bool,
}

/// The start, the cards that are not free yet, and how many jobs must end.
type Wait = (Timestamp, usize, usize);

/// A holder of a site, or a reservation of it.
struct Stay<'a> {
    need: &'a Need,
    from: Option<Timestamp>,
    gone_by: Timestamp,
}

pub fn soonest(search: &Search, job: JobId) -> Option<Reservation> {
    let (room, demand) = (search.room, search.demand);
    let mut best = None::<(Wait, usize, Load)>;
    for at in search.sites() {
        let bound = best.as_ref().map(|(wait, ..)| *wait);
        if let Some((wait, load)) = forecast(search, at, bound) {
            best = Some((wait, at, load));
        }
    }
    let ((start, _, count), at, mut load) = best?;

    let site = room.site(at);
    let menu = search.menu(&site.machine)?;
    let mut not_before = Some(start).filter(|&start| start != UNKNOWN);
    if start == UNKNOWN {
        // With no time to go by, it can count only on the ends that it cannot do without.
        for Stay { need, from, .. } in staying(search, at).into_iter().take(count) {
            load.add(need);
            if !search.fits(at, &menu, &load) {
                load.remove(need);
                not_before = not_before.max(from);
            }
        }
    }
    let not_before = not_before.unwrap_or(UNKNOWN);
    // Cards that are free now are better left to others meanwhile.
    let is_held = |card: usize| site.load.shares[card] > Share::NONE;
    let place = search.place(at, &menu, &load, is_held)?;
    let frees_enough = |holder: &Holder| {
        let mut load = site.load.clone();
        load.remove(&holder.need);
        search.fits(at, &menu, &load)
    };
    let gathers = match place.need.cards.as_slice() {
        [] | [_] => !site.holders.iter().any(frees_enough),
        cards => cards.iter().any(|&(card, _)| !is_held(card)),
    };
    load.add(&place.need);
    let gone_by = demand.gone_by(start).unwrap_or(UNKNOWN);
    let claim = Claim {
        job,
        start,
        not_before,
        gone_by,
        need: place.need.clone(),
        load,
        is_firm: !demand.preemptible,
    };
    Some(Reservation { place, claim, gathers })
}

/// The holders and the earlier reservations whose ends the job may have to wait for, in their order.
fn staying<'a>(search: &'a Search, at: usize) -> Vec<Stay<'a>> {
    let holders = search.room.site(at).holders.iter().filter(|holder| match holder.hold.tenure {
        Tenure::Firm => true,
        Tenure::Lent | Tenure::Leaving => search.demand.preemptible,
        Tenure::Lost => false,
    });
    let claims = search.room.plans(at).into_iter().flat_map(|plans| &plans.claims);
    let claims = claims.map(|it| Stay {
        need: &it.need,
        from: Some(it.not_before).filter(|&from| from != UNKNOWN),
        gone_by: it.gone_by,
    });
    let holders = holders.map(|it| Stay { need: &it.need, from: None, gone_by: it.gone_by });
    let mut all: Vec<_> = holders.chain(claims).collect();
    all.sort_by_key(|stay| stay.gone_by);
    all
}

/// The site's load once the job fits it, if that is after less of a wait than `bound`.
fn forecast(search: &Search, at: usize, bound: Option<Wait>) -> Option<(Wait, Load)> {
    let (room, demand, site) = (search.room, search.demand, search.room.site(at));
    let preempts = site.lent_gap.is_some() && !demand.preemptible;
    let is_better = |wait: Wait| bound.is_none_or(|bound| wait < bound);
    let first = site.holders.first().filter(|_| !preempts).map_or(Timestamp::MIN, |it| it.gone_by);
    let short = demand.gpu_count.saturating_sub((site.gap.cards.thousandths() / 1000) as usize);
    if !is_better((first, if preempts { 0 } else { short }, 1))
        || !site.machine.capacity.covers(demand.amounts)
    {
        return None;
    }

    let (menu, mut load) = (search.menu(&site.machine)?, room.soon(at).clone());
    room.plans(at)
        .into_iter()
        .flat_map(|plans| &plans.claims)
        .for_each(|claim| load.add(&claim.need));
    let lent = site.holders.iter().filter(|holder| preempts && holder.hold.gives_way());
    lent.for_each(|holder| load.remove(&holder.need));
    let mut wait = (room.view.now, demand.gpu_count.saturating_sub(menu.free_count(&load)), 0);
    let mut staying = staying(search, at).into_iter();
    while !search.fits(at, &menu, &load) {
        let Stay { gone_by, need, .. } = staying.next()?;
        wait = (wait.0.max(gone_by), wait.1, wait.2 + 1);
        if !is_better(wait) {
            return None;
        }
        load.remove(need);
    }
    // A job that would be done before a booking if it started now may not be by then.
    let is_let = |card: usize| {
        wait.0 == UNKNOWN || room.view.fleet.lets(site.machine.cards[card].uuid, demand, wait.0)
    };
    let open = menu.choices().filter(|choice| choice.is_free(&load) && is_let(choice.card));
    (is_better(wait) && open.count() >= demand.gpu_count).then_some((wait, load))
}
