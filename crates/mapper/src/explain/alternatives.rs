//! What would start now in a waiting job's stead, found by running the planner on each change to it.

use std::{cmp::Reverse, time::Duration};

use accelbus_placement::{Demand, Part};
use accelbus_protocol::{
    amount::{Amounts, Mebibytes, Millicores},
    job::JobId,
    phrase::span,
    share::Share,
};

use super::HYPOTHETICAL;
use crate::{
    plan::plan,
    view::{View, allocations::UNKNOWN},
};

/// The smallest change of each kind that would let the job start now, as the flags that make it.
pub fn alternatives(mut view: View, job: JobId) -> Vec<String> {
    let Some(demand) = view.jobs.get(&job).map(|job| job.demand.clone()) else { return Vec::new() };
    let limits = shorter(&view, &demand).into_iter().find(|(_, changed)| {
        view.requeue(job, Some(changed.clone()));
        plan(&view).host_of(job).is_some()
    });
    // Only the time limit can be changed in place. For all else, a new job joins the queue's end.
    let (mut id, borrows) = (job, Demand { preemptible: true, ..(*demand).clone() });
    let mut starts = |(flags, changed): (String, Demand)| {
        view.resubmit(std::mem::replace(&mut id, HYPOTHETICAL), HYPOTHETICAL, changed.clone());
        let assignments = plan(&view).proposal.assignments;
        let (own, _) = assignments.iter().find(|(it, _)| it.attempt.job == HYPOTHETICAL)?;
        if !flags.is_empty() {
            return Some(flags);
        }
        let card = view.fleet.accelerator(*own.accelerators.first()?)?;
        Some(gpu_flags(&Demand { models: vec![card.device.product_id.parse().ok()?], ..changed }))
    };
    let changes = [
        fewer_cards(&demand),
        vec![(String::new(), demand.with_any_card())],
        fewer_cores(&demand),
        less_memory(&demand),
        vec![("--preemptible".into(), borrows)],
    ];
    let first =
        |kind: Changes| kind.into_iter().filter(|(_, it)| *it != *demand).find_map(&mut starts);
    limits
        .map(|(flags, _)| flags)
        .into_iter()
        .chain(changes.into_iter().filter_map(first))
        .collect()
}

/// Each with its flags. Where those are empty, they name the model that the job then gets.
type Changes = Vec<(String, Demand)>;

fn gpu_flags(demand: &Demand) -> String {
    let models = demand.models.iter().map(ToString::to_string).collect::<Vec<_>>().join(",");
    let gb =
        |size: Option<Mebibytes>| size.map_or(String::new(), |size| format!("{}GB", size.as_gb()));
    let memory = demand.most_memory.map_or(gb(demand.least_memory), |most| {
        format!("{}..{}", gb(demand.least_memory), gb(Some(most)))
    });
    let (amount, slice) = match demand.part {
        Some(Part::Fraction(share)) => (share.to_string(), String::new()),
        Some(Part::Slice(size)) => (String::new(), format!(" --gpu-slice {}M", size.0)),
        None => (demand.gpu_count.to_string(), String::new()),
    };
    let vendor = demand.vendor.map_or(String::new(), |vendor| vendor.to_string());
    let capability = demand
        .capability
        .map_or(String::new(), |least| format!("sm{}", least.to_string().replace('.', "")));
    let mut tokens = vec![models, vendor, capability, memory, amount];
    tokens.retain(|token| !token.is_empty());
    match tokens.is_empty() {
        true => slice.trim().into(),
        false => format!("--gpu {}{slice}", tokens.join(":")),
    }
}

/// Half of `amount`, half of that, and so on, a few times.
fn halves(amount: u64, least: u64) -> impl Iterator<Item = u64> {
    (1..=5).map(move |times| amount >> times).take_while(move |&half| half >= least)
}

fn fewer_cards(demand: &Demand) -> Changes {
    let with = |gpu_count, part| Demand { gpu_count, part, ..demand.clone() };
    let changed: Vec<_> = match (demand.part, demand.gpu_count) {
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
    };
    changed.into_iter().map(|changed| (gpu_flags(&changed), changed)).collect()
}

fn fewer_cores(demand: &Demand) -> Changes {
    let with = |cores| {
        let amounts = Amounts { cpu: Millicores(cores * 1000), ..demand.amounts };
        (format!("--cpus {cores}"), Demand { amounts, ..demand.clone() })
    };
    halves(demand.amounts.cpu.0 / 1000, 1).map(with).collect()
}

fn less_memory(demand: &Demand) -> Changes {
    let with = |gb| {
        let amounts = Amounts { memory: Mebibytes(gb * 1024), ..demand.amounts };
        (format!("--memory {gb}G"), Demand { amounts, ..demand.clone() })
    };
    halves(demand.amounts.memory.0 / 1024, 1).map(with).collect()
}

/// Time limits that end before a reservation or a booking begins, the longest first.
fn shorter(view: &View, demand: &Demand) -> Changes {
    let cards = view.layout.hosts.iter().flat_map(|host| &host.machine.cards);
    let booked = cards.flat_map(|card| view.fleet.terms(card.uuid)).map(|term| term.starts_at);
    let starts = plan(view).starts().into_iter().chain(booked).filter(|&start| start != UNKNOWN);
    let spans = starts.filter_map(|start| Duration::try_from(start.duration_since(view.now)).ok());
    // A tenth is left for the time that it takes to read this and to type it.
    let seconds = spans.map(|span| span.saturating_sub(demand.grace).as_secs() * 9 / 10);
    let rounded = |seconds: u64| {
        let unit = [3600, 60, 1].into_iter().find(|unit| seconds >= 10 * unit).unwrap_or(1);
        Duration::from_secs(seconds / unit * unit)
    };
    let mut limits: Vec<_> = seconds.filter(|&seconds| seconds > 0).map(rounded).collect();
    limits.retain(|&limit| demand.time_limit.is_none_or(|own| limit < own));
    limits.sort_by_key(|&limit| Reverse(limit));
    limits.dedup();
    let with = |limit| {
        (
            format!("--time-limit {}", span(limit)),
            Demand { time_limit: Some(limit), ..demand.clone() },
        )
    };
    limits.into_iter().take(16).map(with).collect()
}
