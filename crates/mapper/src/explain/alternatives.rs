//! Suggests changes that would let a waiting job start now, by running the planner on each.

use std::{cmp::Reverse, mem, time::Duration};

use accelbus_placement::{Demand, Part};
use accelbus_protocol::{
    amount::{Amounts, Mebibytes, Millicores},
    hardware::Device,
    job::JobId,
    phrase::span,
    share::Share,
};

use super::HYPOTHETICAL;
use crate::{
    plan::plan,
    view::{View, allocations::UNKNOWN},
};

/// The part of a request that an alternative changes.
#[derive(Clone, Copy)]
enum Change {
    TimeLimit,
    MixedGpus,
    FewerNodes,
    FewerCards,
    AnyModel,
    FewerCores,
    LessMemory,
    Preemptible,
}

impl Change {
    /// The demands to try in place of `demand`, the smallest change first.
    fn candidates(self, view: &View, demand: &Demand) -> Vec<Demand> {
        let with = |amounts| Demand { amounts, ..demand.clone() };
        let Amounts { cpu, memory, .. } = demand.amounts;
        match self {
            Self::TimeLimit => shorter(view, demand),
            Self::MixedGpus if demand.spans_hosts() && demand.gpu_count > 0 => {
                vec![Demand { mixed_gpus: true, ..demand.clone() }]
            }
            Self::MixedGpus => Vec::new(),
            Self::FewerNodes => fewer_nodes(demand),
            Self::FewerCards => fewer_cards(demand),
            Self::AnyModel => vec![demand.with_any_card()],
            Self::FewerCores => halves(cpu.0 / 1000, 1)
                .map(|cores| with(Amounts { cpu: Millicores(cores * 1000), ..demand.amounts }))
                .collect(),
            Self::LessMemory => halves(memory.0 / 1024, 1)
                .map(|gb| with(Amounts { memory: Mebibytes(gb * 1024), ..demand.amounts }))
                .collect(),
            Self::Preemptible => vec![Demand { preemptible: true, ..demand.clone() }],
        }
    }

    /// The flags that ask for `changed`. `card` is the first accelerator that the job would then get.
    fn flags(self, changed: Demand, card: Option<&Device>) -> Option<String> {
        Some(match self {
            Self::TimeLimit => format!("--time-limit {}", span(changed.time_limit?)),
            Self::MixedGpus => "--mixed-gpus".into(),
            Self::FewerNodes => format!("--nodes {}", changed.nodes),
            Self::FewerCards => changed.gpu_flags(),
            Self::AnyModel => {
                Demand { models: vec![card?.product_id.parse().ok()?], ..changed }.gpu_flags()
            }
            Self::FewerCores => format!("--cpus {}", changed.amounts.cpu.0 / 1000),
            Self::LessMemory => format!("--memory {}G", changed.amounts.memory.0 / 1024),
            Self::Preemptible => "--preemptible".into(),
        })
    }
}

/// The smallest change of each kind that would let the job start now, as the flags that make it.
pub fn alternatives(mut view: View, mut job: JobId) -> Vec<String> {
    use Change::*;
    let Some(demand) = view.jobs.get(&job).map(|job| job.demand.clone()) else { return Vec::new() };
    let first_that_starts = |change: Change| {
        let candidates = change.candidates(&view, &demand).into_iter();
        candidates.filter(|changed| *changed != *demand).find_map(|changed| {
            // Only the time limit can be changed in place. For all else, a new job joins the queue's end.
            match change {
                TimeLimit => view.requeue(job, Some(changed.clone())),
                _ => view.resubmit(
                    mem::replace(&mut job, HYPOTHETICAL),
                    HYPOTHETICAL,
                    changed.clone(),
                ),
            }
            let assignments = plan(&view).proposal.assignments;
            let (own, _) = assignments.iter().find(|(it, _)| it.attempt.job == job)?;
            let card =
                own.places[0].accelerators.first().and_then(|&card| view.fleet.accelerator(card));
            change.flags(changed, card.map(|card| &card.device))
        })
    };
    let changes = [
        TimeLimit,
        MixedGpus,
        FewerNodes,
        FewerCards,
        AnyModel,
        FewerCores,
        LessMemory,
        Preemptible,
    ];
    changes.into_iter().filter_map(first_that_starts).collect()
}

/// Half of `amount`, half of that, and so on, a few times.
fn halves(amount: u64, least: u64) -> impl Iterator<Item = u64> {
    (1..=5).map(move |times| amount >> times).take_while(move |&half| half >= least)
}

fn fewer_nodes(demand: &Demand) -> Vec<Demand> {
    let counts = (1..demand.nodes).rev().filter(|count| *count < 8 || count.is_power_of_two());
    counts.map(|nodes| Demand { nodes, ..demand.clone() }).collect()
}

fn fewer_cards(demand: &Demand) -> Vec<Demand> {
    let with = |gpu_count, part| Demand { gpu_count, part, ..demand.clone() };
    match (demand.part, demand.gpu_count) {
        (Some(Part::Slice(size)), _) => {
            halves(size.0, 1024).map(|mib| with(1, Some(Part::Slice(Mebibytes(mib))))).collect()
        }
        (_, 1) => {
            let shares = [0.75, 0.5, 0.25, 0.1].map(Share::from).into_iter();
            shares
                .filter(|&share| share < demand.least_cards())
                .map(|share| with(1, Some(Part::Fraction(share))))
                .collect()
        }
        (_, count) => (1..count)
            .rev()
            .filter(|count| *count < 8 || count % 8 == 0)
            .take(16)
            .map(|count| with(count, None))
            .collect(),
    }
}

/// Time limits that end before a reservation, a booking or maintenance begins, the longest first.
fn shorter(view: &View, demand: &Demand) -> Vec<Demand> {
    let cards = view.layout.hosts.iter().flat_map(|host| &host.machine.cards);
    let booked = cards.flat_map(|card| view.fleet.terms(card.uuid)).map(|term| term.starts_at);
    let windows = view.fleet.hosts().flat_map(|host| &host.maintenance).map(|it| it.starts_at);
    let starts = plan(view)
        .starts()
        .into_iter()
        .chain(booked)
        .chain(windows)
        .filter(|&start| start != UNKNOWN);
    let spans = starts.filter_map(|start| Duration::try_from(start.duration_since(view.now)).ok());
    // A tenth of the time is left for the user to read the advice and to act on it.
    let seconds = spans.map(|span| span.saturating_sub(demand.grace).as_secs() * 9 / 10);
    let rounded = |seconds: u64| {
        let unit = [3600, 60, 1].into_iter().find(|unit| seconds >= 10 * unit).unwrap_or(1);
        Duration::from_secs(seconds / unit * unit)
    };
    let mut limits: Vec<_> = seconds.filter(|&seconds| seconds > 0).map(rounded).collect();
    limits.retain(|&limit| demand.time_limit.is_none_or(|own| limit < own));
    limits.sort_by_key(|&limit| Reverse(limit));
    limits.dedup();
    let with = |limit| Demand { time_limit: Some(limit), ..demand.clone() };
    limits.into_iter().take(16).map(with).collect()
}
