//! Where one queue's jobs fit, and the best of those places.

use std::{cell::RefCell, cmp::Reverse, rc::Rc};

use accelbus_placement::{CardKind, Demand};
use accelbus_protocol::{hardware::Accelerator, share::Share};
use foldhash::{HashMap, HashSet};
use uuid::Uuid;

use super::{
    candidates::{Candidate, Candidates, Cost, Spread},
    headroom::HeadroomIndex,
    nodes,
    quota::UNLIMITED,
    state::{Place, PlanState},
};
use crate::view::{
    HostPool, Queue,
    host::{Footprint, HostState, Load, Machine},
};

/// How good a place is for a job. Lower is better, and the fields compare in order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Score {
    /// The host is not that of the job's last attempt, which a retry prefers.
    pub is_elsewhere: bool,
    /// The cost of the worst GPU in the place.
    pub cost: Option<Cost>,
    pub remote_count: usize,
    pub spread: Spread,
    /// A job without cards would take up a host that has GPUs.
    pub has_gpus: bool,
    /// How much the host's packing value drops. It is rounded, so that noise does not scatter like jobs.
    pub drop: i64,
    pub host: usize,
    fullness: Reverse<Share>,
}

/// A search of the hosts for the jobs of one queue.
pub struct Search<'a> {
    pub state: &'a PlanState<'a>,
    pub demand: &'a Demand,
    pub queue: &'a Queue,
    /// How many cards the job's quotas allow it.
    pub allowance: Share,
    /// Whether bookings and maintenance keep the job off cards and hosts.
    pub heeds_calendar: bool,
    /// The only GPUs that the job's nodes may have, while one pool is searched.
    kind: Option<&'a CardKind>,
    /// The accelerators that other nodes of the job have been given.
    pub taken: Vec<Uuid>,
    /// A cache of candidates, by [`Machine::build`].
    by_build: RefCell<HashMap<u64, Option<Rc<Candidates>>>>,
}

impl<'a> Search<'a> {
    pub fn new(state: &'a PlanState<'a>, queue: &'a Queue) -> Self {
        let (allowance, by_build) = (UNLIMITED, RefCell::default());
        Self {
            state,
            demand: &queue.demand,
            queue,
            allowance,
            heeds_calendar: true,
            kind: None,
            taken: Vec::new(),
            by_build,
        }
    }

    /// The same search, for the nodes that a job would have in `pool`.
    pub fn within(&self, pool: &'a HostPool) -> Self {
        let Self { state, queue, allowance, heeds_calendar, .. } = *self;
        Self { allowance, heeds_calendar, kind: pool.kind.as_ref(), ..Self::new(state, queue) }
    }

    pub fn candidates(&self, machine: &Machine) -> Option<Rc<Candidates>> {
        let Self { state, demand, kind, allowance, heeds_calendar, .. } = *self;
        let new = || {
            Candidates::new(state.view, machine, demand, kind, allowance, heeds_calendar)
                .map(Rc::new)
        };
        self.by_build.borrow_mut().entry(machine.build).or_insert_with(new).clone()
    }

    fn bounds(&self) -> Option<&[usize]> {
        let view = self.state.view;
        let bounds = self.queue.cache.bounds.get_or_init(|| {
            let hosts = view.fleet.bounds(self.demand)?;
            Some(hosts.iter().filter_map(|host| view.layout.index_of(&host.name)).collect())
        });
        bounds.as_deref()
    }

    /// The indices of the hosts that take work and that the job may use.
    pub fn hosts(&self) -> impl Iterator<Item = usize> {
        let (bounds, hosts) = (self.bounds(), &self.state.view.layout.hosts);
        let all = 0..if bounds.is_none() { hosts.len() } else { 0 };
        bounds.into_iter().flatten().copied().chain(all).filter(|&at| hosts[at].takes_work)
    }

    /// Those of [`Self::hosts`] whose headroom may be enough.
    pub fn hosts_among(&self, headroom: &'a HeadroomIndex) -> impl Iterator<Item = usize> {
        let (bounds, enough) =
            (self.bounds(), headroom.covering(self.demand.least_cards(), self.demand.amounts));
        enough.filter(move |at| bounds.is_none_or(|bounds| bounds.binary_search(at).is_ok()))
    }

