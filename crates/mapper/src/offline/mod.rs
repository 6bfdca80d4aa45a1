//! The planner without a broker, for [`replay`] and the benchmarks.

mod replay;
mod trace;

use accelbus_protocol::{
    Timestamp,
    api::tracker::{Assignment, Work},
    item::Change,
};
pub use replay::{Outcome, Replay, Stranded, replay};
pub use trace::{TraceHost, TraceJob, read_hosts, read_jobs};

use crate::{plan::plan, view::View};

/// A planner whose caller supplies the records of both feeds.
#[derive(Default)]
pub struct Planner(View);

impl Planner {
    /// Records of the inventory's feed.
    pub fn apply_hardware(&mut self, records: Vec<Change>) {
        self.0.apply_hardware(records, false);
    }

    /// Records of the tracker's feed.
    pub fn apply_work(&mut self, records: Vec<Work>, now: Timestamp) {
        self.0.apply_work(records, false, now);
    }

    /// Runs one pass of the planner, and treats its assignments as made.
    pub fn pass(&mut self, now: Timestamp) -> Vec<Assignment> {
        self.0.settle(now);
        let proposal = plan(&self.0).proposal;
        self.0.assume(&proposal);
        proposal.assignments.into_iter().map(|(assignment, _)| assignment).collect()
    }
}
