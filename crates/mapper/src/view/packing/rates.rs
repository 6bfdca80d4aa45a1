//! Computes a host's packing value from the mix of jobs and the state of the fleet.

use std::collections::BTreeMap;

use accelbus_placement::Part;
use accelbus_protocol::{amount::Mebibytes, share::Share};
use foldhash::HashMap;

use super::mix::Mix;
use crate::view::host::{HostState, Load, Machine};

const WHOLE: usize = 1000;
/// How many fractional jobs a remainder is expected to be offered to.
const DRAWS: i32 = 20;
/// A remainder that a tenth of all cards have is worth nothing, since too few jobs come to fill it.
const CROWDING: f32 = 10.0;
/// The bonus for each card of the last idle host of its size.
const IDLE_BONUS: f32 = 100.0;
/// The price from which a card is scarce: the jobs that accept only such cards want more than there are.
const SCARCE: f32 = 1.0;
/// Before this many GPU jobs have been seen, no card counts as scarce.
const ENOUGH_SEEN: f64 = 20.0;
/// Only the commonest shapes are used. The rest weigh too little to be worth the time.
const MOST_SHAPES: usize = 256;

/// Shapes are kept eight abreast, which the compiler turns into vector instructions.
type Lanes = [f32; 8];

/// One shape of job.
#[derive(Clone, Copy, Default)]
struct Use<T> {
    weight: T,
    /// How much of cards it can use for each free millicore, and for each free MiB.
    per_cpu: T,
    per_memory: T,
}

/// The coefficients from which [`Rates::value`] computes a host's packing value.
#[derive(Default)]
pub struct Rates {
    /// The worth of a card, indexed by how many thousandths of it are free.
    worth: Vec<f32>,
    one_card: Vec<Use<Lanes>>,
    /// The shapes that take several cards, each with that number.
    several_cards: Vec<(usize, Use<f32>)>,
    /// The price of each GPU, by [`Machine::build`].
    prices: HashMap<u64, Vec<f32>>,
    /// The bonus of an idle host, indexed by its number of GPUs.
    bonuses: Vec<f32>,
    has_seen_enough: bool,
}

fn free(held: Share) -> usize {
    (Share::WHOLE - held).thousandths() as usize
}

fn frees<'a>(machine: &Machine, load: &'a Load) -> impl Iterator<Item = usize> + Clone + use<'a> {
    load.shares[..machine.gpu_count].iter().map(|&held| free(held))
}

impl Rates {
    pub fn new(mix: &Mix, hosts: &[HostState]) -> Self {
        let hosts: Vec<_> = hosts.iter().filter(|host| host.takes_work).collect();
        let gpus = hosts.iter().flat_map(|host| host.machine.gpus());
        let sizes = gpus.filter_map(|card| card.device.memory_mib);
        let (sum, count) = sizes.fold((0, 0), |(sum, count), size| (sum + size.0, count + 1));
        let usual_card = Mebibytes((sum / count.max(1)).max(1));
        // In thousandths of a card.
        let size = |gpu_count: usize, part| match part {
            Some(Part::Fraction(share)) => (Share::thousandths(share) as usize).max(1),
            Some(Part::Slice(size)) => {
                (Share::of(size, usual_card).thousandths() as usize).clamp(1, WHOLE)
            }
            None => WHOLE * gpu_count,
        };

        let shapes = mix.shapes(MOST_SHAPES).into_iter();
        let shapes: Vec<_> =
            shapes.map(|(it, count)| (it, size(it.gpu_count, it.part), count as f32)).collect();
        let mut fractions = BTreeMap::new();
        for &(_, size, count) in shapes.iter().filter(|(_, size, _)| *size < WHOLE) {
            *fractions.entry(size).or_default() += count;
        }
        let mut rates = Self {
            worth: worth(&fractions, &hosts),
            bonuses: bonuses(&hosts),
            has_seen_enough: mix.total >= ENOUGH_SEEN,
            ..Self::default()
        };

        // By count alone the small jobs would decide, and by size alone the large ones.
        let weight = |size: usize, count: f32| count * (size as f32).sqrt();
        let total: f32 = shapes.iter().map(|&(_, size, count)| weight(size, count)).sum();
        let mut one_card = Vec::new();
        for (shape, size, count) in shapes {
            let per = |amount: u64| size as f32 / (amount as f32).max(1e-9);
            let (per_cpu, per_memory) = (per(shape.amounts.cpu.0), per(shape.amounts.memory.0));
            let it = Use { weight: weight(size, count) / total, per_cpu, per_memory };
            match shape.gpu_count {
                1 => one_card.push(it),
                count => rates.several_cards.push((count, it)),
            }
        }
        rates.one_card = one_card.chunks(8).map(abreast).collect();
        rates.set_prices(mix, &hosts, size);
        rates
    }

