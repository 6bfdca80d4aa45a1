//! The GPUs of a machine that would serve a job, best first, and which of them to take together.

use accelbus_placement::{CardKind, Demand};
use accelbus_protocol::share::Share;

use crate::view::{
    View,
    host::{Load, Machine},
};

/// A job's right to a card, from the best to the worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Entitlement {
    BookedForIt,
    Open,
    Borrowed,
}

/// How suitable a card is for a job. Lower is better, and the fields compare in order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cost {
    preferred: usize,
    entitlement: Entitlement,
    is_less_than_named: bool,
    /// The card's memory, so that the smallest is preferred. A scarce card counts as the largest.
    size: u32,
}

/// A GPU that would serve a job, by its index on the machine, with the share that the job takes.
#[derive(Clone, Copy)]
pub struct Candidate {
    pub card: usize,
    pub share: Share,
    pub cost: Cost,
}

impl Candidate {
    pub fn is_free(&self, load: &Load) -> bool {
        load.shares[self.card] + self.share <= Share::WHOLE
    }
}

/// How far apart the cards of one job are.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default)]
pub struct Spread {
    is_unlinked: bool,
    crosses_nodes: bool,
}

/// A machine's candidates for a job, in a list for each vendor, since a program cannot mix vendors.
pub struct Candidates(Vec<Vec<Candidate>>);

impl Candidates {
    /// Returns `None` if the job cannot run on `machine` with GPUs of `kind`, and within a quota of
    /// `allowance` for all of its nodes.
    pub fn new(
        view: &View,
        machine: &Machine,
        demand: &Demand,
        kind: Option<&CardKind>,
        allowance: Share,
        heeds_calendar: bool,
    ) -> Option<Self> {
        let (fleet, host, now) = (&view.fleet, &machine.host, view.now);
        if heeds_calendar && demand.runs_into(host, now).is_some() {
            return None;
        }
        if demand.gpu_count == 0 {
            let will_do =
                !demand.others.is_empty() || fleet.choose(host, demand, |_| true).is_some();
            return will_do.then(|| Self(vec![Vec::new()]));
        }
        if !fleet.admits(host, demand)
            || (demand.part.is_none() && demand.least_cards_in_all() > allowance)
        {
            return None;
        }
        let mut lists: Vec<Vec<Candidate>> = Vec::new();
        for card in fleet.accepted_gpus(host, demand) {
            let number = machine.cards.iter().position(|own| own.uuid == card.uuid)?;
            let share = demand.share_of(&card.device);
            if kind.is_some_and(|kind| !kind.includes(&card.device))
                || (demand.part.is_some() && demand.on_all_nodes(share) > allowance)
                || (heeds_calendar && !fleet.lets(card.uuid, demand, now))
            {
                continue;
            }
            let is_others = !demand.may_use(card)
                || fleet.terms_against(card.uuid, demand, now).next().is_some();
            let mut terms =
                fleet.terms(card.uuid).iter().filter(|term| term.overlaps(now, Some(now)));
            let is_its = terms.any(|term| demand.owner.is_some_and(|owner| term.is_for(owner)));
            let entitlement = match (is_others, is_its) {
                (true, _) => Entitlement::Borrowed,
                (_, true) => Entitlement::BookedForIt,
                _ => Entitlement::Open,
            };
            let (preferred, is_less_than_named, size) = demand.cost(&card.device);
            let is_scarce = view.packing.rates.is_scarce(machine, number);
            let size = if is_scarce { size.max(u32::MAX - 1) } else { size };
            let candidate = Candidate {
                card: number,
                share,
                cost: Cost { preferred, entitlement, is_less_than_named, size },
            };
            let vendor = |list: &&mut Vec<Candidate>| {
                machine.cards[list[0].card]
                    .device
                    .vendor_id
                    .eq_ignore_ascii_case(&card.device.vendor_id)
            };
            match lists.iter_mut().find(vendor) {
                Some(list) => list.push(candidate),
                None => lists.push(vec![candidate]),
            }
        }
        lists.retain(|list| list.len() >= demand.gpu_count);
        lists.iter_mut().for_each(|list| list.sort_by_key(|candidate| candidate.cost));
        (!lists.is_empty()).then_some(Self(lists))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Candidate> {
        self.0.iter().flatten()
    }

    /// The most cards that one job could get on top of `load`.
    pub fn free_count(&self, load: &Load) -> usize {
        let free =
            |list: &Vec<Candidate>| list.iter().filter(|candidate| candidate.is_free(load)).count();
        self.0.iter().map(free).max().unwrap_or(0)
    }

    /// Picks the best `count` cards that are free under `load`. Ties go to those that `is_preferred`.
    pub fn pick(
        &self,
        machine: &Machine,
        load: &Load,
        count: usize,
        is_preferred: impl Fn(usize) -> bool,
    ) -> Option<(Vec<Candidate>, Spread)> {
        let facts = &machine.host.facts;
        let is_in = |group: &Vec<u32>, candidate: &Candidate| {
            machine.cards[candidate.card].device.index.is_some_and(|index| group.contains(&index))
        };
        let spread = |picked: &[Candidate]| {
            let is_within = |groups: &[Vec<u32>]| {
                groups.iter().any(|group| picked.iter().all(|it| is_in(group, it)))
            };
            Spread {
                is_unlinked: count > 1 && !is_within(&facts.linked_gpus),
                crosses_nodes: count > 1
                    && !facts.numa_gpus.is_empty()
                    && !is_within(&facts.numa_gpus),
            }
        };
        let mut options = Vec::new();
        for list in &self.0 {
            for (links, node) in within(&facts.linked_gpus)
                .flat_map(|links| within(&facts.numa_gpus).map(move |node| (links, node)))
            {
                let is_near = |candidate: &Candidate| {
                    links.into_iter().chain(node).all(|group| is_in(group, candidate))
                };
                let mut free: Vec<_> =
                    list.iter().copied().filter(|it| it.is_free(load) && is_near(it)).collect();
                // Using the smallest group that suffices leaves the larger groups whole.
                if let Some(left_over) = free.len().checked_sub(count) {
                    free.sort_by_key(|candidate| (candidate.cost, !is_preferred(candidate.card)));
                    free.truncate(count);
                    options.push(((free.last().map(|it| it.cost), spread(&free), left_over), free));
                }
            }
        }
        options
            .into_iter()
            .min_by_key(|(key, _)| *key)
            .map(|((_, spread, _), picked)| (picked, spread))
    }
}

/// Yields `None` for no restriction, and then each group.
fn within(groups: &[Vec<u32>]) -> impl Iterator<Item = Option<&Vec<u32>>> {
    std::iter::once(None).chain(groups.iter().map(Some))
}
