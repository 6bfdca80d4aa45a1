//! How far a waiting job has come in gathering its hosts. This is computed only when someone asks.

use std::cmp::Reverse;

use accelbus_placement::CardKind;
use accelbus_protocol::job::JobId;

use super::{node_count, pools, working};
use crate::{
    plan::{Plan, search::Search},
    view::{HostPool, Queue},
};

/// The hosts for which a job on several hosts waits, as indices.
pub struct Gathering<'a> {
    /// If so, these are exactly the hosts of the job's reservation. Otherwise they are the whole pool that
    /// comes closest to holding it.
    pub is_reserved: bool,
    /// The kind of GPU that the job would have on these hosts.
    pub kind: Option<&'a CardKind>,
    /// The hosts on which a node could start now.
    pub free: Vec<usize>,
    pub awaited: Vec<usize>,
    /// The free hosts that could hold a node too, but are on another fabric or have another kind of GPU.
    pub free_elsewhere: Vec<usize>,
}

impl Plan<'_> {
    /// Whether `job` has a reservation on several hosts.
    pub fn is_gathering(&self, job: JobId) -> bool {
        self.gathering.contains(&job)
    }

    /// Returns `None` if no pool could ever hold the job.
    pub fn gathering<'a>(&'a self, queue: &'a Queue, job: JobId) -> Option<Gathering<'a>> {
        let search = Search::new(&self.state, queue);
        let closeness = |(pool, it): &(&HostPool, Gathering)| {
            let is_usable = working(&search, pool).count() >= node_count(&search);
            Reverse((it.is_reserved, is_usable, it.free.len()))
        };
        let all = pools(&search).iter().map(|pool| (pool, gathering_in(&search, pool, job)));
        let (pool, closest) = all.min_by_key(closeness)?;
        let others = search.hosts().filter(|at| pool.hosts.binary_search(at).is_err());
        let free_elsewhere = others.filter(|&at| is_open_to(&search, at, job)).collect();
        Some(Gathering { free_elsewhere, ..closest })
    }

    /// Each kind of GPU with which a host could hold one of the nodes of the queue's jobs.
    pub fn kinds_on<'a>(&'a self, queue: &'a Queue, at: usize) -> Vec<Option<&'a CardKind>> {
        let pools = pools(&Search::new(&self.state, queue)).iter();
        pools.filter(|pool| pool.hosts.contains(&at)).map(|pool| pool.kind.as_ref()).collect()
    }
}

fn gathering_in<'a>(search: &Search<'a>, pool: &'a HostPool, job: JobId) -> Gathering<'a> {
    let (state, kind) = (search.state, pool.kind.as_ref());
    // A host with two models of GPU is in two pools, and the reserved cards tell which of them is meant.
    let is_own = |&at: &usize| {
        let own = state.reservations(at).iter().find(|it| it.job == job);
        let card = |number: usize| &state.host(at).machine.cards[number].device;
        own.is_some_and(|it| kind.is_none_or(|kind| kind.includes(card(it.footprint.cards[0].0))))
    };
    let reserved: Vec<_> = pool.hosts.iter().copied().filter(is_own).collect();
    let is_reserved = reserved.len() == node_count(search);
    let (hosts, within) = (if is_reserved { &reserved } else { &pool.hosts }, search.within(pool));
    let (free, awaited) = hosts.iter().partition(|&&at| is_open_to(&within, at, job));
    Gathering { is_reserved, kind, free, awaited, free_elsewhere: Vec::new() }
}

/// Whether a node of `job` could start on a host now. Its own reservation, and later ones, are no obstacle.
pub fn is_open_to(search: &Search, at: usize, job: JobId) -> bool {
    let (state, host) = (search.state, search.state.host(at));
    let mut load = host.load.clone();
    load.raise_to(state.soon(at));
    let ahead = state.reservations(at).iter().take_while(|it| it.job != job);
    for reservation in ahead.filter(|it| it.binds(search.demand, state.view.now)) {
        load.raise_to(&reservation.load);
    }
    host.takes_work
        && search.candidates(&host.machine).is_some_and(|it| search.fits(at, &it, &load))
}
