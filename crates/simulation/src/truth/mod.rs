//! The checks. They go by what users asked and were told, which commands really run, and what the
//! provider really bills. What the product has recorded is only ever the thing that is checked.

mod ending;
mod money;
mod nodes;
mod records;
mod runs;

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    time::Duration,
};

use accelbus_protocol::{
    HostName,
    job::{AttemptId, JobId, Outcome},
};
pub use ending::await_the_end;
pub use money::{on_create, on_delete};
pub use nodes::on_connected;
pub use records::{on_acknowledged, on_commit};
pub use runs::{on_start, on_stop};

use crate::{
    host::{Host, Run},
    users::Workload,
};

/// Fails the run unless the condition holds.
macro_rules! ensure {
    ($world:expr, $promise:ident, $holds:expr, $($story:tt)*) => {
        let holds: bool = $holds;
        if !holds {
            $world.fail(crate::Promise::$promise, format!($($story)*));
        }
    };
}
use ensure;

/// What has really happened in a run, whatever the product believes.
#[derive(Default)]
pub struct Truth {
    pub workloads: RefCell<Vec<Rc<Workload>>>,
    /// How many of their owners have a request still to make.
    pub busy_users: Cell<u32>,
    pub quota: Cell<Option<u32>>,
    /// From when the request was first sent.
    pub cancelled: RefCell<BTreeSet<JobId>>,
    /// The attempts that their owners have asked to have queued again.
    pub requeued: RefCell<BTreeSet<AttemptId>>,
    /// Every start of each job's command, in order.
    runs: RefCell<BTreeMap<JobId, Vec<Rc<Run>>>>,
    /// For each attempt on several hosts, the nodes that have become ready to start, with their hosts.
    connected: RefCell<BTreeMap<AttemptId, BTreeMap<u32, Rc<Host>>>>,
    /// When the first of those became ready.
    first_connected: RefCell<BTreeMap<AttemptId, Duration>>,
    /// What the world has been told.
    completions: RefCell<BTreeMap<JobId, Outcome>>,
    lost: RefCell<BTreeSet<AttemptId>>,
    /// The names under which the provider has been asked for a machine.
    asked_for: RefCell<BTreeSet<HostName>>,
}

impl Truth {
    /// The second word of a command is the number of its workload.
    pub fn workload_of(&self, command: &[String]) -> Rc<Workload> {
        self.workloads.borrow()[command[1].parse::<usize>().expect("it is a number")].clone()
    }

    fn runs_of(&self, id: JobId) -> Vec<Rc<Run>> {
        self.runs.borrow().get(&id).cloned().unwrap_or_default()
    }

    /// The commands of one attempt, of which each node has one at most.
    fn runs_in(&self, id: AttemptId) -> Vec<Rc<Run>> {
        self.runs_of(id.job).into_iter().filter(|run| run.id == id).collect()
    }

    fn is_cancelled(&self, id: JobId) -> bool {
        self.cancelled.borrow().contains(&id)
    }
}
