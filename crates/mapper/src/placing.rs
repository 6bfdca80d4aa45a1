//! Plans whenever there is news, and proposes the result to the tracker.
//!
//! A proposal is booked in the view as it leaves, and taken back if it fails. So the next pass need
//! not wait for the tracker's commit, and its own proposal is there in time for the commit after.

use std::{sync::Arc, time::Duration};

use accelbus_bus::{Bus, feed::Update, now};
use accelbus_protocol::{
    api::tracker::{
        Assign, Assignment, Assignments, Grouping, RecentUsage, UsageRequest, UsageRow, Work,
    },
    item::Change,
    job::JobId,
};
use futures_util::{StreamExt, stream::FuturesUnordered};
use jiff::tz::TimeZone;
use tokio::{
    sync::{Mutex, mpsc},
    time::{self, Instant},
};

use crate::{
    plan::{MOST_HEIRS, Proposal, heirs, plan},
    view::{View, stakes::REMEMBERED},
};

/// After a proposal failed or was refused, how long to wait for news before trying again anyway.
const RETRY: Duration = Duration::from_millis(200);
/// A proposal that died with its tracker keeps its cards idle this long.
const PATIENCE: Duration = Duration::from_secs(3);
const LONGEST_SLEEP: Duration = Duration::from_secs(60);
const MOST_IN_FLIGHT: usize = 4;

pub async fn run(
    bus: Bus,
    view: Arc<Mutex<View>>,
    mut hardware: mpsc::Receiver<Update<Change>>,
    mut work: mpsc::Receiver<Update<Work>>,
) {
    let (mut in_flight, mut retry_at, mut booking_ends) = (FuturesUnordered::new(), None, None);
    let (mut is_due, mut named) = (false, (Vec::new(), None));
    loop {
        let wake_at = retry_at.into_iter().chain(booking_ends).min();
        let (mut of_hardware, mut of_work) = (Vec::new(), Vec::new());
        tokio::select! {
            Some(update) = hardware.recv() => of_hardware.push(update),
            Some(update) = work.recv() => of_work.push(update),
            () = time::sleep_until(wake_at.unwrap_or_else(Instant::now)), if wake_at.is_some() => (retry_at, booking_ends) = (None, None),
            Some(failed) = in_flight.next() => {
                let failed: Vec<JobId> = failed;
                if view.lock().await.take_back(&failed) {
                    retry_at.get_or_insert(Instant::now() + RETRY);
                }
                if !is_due {
                    continue;
                }
            }
            else => return,
        }
        // A burst of events makes one pass.
        of_hardware.extend(std::iter::from_fn(|| hardware.try_recv().ok()));
        of_work.extend(std::iter::from_fn(|| work.try_recv().ok()));
        let usage = match of_work.iter().any(|update| update.whole) {
            true => Some(recent_usage(&bus).await),
            false => None,
        };
        let mut view = view.lock().await;
        of_hardware.into_iter().for_each(|it| view.hear_hardware(it.records, it.whole));
        of_work.into_iter().for_each(|it| view.hear_work(it.records, it.whole, now()));
        usage.iter().for_each(|usage| view.stakes.recall(usage, now()));
        is_due = in_flight.len() >= MOST_IN_FLIGHT;
        if is_due {
            continue;
        }
        view.settle(now());
        let proposal = plan(&view).proposal;
        view.assume(&proposal);
        let Proposal { assignments, preemptions, .. } = proposal;
        let assignments: Vec<_> =
            assignments.into_iter().map(|(assignment, _)| assignment).collect();
        // No event tells of that. The wall clock may be set meanwhile, so it looks again now and then.
        let until_then =
            view.fleet.next_end_of_a_booking(view.now).map(|end| end.duration_since(view.now));
        booking_ends =
            until_then.map(|span| Instant::now() + span.unsigned_abs().min(LONGEST_SLEEP));
        let (heirs, newest) = (heirs(&view), view.newest);
        // The tracker drops its list when it hears of a new job, and otherwise uses it up.
        let unnamed = heirs.iter().filter(|heir| newest != named.1 || !named.0.contains(*heir));
        // A job that has become ready may come before those that are named.
        let is_void = !view.queues.is_empty()
            && !named.0.is_empty()
            && heirs.first().is_none_or(|first| !named.0.contains(first));
        if !assignments.is_empty()
            || !preemptions.is_empty()
            || is_void
            || 2 * unnamed.count() > MOST_HEIRS
        {
            named = (heirs.clone(), newest);
            in_flight.push(propose(&bus, Assignments { assignments, heirs, newest, preemptions }));
        }
    }
}

/// Gives the jobs that the tracker has not taken, or may not have.
async fn propose(bus: &Bus, proposal: Assignments) -> Vec<JobId> {
    for Assignment { attempt, host, .. } in &proposal.assignments {
        tracing::info!(job = attempt.job.get(), attempt = attempt.attempt, %host, "proposed a host");
    }
    match bus.call_within::<Assign>(&(), &proposal, PATIENCE).await {
        Ok(answer) => {
            let note = |(job, cause): (JobId, String)| {
                tracing::info!(job = job.get(), "an assignment was refused: {cause}");
                job
            };
            answer.refused.into_iter().map(note).collect()
        }
        Err(error) => {
            tracing::debug!("cannot assign: {error}");
            let preempted = proposal.preemptions.iter().map(|preemption| preemption.attempt.job);
            proposal.assignments.iter().map(|it| it.attempt.job).chain(preempted).collect()
        }
    }
}

/// For fair share. Without it, the order goes by what is used from now on.
async fn recent_usage(bus: &Bus) -> Vec<UsageRow> {
    let from =
        now().checked_sub(REMEMBERED).ok().map(|time| TimeZone::UTC.to_datetime(time).date());
    let by = vec![Grouping::Day, Grouping::Project, Grouping::User];
    let (mut request, mut rows) =
        (UsageRequest { from, by, limit: Some(1000), ..Default::default() }, Vec::new());
    loop {
        match bus.call_within::<RecentUsage>(&(), &request, PATIENCE).await {
            Ok(page) => {
                rows.extend(page.usage);
                request.marker = page.next_marker;
            }
            Err(error) => {
                tracing::warn!(
                    "fair share starts afresh, since past usage cannot be read: {error}"
                );
                request.marker = None;
            }
        }
        if request.marker.is_none() {
            return rows;
        }
    }
}
