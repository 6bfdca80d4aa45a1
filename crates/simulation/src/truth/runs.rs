//! What must hold whenever a command starts, or its keeper stops it.

use std::{collections::BTreeSet, rc::Rc};

use accelbus_protocol::api::agent::StopCause;

use super::{
    ensure,
    nodes::{Started, check_all_or_none},
};
use crate::{
    host::{End, Run},
    users::RATIONED,
    world::World,
};

/// Of three shares that fill a card, in floating point.
const ROUNDING: f64 = 1e-9;

impl Run {
    /// Of each of its cards, by its owner's request.
    fn share(&self) -> f64 {
        self.workload.request.resources.gpu_fraction.unwrap_or(1.0)
    }

    pub(super) fn is_alive(&self) -> bool {
        self.ended.get().is_none()
    }

    pub(super) fn has_failed(&self) -> bool {
        self.stopped.get().is_none() && matches!(self.ended.get(), Some(End::Exit(1) | End::Signal))
    }

    pub(super) fn has_succeeded(&self) -> bool {
        self.stopped.get().is_none() && self.ended.get() == Some(End::Exit(0))
    }
}

pub fn on_start(world: &World, run: &Rc<Run>) {
    world.findings.borrow_mut().counts.starts += 1;
    check_all_or_none(world, run);
    check_cards(world, run);
    check_repeat(world, run);
    check_rules(world, run);
    world.truth.runs.borrow_mut().entry(run.id.job).or_default().push(run.clone());
}

fn check_cards(world: &World, run: &Run) {
    let (host, wanted) =
        (run.host(), run.workload.request.resources.gpu_count.unwrap_or(1) as usize);
    let own = host.cards.iter().filter(|card| run.cards.contains(card)).count();
    ensure!(world, NoOverCommit, own == wanted, "{run} has {own} cards, and asked for {wanted}");
    // No agent knows of it. Its cards are freed by a person's word, or by a lease that nobody enforces.
    let is_beyond_reach = |other: &Run| {
        other.is_disowned.get() && (other.is_orphan.get() || world.truth.is_cancelled(other.id.job))
    };
    for card in &run.cards {
        let runs = host.runs.borrow();
        let holders = runs.iter().filter(|it| it.cards.contains(card) && !is_beyond_reach(it));
        let load: f64 = holders.clone().map(|holder| holder.share()).sum();
        let names = || holders.map(|holder| holder.to_string()).collect::<Vec<_>>().join(" and ");
        ensure!(world, NoOverCommit, load <= 1.0 + ROUNDING, "{} use {load} of one card", names());
    }
}