    /// Prices a card higher the more jobs accept only cards like it, and the fewer of those are free.
    fn set_prices(
        &mut self,
        mix: &Mix,
        hosts: &[&HostState],
        size: impl Fn(usize, Option<Part>) -> usize,
    ) {
        let mut builds = BTreeMap::new();
        for HostState { machine, load, .. } in hosts {
            let (_, supply) =
                builds.entry(machine.build).or_insert((machine, vec![0.0; machine.gpu_count]));
            supply
                .iter_mut()
                .zip(frees(machine, load))
                .for_each(|(sum, free)| *sum += self.worth[free]);
        }
        let supplies: Vec<f32> = builds.values().flat_map(|(_, supply)| supply).copied().collect();
        let cards: Vec<_> = builds.values().flat_map(|(machine, _)| machine.gpus()).collect();
        let (mut prices, whole_supply) = (vec![0.0; cards.len()], supplies.iter().sum::<f32>());

        let demands = mix.cards(MOST_SHAPES).into_iter();
        let demands: Vec<_> = demands
            .map(|(it, count)| (it, count as f32 * size(it.gpu_count, it.part) as f32))
            .collect();
        let whole_demand: f32 = demands.iter().map(|(_, demand)| demand).sum();
        for (wanted, demand) in demands.into_iter().filter(|(wanted, _)| wanted.is_choosy()) {
            let accepted = (0..cards.len()).filter(|&card| wanted.accepts(&cards[card].device));
            let accepted: Vec<_> = accepted.collect();
            if accepted.len() < cards.len() {
                let supply: f32 = accepted.iter().map(|&card| supplies[card]).sum();
                let price = demand / whole_demand * whole_supply / (WHOLE as f32 + supply);
                accepted.into_iter().for_each(|card| prices[card] += price);
            }
        }
        let mut prices = prices.into_iter();
        let of_build = |(build, (machine, _)): (_, (&std::sync::Arc<Machine>, _))| {
            (build, prices.by_ref().take(machine.gpu_count).collect())
        };
        self.prices = builds.into_iter().map(of_build).collect();
    }

    pub fn is_scarce(&self, machine: &Machine, card: usize) -> bool {
        self.has_seen_enough && self.prices.get(&machine.build).is_some_and(|it| it[card] >= SCARCE)
    }

    pub fn value(&self, machine: &Machine, load: &Load) -> f32 {
        let Some(prices) = self.prices.get(&machine.build) else { return 0.0 };
        let (mut usable, mut priced, mut whole) = (0.0, 0.0, 0);
        for (free, price) in frees(machine, load).zip(prices) {
            usable += self.worth[free];
            priced += self.worth[free] * (1.0 + price);
            whole += usize::from(free == WHOLE);
        }
        let bonus = if whole == machine.gpu_count { self.bonuses[whole] } else { 0.0 };

        // The small addition lets a shape that names no cores or RAM do without any.
        let left = machine.capacity - load.amounts;
        let (cpu, memory) = (left.cpu.0 as f32 + 1e-3, left.memory.0 as f32 + 1e-3);
        let least = |a: f32, b: f32| if a < b { a } else { b };
        let served =
            |cards, per_cpu, per_memory| least(cards, least(per_cpu * cpu, per_memory * memory));
        let mut sums = Lanes::default();
        for it in &self.one_card {
            for (lane, sum) in sums.iter_mut().enumerate() {
                *sum += it.weight[lane] * served(usable, it.per_cpu[lane], it.per_memory[lane]);
            }
        }
        let several = self.several_cards.iter().map(|(count, it)| {
            it.weight * served((whole / count * count * WHOLE) as f32, it.per_cpu, it.per_memory)
        });
        priced + sums.iter().sum::<f32>() + several.sum::<f32>() + bonus
    }
}

fn abreast(shapes: &[Use<f32>]) -> Use<Lanes> {
    let lanes = |field: fn(&Use<f32>) -> f32| {
        std::array::from_fn(|lane| shapes.get(lane).map_or(0.0, field))
    };
    Use {
        weight: lanes(|it| it.weight),
        per_cpu: lanes(|it| it.per_cpu),
        per_memory: lanes(|it| it.per_memory),
    }
}

/// How much of each remainder is likely to be used, if the best fraction that turns up is put on it.
fn worth(fractions: &BTreeMap<usize, f32>, hosts: &[&HostState]) -> Vec<f32> {
    let mut cards_with = vec![0.0_f32; WHOLE + 1];
    hosts
        .iter()
        .flat_map(|host| frees(&host.machine, &host.load))
        .for_each(|free| cards_with[free] += 1.0);
    let (cards, jobs) = (cards_with.iter().sum::<f32>().max(1.0), fractions.values().sum::<f32>());
    let chances: Vec<_> = fractions
        .iter()
        .map(|(&size, count)| (size, 1.0 - (1.0 - count / jobs).powi(DRAWS)))
        .collect();

    let (mut worth, mut gains) = (vec![0.0; WHOLE + 1], Vec::new());
    for free in 1..WHOLE {
        let fitting = chances.iter().take_while(|(size, _)| *size <= free);
        gains.extend(fitting.map(|&(size, chance)| (size as f32 + worth[free - size], chance)));
        gains.sort_unstable_by(|a: &(f32, f32), b| b.0.total_cmp(&a.0));
        let (mut sum, mut none_better) = (0.0, 1.0);
        for (gain, chance) in gains.drain(..) {
            (sum, none_better) = (sum + gain * chance * none_better, none_better * (1.0 - chance));
        }
        worth[free] = sum * (1.0 - CROWDING * cards_with[free] / cards).max(0.0);
    }
    worth[WHOLE] = WHOLE as f32;
    worth
}

/// The fewer idle hosts there are of a size, the more each is worth keeping whole.
fn bonuses(hosts: &[&HostState]) -> Vec<f32> {
    let most = hosts.iter().map(|host| host.machine.gpu_count).max().unwrap_or(0);
    let idle =
        hosts.iter().filter(|host| host.headroom.cards == Share::cards(host.machine.gpu_count));
    let idle: Vec<_> = idle.map(|host| host.machine.gpu_count).collect();
    let as_large = |count| idle.iter().filter(|&&other| other >= count).count().max(1);
    (0..=most).map(|count| IDLE_BONUS * count as f32 / as_large(count) as f32).collect()
}