    /// The least share of cards that the job takes in all. `None` if the hosts that take work could not hold it.
    pub fn least(&self) -> Option<Share> {
        *self.queue.cache.least.get_or_init(|| {
            let (view, demand) = (self.state.view, self.demand);
            let idle = Self { heeds_calendar: false, ..Self::new(self.state, self.queue) };
            if demand.spans_hosts() {
                return nodes::least(&idle);
            }
            let is_up = |card: &Accelerator| {
                view.fleet.home_of(card).is_none_or(|home| view.takes_work(home))
            };
            let machines = self.hosts().map(|at| &view.layout.hosts[at].machine);
            let mut needs =
                machines.filter(|it| it.capacity.covers(demand.amounts)).filter_map(|machine| {
                    let candidates = idle.candidates(machine)?;
                    let least = candidates.iter().map(|candidate| candidate.share).min();
                    let has_others = demand.others.is_empty()
                        || view.fleet.choose(&machine.host, demand, is_up).is_some();
                    has_others.then(|| {
                        least.filter(|_| demand.part.is_some()).unwrap_or(demand.least_cards())
                    })
                });
            if demand.part.is_some() { needs.min() } else { needs.next() }
        })
    }

    pub fn fits(&self, at: usize, candidates: &Candidates, load: &Load) -> bool {
        let machine = &self.state.host(at).machine;
        machine
            .capacity
            .covers(load.amounts + self.demand.amounts + load.kept_from(self.demand, machine))
            && candidates.free_count(load) >= self.demand.gpu_count
            && (self.demand.others.is_empty() || self.with_others(at, candidates, load).is_some())
    }

    /// Picks the cards for a job that [`Self::fits`]. Ties go to those that `is_preferred`.
    pub fn place(
        &self,
        at: usize,
        candidates: &Candidates,
        load: &Load,
        is_preferred: impl Fn(usize) -> bool,
    ) -> Option<Place> {
        if !self.demand.others.is_empty() {
            return self.with_others(at, candidates, load);
        }
        let (picked, _) = candidates.pick(
            &self.state.host(at).machine,
            load,
            self.demand.gpu_count,
            is_preferred,
        )?;
        Some(self.on(at, &picked))
    }

    fn on(&self, host: usize, picked: &[Candidate]) -> Place {
        let cards = picked.iter().map(|candidate| (candidate.card, candidate.share)).collect();
        Place {
            host,
            footprint: Footprint { amounts: self.demand.amounts, cards },
            remote: Vec::new(),
        }
    }

    /// Places a job that asks for accelerators of other kinds. Those are few, so this need not be fast.
    fn with_others(&self, at: usize, candidates: &Candidates, load: &Load) -> Option<Place> {
        let (view, demand, machine) = (self.state.view, self.demand, &self.state.host(at).machine);
        let number =
            |card: &Accelerator| machine.cards.iter().position(|own| own.uuid == card.uuid);
        let candidate = |number| candidates.iter().find(|candidate| candidate.card == number);
        let is_free = |card: &Accelerator| {
            let is_other = demand.others.iter().any(|wanted| wanted.accepts(&card.device));
            let is_let = !self.heeds_calendar || view.fleet.lets(card.uuid, demand, view.now);
            match number(card) {
                _ if self.taken.contains(&card.uuid) => false,
                Some(number) if is_other => is_let && load.shares[number] == Share::NONE,
                Some(number) => candidate(number).is_some_and(|candidate| candidate.is_free(load)),
                None => is_let && self.state.is_remote_free(card, demand),
            }
        };
        let mut place = self.on(at, &[]);
        for (order, card) in view
            .fleet
            .choose_of_kind(&machine.host, demand, self.kind, is_free)?
            .into_iter()
            .enumerate()
        {
            match number(card) {
                Some(number) if order < demand.gpu_count => {
                    place.footprint.cards.push((number, candidate(number)?.share))
                }
                Some(number) => place.footprint.cards.push((number, Share::WHOLE)),
                None => place.remote.push(card.uuid),
            }
        }
        Some(place)
    }

    /// The best places in which to start the job now, by rank.
    pub fn best(&self) -> Option<Vec<Place>> {
        if self.demand.spans_hosts() {
            return nodes::best(self);
        }
        Some(vec![self.best_on_one_host()?])
    }

    /// The best place on one host. It has a card on which jobs have been failing only if no other is free.
    fn best_on_one_host(&self) -> Option<Place> {
        let mut has_avoided = false;
        let best = self.best_without(|host| {
            let avoided = self.avoided_cards(host);
            has_avoided |= !avoided.is_empty();
            avoided
        });
        best.or_else(|| has_avoided.then(|| self.best_without(|_| Vec::new()))?)
    }

