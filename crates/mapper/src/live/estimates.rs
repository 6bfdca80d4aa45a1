//! A cache of estimated starts. In a large fleet, estimating is by far the slowest part of a queue page.

use std::time::{Duration, Instant};

use accelbus_protocol::{Timestamp, job::JobId};
use foldhash::HashMap;

use crate::{
    explain::{ExpectedEnds, QUICK_EFFORT, Start, starts},
    view::View,
};

/// An estimate is cached for this many times as long as it took to compute.
const KEPT_FOR: u32 = 100;
const LONGEST_KEPT: Duration = Duration::from_secs(60);
/// An estimate that took less time than this is not cached.
const SLOW: Duration = Duration::from_millis(20);

/// Each job's estimated start, with the time at which that entry expires.
#[derive(Default)]
pub struct EstimateCache(HashMap<JobId, (Option<Timestamp>, Instant)>);

impl EstimateCache {
    /// The estimated starts of those of `jobs` that have one.
    pub fn starts(
        &mut self,
        view: View,
        jobs: &[JobId],
        expected_ends: &ExpectedEnds,
    ) -> HashMap<JobId, Timestamp> {
        let begun = Instant::now();
        self.0.retain(|_, (_, until)| begun < *until);
        let missing = jobs.iter().copied().filter(|id| !self.0.contains_key(id)).collect();
        let found = starts(view, missing, expected_ends, QUICK_EFFORT);
        let kept =
            Some(begun.elapsed()).filter(|took| *took >= SLOW).unwrap_or_default() * KEPT_FOR;
        for (id, start) in found {
            let start = if let Start::At(start) = start { Some(start) } else { None };
            self.0.insert(id, (start, Instant::now() + kept.min(LONGEST_KEPT)));
        }
        jobs.iter().filter_map(|id| Some((*id, self.0.get(id)?.0?))).collect()
    }
}
