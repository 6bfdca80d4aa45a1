//! The fleet and the queue, as gauges. No I/O.

use accelbus_protocol::{api::mapper::Cause, share::Share};
use accelbus_service::metrics::Gauges;
use foldhash::HashSet;

use super::{loads::Loads, queue::held_back};
use crate::{plan::plan, view::View};

/// Finding why one kind of job waits takes a look at every host.
const MOST_KINDS: usize = 500;
const CARDS_HELP: &str = "GPUs, by what they are doing or why they are out of use";

/// Reports the queue, the hardware and the allocations. `view` must be settled.
pub fn measure(view: &View, loads: &Loads, gauges: &mut Gauges) {
    queue(view, gauges);
    hardware(view, gauges);
    for host in view.fleet.hosts().map(|host| &host.name) {
        for (card, load) in loads.of(host, &view.fleet) {
            let labels =
                [("host", host as _), ("card", &card.device.index.unwrap_or_default() as _)];
            if let Some(busy) = load.busy_percent {
                gauges
                    .gauge("card_busy_ratio", "How much of the time a card computes")
                    .add(&labels, f64::from(busy) / 100.0);
            }
            if let Some(used) = load.used_memory_mib {
                gauges
                    .gauge("card_used_memory_bytes", "A card's memory that is in use")
                    .add(&labels, used.0 as f64 * 1_048_576.0);
            }
        }
    }
    let mut attempts = HashSet::default();
    for allocation in view.allocations.all() {
        gauges
            .gauge("held_cards", "Cards that a project's jobs hold")
            .add(&[("project", &allocation.project)], allocation.cards.into());
        if attempts.insert(allocation.attempt) {
            gauges
                .gauge("placed_jobs", "Jobs that have a host")
                .add(&[("project", &allocation.project)], 1.0);
        }
    }
}

/// Whatever fits is proposed before anything else can look at the view. So a job that still fits here is
/// one that the planner has passed over, or that the tracker has not taken.
fn queue(view: &View, gauges: &mut Gauges) {
    let (plan, mut fitting) = (plan(view), 0);
    let mut queued = gauges.gauge("queued_jobs", "Jobs in the queue, by the cause of their wait");
    let mut count = |project, cause: Cause, jobs: usize| {
        fitting += if cause == Cause::Fits { jobs } else { 0 };
        let cause = serde_json::json!(cause);
        queued.add(
            &[("project", project), ("cause", &cause.as_str().unwrap_or_default())],
            jobs as f64,
        );
    };
    let placed: HashSet<_> =
        plan.proposal.assignments.iter().map(|(it, _)| it.attempt.job).collect();
    placed.iter().for_each(|id| count(&view.jobs[id].project, Cause::Fits, 1));
    for (number, queue) in view.queues.values().enumerate() {
        let mut left = queue.ranks.iter().map(|(_, id)| *id).filter(|id| !placed.contains(id));
        if let Some(first) = left.next() {
            let cause = if number < MOST_KINDS {
                plan.reason(queue, first).cause()
            } else {
                Cause::Unknown
            };
            count(&queue.project, cause, 1 + left.count());
        }
    }
    // A tracker that hangs has neither taken these nor refused them.
    view.jobs
        .values()
        .filter(|job| job.is_assumed)
        .for_each(|job| count(&job.project, Cause::Fits, 1));
    for job in view.jobs.values().filter(|job| !job.is_placed() && job.waits_for.is_some()) {
        count(&job.project, held_back(job.waits_for).0, 1);
    }
    gauges
        .gauge("fitting_jobs", "Queued jobs that fit on what is free, with nothing in their way")
        .add(&[], fitting as f64);
}

fn hardware(view: &View, gauges: &mut Gauges) {
    for host_state in &view.layout.hosts {
        let host = &host_state.machine.host;
        let state = match view.availability.get(&host.name).filter(|state| state.online) {
            _ if !host.is_open() => "cordoned",
            _ if !host.joined => "not_joined",
            None => "offline",
            Some(state) if state.needs_upgrade => "needs_upgrade",
            Some(state) if state.sick.is_some() => "sick",
            Some(_) => "ready",
        };
        gauges.gauge("hosts", "Hosts, by whether they take work").add(&[("state", &state)], 1.0);
        for (number, card) in host_state.machine.gpus().iter().enumerate() {
            let state = match host_state.load.shares[number] {
                _ if host_state.outside.cards.iter().any(|(outside, _)| *outside == number) => {
                    "outside_use"
                }
                Share::NONE if host_state.takes_work => "free",
                Share::NONE => "unavailable",
                _ => "held",
            };
            let labels = [("model", &card.device.product_id as _), ("state", &state as _)];
            gauges.gauge("cards", CARDS_HELP).add(&labels, 1.0);
        }
    }
    for card in view.fleet.out_of_use() {
        let state = card.outage().unwrap_or_default();
        let labels = [("model", &card.device.product_id as _), ("state", &state as _)];
        gauges.gauge("cards", CARDS_HELP).add(&labels, 1.0);
    }
}