    /// The cards of `host` on which this job, or others, have been failing.
    pub fn avoided_cards(&self, host: &HostState) -> Vec<usize> {
        let own = &self.demand.avoids;
        if own.is_empty() {
            return host.suspects.clone();
        }
        let cards = host.machine.gpus().iter().enumerate();
        let failed_on = cards.filter(|(_, card)| own.contains(&card.uuid)).map(|(at, _)| at);
        failed_on.chain(host.suspects.iter().copied()).collect()
    }

    /// The index of the host of the job's last attempt.
    pub fn home(&self) -> Option<usize> {
        self.state.view.layout.index_of(self.demand.returns_to.as_ref()?)
    }

    /// Whether a host may differ for the job from others with the same [`HostState::likeness`].
    pub fn is_special(&self, at: usize, home: Option<usize>, avoided: &[usize]) -> bool {
        self.state.plan_for(at).is_some()
            || !self.demand.others.is_empty()
            || home == Some(at)
            || !avoided.is_empty()
    }

    /// `avoided` gives the cards of a host that count as taken.
    fn best_without(&self, mut avoided: impl FnMut(&HostState) -> Vec<usize>) -> Option<Place> {
        let (state, home) = (self.state, self.home());
        let (mut best, mut seen) = (None, HashSet::default());
        for at in self.hosts_among(&state.headroom) {
            let host = state.host(at);

            let avoided = avoided(host);
            if self.is_special(at, home, &avoided) || seen.insert(host.likeness) {
                self.weigh(at, home, &avoided, &mut best);
            }
        }
        best.map(|(_, place)| place)
    }

    /// Scores each way in which one host could take a node of the job now without its `avoided` cards, and
    /// keeps the best so far in `best`.
    pub fn weigh(
        &self,
        at: usize,
        home: Option<usize>,
        avoided: &[usize],
        best: &mut Option<(Score, Place)>,
    ) {
        let mut load = self.state.load_for(at, self.demand);
        for &card in avoided {
            load.to_mut().shares[card] = Share::WHOLE;
        }
        let candidates = self.candidates(&self.state.host(at).machine);
        let Some(candidates) = candidates.as_deref().filter(|it| self.fits(at, it, &load)) else {
            return;
        };
        let is_elsewhere = home.is_some_and(|home| home != at);
        let (host, demand, rates) =
            (self.state.host(at), self.demand, &self.state.view.packing.rates);
        let (machine, mut trial) = (&*host.machine, host.load.clone());
        let before = rates.value(machine, &trial);
        let mut offer = |place: Place, cost, spread| {
            trial.add(&place.footprint);
            let drop = ((before - rates.value(machine, &trial)) * 16.0).round() as i64;
            trial.remove(&place.footprint);
            let score = Score {
                is_elsewhere,
                cost,
                remote_count: place.remote.len(),
                spread,
                has_gpus: demand.gpu_count == 0 && machine.gpu_count > 0,
                drop,
                host: at,
                fullness: Reverse(
                    place.footprint.cards.first().map_or(Share::NONE, |card| trial.shares[card.0]),
                ),
            };
            if best.as_ref().is_none_or(|(other, _)| score < *other) {
                *best = Some((score, place));
            }
        };

        if !demand.others.is_empty() {
            let Some(place) = self.with_others(at, candidates, &load) else { return };
            let gpus = &place.footprint.cards[..demand.gpu_count];
            let chosen = candidates
                .iter()
                .filter(|candidate| gpus.iter().any(|card| card.0 == candidate.card));
            let cost = chosen.map(|candidate| candidate.cost).max();
            offer(place, cost, Spread::default());
        } else if demand.part.is_some() {
            let mut tried = Vec::new();
            for candidate in candidates.iter().filter(|candidate| candidate.is_free(&load)) {
                let like = (candidate.cost, candidate.share, host.load.shares[candidate.card]);
                if !tried.contains(&like) {
                    tried.push(like);
                    offer(self.on(at, &[*candidate]), Some(candidate.cost), Spread::default());
                }
            }
        } else if let Some((picked, spread)) =
            candidates.pick(machine, &load, demand.gpu_count, |_| true)
        {
            offer(self.on(at, &picked), picked.last().map(|candidate| candidate.cost), spread);
        }
    }
}
