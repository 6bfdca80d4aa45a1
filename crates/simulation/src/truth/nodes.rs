//! What must hold for an attempt on several hosts, and what really became of an attempt on any number.

use std::{collections::BTreeSet, rc::Rc};

use accelbus_protocol::{api::agent::StopCause, job::AttemptId};

use super::ensure;
use crate::{
    host::{Host, Run},
    users::Workload,
    world::{World, ms},
};

pub fn on_connected(world: &World, id: AttemptId, rank: u32, host: &Rc<Host>) {
    world.truth.first_connected.borrow_mut().entry(id).or_insert(world.now());
    let before =
        world.truth.connected.borrow_mut().entry(id).or_default().insert(rank, host.clone());
    ensure!(
        world,
        NoExtraRun,
        before.is_none(),
        "node {rank} of {}.{} is prepared twice",
        id.job,
        id.attempt
    );
}

/// No node starts before each of the job's nodes is ready on a host of its own, or after the start was called off.
pub fn check_all_or_none(world: &World, run: &Run) {
    let wanted = run.workload.node_count();
    if wanted == 1 {
        return;
    }
    world.findings.borrow_mut().counts.node_starts += 1;
    let ready =
        hosts_of(world, run.id).iter().map(|host| host.name.clone()).collect::<BTreeSet<_>>().len();
    ensure!(world, AllOrNone, ready == wanted, "{run} starts with {ready} of {wanted} hosts ready");
    let is_current = world
        .services
        .tables
        .borrow()
        .job(run.id.job)
        .is_some_and(|job| job.attempt_id() == run.id);
    let is_lost = world.truth.lost.borrow().contains(&run.id);
    ensure!(
        world,
        AllOrNone,
        is_current || is_lost,
        "{run} starts after its attempt was called off"
    );
}

/// The hosts on which the nodes of an attempt on several hosts have become ready.
pub fn hosts_of(world: &World, id: AttemptId) -> Vec<Rc<Host>> {
    world
        .truth
        .connected
        .borrow()
        .get(&id)
        .into_iter()
        .flat_map(|nodes| nodes.values().cloned())
        .collect()
}

/// The commands that one attempt has started.
pub struct Started<'a> {
    pub id: AttemptId,
    pub runs: Vec<Rc<Run>>,
    workload: &'a Workload,
    world: &'a World,
}

impl<'a> Started<'a> {
    pub fn of(world: &'a World, id: AttemptId, workload: &'a Workload) -> Self {
        Self { id, runs: world.truth.runs_in(id), workload, world }
    }

    pub fn was_stopped(&self, cause: StopCause) -> bool {
        self.runs.iter().any(|run| run.stopped.get() == Some(cause))
    }

    pub fn has_succeeded(&self) -> bool {
        let needed = if self.workload.request.head_only { 1 } else { self.workload.node_count() };
        self.runs.iter().filter(|run| run.has_succeeded() && (run.rank as usize) < needed).count()
            == needed
    }

    /// Whether a command of it has failed, or it has stalled, or one of its several nodes was taken from it.
    pub fn has_failed(&self) -> bool {
        self.runs.iter().any(|run| run.has_failed()) || self.has_stalled() || self.has_lost_a_node()
    }

    /// Each node that was still at work has been silent for the job's stall timeout.
    pub fn has_stalled(&self) -> bool {
        let Some(timeout) = self.workload.request.stall_timeout_ms.map(ms) else { return false };
        // The hosts' clocks run at slightly different rates.
        let was_silent =
            |run: &Run| run.is_silent && self.world.now() - run.began >= timeout.mul_f64(0.99);
        self.runs.len() == self.workload.node_count()
            && self.runs.iter().all(|run| was_silent(run) || run.has_succeeded())
    }

    /// Whether the tracker has had cause to give up one of its several nodes.
    pub fn has_lost_a_node(&self) -> bool {
        let since = self.world.truth.first_connected.borrow().get(&self.id).copied();
        let is_shaken = |host: &Rc<Host>| host.shaken_at.get() >= since;
        self.workload.node_count() > 1
            && (self.world.truth.lost.borrow().contains(&self.id)
                || self.was_stopped(StopCause::Lease)
                || hosts_of(self.world, self.id).iter().any(is_shaken))
    }
}
