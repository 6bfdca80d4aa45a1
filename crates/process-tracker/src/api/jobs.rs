//! Submitting, reading, cancelling and assigning jobs.

use std::sync::Arc;

use accelbus_protocol::{
    Caller, Error,
    api::tracker::*,
    job::{Job, JobId, State},
    limits,
};
use accelbus_store::unavailable;
use uuid::Uuid;

use super::{Api, unexpected};
use crate::{
    db,
    record::JobRecord,
    state::{Input, Output},
    submission::Submission,
};

impl Api {
    pub(super) async fn submit(
        self: Arc<Self>,
        caller: Caller,
        request: SubmitRequest,
    ) -> Result<Submitted, Error> {
        let submission = Submission::new(caller, request, &self.shared_paths, Uuid::new_v4())?;
        match self.apply(Input::Submit(Box::new(submission))).await? {
            Output::Submitted(answer) => Ok(answer),
            other => Err(unexpected(other)),
        }
    }

    pub(super) async fn record(&self, caller: &Caller, id: JobId) -> Result<JobRecord, Error> {
        db::job(self.database.reader(), caller, id)
            .await
            .map_err(unavailable)?
            .ok_or_else(|| id.not_found())
    }

    pub(super) async fn get(
        self: Arc<Self>,
        caller: Caller,
        ById { id }: ById,
    ) -> Result<Job, Error> {
        Ok(self.record(&caller, id).await?.job)
    }

    pub(super) async fn cancel(self: Arc<Self>, caller: Caller, which: ById) -> Result<Job, Error> {
        self.apply(Input::Cancel { caller: caller.clone(), id: which.id }).await?;
        self.get(caller, which).await
    }

    pub(super) async fn list(
        self: Arc<Self>,
        caller: Caller,
        request: ListRequest,
    ) -> Result<JobPage, Error> {
        request.state.map(State::known).transpose()?;
        let length = limits::page_length(request.limit)?;
        let found = db::jobs::<Job>(self.database.reader(), &caller, &request, length + 1).await;
        let (jobs, more) = limits::fill_page(found.map_err(unavailable)?, length);
        Ok(JobPage { next_marker: jobs.last().filter(|_| more).map(|job| job.id), jobs })
    }

    pub(super) async fn assign(
        self: Arc<Self>,
        (): (),
        request: Assignments,
    ) -> Result<Refusals, Error> {
        match self.apply(Input::Assign(request)).await? {
            Output::Assigned(refusals) => Ok(refusals),
            other => Err(unexpected(other)),
        }
    }
}