fn check_repeat(world: &World, run: &Run) {
    let (earlier, request) = (world.truth.runs_of(run.id.job), &run.workload.request);
    let outcome = world.truth.completions.borrow().get(&run.id.job).copied();
    // The order for an attempt that was given up may still be on its way.
    let is_given_up = world.truth.lost.borrow().contains(&run.id);
    ensure!(world, NoProcessLeft, outcome.is_none() || is_given_up, "{run} starts after its end");
    for other in &earlier {
        ensure!(
            world,
            NoExtraRun,
            (other.id, other.rank) != (run.id, run.rank),
            "attempt {run} starts a second time"
        );
        // A dead keeper enforces no lease.
        let is_apart = other.id == run.id || !other.is_alive() || other.is_orphan.get();
        ensure!(world, NoExtraRun, is_apart, "{run} starts while {other} runs");
    }
    let is_excused = |other: &Started| {
        let was_lost =
            world.truth.lost.borrow().contains(&other.id) || other.was_stopped(StopCause::Lease);
        let was_taken_away = |it: &Rc<Run>| {
            it.host().name.is_reserved_for_rentals() && it.host().shaken_at.get() >= Some(it.began)
        };
        // A preemption can also come between the starts of two nodes.
        let gave_way = other.was_stopped(StopCause::Ordered)
            || other.runs.iter().any(was_taken_away)
            || other.runs.len() < run.workload.node_count();
        (request.rerun_when_lost && was_lost)
            || (request.preemptible && gave_way)
            || world.truth.requeued.borrow().contains(&other.id)
    };
    let attempts: BTreeSet<_> =
        earlier.iter().map(|other| other.id).filter(|id| *id != run.id).collect();
    let times = attempts.len() + 1;
    let attempts = attempts.into_iter().map(|id| Started::of(world, id, &run.workload));
    let repeated: Vec<_> = attempts.filter(|other| !is_excused(other)).collect();
    // Of several nodes, one may fail while another reaches the time limit. Such an attempt can count as either.
    let has_timed_out = |other: &&Started| other.was_stopped(StopCause::TimeLimit);
    let is_asked_for = repeated.len() <= (request.retries + request.r#continue) as usize
        && repeated.iter().filter(|other| !has_timed_out(other)).count()
            <= request.retries as usize
        && repeated.iter().filter(|other| !other.has_failed()).count()
            <= request.r#continue as usize
        && repeated.iter().all(|other| other.has_failed() || has_timed_out(&other));
    ensure!(
        world,
        NoExtraRun,
        is_asked_for,
        "{run} is start {times}, which its owner did not ask for"
    );
}

fn check_rules(world: &World, run: &Run) {
    let truth = &world.truth;
    let is_held = run.workload.request.held && !run.workload.is_released.get();
    ensure!(world, RulesKept, !is_held, "{run} starts while its owner holds it");
    for (other, must_succeed) in &run.workload.after {
        for id in other.ids() {
            let has_succeeded = truth.runs_of(id).iter().any(|run| run.has_succeeded());
            let is_met =
                truth.completions.borrow().contains_key(&id) && (has_succeeded || !must_succeed);
            ensure!(world, RulesKept, is_met, "{run} starts though job {id} does not let it");
        }
    }
    let hosts = world.hosts.borrow();
    let all = hosts.iter().flat_map(|host| host.runs.borrow().clone());
    let counted: Vec<_> = all.filter(|other| !truth.lost.borrow().contains(&other.id)).collect();
    if let Some(cap) =
        run.workload.request.array.as_ref().and_then(|indices| indices.most_at_once())
    {
        let count = counted
            .iter()
            .filter(|other| Rc::ptr_eq(&other.workload, &run.workload))
            .map(|it| it.id)
            .collect::<BTreeSet<_>>()
            .len();
        ensure!(
            world,
            RulesKept,
            count <= cap as usize,
            "with {run}, {count} of its array run at once"
        );
    }
    let is_rationed = |other: &&Rc<Run>| {
        other.workload.caller.project.as_str() == RATIONED && !other.workload.request.preemptible
    };
    let held: f64 =
        counted.iter().filter(is_rationed).map(|it| it.share() * it.cards.len() as f64).sum();
    let is_within = truth.quota.get().is_none_or(|quota| held <= f64::from(quota) + ROUNDING);
    ensure!(world, RulesKept, is_within, "with {run}, {RATIONED} uses {held} cards");
}

pub fn on_stop(world: &World, run: &Run, cause: StopCause) {
    let truth = &world.truth;
    let attempt = Started::of(world, run.id, &run.workload);
    let is_wanted = match cause {
        StopCause::Ordered => {
            truth.is_cancelled(run.id.job)
                || truth.lost.borrow().contains(&run.id)
                || truth.requeued.borrow().contains(&run.id)
                || run.workload.request.preemptible
                || attempt.has_failed()
                || attempt.has_succeeded()
                || attempt.was_stopped(StopCause::TimeLimit)
        }
        StopCause::Lease => run.workload.request.rerun_when_lost && !world.weather.is_fair(),
        StopCause::TimeLimit | StopCause::Warning => true,
    };
    ensure!(world, JobsUndisturbed, is_wanted, "{run} is stopped without need: {cause:?}");
}
