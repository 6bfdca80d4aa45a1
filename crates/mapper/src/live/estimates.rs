//! Estimated starts, kept for a while. In a large fleet, finding them takes far longer than all else in a queue.

use std::time::{Duration, Instant};

use accelbus_protocol::{Timestamp, job::JobId};
use foldhash::HashMap;

use crate::{
    explain::{ExpectedEnds, QUICK_EFFORT, Start, starts_within},
    view::View,
};

/// An estimate is kept so many times as long as it took to find, so a small fleet's are always fresh.
const KEPT_FOR: u32 = 100;
const LONGEST_KEPT: Duration = Duration::from_secs(60);
/// One that was quicker is not worth keeping.
const SLOW: Duration = Duration::from_millis(20);

/// Each with when it is to be found anew.
#[derive(Default)]
pub struct EstimateCache(HashMap<JobId, (Option<Timestamp>, Instant)>);

impl EstimateCache {
    /// Those of `jobs` that are known.
    pub fn starts(
        &mut self,
        view: View,
        jobs: &[JobId],
        expected_ends: &ExpectedEnds,
    ) -> HashMap<JobId, Timestamp> {
        let begun = Instant::now();
        self.0.retain(|_, (_, until)| begun < *until);
        let missing = jobs.iter().copied().filter(|id| !self.0.contains_key(id)).collect();
        let found = starts_within(view, missing, expected_ends, QUICK_EFFORT);
        let kept =
            Some(begun.elapsed()).filter(|took| *took >= SLOW).unwrap_or_default() * KEPT_FOR;
        for (id, start) in found {
            let start = if let Start::At(start) = start { Some(start) } else { None };
            self.0.insert(id, (start, Instant::now() + kept.min(LONGEST_KEPT)));
        }
        jobs.iter().filter_map(|id| Some((*id, self.0.get(id)?.0?))).collect()
    }
}
