//! The planner: a pure function from the view to assignments, and to a reason for all that waits.
//!
//! Jobs are tried in the order of their rank. One that does not fit is passed over, so it holds up
//! nobody behind it.

mod room;

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, HashMap},
};

use accelbus_protocol::{api::tracker::Assignment, fit::Demand, job::AttemptId};
pub use room::{Reason, Room};

use crate::view::View;

/// Keeps a proposal within one message. Its events bring on the next pass.
const MOST_CARDS_AND_JOBS: usize = 4000;

pub const MOST_HEIRS: usize = 64;

pub struct Plan<'a> {
    pub assignments: Vec<Assignment>,
    /// Why the jobs with each of these demands stay queued.
    pub waiting: HashMap<&'a Demand, Reason>,
    /// What is left once the assignments are made.
    pub room: Room<'a>,
}

pub fn plan(view: &View) -> Plan<'_> {
    let mut plan = Plan { assignments: Vec::new(), waiting: HashMap::new(), room: Room::new(view) };
    let mut queues: Vec<_> =
        view.queues.iter().map(|(demand, ranks)| (&**demand, ranks.iter())).collect();
    let fronts = queues
        .iter_mut()
        .enumerate()
        .filter_map(|(queue, (_, ranks))| Some(Reverse((*ranks.next()?, queue))));
    let mut fronts: BinaryHeap<_> = fronts.collect();

    let mut size = 0;
    while let Some(Reverse(((_, job), queue))) = fronts.pop()
        && size < MOST_CARDS_AND_JOBS
    {
        let (demand, ranks) = &mut queues[queue];
        match plan.room.find(demand) {
            Ok(place) => {
                plan.room.take(&place, demand);
                size += 1 + place.accelerators.len();
                let (attempt, host) = (view.jobs[&job].id, place.host.clone());
                plan.assignments.push(Assignment {
                    attempt,
                    host,
                    accelerators: place.accelerators,
                });
                fronts.extend(ranks.next().map(|rank| Reverse((*rank, queue))));
            }
            // Room only shrinks during a pass, so the rest of this queue cannot fit either.
            Err(reason) => _ = plan.waiting.insert(demand, reason),
        }
    }
    plan
}

/// The jobs that are next whichever place comes free. That is certain only while one kind waits.
pub fn heirs(view: &View) -> Vec<AttemptId> {
    let only = view.queues.values().next().filter(|_| view.queues.len() == 1);
    only.into_iter().flatten().take(MOST_HEIRS).map(|(_, job)| view.jobs[job].id).collect()
}
