//! Plans whenever there is news, and proposes the result to the tracker.
//!
//! A proposal is booked in the view as it leaves, and taken back if it fails. So the next pass need
//! not wait for the tracker's commit, and its own proposal is there in time for the commit after.

use std::{sync::Arc, time::Duration};

use accelbus_bus::{Bus, feed::Update};
use accelbus_protocol::{
    api::tracker::{Assign, Assignments, Work},
    item::Change,
    job::JobId,
};
use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::{
    sync::{Mutex, mpsc},
    time::{self, Instant},
};

use crate::{
    plan::{MOST_HEIRS, heirs, plan},
    view::View,
};

/// After a proposal failed or was refused, how long to wait for news before trying again anyway.
const RETRY: Duration = Duration::from_millis(200);
/// A proposal that died with its tracker keeps its cards idle this long.
const PATIENCE: Duration = Duration::from_secs(3);
const MOST_IN_FLIGHT: usize = 4;

pub async fn run(
    bus: Bus,
    view: Arc<Mutex<View>>,
    mut hardware: mpsc::Receiver<Update<Change>>,
    mut work: mpsc::Receiver<Update<Work>>,
) {
    let (mut in_flight, mut retry_at) = (FuturesUnordered::new(), None);
    let (mut is_due, mut named) = (false, (Vec::new(), None));
    loop {
        tokio::select! {
            Some(update) = hardware.recv() => view.lock().await.update_hardware(update),
            Some(update) = work.recv() => view.lock().await.update_work(update),
            () = time::sleep_until(retry_at.unwrap_or_else(Instant::now)), if retry_at.is_some() => retry_at = None,
            Some(failed) = in_flight.next() => {
                if view.lock().await.take_back(failed) {
                    retry_at.get_or_insert(Instant::now() + RETRY);
                }
                if !is_due {
                    continue;
                }
            }
            else => return,
        }
        // A burst of events makes one pass.
        let mut view = view.lock().await;
        std::iter::from_fn(|| hardware.try_recv().ok())
            .for_each(|update| view.update_hardware(update));
        std::iter::from_fn(|| work.try_recv().ok()).for_each(|update| view.update_work(update));
        is_due = in_flight.len() >= MOST_IN_FLIGHT;
        if is_due {
            continue;
        }
        let assignments = plan(&view).assignments;
        assignments.iter().for_each(|assignment| view.assume(assignment.clone()));
        let (heirs, newest) = (heirs(&view), view.newest);
        // The tracker drops its list when it hears of a new job, and otherwise uses it up.
        let unnamed = heirs.iter().filter(|heir| newest != named.1 || !named.0.contains(*heir));
        // A job that has become ready may come before those that are named.
        let is_void = !view.queues.is_empty()
            && !named.0.is_empty()
            && heirs.first().is_none_or(|first| !named.0.contains(first));
        if !assignments.is_empty() || is_void || 2 * unnamed.count() > MOST_HEIRS {
            named = (heirs.clone(), newest);
            in_flight.push(propose(&bus, Assignments { assignments, heirs, newest }));
        }
    }
}

/// Gives the jobs that the tracker has not taken, or may not have.
async fn propose(bus: &Bus, proposal: Assignments) -> Vec<JobId> {
    match bus.call_within::<Assign>(&(), &proposal, PATIENCE).await {
        Ok(answer) => {
            let note = |(job, cause): (JobId, String)| {
                tracing::debug!(%job, "an assignment was refused: {cause}");
                job
            };
            answer.refused.into_iter().map(note).collect()
        }
        Err(error) => {
            tracing::debug!("cannot assign: {error}");
            proposal.assignments.iter().map(|assignment| assignment.attempt.job).collect()
        }
    }
}
