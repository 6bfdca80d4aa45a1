//! Says who caused each change of a job, in its event and in the audit trail.
//!
//! The event of a person's request names that person. A job that is cancelled or preempted ends later, so
//! the actor of that event is worked out from the job. The trail has one entry for each request and each
//! decision, however many events follow from it.

use accelbus_protocol::{
    Caller, ProjectName,
    audit::{Actor, AuditEntry, FieldChange, FieldChanges, PolicyActor},
    job::{EndCause, JobId},
    signal::SignalName,
};

use super::{Target, Tracker};
use crate::job::{JobRecord, StopReason};

/// A person's request that is being applied.
pub struct UserRequest {
    pub actor: Actor,
    /// The settings that it changes in the job or the array at hand.
    pub changes: FieldChanges,
}

/// The policy that ends an attempt or a wait for this cause, and the word for that in the audit trail.
fn policy_behind(cause: EndCause) -> Option<(PolicyActor, &'static str)> {
    match cause {
        EndCause::Preempted => Some((PolicyActor::Preemption, "preempted")),
        EndCause::Idle => Some((PolicyActor::StopIdle, "stopped")),
        EndCause::TimeLimit => Some((PolicyActor::TimeLimit, "timed_out")),
        EndCause::NeverPlaced => Some((PolicyActor::QueueTimeout, "unschedulable")),
        EndCause::Dependency => Some((PolicyActor::Dependency, "skipped")),
        _ => None,
    }
}

/// Why the job is being stopped, has been requeued or has ended, as `event` tells.
fn cause_of(job: &JobRecord, event: &str) -> Option<EndCause> {
    match (event, job.stopping()) {
        ("stopping", Some(StopReason::Preempted)) => Some(EndCause::Preempted),
        ("stopping", Some(StopReason::Idle)) => Some(EndCause::Idle),
        ("requeued", _) => {
            let last = job.history.attempts.last().filter(|it| it.attempt == job.history.requeues);
            last.map(|attempt| attempt.end_cause)
        }
        ("completed", _) => job.completion().map(|completion| completion.verdict.cause),
        _ => None,
    }
}

impl Tracker {
    /// Makes `change`, whose events then name the caller.
    pub(super) fn act_for<T>(&mut self, caller: &Caller, change: impl FnOnce(&mut Self) -> T) -> T {
        self.request = Some(UserRequest { actor: caller.into(), changes: FieldChanges::new() });
        let outcome = change(self);
        self.request = None;
        outcome
    }

    /// Who caused this event of a job or of an array's template, and which settings they changed.
    pub(super) fn actor_of(&self, job: &JobRecord, event: &str) -> (Option<Actor>, FieldChanges) {
        let canceller = job.cancelled_by().filter(|_| event == "completed").cloned();
        let policy = cause_of(job, event).and_then(policy_behind).map(|(policy, _)| policy.into());
        match (canceller.or(policy), &self.request) {
            (None, Some(UserRequest { actor, changes })) => (Some(actor.clone()), changes.clone()),
            (actor, _) => (actor, FieldChanges::new()),
        }
    }

    /// Adds an entry to the audit trail: `actor` has done `what` to a job or an array.
    pub(super) fn audit(
        &mut self,
        actor: Actor,
        project: ProjectName,
        target: Target,
        what: &str,
        changes: FieldChanges,
    ) {
        let subject = match target {
            Target::Job(id) => ("job", id, what),
            Target::Array(id) => ("array", id, what),
        };
        let entry = AuditEntry::new(actor, project, subject, self.now);
        self.changes.audit.push(entry.with_changes(changes));
    }

    /// Adds the request at hand to the audit trail.
    pub(super) fn audit_request(&mut self, target: Target, owner: &Caller, what: &str) {
        if let Some(UserRequest { actor, changes }) = &self.request {
            self.audit(actor.clone(), owner.project.clone(), target, what, changes.clone());
        }
    }

    /// Adds a session to the audit trail. Its command is left out, as every member can read the trail.
    pub(super) fn audit_session(
        &mut self,
        caller: &Caller,
        id: JobId,
        project: ProjectName,
        kind: &str,
    ) {
        let session = FieldChange { old: serde_json::Value::Null, new: kind.into() };
        let changes = FieldChanges::from([("session".into(), session)]);
        self.audit(caller.into(), project, Target::Job(id), "entered", changes);
    }

    pub(super) fn audit_signal(
        &mut self,
        caller: &Caller,
        id: JobId,
        project: ProjectName,
        signal: SignalName,
    ) {
        let signal = FieldChange { old: serde_json::Value::Null, new: signal.to_string().into() };
        let changes = FieldChanges::from([("signal".into(), signal)]);
        self.audit(caller.into(), project, Target::Job(id), "signalled", changes);
    }

    /// Adds a policy's decision about a whole array to the audit trail.
    pub(super) fn audit_array_policy(&mut self, id: JobId, project: ProjectName, cause: EndCause) {
        if let Some((policy, what)) = policy_behind(cause) {
            self.audit(policy.into(), project, Target::Array(id), what, FieldChanges::new());
        }
    }

    /// Adds the decision of a policy to the audit trail, if this event of the job is the first to tell of one.
    pub(super) fn audit_policy(&mut self, job: &JobRecord, event: &str) {
        let of_its_array =
            job.array.and_then(|it| self.arrays.get(&it.id)?.status.pending_verdict.as_ref());
        let is_first_news = |cause: &EndCause| match cause {
            EndCause::Preempted | EndCause::Idle => event == "stopping",
            EndCause::Dependency => job.array.is_none(),
            _ => of_its_array.is_none_or(|verdict| verdict.cause != *cause),
        };
        if let Some((policy, what)) =
            cause_of(job, event).filter(is_first_news).and_then(policy_behind)
        {
            let project = job.owner.project.clone();
            self.audit(policy.into(), project, Target::Job(job.id), what, FieldChanges::new());
        }
    }
}
