//! Which accelerators a job gets on one host.

use accelbus_protocol::hardware::{Accelerator, Host};
use accelbus_protocol::job::Needs;

use crate::{CardKind, Demand, Fleet};

impl Fleet {
    /// Chooses the best free accelerators for a job, GPUs first. `None` if there are too few.
    pub fn choose(
        &self,
        host: &Host,
        demand: &Demand,
        is_free: impl Fn(&Accelerator) -> bool,
    ) -> Option<Vec<&Accelerator>> {
        self.choose_of_kind(host, demand, None, is_free)
    }

    /// The same as [`Self::choose`], with only GPUs of `kind` if one is given.
    pub fn choose_of_kind(
        &self,
        host: &Host,
        demand: &Demand,
        kind: Option<&CardKind>,
        is_free: impl Fn(&Accelerator) -> bool,
    ) -> Option<Vec<&Accelerator>> {
        if !self.admits(host, demand) {
            return None;
        }
        if demand.gpu_count == 0 && demand.others.is_empty() {
            return demand.has_its_labels(host, None).then(Vec::new);
        }
        let mut gpus: Vec<_> =
            self.accepted_gpus(host, demand).filter(|card| is_free(card)).collect();
        gpus.retain(|card| kind.is_none_or(|kind| kind.includes(&card.device)));
        gpus.sort_by_key(|card| demand.cost(&card.device));
        let mut chosen = of_one_vendor(&gpus, demand.gpu_count)?;

        // No slot needs more candidates than there are slots.
        let slot_count = demand.others.iter().map(|wanted| wanted.count()).sum();
        let candidates = demand.others.iter().map(|wanted| {
            let found = self.accepted_others(host, demand).filter(|card| {
                wanted.accepts(&card.device)
                    && is_free(card)
                    && chosen.iter().all(|gpu| gpu.uuid != card.uuid)
            });
            (found.take(slot_count).collect::<Vec<_>>(), wanted.count())
        });
        let candidates: Vec<_> = candidates.collect();
        let slots = candidates.iter().flat_map(|(cards, count)| vec![cards.as_slice(); *count]);
        chosen.extend(match_up(&slots.collect::<Vec<_>>())?);
        Some(chosen)
    }

    /// Whether the job may run on `host` at all, whatever cards that has.
    pub fn admits(&self, host: &Host, demand: &Demand) -> bool {
        let has_engine = demand.needs != Needs::Containers || host.facts.runs_containers();
        has_engine && demand.owner.is_none_or(|owner| host.facts.serves(owner))
    }

    /// Whether one node of the job would fit `host` if everything were idle.
    pub fn could_hold(&self, host: &Host, demand: &Demand) -> bool {
        host.capacity().covers(demand.amounts) && self.choose(host, demand, |_| true).is_some()
    }

    pub fn accepted_gpus<'a>(
        &'a self,
        host: &Host,
        demand: &Demand,
    ) -> impl Iterator<Item = &'a Accelerator> {
        self.gpus(&host.name).filter(|card| {
            demand.gpu_count > 0
                && demand.accepts(&card.device)
                && (demand.may_use(card) || demand.may_borrow(card))
                && demand.has_its_labels(host, Some(card))
        })
    }

    /// The accelerators that serve any of the job's `others`.
    pub fn accepted_others<'a>(
        &'a self,
        host: &Host,
        demand: &Demand,
    ) -> impl Iterator<Item = &'a Accelerator> {
        let reach = (!demand.others.is_empty()).then(|| self.within_reach(&host.name));
        reach.into_iter().flatten().filter(|card| {
            demand.others.iter().any(|wanted| wanted.accepts(&card.device))
                && demand.may_use(card)
                && demand.has_its_labels(host, Some(card))
        })
    }
}

/// The first `count` GPUs of one vendor, since a program cannot mix vendors.
fn of_one_vendor<'a>(gpus: &[&'a Accelerator], count: usize) -> Option<Vec<&'a Accelerator>> {
    let like = |first: &&Accelerator| {
        let vendor = &first.device.vendor_id;
        let same = gpus.iter().filter(|card| card.device.vendor_id.eq_ignore_ascii_case(vendor));
        Some(same.copied().take(count).collect::<Vec<_>>()).filter(|same| same.len() == count)
    };
    if count == 0 { Some(Vec::new()) } else { gpus.iter().find_map(like) }
}

/// Gives each slot one of its own candidates, earlier ones first, if that can be done. Taking them
/// greedily would not do: "any FPGA" might take the only one that "an FPGA with AES" can use.
fn match_up<'a>(slots: &[&[&'a Accelerator]]) -> Option<Vec<&'a Accelerator>> {
    let mut given = vec![None; slots.len()];
    (0..slots.len()).try_for_each(|slot| serve(slot, slots, &mut given, &mut Vec::new()))?;
    given.into_iter().collect()
}

/// Finds `slot` a candidate, moving other slots to theirs if it must.
fn serve<'a>(
    slot: usize,
    slots: &[&[&'a Accelerator]],
    given: &mut [Option<&'a Accelerator>],
    moved: &mut Vec<usize>,
) -> Option<()> {
    moved.push(slot);
    let holder = |given: &[Option<&Accelerator>], card: &Accelerator| {
        given.iter().position(|held| held.is_some_and(|held| held.uuid == card.uuid))
    };
    let free = slots[slot].iter().find(|card| holder(given, card).is_none());
    let card = free.or_else(|| {
        slots[slot].iter().find(|card| {
            holder(given, card).is_some_and(|other| {
                !moved.contains(&other) && serve(other, slots, given, moved).is_some()
            })
        })
    })?;
    given[slot] = Some(card);
    Some(())
}
