//! The tracker's model of a job.
//!
//! A [`JobRecord`] is what was asked for ([`JobSpec`]), where the job stands ([`Phase`]), and what is left
//! of its earlier attempts ([`History`]). Each phase holds the data of that phase and no other, so a
//! queued job cannot have a host. Clients see none of these types: `view` flattens a record for them.

mod array;
mod diagnosis;
mod excluded;
mod history;
mod phase;
mod sharing;
mod spec;
mod view;
mod warning;

use std::sync::Arc;

use accelbus_placement::Demand;
use accelbus_protocol::{
    Caller, Error, HostName, Timestamp,
    allocation::Allocation,
    api::tracker::Submitted,
    array::Membership,
    audit::Actor,
    digest::Digest,
    job::{AttemptId, JobId, Outcome, ProcessSpec, State, Stdin},
};
pub use array::{ArrayStatus, Fulfilment, Predecessor, Template};
pub use diagnosis::{Findings, code_of};
pub use excluded::ExcludedHosts;
pub use history::{ClosedLog, History, NodeLog, Restart, RestartCounts};
pub use phase::*;
use serde::{Deserialize, Serialize};
pub use sharing::SharedParts;
pub use spec::*;
pub use warning::{DiskWarning, Warning};

/// All that the tracker knows of one job.
#[derive(Clone, Debug, PartialEq)]
pub struct JobRecord {
    pub id: JobId,
    pub owner: Arc<Caller>,
    pub array: Option<Membership>,
    pub receipt: SubmitReceipt,
    pub spec: JobSpec,
    pub phase: Phase,
    pub history: Arc<History>,
    pub submitted_at: Timestamp,
    /// When the job last became ready to be placed or, during a retry's pause, when it will. Its queue
    /// timeout counts from then. `None` means `submitted_at`.
    pub ready_at: Option<Timestamp>,
    /// The latest news about an unfinished job, for people: why it was requeued, or is being stopped.
    pub notice: Option<String>,
    /// Set while the job is queued, and a host may start it by itself. Clients do not see it.
    pub permit: Option<Box<Permit>>,
}

/// What the tracker keeps of a submit, so that it can answer a repeat of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SubmitReceipt {
    pub request_id: Option<String>,
    /// A digest of the caller and its `request_id`, or a nonce if there is none. It is unique to the job.
    pub key: String,
    /// The digest of the submit's body, which tells a repeat from a conflict.
    pub body: Digest,
    pub warnings: Vec<Warning>,
}

impl JobRecord {
    /// The attempt that runs, or that the job waits for, or that was its last.
    pub fn attempt_id(&self) -> AttemptId {
        AttemptId { job: self.id, attempt: self.history.requeues + 1 }
    }

    pub fn state(&self) -> State {
        match &self.phase {
            Phase::Queued(_) => State::Queued,
            Phase::Placed(attempt) => attempt.state(),
            Phase::Completed(_) => State::Completed,
        }
    }

    /// `None` unless the job is queued.
    pub fn waiting(&self) -> Option<Waiting> {
        match self.phase {
            Phase::Queued(waiting) => Some(waiting),
            _ => None,
        }
    }

    /// Whether the job is queued, and waits for nothing but room.
    pub fn is_ready(&self) -> bool {
        self.waiting() == Some(Waiting::Room)
    }

    /// Whether the job has predecessors of its own. The jobs of most arrays wait for theirs together.
    pub fn waits_by_itself(&self) -> bool {
        self.array.is_none() || !self.spec.scheduling.after_matching.is_empty()
    }

    /// `None` unless the job is placed.
    pub fn attempt(&self) -> Option<&Attempt> {
        match &self.phase {
            Phase::Placed(attempt) => Some(attempt),
            _ => None,
        }
    }

    /// Changes the attempt of a job that is placed. It does nothing to any other job.
    pub fn change_attempt(&mut self, change: impl FnOnce(&mut Attempt)) {
        if let Phase::Placed(attempt) = &mut self.phase {
            change(attempt);
        }
    }

    /// Moves the job to `next`, and gives the attempt that it had.
    pub fn take_attempt(&mut self, next: Phase) -> Option<Attempt> {
        match std::mem::replace(&mut self.phase, next) {
            Phase::Placed(attempt) => Some(*attempt),
            _ => None,
        }
    }

    /// The first placement of a job that is placed.
    pub fn placement(&self) -> Option<&Placement> {
        self.attempt().map(Attempt::lead)
    }

    /// All of its nodes by rank, the ended ones too. Empty unless the job is placed.
    pub fn placements(&self) -> impl Iterator<Item = &Placement> {
        self.attempt().into_iter().flat_map(|attempt| &attempt.placements)
    }

