//! Submits completed jobs again, and gives what is kept of their code for that.

use std::sync::Arc;

use accelbus_protocol::{
    Caller, Error, ErrorCode,
    api::tracker::{ArrayRerunRequest, ById, JobSource, RerunRequest, RerunSettings, Submitted},
    array::Array,
    indices::Indices,
    job::{JobId, Outcome},
};
use accelbus_service::headers::RequestHeaders;
use uuid::Uuid;

use super::Api;
use crate::{
    db,
    job::{JobRecord, Original, Template},
    submission::{Repeat, named_variables},
};

fn conflict(message: String) -> Error {
    Error::new(ErrorCode::Conflict, message)
}

/// A rerun has its caller's account and variables, so not even an admin may start another's code that way.
fn check_owner(caller: &Caller, job: &JobRecord) -> Result<(), Error> {
    if *caller == *job.owner {
        return Ok(());
    }
    let message = format!(
        "job {} belongs to {}, and only its owner may run it again",
        job.id, job.owner.user
    );
    Err(Error::new(ErrorCode::Forbidden, message).at("id"))
}

impl Api {
    pub(super) async fn source(
        self: Arc<Self>,
        caller: Caller,
        ById { id }: ById,
    ) -> Result<JobSource, Error> {
        let job = self.controlled_record(&caller, id).await?;
        let script = self.read(|reader| db::scripts::read(reader, &job)).await?;
        Ok(JobSource { script, named_variables: named_variables(&job) })
    }

    pub(super) async fn rerun(
        self: Arc<Self>,
        caller: Caller,
        RerunRequest { id, with }: RerunRequest,
        headers: RequestHeaders,
    ) -> Result<Submitted, Error> {
        let job = self.record(&caller, id).await?;
        check_owner(&caller, &job)?;
        if job.completion().is_none() {
            return Err(conflict(format!(
                "job {id} is not complete; `accelbus requeue {id}` starts it over"
            )));
        }
        let Some(member) = job.array else {
            return self
                .submit_again(&job, Original { id, array_shape: None }, None, with, headers)
                .await;
        };
        let array_shape = Some(self.template(member.id).await?.shape());
        let indices = Some(member.index.to_string().parse()?);
        self.submit_again(&job, Original { id: member.id, array_shape }, indices, with, headers)
            .await
    }

    pub(super) async fn rerun_array(
        self: Arc<Self>,
        caller: Caller,
        ArrayRerunRequest { id, indices, failed, with }: ArrayRerunRequest,
        headers: RequestHeaders,
    ) -> Result<Submitted, Error> {
        let array = self.array(&caller, id).await?;
        let template = self.template(id).await?;
        check_owner(&caller, &template.first)?;
        let indices =
            self.choose_indices(&array, indices.as_ref().unwrap_or(&array.indices), failed).await?;
        let original = Original { id, array_shape: Some(template.shape()) };
        self.submit_again(&template.first, original, Some(indices), with, headers).await
    }

    async fn template(&self, id: JobId) -> Result<Template, Error> {
        self.read(|reader| db::template(reader, id)).await?.ok_or_else(|| Array::not_found(id))
    }

    /// Those of `wanted` that are to run again, with the cap of `wanted` or else the array's.
    async fn choose_indices(
        &self,
        array: &Array,
        wanted: &Indices,
        failed: bool,
    ) -> Result<Indices, Error> {
        let id = array.id;
        let outcomes = self.read(|reader| db::outcomes_within(reader, id..=array.last())).await?;
        let mut chosen = Vec::new();
        for index in wanted.iter() {
            match (outcomes.get(&array.job_at(index)?.get()), failed) {
                (Some(None), false) => {
                    return Err(conflict(format!(
                        "job {id}_{index} is not complete; --failed takes the jobs that have failed so far"
                    )));
                }
                (None, true) => {
                    return Err(conflict(format!(
                        "job {id}_{index} is no longer on record, so nobody knows whether it failed; name the indices with --array"
                    )));
                }
                (Some(None | Some(Outcome::Succeeded)), true) => {}
                _ => chosen.push(index),
            }
        }
        let indices = match chosen.len() {
            0 => return Err(conflict(format!("no such job of array {id} has failed")).at("failed")),
            all if all == wanted.count() as usize => wanted.clone(),
            _ => Indices::write(chosen).parse::<Indices>().map_err(|_| {
                let complaint = "are too scattered for one array; rerun a part at a time, as with --array 1-20000";
                Error::field("indices", complaint)
            })?,
        };
        Ok(indices.or_cap_of(wanted).or_cap_of(&array.indices))
    }

    async fn submit_again(
        &self,
        job: &JobRecord,
        original: Original,
        indices: Option<Indices>,
        mut settings: RerunSettings,
        RequestHeaders { message_id, trace }: RequestHeaders,
    ) -> Result<Submitted, Error> {
        settings.request_id = settings.request_id.or(message_id);
        let script = self.read(|reader| db::scripts::read(reader, job)).await?;
        let scheduling = &job.spec.scheduling;
        let predecessors =
            Vec::from_iter(scheduling.predecessor_ids().chain(&scheduling.after_matching).copied());
        let known = self.read(|reader| db::outcomes(reader, &job.owner, &predecessors)).await?;
        let forgotten =
            predecessors.into_iter().filter(|id| !known.contains_key(&id.get())).collect();
        let repeat = Repeat { job, original, indices, script, forgotten, trace };
        let submission = repeat.into_submission(settings, &self.shared_paths, Uuid::now_v7())?;
        self.enqueue(submission).await.map_err(|mut error| {
            if error.field.as_deref() == Some("upload") && error.code == ErrorCode::NotFound {
                error.message = format!(
                    "the upload of job {} is no longer kept; add --upload to send your folder",
                    job.id
                );
            }
            error
        })
    }
}
