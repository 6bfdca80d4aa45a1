//! Arrays, and what a job or an array means to the jobs that come after it.

use accelbus_protocol::{
    ProjectName,
    api::tracker::JobOutline,
    array::{Array, Failure, Membership, Tally},
    indices::Indices,
    job::{JobId, Outcome, State},
};
use serde::{Deserialize, Serialize};

use super::{ArrayShape, Condition, JobRecord, Verdict};

/// What the jobs of an array are made from. A job of an array is *untouched*, and has no record of its
/// own, until something happens to it alone.
#[derive(Clone, Debug, PartialEq)]
pub struct Template {
    /// The array's first job, as it would be if it were untouched.
    pub first: JobRecord,
    pub indices: Indices,
}

impl Template {
    pub fn id(&self) -> JobId {
        self.first.id
    }

    pub fn last(&self) -> JobId {
        self.id().plus(self.indices.count() - 1)
    }

    pub fn shape(&self) -> ArrayShape {
        let (indices, original) = (&self.indices, self.first.spec.submitter.original);
        original.and_then(|original| original.array_shape).unwrap_or_else(|| ArrayShape {
            count: indices.count(),
            least_index: indices.least(),
            greatest_index: indices.greatest(),
            step: indices.step(),
        })
    }

    /// The record of the untouched job `id`.
    pub fn member(&self, id: JobId) -> JobRecord {
        let mut job = self.first.clone();
        if id != self.id() {
            let index = self.indices.at(id.get() - self.id().get()).unwrap_or_default();
            job.id = id;
            job.array = job.array.map(|array| Membership { index, ..array });
            job.receipt.key = id.to_string();
        }
        job
    }

    /// The array as clients see it.
    pub fn view(&self, status: ArrayStatus) -> Array {
        let job = self.first.view();
        let state = if status.pending_verdict.is_some() { State::Stopping } else { job.state };
        Array {
            each_job: Box::new(JobOutline { state, ..(&job).into() }),
            id: job.id,
            count: self.indices.count(),
            indices: self.indices.clone(),
            project: job.project,
            user: job.user,
            name: job.name,
            command: job.command,
            request_id: job.request_id,
            completion_key: job.completion_key,
            tags: job.tags,
            traceparent: job.traceparent,
            cancelled_by: job.cancelled_by,
            rerun_of: job.rerun_of,
            submitted_at: job.submitted_at,
            tally: status.tally,
        }
    }
}

/// The part of an array that changes with each of its jobs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ArrayStatus {
    pub tally: Tally,
    /// How its untouched jobs are to end. There may be too many to end in one commit.
    #[serde(rename = "doom")]
    pub pending_verdict: Option<Verdict>,
}

/// A job or an array, as a job that comes after it sees it.
#[derive(Clone, Debug, PartialEq)]
pub struct Predecessor {
    pub project: ProjectName,
    /// Its own id, or that of its last job.
    pub last: JobId,
    pub is_complete: bool,
    /// An array counts as started only once it is complete.
    pub has_started: bool,
    pub failure: Option<Failure>,
}

/// Whether a predecessor lets a job go on.
#[derive(Clone, Debug, PartialEq)]
pub enum Fulfilment {
    Met,
    Pending,
    /// It never will, because of how this job has ended.
    Impossible(Failure),
}

impl Predecessor {
    /// `id` is this predecessor's own.
    pub fn fulfilment(&self, id: JobId, condition: Condition) -> Fulfilment {
        match (condition, &self.failure) {
            (Condition::Success, Some(failure)) => Fulfilment::Impossible(failure.clone()),
            (Condition::Start, _) if self.has_started => Fulfilment::Met,
            _ if !self.is_complete => Fulfilment::Pending,
            (Condition::Failure, None) => {
                Fulfilment::Impossible(Failure { id, index: None, outcome: Outcome::Succeeded })
            }
            _ => Fulfilment::Met,
        }
    }

    pub fn of_job(job: &JobRecord) -> Self {
        let outcome = job.outcome().filter(|outcome| *outcome != Outcome::Succeeded);
        let index = job.array.map(|array| array.index);
        Self {
            project: job.owner.project.clone(),
            last: job.id,
            is_complete: job.outcome().is_some(),
            has_started: job.state() >= State::Running || !job.history.logs.is_empty(),
            failure: outcome.map(|outcome| Failure { id: job.id, index, outcome }),
        }
    }

    pub fn of_array(project: ProjectName, last: JobId, tally: &Tally) -> Self {
        Self {
            project,
            last,
            is_complete: tally.completed_at.is_some(),
            has_started: tally.completed_at.is_some(),
            failure: tally.first_failure.clone(),
        }
    }
}
