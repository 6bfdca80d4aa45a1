//! Why the tracker holds a queued job back.

use std::{collections::HashSet, time::Duration};

use accelbus_protocol::{
    Timestamp,
    api::mapper::{Cause, Explanation},
    job::{Job, JobId, WaitsFor},
    phrase::{listed, span},
};

use crate::view::View;

/// Returns `None` if the tracker does not hold the job back.
pub fn explain_held_back(view: &View, job: &Job, now: Timestamp) -> Option<Explanation> {
    let (id, mut blocked_by) = (job.id, Vec::new());
    let (cause, mut reasons) = match job.waits_for? {
        WaitsFor::Dependencies => {
            let open: HashSet<_> = view.jobs.values().filter_map(|other| other.array).collect();
            let mut reasons = Vec::new();
            for (ids, verb) in [
                (&job.after, "succeed"),
                (&job.after_any, "end"),
                (&job.after_failure, "fail"),
                (&job.after_start, "start"),
            ] {
                let mut ids = ids.clone();
                ids.retain(|id| open.contains(id) || view.jobs.contains_key(id));
                let name = |id: &JobId| {
                    format!("{} {id}", if open.contains(id) { "array" } else { "job" })
                };
                if !ids.is_empty() {
                    reasons.push(format!(
                        "Job {id} waits for {} to {verb}.",
                        listed(ids.iter().map(name), "and")
                    ));
                }
                blocked_by.extend(ids);
            }
            if reasons.is_empty() {
                reasons.push(format!("Job {id} waits for the jobs that it comes after."));
            }
            (Cause::Dependencies, reasons)
        }
        WaitsFor::Backoff => {
            let left = job.ready_at.and_then(|at| at.duration_since(now).try_into().ok());
            let left = span(left.unwrap_or_default());
            (
                Cause::Backoff,
                vec![format!("Job {id} pauses for {left} more before attempt {}.", job.attempt)],
            )
        }
        WaitsFor::Lease => {
            let lease = span(Duration::from_millis(job.lost_after_ms));
            let reason = format!(
                "Job {id} waits out the lease of its lost attempt, {lease} at most, so that it never runs twice at once."
            );
            (Cause::Lease, vec![reason])
        }
        WaitsFor::Release => {
            let reason = format!(
                "Job {id} is held because its user was revoked, or because a backup was restored and it may have run since. An admin lets it go on with `accelbus release`, once `accelbus user list` shows its user as active."
            );
            (Cause::Release, vec![reason])
        }
        WaitsFor::Storage => {
            let reason = format!(
                "Job {id} waits, since a disk is nearly full and {} is among those with the most results there. `accelbus results` shows the disk and the results, and `accelbus clean` deletes them.",
                job.user
            );
            (Cause::Storage, vec![reason])
        }
        WaitsFor::Begin => {
            let left = job.begin.and_then(|at| at.duration_since(now).try_into().ok());
            let reason = format!(
                "Job {id} was asked to begin later, in {}.",
                span(left.unwrap_or_default())
            );
            (Cause::Begin, vec![reason])
        }
        WaitsFor::Owner => {
            let reason =
                format!("Job {id} is held. `accelbus update {id} --held false` lets it go on.");
            (Cause::Held, vec![reason])
        }
        WaitsFor::Unknown => return None,
    };
    reasons.extend(job.message.as_ref().map(|message| format!("It was {message}.")));
    Some(Explanation { blocked_by, ..Explanation::new(cause, reasons) })
}
