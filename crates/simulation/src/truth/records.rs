//! What must hold whenever the tracker acknowledges a job, gives an attempt up, or completes a job.

use std::rc::Rc;

use accelbus_process_tracker::deciding::Changes;
use accelbus_protocol::{
    HostName,
    api::agent::{Ending, StopCause},
    job::{AttemptId, EndCause, Job, JobId, Outcome},
};

use super::{
    ensure,
    nodes::{Started, hosts_of},
};
use crate::{
    host::Host,
    users::Workload,
    world::{World, ms, seconds},
};

pub fn on_acknowledged(world: &World, workload: &Workload, id: JobId) {
    workload.id.set(Some(id));
    for id in workload.ids() {
        let is_stored = world.services.tables.borrow().has(id);
        ensure!(world, JobsSurvive, is_stored, "job {id} is acknowledged, and not on disk");
    }
}

/// Before the changes are written.
pub fn on_commit(world: &World, changes: &Changes) {
    let tables = world.services.tables.borrow();
    for record in changes.jobs.values() {
        let job = &record.view();
        let (id, before) = (job.id, tables.job(job.id));
        let was_open = before.as_ref().is_none_or(|before| before.outcome.is_none());
        ensure!(world, OneCompletion, was_open, "job {id} changes after its completion");
        let first_new = before.map_or(1, |before| before.attempt);
        for earlier in job.earlier_attempts.iter().filter(|it| it.attempt >= first_new) {
            match earlier.end_cause {
                EndCause::Lost => check_loss(world, job, earlier.attempt, &earlier.host),
                EndCause::Preempted => world.findings.borrow_mut().counts.preemptions += 1,
                _ => {}
            }
        }
        let mut ends = record.placements().filter_map(|placement| placement.end());
        let has_lost_a_node = ends.any(|end| matches!(end.ending, Ending::Lost { .. }));
        if let Some(host) =
            job.host.as_ref().filter(|_| has_lost_a_node || job.outcome == Some(Outcome::Lost))
        {
            check_loss(world, job, job.attempt, host);
        }
    }
    for event in changes.events.iter().filter(|it| (it.kind, it.what) == ("job", "completed")) {
        let id = event.id.parse::<u64>().ok().and_then(|id| id.try_into().ok());
        check_completion(world, &changes.jobs[&id.expect("it is a job's id")].view());
    }
}

/// An attempt is given up only if one of its hosts was hit, or really was silent for as long as the job allows.
fn check_loss(world: &World, job: &Job, attempt: u32, lead: &HostName) {
    // A commit may stall after it is decided, and a tracker's first tick counts in full.
    let (id, slack) = (AttemptId { job: job.id, attempt }, seconds(1));
    let is_new = world.truth.lost.borrow_mut().insert(id);
    // The loss of one of several nodes was checked when it was committed.
    if job.node_count() > 1 && !is_new {
        return;
    }
    let allowed =
        world.truth.workload_of(&job.command).request.lost_after_ms.map_or(seconds(3600), ms);
    let runs = world.truth.runs_in(id);
    let since = world
        .truth
        .first_connected
        .borrow()
        .get(&id)
        .copied()
        .or(runs.first().map(|run| run.began));
    let has_cause = |host: &Rc<Host>| {
        let was_silent = world.now() - host.heard_at.get() + slack >= allowed.max(seconds(30));
        host.shaken_at.get() >= Some(since.unwrap_or_default())
            || was_silent
            || host.is_removed.get()
    };
    let is_hit =
        runs.iter().any(|it| it.stopped.get() == Some(StopCause::Lease) || it.is_disowned.get());
    let mut hosts = hosts_of(world, id);
    hosts.extend(Host::named(world, lead));
    let job = job.id;
    ensure!(
        world,
        JobsUndisturbed,
        is_hit || hosts.iter().any(has_cause),
        "{job}.{attempt} is lost, though its hosts are well"
    );
}

fn check_completion(world: &World, job: &Job) {
    let (truth, id, runs) = (&world.truth, job.id, world.truth.runs_of(job.id));
    let outcome = job.outcome.expect("a completion has an outcome");
    let is_first = truth.completions.borrow_mut().insert(id, outcome).is_none();
    ensure!(world, OneCompletion, is_first, "job {id} is completed twice");
    *world.findings.borrow_mut().counts.jobs.entry(outcome).or_default() += 1;
    let has_message = job.message.as_ref().is_some_and(|message| !message.is_empty());
    ensure!(world, CausesNamed, has_message, "job {id} is {outcome}, without a word");

    // A dead keeper enforces no lease, so its attempt may outlive the rerun.
    let left = runs
        .iter()
        .find(|it| it.is_alive() && !(it.is_orphan.get() && it.id.attempt < job.attempt));
    if let Some(run) = left {
        ensure!(
            world,
            NoProcessLeft,
            outcome == Outcome::Lost,
            "job {id} is {outcome} while {run} runs"
        );
    }
    let workload = truth.workload_of(&job.command);
    let last = Started::of(world, job.attempt_id(), &workload);
    let has_not_succeeded =
        |id| truth.completions.borrow().get(&id).is_some_and(|it| *it != Outcome::Succeeded);
    let is_true = match outcome {
        Outcome::Succeeded => last.has_succeeded(),
        Outcome::Failed => match job.end_cause {
            Some(EndCause::HostFault) => last.runs.len() < workload.node_count(),
            Some(EndCause::Network) => last.runs.is_empty() && !world.weather.is_fair(),
            Some(EndCause::Stalled) => last.has_stalled(),
            _ => last
                .runs
                .iter()
                .any(|run| run.has_failed() && run.rank == job.failed_node.unwrap_or(0)),
        },
        Outcome::TimedOut => last.was_stopped(StopCause::TimeLimit),
        Outcome::Cancelled => truth.is_cancelled(id),
        Outcome::Lost => !world.weather.is_fair(),
        Outcome::Skipped => {
            let mut needed = workload.after.iter().filter(|(_, must_succeed)| *must_succeed);
            runs.is_empty() && needed.any(|(other, _)| other.ids().any(has_not_succeeded))
        }
        Outcome::Unschedulable => {
            workload.request.queue_timeout_ms.is_some() && last.runs.is_empty()
        }
        Outcome::Unknown => false,
    };
    ensure!(world, OneCompletion, is_true, "job {id} is called {outcome}, which it is not");
}
