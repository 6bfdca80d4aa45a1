//! A page of the queue, from one pass of the planner and one run of it into the future. No I/O.

use std::sync::Arc;

use accelbus_placement::Demand;
use accelbus_protocol::{
    Caller,
    api::mapper::{
        Cause,
        live::{Queue, QueueRequest, Queued},
    },
    job::{JobId, WaitsFor},
    people::Owner,
    phrase::listed,
    policy::QuotaKind,
};
use foldhash::{HashMap, HashSet};

use super::estimates::EstimateCache;
use crate::{
    explain::ExpectedEnds,
    plan::{
        Gathering, Plan, WaitReason,
        order::{self, Then},
        plan,
    },
    view::{Job, View},
};

/// Lists a page of the queue. `view` must be settled.
pub fn page(
    view: View,
    caller: &Caller,
    request: &QueueRequest,
    length: usize,
    expected_ends: &ExpectedEnds,
    estimates: &mut EstimateCache,
) -> Queue {
    let mut owners = HashMap::default();
    let mut is_wanted = |job: &Job| {
        *owners.entry(job.owner).or_insert_with(|| {
            caller.sees(&job.project)
                && request.project.as_ref().is_none_or(|name| *name == *job.project)
                && request
                    .user
                    .as_ref()
                    .is_none_or(|user| Owner::new(&job.project, user) == job.owner)
        })
    };
    let waiting: Vec<_> =
        view.jobs.values().filter(|job| !job.is_placed() && is_wanted(job)).collect();
    let skipped = request.marker.unwrap_or(0).try_into().unwrap_or(usize::MAX);
    let turns = turns(&view, &waiting, is_wanted, skipped.saturating_add(length + 1));
    let next_marker =
        (turns.len().saturating_sub(skipped) > length).then(|| (skipped + length) as u64);

    let (plan, mut answer) = (plan(&view), HashMap::<Arc<Demand>, _>::default());
    let entry = |(job, queue_position): (&Job, Option<u64>)| {
        let (id, array) = (job.id.job, job.array);
        let (cause, reason) = match (view.queue_of(id), plan.hosts_of(id)) {
            (None, _) => held_back(job.waits_for),
            (_, Some(hosts)) => (Cause::Fits, format!("It fits on {}.", listed(hosts, "and"))),
            // Jobs with one demand wait for one reason, except for a job that is preempting others
            // or gathering hosts.
            (Some(queue), None) => match answer.get(&job.demand).cloned() {
                Some((cause, reason)) if cause != Cause::Preempting => (cause, reason),
                _ => {
                    let reason = plan.reason(queue, id);
                    let words = (reason.cause(), in_words(reason, job, &plan));
                    if !plan.is_gathering(id) {
                        answer.insert(job.demand.clone(), words.clone());
                    }
                    words
                }
            },
        };
        Queued { id, array, cause, reason, queue_position, estimated_start: None }
    };
    let mut entries: Vec<_> = turns.into_iter().skip(skipped).take(length).map(entry).collect();
    let count = waiting.len() as u64;

    let can_start = |it: &&Queued| {
        it.queue_position.is_some() && ![Cause::NeverFits, Cause::HostsDown].contains(&it.cause)
    };
    let hopeful: Vec<_> = entries.iter().filter(can_start).map(|entry| entry.id).collect();
    let starts = estimates.starts(view, &hopeful, expected_ends);
    entries.iter_mut().for_each(|entry| entry.estimated_start = starts.get(&entry.id).copied());
    Queue { entries, count, next_marker }
}

/// The first `most` of `waiting` in queue order, with their positions. An array is listed once.
fn turns<'a>(
    view: &'a View,
    waiting: &[&'a Job],
    mut is_wanted: impl FnMut(&Job) -> bool,
    most: usize,
) -> Vec<(&'a Job, Option<u64>)> {
    let row_of = |job: &Job| job.array.unwrap_or(job.id.job);
    let (mut held, ready): (Vec<&Job>, Vec<&Job>) =
        waiting.iter().partition(|job| job.waits_for.is_some());
    // The walk stops at the last row that is wanted, and so skips a large array behind that row.
    let mut unseen: HashSet<_> = ready.into_iter().map(row_of).collect();
    held.retain(|job| !unseen.contains(&row_of(job)));
    let (mut turns, mut position) = (Vec::new(), 0);
    let mut visit = |id: JobId| {
        let job = &view.jobs[&id];
        position += 1;
        if is_wanted(job) && unseen.remove(&row_of(job)) {
            turns.push((job, Some(position)));
        }
        if unseen.is_empty() || turns.len() >= most { Then::Stop } else { Then::Next }
    };
    for preemptible in [false, true] {
        order::walk(view, preemptible, |_, id, _| visit(id));
    }
    held.sort_by_key(|job| job.id);
    held.dedup_by_key(|job| row_of(job));
    turns.extend(held.into_iter().map(|job| (job, None)));
    turns
}

