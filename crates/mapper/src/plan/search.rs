//! Where one queue's jobs fit, and the best of those places.

use std::{borrow::Cow, cell::RefCell, cmp::Reverse, rc::Rc};

use accelbus_placement::Demand;
use accelbus_protocol::{hardware::Accelerator, share::Share};
use foldhash::{HashMap, HashSet};

use super::{
    gaps::Gaps,
    menu::{Choice, Cost, Menu, Spread},
    room::{Place, Room},
};
use crate::view::{
    Queue,
    site::{Load, Machine, Need},
};

/// The least is the best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Merit {
    /// A retry would rather run where it ran before.
    is_elsewhere: bool,
    /// Of its worst GPU.
    cost: Option<Cost>,
    remote_count: usize,
    spread: Spread,
    /// For a job without cards.
    has_gpus: bool,
    /// In the site's worth. It is rounded, so that noise does not scatter like jobs.
    drop: i64,
    site: usize,
    fullness: Reverse<Share>,
}

pub struct Search<'a> {
    pub room: &'a Room<'a>,
    pub demand: &'a Demand,
    queue: &'a Queue,
    /// What the job may take of its project's quota.
    pub allowance: Share,
    pub heeds_bookings: bool,
    /// By build.
    menus: RefCell<HashMap<u64, Option<Rc<Menu>>>>,
}

impl<'a> Search<'a> {
    pub fn new(room: &'a Room<'a>, queue: &'a Queue) -> Self {
        let (allowance, menus) = (Share::cards(usize::from(u16::MAX)), RefCell::default());
        Self { room, demand: &queue.demand, queue, allowance, heeds_bookings: true, menus }
    }

    pub fn menu(&self, machine: &Machine) -> Option<Rc<Menu>> {
        let new = || {
            Menu::new(self.room.view, machine, self.demand, self.allowance, self.heeds_bookings)
                .map(Rc::new)
        };
        self.menus.borrow_mut().entry(machine.build).or_insert_with(new).clone()
    }

    fn bounds(&self) -> Option<&[usize]> {
        let view = self.room.view;
        let bounds = self.queue.reach.bounds.get_or_init(|| {
            let hosts = view.fleet.bounds(self.demand)?;
            Some(hosts.iter().filter_map(|host| view.layout.site_of(&host.name)).collect())
        });
        bounds.as_deref()
    }

    /// The sites that take work, and that the job may use.
    pub fn sites(&self) -> impl Iterator<Item = usize> {
        let (bounds, sites) = (self.bounds(), &self.room.view.layout.sites);
        let all = 0..if bounds.is_none() { sites.len() } else { 0 };
        bounds.into_iter().flatten().copied().chain(all).filter(|&at| sites[at].takes_work)
    }

    /// Of those, the ones whose gap may be enough.
    pub fn sites_among(&self, gaps: &'a Gaps) -> impl Iterator<Item = usize> {
        let (bounds, enough) =
            (self.bounds(), gaps.covering(self.demand.least_cards(), self.demand.amounts));
        enough.filter(move |at| bounds.is_none_or(|bounds| bounds.binary_search(at).is_ok()))
    }

    /// The least that the job takes of cards. `None` if no host that takes work could hold it.
    pub fn least(&self) -> Option<Share> {
        *self.queue.reach.least.get_or_init(|| {
            let (view, demand) = (self.room.view, self.demand);
            let idle = Self { heeds_bookings: false, ..Self::new(self.room, self.queue) };
            let is_up = |card: &Accelerator| {
                view.fleet.home_of(card).is_none_or(|home| view.takes_work(home))
            };
            let machines = self.sites().map(|at| &view.layout.sites[at].machine);
            let mut needs =
                machines.filter(|it| it.capacity.covers(demand.amounts)).filter_map(|machine| {
                    let menu = idle.menu(machine)?;
                    let least = menu.choices().map(|choice| choice.share).min();
                    let has_others = demand.others.is_empty()
                        || view.fleet.choose(&machine.host, demand, is_up).is_some();
                    has_others.then(|| {
                        least.filter(|_| demand.part.is_some()).unwrap_or(demand.least_cards())
                    })
                });
            if demand.part.is_some() { needs.min() } else { needs.next() }
        })
    }

    pub fn fits(&self, at: usize, menu: &Menu, load: &Load) -> bool {
        self.room.site(at).machine.capacity.covers(load.amounts + self.demand.amounts)
            && menu.free_count(load) >= self.demand.gpu_count
            && (self.demand.others.is_empty() || self.with_others(at, menu, load).is_some())
    }

    /// For a job that [`Self::fits`]. Among equal cards, it takes those that `is_handy` first.
    pub fn place(
        &self,
        at: usize,
        menu: &Menu,
        load: &Load,
        is_handy: impl Fn(usize) -> bool,
    ) -> Option<Place> {
        if !self.demand.others.is_empty() {
            return self.with_others(at, menu, load);
        }
        let (picked, _) =
            menu.pick(&self.room.site(at).machine, load, self.demand.gpu_count, is_handy)?;
        Some(self.on(at, &picked))
    }

