//! Chooses the hosts on which a job on several hosts preempts others. It preempts nothing unless that gives
//! it a place for every node.
//!
//! A preempted job may itself be on several hosts. Its loss counts once, however many of them are taken.

use accelbus_protocol::job::JobId;
use foldhash::HashSet;

use super::{is_avoided, least_headroom, node_count, one_each, pools, sort_by_rank, working};
use crate::{
    plan::{
        preempt::{Eviction, loss, on_host},
        search::Search,
        spare::Spare,
    },
    view::{HostPool, host::Headroom},
};

/// How many more hosts than it has nodes a job compares closely. A rough estimate picks those.
const SPARE_HOSTS: usize = 8;
/// How many pools a job compares closely.
const MOST_POOLS: usize = 3;

/// A rough loss for one node, whether the job would rather avoid the host, and the host's index.
type Estimate = (u64, bool, usize);

/// A job that must give way on a host.
struct Victim {
    job: JobId,
    /// The loss on all of its nodes.
    loss: u64,
    nodes: u32,
}

/// A host that could take one node, with the jobs that this would stop.
struct Offer {
    host: usize,
    is_avoided: bool,
    victims: Vec<Victim>,
}

/// The places that the job can have for the least loss, by rank.
pub fn cheapest(search: &Search) -> Option<Vec<Eviction>> {
    let least = least_headroom(search);
    search.state.preemptive_headroom.covering(least.cards, least.amounts).next()?;
    let estimated = pools(search).iter().filter_map(|pool| Some((estimates(search, pool)?, pool)));
    let mut estimated: Vec<_> = estimated.collect();
    let total = |all: &[Estimate]| all[..node_count(search)].iter().map(|it| it.0).sum::<u64>();
    estimated.sort_by_cached_key(|(estimates, _)| total(estimates));

    let (mut best, mut compared) = (None, 0);
    for (estimates, pool) in estimated {
        if compared >= MOST_POOLS && best.is_some() && total(&estimates) > 0 {
            break;
        }
        let mut within = search.within(pool);
        let Some(offers) = shortlist(&within, estimates) else { continue };
        compared += 1;
        // Stopping one wide job may cost less than many narrow ones, or more. Both guesses are tried.
        for shares_losses in [false, true] {
            let hosts = cheapest_first(search, &offers, shares_losses);
            let evict = |search: &Search, at| on_host(search, at).map(|(_, eviction)| eviction);
            if let Some(evictions) = one_each(&mut within, hosts, evict, |it| &it.place) {
                let cost = cost(search, &evictions);
                if best.as_ref().is_none_or(|(other, _)| cost < *other) {
                    best = Some((cost, evictions));
                }
            }
            if offers.iter().flat_map(|offer| &offer.victims).all(|victim| victim.nodes == 1) {
                break;
            }
        }
        if best.as_ref().is_some_and(|(cost, _)| *cost == (0, 0)) {
            break;
        }
    }
    let (_, mut evictions) = best?;
    sort_by_rank(search, &mut evictions, |eviction| &eviction.place);
    Some(evictions)
}

/// The total loss, and then the number of hosts that the job would rather avoid.
fn cost(search: &Search, evictions: &[Eviction]) -> (u64, usize) {
    let mut stopped = HashSet::default();
    let victims = evictions.iter().flat_map(|eviction| victims(search, eviction));
    let loss = victims.filter(|victim| stopped.insert(victim.job)).map(|victim| victim.loss).sum();
    (loss, evictions.iter().filter(|it| is_avoided(search, it.place.host)).count())
}

fn victims(search: &Search, eviction: &Eviction) -> Vec<Victim> {
    let holders = &search.state.host(eviction.place.host).holders;
    let victim = |&number: &usize| {
        let it = &holders[number].allocation;
        Victim { job: it.attempt.job, loss: loss(it, search.state), nodes: it.nodes }
    };
    eviction.leaving.iter().map(victim).collect()
}

/// The hosts of `pool` that may have room to give, the cheapest first. `None` if there are too few.
fn estimates(search: &Search, pool: &HostPool) -> Option<Vec<Estimate>> {
    let least = least_headroom(search);
    let estimate = |at| Some((estimate(search, at, least)?, is_avoided(search, at), at));
    let mut estimates: Vec<_> = working(search, pool).filter_map(estimate).collect();
    estimates.sort_unstable();
    (estimates.len() >= node_count(search)).then_some(estimates)
}

/// The hosts on which a node probably costs least, with what it really costs. `None` if there are too few.
fn shortlist(search: &Search, estimates: Vec<Estimate>) -> Option<Vec<Offer>> {
    let count = node_count(search);
    let (mut offers, mut lossless) = (Vec::new(), 0);
    for (estimate, is_avoided, host) in estimates {
        // Every host that may cost nothing is looked at, so that the job finds those again on which it has
        // preempted already. Remote accelerators may rule out any number of hosts later.
        let has_enough = lossless >= count || (estimate > 0 && offers.len() >= count + SPARE_HOSTS);
        if has_enough && search.demand.others.is_empty() {
            break;
        }
        if let Some((loss, eviction)) = on_host(search, host) {
            lossless += usize::from(loss == 0);
            offers.push(Offer { host, is_avoided, victims: victims(search, &eviction) });
        }
    }
    (offers.len() >= count).then_some(offers)
}

/// A rough loss for one node on a host, as if all the cards that it lacks came from the youngest preemptible
/// job there. It is 0 wherever the true loss may be. `None` means that the host has no room to give.
fn estimate(search: &Search, at: usize, least: Headroom) -> Option<u64> {
    let Spare { without_loss, at_most, youngest } = *search.state.spare(at);
    if !at_most.covers(least) {
        return None;
    }
    if without_loss.covers(least) {
        return Some(0);
    }
    let (seconds, nodes) = youngest?;
    let cards = (least.cards - without_loss.cards).thousandths().max(1) as f64;
    Some((cards * f64::from(nodes.div_ceil(search.demand.nodes)) * seconds) as u64)
}

/// Yields the hosts of `offers`, each time the one that adds least to the loss. With `shares_losses`, a job
/// on several hosts is charged in equal parts to as many of them as could be used.
fn cheapest_first(
    search: &Search,
    offers: &[Offer],
    shares_losses: bool,
) -> impl Iterator<Item = usize> {
    let (mut left, mut stopped) = (offers.iter().collect::<Vec<_>>(), HashSet::default());
    let (nodes, home) = (search.demand.nodes, search.home());
    std::iter::from_fn(move || {
        let added = |offer: &Offer| {
            let part = |victim: &Victim| match shares_losses {
                true => victim.loss / u64::from(victim.nodes.min(nodes)),
                false => victim.loss,
            };
            offer.victims.iter().filter(|it| !stopped.contains(&it.job)).map(part).sum::<u64>()
        };
        let key =
            |offer: &Offer| (added(offer), offer.is_avoided, home != Some(offer.host), offer.host);
        let offer = left.swap_remove((0..left.len()).min_by_key(|&number| key(left[number]))?);
        stopped.extend(offer.victims.iter().map(|victim| victim.job));
        Some(offer.host)
    })
}
