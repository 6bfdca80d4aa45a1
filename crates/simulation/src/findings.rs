//! What a run comes to.

use std::{collections::BTreeMap, fmt, time::Duration};

use accelbus_protocol::job::Outcome;

use crate::Fault;

/// The result of one run.
#[derive(Debug, Default, PartialEq)]
pub struct Findings {
    pub counts: Counts,
    pub failure: Option<Failure>,
    /// Empty unless it was asked for.
    pub trace: Vec<String>,
}

/// A promise or rule that the simulation checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Promise {
    JobsSurvive,
    NoOverCommit,
    NoExtraRun,
    OneCompletion,
    JobsUndisturbed,
    NoProcessLeft,
    NoMachineForgotten,
    WithinBudget,
    CausesNamed,
    RulesKept,
    AllOrNone,
    WorkEnds,
    NoPanic,
}

impl fmt::Display for Promise {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::JobsSurvive => "promise 1, an acknowledged job survives",
            Self::NoOverCommit => "promise 2, no card is over-committed",
            Self::NoExtraRun => "promise 2, no job runs more often than was asked",
            Self::OneCompletion => "promise 3, every job gets one true completion",
            Self::JobsUndisturbed => "promise 4, an outage does not disturb a running job",
            Self::NoProcessLeft => "promise 5, a complete job has no process left",
            Self::NoMachineForgotten => "promise 7, no rented machine is forgotten",
            Self::WithinBudget => "promise 7, a budget is checked before money is spent",
            Self::CausesNamed => "promise 8, every wait names its cause",
            Self::RulesKept => "the rule that dependencies, caps and quotas hold",
            Self::AllOrNone => "the rule that a job starts on all of its hosts or on none",
            Self::WorkEnds => "the rule that all work ends once the faults stop",
            Self::NoPanic => "the rule that nothing panics",
        })
    }
}

/// The first breach of a promise in a run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub promise: Promise,
    /// Since the run began, on the pretend clock.
    pub at: Duration,
    pub story: String,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "breaks {}, at {:.3?}: {}", self.promise, self.at, self.story)
    }
}

/// How much has happened, in one run or in many.
#[derive(Debug, Default, PartialEq)]
pub struct Counts {
    pub seeds: u64,
    pub steps: u64,
    pub pretend_time: Duration,
    /// How often a job's command was started.
    pub starts: u64,
    /// How often that was the command of one of several nodes.
    pub node_starts: u64,
    /// How often a host started one by a permit.
    pub permitted_starts: u64,
    pub preemptions: u64,
    pub machines: u64,
    pub jobs: BTreeMap<Outcome, u64>,
    pub faults: BTreeMap<Fault, u64>,
}

impl Counts {
    pub(crate) fn add(&mut self, more: Self) {
        self.seeds += more.seeds;
        self.steps += more.steps;
        self.pretend_time += more.pretend_time;
        self.starts += more.starts;
        self.node_starts += more.node_starts;
        self.permitted_starts += more.permitted_starts;
        self.preemptions += more.preemptions;
        self.machines += more.machines;
        more.jobs
            .into_iter()
            .for_each(|(kind, count)| *self.jobs.entry(kind).or_default() += count);
        for (kind, count) in more.faults {
            *self.faults.entry(kind).or_default() += count;
        }
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut row = |count: u64, what: &str| writeln!(f, "{count:>12}  {what}");
        row(self.seeds, "seeds")?;
        row(self.steps, "steps")?;
        row(self.pretend_time.as_secs(), "pretend seconds")?;
        row(self.jobs.values().sum(), "jobs")?;
        self.jobs.iter().try_for_each(|(outcome, count)| row(*count, &format!("  {outcome}")))?;
        row(self.starts, "commands started")?;
        row(self.node_starts, "  as one of several nodes")?;
        row(self.permitted_starts, "  by a permit")?;
        row(self.preemptions, "preemptions")?;
        row(self.machines, "machines rented")?;
        row(self.faults.values().sum(), "faults")?;
        self.faults.iter().try_for_each(|(fault, count)| row(*count, &format!("  {fault}")))
    }
}