    /// Those of [`Self::placements`] that hold their cards.
    pub fn open_placements(&self) -> impl Iterator<Item = &Placement> {
        self.attempt().into_iter().flat_map(Attempt::open_placements)
    }

    /// Whether the job is placed, and on more than one host.
    pub fn is_on_several_hosts(&self) -> bool {
        self.attempt().is_some_and(Attempt::has_several_nodes)
    }

    /// The job's placement on `host`, unless it has none or that has ended.
    pub fn placement_on(&self, host: &HostName) -> Option<&Placement> {
        self.open_placements().find(|placement| placement.host == *host)
    }

    /// Changes the job's placement on `host`, if it has one.
    pub fn change_placement(&mut self, host: &HostName, change: impl FnOnce(&mut Placement)) {
        self.change_attempt(|attempt| {
            if let Some(placement) = attempt.placements.iter_mut().find(|it| it.host == *host) {
                change(placement);
            }
        });
    }

    /// The host of [`Self::placement`].
    pub fn host(&self) -> Option<&HostName> {
        self.placement().map(|placement| &placement.host)
    }

    /// Why the job's attempt is being stopped, if it is.
    pub fn stopping(&self) -> Option<StopReason> {
        self.attempt()?.stopping
    }

    /// Set while the job's command has succeeded, and its results are being saved from a rented host.
    pub fn saving(&self) -> Option<&Saving> {
        self.attempt()?.saving.as_deref()
    }

    /// Whether the job is being stopped for good. One that is preempted or has failed may be queued again.
    pub fn is_called_off(&self) -> bool {
        matches!(
            self.stopping(),
            Some(StopReason::Cancelled | StopReason::Idle | StopReason::MaxFailures)
        )
    }

    /// Who has cancelled the job, unless it ended by itself before that took effect.
    pub fn cancelled_by(&self) -> Option<&Actor> {
        let took_effect = matches!(self.outcome(), None | Some(Outcome::Cancelled | Outcome::Lost));
        self.history.cancelled_by.as_ref().filter(|_| took_effect)
    }

    pub fn completion(&self) -> Option<&Completion> {
        match &self.phase {
            Phase::Completed(completion) => Some(completion),
            _ => None,
        }
    }

    pub fn outcome(&self) -> Option<Outcome> {
        self.completion().map(|completion| completion.verdict.outcome)
    }

    /// The log of a completed job's last attempt, if that started.
    pub fn final_log(&self) -> Option<ClosedLog> {
        self.history.close_log(&self.completion()?.last_attempt.as_ref()?.attempt)
    }

    /// Whether the job has read, or was meant to read, an input that a rerun would lack.
    pub fn needs_its_input(&self, process: &ProcessSpec) -> bool {
        let is_unread = process.stdin == Some(Stdin::Data) && self.history.tails.is_none();
        self.history.had_input || is_unread || process.terminal.is_some()
    }

    /// Refuses a rank that the job does not have.
    pub fn check_node(&self, rank: u32) -> Result<(), Error> {
        match self.spec.scheduling.node_count() - 1 {
            last if rank > last => {
                Err(Error::field("node", format!("is at most {last} for job {}", self.id)))
            }
            _ => Ok(()),
        }
    }

    /// What the job needs of a place.
    pub fn demand(&self) -> Demand {
        let scheduling = &self.spec.scheduling;
        let demand =
            Demand::new(&self.spec.resources, scheduling.stays_on.as_ref(), self.owner.owner());
        Demand {
            preemptible: scheduling.preemptible,
            time_limit: scheduling.time_limit,
            grace: scheduling.grace,
            avoids: self.history.avoids.clone(),
            avoids_hosts: self.history.avoids_hosts.clone(),
            excluded_hosts: self.history.excluded.hosts.clone(),
            nodes: scheduling.node_count(),
            mixed_gpus: scheduling.nodes.is_some_and(|nodes| nodes.mixed_gpus),
            ..demand.of_job(scheduling.needs, self.array, self.history.returns_to.as_ref())
        }
    }

    /// What one of the job's placements takes of its host.
    pub fn allocation(&self, placement: &Placement) -> Allocation {
        Allocation {
            amounts: self.demand().amounts,
            accelerators: placement.accelerators().map(|card| card.uuid).collect(),
            share: placement.gpus.first().and_then(|card| card.share),
        }
    }

    /// The answer to the job's submit, and to every repeat of it.
    pub fn submitted(&self) -> Submitted {
        let warnings = &self.receipt.warnings;
        Submitted {
            id: self.id,
            count: self.array.map_or(1, |array| array.count),
            warnings: warnings.iter().map(Warning::to_string).collect(),
            warning_codes: warnings.iter().map(Warning::code).collect(),
        }
    }
}
