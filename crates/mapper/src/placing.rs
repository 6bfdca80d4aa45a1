//! The loop that applies the feeds' updates to the view, and sends [`Proposals`] to the tracker.

use std::sync::Arc;

use accelbus_protocol::{
    api::tracker::{
        Assign, Assignment, Assignments, Grouping, NodePlace, RecentUsage, UsageRequest, UsageRow,
        Work,
    },
    item::Change,
    job::JobId,
};
use accelbus_service::{Runtime, feed::Update};
use futures_util::{StreamExt, stream::FuturesUnordered};
use jiff::tz::TimeZone;
use tokio::sync::{Mutex, mpsc};

use crate::{
    proposals::{ASSIGN_TIMEOUT, Proposals, not_taken},
    view::{View, fair_share::REMEMBERED},
};

pub async fn run(
    runtime: impl Runtime,
    view: Arc<Mutex<View>>,
    mut hardware: mpsc::Receiver<Update<Change>>,
    mut work: mpsc::Receiver<Update<Work>>,
) {
    let (mut proposals, mut in_flight) = (Proposals::default(), FuturesUnordered::new());
    loop {
        let wake_at = proposals.wake_at();
        let (mut of_hardware, mut of_work) = (Vec::new(), Vec::new());
        tokio::select! {
            biased;
            Some(failed) = in_flight.next() => {
                let (failed, mut view): (Vec<JobId>, _) = (failed, view.lock().await);
                if !proposals.on_answer(&mut view, &failed, runtime.instant()) {
                    continue;
                }
            }
            () = runtime.sleep_until(wake_at.unwrap_or_else(|| runtime.instant())), if wake_at.is_some() => proposals.on_wake(),
            Some(update) = hardware.recv() => of_hardware.push(update),
            Some(update) = work.recv() => of_work.push(update),
            else => return,
        }
        // A burst of events makes one pass.
        of_hardware.extend(std::iter::from_fn(|| hardware.try_recv().ok()));
        of_work.extend(std::iter::from_fn(|| work.try_recv().ok()));
        let usage = match of_work.iter().any(|update| update.whole) {
            true => Some(recent_usage(&runtime).await),
            false => None,
        };
        let mut view = view.lock().await;
        of_hardware.into_iter().for_each(|it| view.apply_hardware(it.records, it.whole));
        of_work.into_iter().for_each(|it| view.apply_work(it.records, it.whole, runtime.now()));
        if let Some(usage) = &usage {
            view.fair_share.load_history(usage, runtime.now());
        }
        if let Some(proposal) = proposals.pass(&mut view, runtime.now(), runtime.instant()) {
            in_flight.push(propose(&runtime, proposal));
        }
    }
}

async fn propose(runtime: &impl Runtime, proposal: Assignments) -> Vec<JobId> {
    for Assignment { attempt, places } in &proposal.assignments {
        for NodePlace { host, .. } in places {
            tracing::debug!(job = attempt.job.get(), attempt = attempt.attempt, %host, "proposed a host");
        }
    }
    let answer = runtime.call_within::<Assign>(&(), &proposal, ASSIGN_TIMEOUT).await;
    not_taken(&proposal, answer)
}

/// Reads past usage for fair share. If that fails, fair share counts only usage from now on.
async fn recent_usage(runtime: &impl Runtime) -> Vec<UsageRow> {
    let from = runtime
        .now()
        .checked_sub(REMEMBERED)
        .ok()
        .map(|time| TimeZone::UTC.to_datetime(time).date());
    let by = vec![Grouping::Day, Grouping::Project, Grouping::User];
    let (mut request, mut rows) =
        (UsageRequest { from, by, limit: Some(1000), ..Default::default() }, Vec::new());
    loop {
        match runtime.call_within::<RecentUsage>(&(), &request, ASSIGN_TIMEOUT).await {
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
