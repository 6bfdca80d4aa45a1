//! Places a job on several hosts: all of its nodes, each on a host of its own, or none.
//!
//! Each step of the planner looks at one pool of hosts at a time, rates each host as it would for a job on
//! one host, takes the best ones, and then compares the pools. A job never holds some of its hosts while it
//! waits for others. It only reserves them, and each pass makes all reservations anew in one order, so two
//! jobs cannot wait for each other.

mod gathering;
mod preempt;
mod reserve;
mod start;

use accelbus_placement::{Pool, fabric_of};
use accelbus_protocol::{
    hardware::{Accelerator, Host},
    share::Share,
};
pub use gathering::{Gathering, is_open_to};
pub use preempt::cheapest;
pub use reserve::soonest;
pub use start::best;

use super::{search::Search, state::Place};
use crate::view::{HostPool, host::Headroom};

/// The pools that could hold the job if all of their hosts were idle and took work.
pub fn pools<'a>(search: &Search<'a>) -> &'a [HostPool] {
    search.queue.cache.pools.get_or_init(|| {
        let (fleet, layout) = (&search.state.view.fleet, &search.state.view.layout);
        let index_of = |host: &Host| layout.index_of(&host.name);
        let build_of = |host: &Host| Some(layout.hosts[index_of(host)?].machine.build);
        let indexed = |Pool { kind, hosts }| HostPool {
            kind,
            hosts: hosts.into_iter().filter_map(index_of).collect(),
        };
        fleet.pools_by_build(search.demand, build_of).into_iter().map(indexed).collect()
    })
}

/// The hosts of `pool` that take work.
pub fn working<'a>(
    search: &Search<'a>,
    pool: &'a HostPool,
) -> impl Iterator<Item = usize> + use<'a> {
    let hosts = &search.state.view.layout.hosts;
    pool.hosts.iter().copied().filter(|&at| hosts[at].takes_work)
}

fn node_count(search: &Search) -> usize {
    search.demand.nodes as usize
}

/// The headroom that a host must have for one node.
fn least_headroom(search: &Search) -> Headroom {
    Headroom { cards: search.demand.least_cards(), amounts: search.demand.amounts }
}

fn is_avoided(search: &Search, at: usize) -> bool {
    let avoided = &search.demand.avoids_hosts;
    !avoided.is_empty() && avoided.contains(search.state.host(at).name())
}

/// The least quota with which the job could start on idle hosts. `None` if too few of them take work.
pub fn least(search: &Search) -> Option<Share> {
    let (view, demand, count) = (search.state.view, search.demand, node_count(search));
    let is_up =
        |card: &Accelerator| view.fleet.home_of(card).is_none_or(|home| view.takes_work(home));
    let machine = |at: usize| &view.layout.hosts[at].machine;
    let needs = pools(search).iter().filter_map(|pool| {
        working(search, pool).nth(count - 1)?;
        if !demand.others.is_empty() {
            let hosts = working(search, pool).map(|at| &machine(at).host).collect();
            let up = Pool { kind: pool.kind.clone(), hosts };
            if view.fleet.most_nodes(demand, &up, is_up) < count {
                return None;
            }
        }
        if demand.part.is_none() {
            return Some(demand.least_cards());
        }
        // A slice is a larger share of a smaller card. Each node may take an equal part of the quota.
        let within = search.within(pool);
        let least_on = |at| within.candidates(machine(at))?.iter().map(|it| it.share).min();
        let mut shares: Vec<_> = working(search, pool).filter_map(least_on).collect();
        shares.sort();
        shares.get(count - 1).copied()
    });
    needs.min().map(|share| demand.on_all_nodes(share))
}

/// Calls `find` for one host after another until each node has a place, and gives no accelerator to two
/// nodes. Returns `None` if the hosts run out first.
pub fn one_each<H, T>(
    search: &mut Search,
    hosts: impl IntoIterator<Item = H>,
    mut find: impl FnMut(&Search, H) -> Option<T>,
    place_of: fn(&T) -> &Place,
) -> Option<Vec<T>> {
    let (mut found, mut hosts) = (Vec::new(), hosts.into_iter());
    search.taken.clear();
    while found.len() < node_count(search) {
        if let Some(node) = find(search, hosts.next()?) {
            take_accelerators(search, place_of(&node));
            found.push(node);
        }
    }
    Some(found)
}

/// Keeps the job's further nodes from the accelerators of `place`, some of which they could use remotely.
fn take_accelerators(search: &mut Search, place: &Place) {
    if !search.demand.others.is_empty() {
        let cards = &search.state.host(place.host).machine.cards;
        search.taken.extend(place.footprint.cards.iter().map(|&(card, _)| cards[card].uuid));
        search.taken.extend(&place.remote);
    }
}

/// Sorts nodes by rank. Node 0 returns to the host of the last attempt, where its output is. The hosts of
/// one fabric get successive ranks, since neighbours in rank exchange the most data.
fn sort_by_rank<T>(search: &Search, nodes: &mut [T], place_of: fn(&T) -> &Place) {
    let (home, hosts) = (search.home(), &search.state.view.layout.hosts);
    let fabric = |at: usize| fabric_of(&hosts[at].machine.host);
    nodes.sort_by_cached_key(|node| {
        let at = place_of(node).host;
        (home != Some(at), home.map(fabric) != Some(fabric(at)), fabric(at), at)
    });
}