fn in_words(reason: WaitReason, job: &Job, plan: &Plan) -> String {
    let view = plan.state.view;
    let host = |at: usize| view.layout.hosts[at].name();
    let hosts = |all: &[usize]| listed(all.iter().map(|&at| host(at)), "and");
    let (id, queue) = (job.id.job, &view.queues[&job.demand]);
    match (reason, &job.demand.stays_on) {
        (WaitReason::Fits(_), _) => format!("It fits on {}.", hosts(&plan.best_hosts(queue))),
        (WaitReason::Busy, _) if job.demand.spans_hosts() => {
            let nodes = job.demand.nodes;
            match plan.is_gathering(id).then(|| plan.gathering(queue, id)).flatten() {
                Some(Gathering { free, awaited, .. }) => format!(
                    "It is gathering {nodes} hosts: it has {}, and waits for {}.",
                    if free.is_empty() { "none yet".into() } else { hosts(&free) },
                    hosts(&awaited),
                ),
                None => format!("Other jobs leave it fewer than {nodes} hosts that go together."),
            }
        }
        (WaitReason::HostsDown, _) if job.demand.spans_hosts() => {
            "Too many of the hosts that it needs are offline, sick or cordoned, or need an upgrade."
                .into()
        }
        (WaitReason::NeverFits(reason), _) => {
            format!("It cannot start: {}.", reason.describe(&view.fleet, &job.demand))
        }
        (WaitReason::HostsDown, _) => {
            "The hosts that could hold it are offline, sick or cordoned, or need an upgrade.".into()
        }
        (WaitReason::AtCap, _) => "Its array runs as many jobs at once as it may.".into(),
        (WaitReason::OverQuota(QuotaKind::UserCards), _) => {
            "It would put its user over their quota.".into()
        }
        (WaitReason::OverQuota(_), _) => {
            format!("It would put project {} over its quota.", job.project)
        }
        (WaitReason::QuotaKept(_), _) => {
            "What is left of the quota is kept for a job ahead of it.".into()
        }
        (WaitReason::Preempting(_), _) => {
            format!("Preemptible jobs are giving way on {}.", hosts(plan.promised_to(id)))
        }
        (WaitReason::Reserved(at), _) => {
            format!("What is free on {} is kept for a job ahead of it.", host(at))
        }
        (WaitReason::Booked(at), _) => {
            format!("What is free on {} is booked for others.", host(at))
        }
        (WaitReason::Maintenance(at), _) => {
            format!("It would run into the maintenance of {}.", host(at))
        }
        (WaitReason::OutsideUse(at), _) => {
            format!("Cards on {} are in use outside Accelbus.", host(at))
        }
        (WaitReason::Busy, Some(machine)) => {
            format!("Other jobs hold what it needs on {machine}, where its files are.")
        }
        (WaitReason::Busy, None) => "Other jobs hold what it needs.".into(),
    }
}

pub fn held_back(waits_for: Option<WaitsFor>) -> (Cause, String) {
    let (cause, reason) = match waits_for {
        Some(WaitsFor::Dependencies) => {
            (Cause::Dependencies, "A job that it comes after has not ended.")
        }
        Some(WaitsFor::Backoff) => (Cause::Backoff, "It pauses before its next attempt."),
        Some(WaitsFor::Lease) => (Cause::Lease, "Its lost attempt may be running still."),
        Some(WaitsFor::Release) => (
            Cause::Release,
            "It is held since a restore or a revocation, until `accelbus release`.",
        ),
        Some(WaitsFor::Storage) => {
            (Cause::Storage, "A disk is nearly full, and its user has much on it.")
        }
        Some(WaitsFor::Begin) => (Cause::Begin, "It was asked to begin later."),
        Some(WaitsFor::Owner) => (Cause::Held, "Its owner holds it."),
        Some(WaitsFor::Unknown) | None => (Cause::Unknown, "The tracker holds it back."),
    };
    (cause, reason.into())
}
