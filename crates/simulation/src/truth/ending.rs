//! Once the faults stop, all work must end and leave nothing behind.

use std::{collections::BTreeSet, rc::Rc, time::Duration};

use accelbus_protocol::{Caller, job::JobId};
use accelbus_service::Runtime;

use super::{ensure, money::check_bill};
use crate::{
    Promise, users,
    world::{Process, World, seconds},
};

/// Far longer than all of a run's jobs take, one after another, behind the longest lease.
const END_TIMEOUT: Duration = seconds(7000);

pub fn await_the_end(world: &Rc<World>) {
    let admin = Process::sturdy(world, world.nodes.borrow().last().expect("the users have a node"));
    admin.clone().spawn(async move {
        let world = &admin.world;
        admin.sleep(world.weather.calm_from).await;
        while let Some((promise, story)) = unfinished(world) {
            if world.now() > world.weather.calm_from + END_TIMEOUT {
                return world.fail(promise, story);
            }
            free_cards(&admin).await;
            admin.sleep(seconds(3)).await;
        }
        check_jobs(world);
        check_bill(world);
        world.is_over.set(true);
    });
}

/// What an agent does not know of, only a person can say to be gone. That is done with a cancel.
async fn free_cards(admin: &Process) {
    let truth = &admin.world.truth;
    let is_gone = |id: &JobId| {
        truth.completions.borrow().contains_key(id)
            && truth.runs_of(*id).iter().all(|run| !run.is_alive())
    };
    let spared: BTreeSet<_> = {
        let tables = admin.world.services.tables.borrow();
        tables
            .hosts
            .values()
            .flat_map(|host| &host.spared)
            .map(|id| id.job)
            .filter(is_gone)
            .collect()
    };
    for id in spared {
        users::cancel(admin, Caller::admin(), vec![id]).await;
    }
}

/// The first thing that has yet to end, with the promise that it would break by staying.
fn unfinished(world: &World) -> Option<(Promise, String)> {
    let (services, work) = (&world.services, |story| Some((Promise::WorkEnds, story)));
    let (tables, hosts) = (services.tables.borrow(), world.hosts.borrow());
    if let Some(id) = tables.unfinished().next() {
        return work(format!("job {id} is not complete"));
    }
    if world.truth.busy_users.get() > 0 {
        return work("a user has had no answer".into());
    }
    if let Some(run) = hosts.iter().find_map(|host| host.runs.borrow().first().cloned()) {
        return work(format!("{run} still runs"));
    }
    if let Some(host) = tables.hosts.values().find(|host| !host.availability.withheld.is_empty()) {
        return work(format!("cards of {} stay out of use", host.name()));
    }
    for host in
        hosts.iter().filter(|host| !host.is_revoked.get() && !host.name.is_reserved_for_rentals())
    {
        if host.agent.get().is_none_or(|agent| agent.has_attempts.get()) {
            return work(format!("{} has no agent, or one that holds an attempt", host.name));
        }
    }
    if services.mapper.get().is_none_or(|mapper| !mapper.view().jobs.is_empty()) {
        return Some((Promise::OneCompletion, "the mapper has not heard of a completion".into()));
    }
    let forgotten = |story| Some((Promise::NoMachineForgotten, story));
    if let Some(machine) = world.cloud.machines.borrow().iter().find(|it| it.died.is_none()) {
        return forgotten(format!("{} is still billed", machine.host.name));
    }
    if let Some(record) = services.ledger.borrow().open().next() {
        return forgotten(format!("the rental {} is still open", record.rental.name));
    }
    (world.cloud.backlog.get() > 0).then(|| (Promise::WorkEnds, "a machine is on its way".into()))
}

fn check_jobs(world: &World) {
    let (workloads, completions) =
        (world.truth.workloads.borrow(), world.truth.completions.borrow());
    let tables = world.services.tables.borrow();
    for workload in &*workloads {
        for id in workload.ids() {
            let is_its = tables.job(id).is_some_and(|job| job.command == workload.request.command);
            ensure!(world, JobsSurvive, is_its, "job {id} is not the one that was acknowledged");
            ensure!(
                world,
                OneCompletion,
                completions.contains_key(&id),
                "job {id} has no completion"
            );
        }
    }
    let (asked, made) =
        (workloads.iter().map(|it| it.count() as usize).sum::<usize>(), completions.len());
    ensure!(world, NoExtraRun, asked == made, "{asked} jobs were asked for, and {made} made");
    ensure!(world, WorkEnds, tables.texts.is_empty(), "an environment outlives its jobs");
}
