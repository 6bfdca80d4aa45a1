//! Reading, changing, cancelling and assigning jobs.

use std::sync::Arc;

use accelbus_protocol::{
    Caller, Empty, Error, ErrorCode, Timestamp,
    api::tracker::*,
    job::{Job, JobId, Outcome, State},
    limits,
};

use super::Api;
use crate::{
    db,
    job::JobRecord,
    state::{ExpectedEnds, Input, ReleaseHeld, Target},
    submission::check_span,
};

impl Api {
    pub(super) async fn record(&self, caller: &Caller, id: JobId) -> Result<JobRecord, Error> {
        self.read(|reader| db::job(reader, caller, id)).await?.ok_or_else(|| id.not_found())
    }

    /// The state machine knows unfinished jobs only. This looks at the `result` of a change, and tells a
    /// completed job from none at all.
    pub(super) async fn explain_not_found<T>(
        &self,
        caller: &Caller,
        id: JobId,
        result: Result<T, Error>,
    ) -> Result<T, Error> {
        match result {
            Err(error) if error.code == ErrorCode::NotFound => {
                self.controlled_record(caller, id).await?;
                Err(Error::new(
                    ErrorCode::Conflict,
                    format!("job {id} is complete, and can only be read"),
                ))
            }
            result => result,
        }
    }

    pub(super) async fn get(
        self: Arc<Self>,
        caller: Caller,
        ById { id }: ById,
    ) -> Result<Job, Error> {
        self.shown_to(&caller, self.record(&caller, id).await?.view()).await
    }

    pub(super) async fn cancel(self: Arc<Self>, caller: Caller, which: ById) -> Result<Job, Error> {
        self.apply(Input::Cancel { caller: caller.clone(), id: which.id }).await?;
        self.get(caller, which).await
    }

    pub(super) async fn requeue(
        self: Arc<Self>,
        caller: Caller,
        request: RequeueRequest,
    ) -> Result<Job, Error> {
        let input = Input::Requeue { caller: caller.clone(), request };
        self.explain_not_found(&caller, request.id, self.apply(input).await).await?;
        self.get(caller, ById { id: request.id }).await
    }

    pub(super) async fn update(
        self: Arc<Self>,
        caller: Caller,
        UpdateRequest { id, changes }: UpdateRequest,
    ) -> Result<Job, Error> {
        check_changes(changes)?;
        let input = Input::Update { caller: caller.clone(), target: Target::Job(id), changes };
        self.explain_not_found(&caller, id, self.apply(input).await).await?;
        self.get(caller, ById { id }).await
    }

    pub(super) async fn list(
        self: Arc<Self>,
        caller: Caller,
        request: ListRequest,
    ) -> Result<JobPage, Error> {
        request.state.map(State::known).transpose()?;
        let length = limits::page_length(request.limit)?;
        limits::check_ids(&request.ids)?;
        limits::check_size("name", &request.name, limits::NAME_BYTES)?;
        if request.outcome == Some(Outcome::Unknown) {
            let known = "succeeded, failed, cancelled, timed_out, lost, skipped or unschedulable";
            return Err(Error::field("outcome", format!("must be {known}")));
        }
        let found = self.read(|reader| db::jobs(reader, &caller, &request, length + 1)).await?;
        let (page, more) = limits::fill_page(found, length);
        let next_marker = page.last().filter(|_| more).map(|job| job.id);
        let mut jobs = Vec::with_capacity(page.len());
        for job in page {
            if request
                .name
                .as_ref()
                .is_none_or(|it| is_found_by(it, job.name.as_deref(), &job.command))
            {
                jobs.push(self.shown_to(&caller, job).await?);
            }
        }
        Ok(JobPage { jobs, next_marker })
    }

    pub(super) async fn release(
        self: Arc<Self>,
        caller: Caller,
        _: Empty,
    ) -> Result<Released, Error> {
        Ok(Released { count: self.ask(ReleaseHeld(caller)).await? })
    }

    pub(super) async fn list_paces(
        self: Arc<Self>,
        (): (),
        _: Empty,
    ) -> Result<Vec<(JobId, Timestamp)>, Error> {
        self.ask(ExpectedEnds).await
    }

    pub(super) async fn assign(
        self: Arc<Self>,
        (): (),
        request: Assignments,
    ) -> Result<Refusals, Error> {
        self.ask(request).await
    }
}

pub(super) fn check_changes(changes: JobChanges) -> Result<(), Error> {
    if changes == JobChanges::default() {
        return Err(Error::field(
            "changes",
            "is empty: give `time_limit_ms`, `priority` or `held`",
        ));
    }
    check_span("changes.time_limit_ms", changes.time_limit_ms.flatten(), 1)
}
