//! When jobs that may rent would start on the team's own cards.

use std::collections::{HashMap, HashSet};

use accelbus_protocol::{api::mapper::Outlook, job::JobId};

use super::{EFFORT, ExpectedEnds, Start, starts};
use crate::{
    plan::{WaitReason, plan},
    view::View,
};

/// Each of `jobs` comes with whether to estimate its start. `view` must be settled.
pub fn outlooks(
    view: View,
    jobs: &[(JobId, bool)],
    expected_ends: &ExpectedEnds,
) -> Vec<(JobId, Outlook)> {
    let (plan, mut found, mut to_estimate) = (plan(&view), HashMap::new(), HashSet::new());
    for &(id, is_to_estimate) in jobs {
        let Some(job) = view.jobs.get(&id) else { continue };
        let policy = view.fleet.policy(&job.project);
        let outlook = match view.queue_of(id) {
            _ if job.is_placed() || plan.hosts_of(id).is_some() => Outlook::Now,
            None => continue,
            Some(queue) => match plan.reason(queue, id) {
                WaitReason::Fits(_) | WaitReason::Preempting(_) => Outlook::Now,
                WaitReason::NeverFits(_) => Outlook::Never,
                WaitReason::OverQuota(_) if job.demand.exceeded_quota(&policy).is_some() => {
                    Outlook::Never
                }
                _ => Outlook::Unknown,
            },
        };
        to_estimate.extend((is_to_estimate && outlook == Outlook::Unknown).then_some(id));
        found.insert(id, outlook);
    }
    drop(plan);
    for (id, start) in starts(view, to_estimate, expected_ends, EFFORT) {
        if let Start::At(time) | Start::After(time) = start {
            found.insert(id, Outlook::At(time));
        }
    }
    found.into_iter().collect()
}
