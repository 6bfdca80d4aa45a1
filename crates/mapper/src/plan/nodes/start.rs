//! The best hosts on which all nodes of a job can start now.

use foldhash::HashMap;

use super::{is_avoided, least_headroom, node_count, one_each, pools, sort_by_rank, working};
use crate::{
    plan::{
        candidates::{Cost, Spread},
        search::{Score, Search},
        state::Place,
    },
    view::HostPool,
};

/// How good a host is for one node. Lower is better, and the fields compare in order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rating {
    is_avoided: bool,
    /// The node would have a card on which jobs have been failing.
    has_avoided_cards: bool,
    score: Score,
}

/// How good a pool's best hosts are together. It orders pools as [`Rating`] orders hosts.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct PoolRating {
    avoided: usize,
    with_avoided_cards: usize,
    is_elsewhere: bool,
    worst_cost: Option<Cost>,
    remote_count: usize,
    worst_spread: Option<Spread>,
    with_unused_gpus: usize,
    drop: i64,
    /// Using the smallest pool that suffices leaves the larger ones to larger jobs.
    pool_size: usize,
}

impl PoolRating {
    fn of(pool: &HostPool, nodes: &[(Rating, Place)]) -> Self {
        let ratings = || nodes.iter().map(|(rating, _)| rating);
        let scores = || ratings().map(|rating| rating.score);
        Self {
            avoided: ratings().filter(|it| it.is_avoided).count(),
            with_avoided_cards: ratings().filter(|it| it.has_avoided_cards).count(),
            is_elsewhere: scores().all(|it| it.is_elsewhere),
            worst_cost: scores().filter_map(|it| it.cost).max(),
            remote_count: scores().map(|it| it.remote_count).sum(),
            worst_spread: scores().map(|it| it.spread).max(),
            with_unused_gpus: scores().filter(|it| it.has_gpus).count(),
            drop: scores().map(|it| it.drop).sum(),
            pool_size: pool.hosts.len(),
        }
    }
}

/// The best places in which to start the job now, by rank.
pub fn best(search: &Search) -> Option<Vec<Place>> {
    let (state, least) = (search.state, least_headroom(search));
    // In a full fleet, this rejects most jobs without visiting a pool.
    state.headroom.covering(least.cards, least.amounts).nth(node_count(search) - 1)?;
    let found = pools(search).iter().filter_map(|pool| Some((pool, best_in(search, pool)?)));
    let (_, nodes) = found.min_by_key(|(pool, nodes)| PoolRating::of(pool, nodes))?;
    let mut places: Vec<_> = nodes.into_iter().map(|(_, place)| place).collect();
    sort_by_rank(search, &mut places, |place| place);
    Some(places)
}

fn best_in<'a>(search: &Search<'a>, pool: &'a HostPool) -> Option<Vec<(Rating, Place)>> {
    let (state, least, home) = (search.state, least_headroom(search), search.home());
    let has_room = |&at: &usize| {
        state.host(at).headroom.covers(least)
            && (state.plan_for(at).is_none() || state.headroom_for(at, search.demand).covers(least))
    };
    let roomy: Vec<_> = working(search, pool).filter(has_room).collect();
    if roomy.len() < node_count(search) {
        return None;
    }

    let (mut search, mut by_likeness) = (search.within(pool), HashMap::default());
    let rating_of = |at| {
        let (host, rate) = (state.host(at), || rate(&search, at, home).map(|(rating, _)| rating));
        if is_avoided(&search, at) || search.is_special(at, home, &search.avoided_cards(host)) {
            return rate();
        }
        let mut rating = (*by_likeness.entry(host.likeness).or_insert_with(rate))?;
        rating.score.host = at;
        Some(rating)
    };
    let mut ratings: Vec<_> = roomy.into_iter().filter_map(rating_of).collect();
    if ratings.len() < node_count(&search) {
        return None;
    }
    ratings.sort();
    let hosts = ratings.iter().map(|rating| rating.score.host);
    one_each(&mut search, hosts, |search, at| rate(search, at, home), |(_, place)| place)
}

/// The best place for one node on a host.
fn rate(search: &Search, at: usize, home: Option<usize>) -> Option<(Rating, Place)> {
    let (avoided, mut best) = (search.avoided_cards(search.state.host(at)), None);
    search.weigh(at, home, &avoided, &mut best);
    let has_avoided_cards = best.is_none() && !avoided.is_empty();
    if has_avoided_cards {
        search.weigh(at, home, &[], &mut best);
    }
    let (score, place) = best?;
    Some((Rating { is_avoided: is_avoided(search, at), has_avoided_cards, score }, place))
}