    fn on(&self, site: usize, picked: &[Choice]) -> Place {
        let cards = picked.iter().map(|choice| (choice.card, choice.share)).collect();
        Place { site, need: Need { amounts: self.demand.amounts, cards }, remote: Vec::new() }
    }

    /// Accelerators of other kinds are few, and are matched by the tracker's own rule.
    fn with_others(&self, at: usize, menu: &Menu, load: &Load) -> Option<Place> {
        let (view, demand, machine) = (self.room.view, self.demand, &self.room.site(at).machine);
        let number =
            |card: &Accelerator| machine.cards.iter().position(|own| own.uuid == card.uuid);
        let choice = |number| menu.choices().find(|choice| choice.card == number);
        let is_free = |card: &Accelerator| {
            let is_other = demand.others.iter().any(|wanted| wanted.accepts(&card.device));
            let is_let = !self.heeds_bookings || view.fleet.lets(card.uuid, demand, view.now);
            match number(card) {
                Some(number) if is_other => is_let && load.shares[number] == Share::NONE,
                Some(number) => choice(number).is_some_and(|choice| choice.is_free(load)),
                None => is_let && self.room.is_free_afar(card, demand),
            }
        };
        let mut place = self.on(at, &[]);
        for (order, card) in
            view.fleet.choose(&machine.host, demand, is_free)?.into_iter().enumerate()
        {
            match number(card) {
                Some(number) if order < demand.gpu_count => {
                    place.need.cards.push((number, choice(number)?.share))
                }
                Some(number) => place.need.cards.push((number, Share::WHOLE)),
                None => place.remote.push(card.uuid),
            }
        }
        Some(place)
    }

    /// Where the job is best started now.
    pub fn best(&self) -> Option<Place> {
        let (room, demand) = (self.room, self.demand);
        let home = demand.returns_to.as_ref().and_then(|host| room.view.layout.site_of(host));
        let (mut best, mut seen) = (None::<(Merit, Place)>, HashSet::default());
        for at in self.sites_among(&room.gaps) {
            let site = room.site(at);
            let is_special =
                room.plans(at).is_some() || !demand.others.is_empty() || home == Some(at);
            if !is_special && !seen.insert(site.likeness) {
                continue;
            }
            let load = room.load_for(at, demand);
            if let Some(menu) = self.menu(&site.machine).filter(|menu| self.fits(at, menu, &load)) {
                self.weigh(at, &menu, load, home.is_some_and(|home| home != at), &mut best);
            }
        }
        best.map(|(_, place)| place)
    }

    /// Sets the site's own ways of taking the job against the best so far.
    fn weigh(
        &self,
        at: usize,
        menu: &Menu,
        load: Cow<Load>,
        is_elsewhere: bool,
        best: &mut Option<(Merit, Place)>,
    ) {
        let (site, demand, rates) =
            (self.room.site(at), self.demand, &self.room.view.packing.rates);
        let (machine, mut trial) = (&*site.machine, site.load.clone());
        let before = rates.value(machine, &trial);
        let mut offer = |place: Place, cost, spread| {
            trial.add(&place.need);
            let drop = ((before - rates.value(machine, &trial)) * 16.0).round() as i64;
            trial.remove(&place.need);
            let merit = Merit {
                is_elsewhere,
                cost,
                remote_count: place.remote.len(),
                spread,
                has_gpus: demand.gpu_count == 0 && machine.gpu_count > 0,
                drop,
                site: at,
                fullness: Reverse(
                    place.need.cards.first().map_or(Share::NONE, |card| trial.shares[card.0]),
                ),
            };
            if best.as_ref().is_none_or(|(other, _)| merit < *other) {
                *best = Some((merit, place));
            }
        };

        if !demand.others.is_empty() {
            let Some(place) = self.with_others(at, menu, &load) else { return };
            let gpus = &place.need.cards[..demand.gpu_count];
            let chosen =
                menu.choices().filter(|choice| gpus.iter().any(|card| card.0 == choice.card));
            let cost = chosen.map(|choice| choice.cost).max();
            offer(place, cost, Spread::default());
        } else if demand.part.is_some() {
            let mut tried = Vec::new();
            for choice in menu.choices().filter(|choice| choice.is_free(&load)) {
                let like = (choice.cost, choice.share, site.load.shares[choice.card]);
                if !tried.contains(&like) {
                    tried.push(like);
                    offer(self.on(at, &[*choice]), Some(choice.cost), Spread::default());
                }
            }
        } else if let Some((picked, spread)) = menu.pick(machine, &load, demand.gpu_count, |_| true)
        {
            offer(self.on(at, &picked), picked.last().map(|choice| choice.cost), spread);
        }
    }
}
