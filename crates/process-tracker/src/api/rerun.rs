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
    submission::{Predecessors, RerunSource, named_variables},
};

fn conflict(message: String) -> Error {
    Error::new(ErrorCode::Conflict, message)
}

fn nothing_submitted(id: JobId, count: u32) -> Submitted {
    Submitted { id, count, warnings: Vec::new(), warning_codes: Vec::new() }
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
        let kept = self.read(|reader| db::kept::read(reader, &job)).await?;
        Ok(JobSource {
            script: kept.script,
            named_variables: named_variables(&job),
            inherits_variables: !job.spec.submitter.has_clean_env,
            upload_folder: job.spec.submitter.upload_folder.clone(),
        })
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
        let (mut original, mut indices) = (Original { id, array_shape: None }, None);
        if let Some(member) = job.array {
            original = Original {
                id: member.id,
                array_shape: Some(self.template(member.id).await?.shape()),
            };
            indices = Some(member.index.to_string().parse()?);
        }
        let was_skipped = job.outcome() == Some(Outcome::Skipped);
        let predecessors =
            self.predecessors_of_rerun(&job, false, was_skipped, &with.earlier_reruns).await?;
        self.submit_rerun(&job, original, indices, predecessors, with, headers).await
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
        let wanted = indices.as_ref().unwrap_or(&array.indices);
        let Some(indices) = self.choose_indices(&array, wanted, failed).await? else {
            return Ok(nothing_submitted(id, 0));
        };
        let (job, original) =
            (&template.first, Original { id, array_shape: Some(template.shape()) });
        let was_skipped = array.tally.outcomes.contains_key(&Outcome::Skipped);
        let predecessors =
            self.predecessors_of_rerun(job, true, was_skipped, &with.earlier_reruns).await?;
        self.submit_rerun(job, original, Some(indices), predecessors, with, headers).await
    }

    async fn template(&self, id: JobId) -> Result<Template, Error> {
        self.read(|reader| db::template(reader, id)).await?.ok_or_else(|| Array::not_found(id))
    }

    /// Those of `wanted` that are to run again, with the cap of `wanted` or else the array's. `None` if there is none.
    async fn choose_indices(
        &self,
        array: &Array,
        wanted: &Indices,
        failed: bool,
    ) -> Result<Option<Indices>, Error> {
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
            0 => return Ok(None),
            all if all == wanted.count() as usize => wanted.clone(),
            _ => Indices::write(chosen).parse::<Indices>().map_err(|_| {
                let complaint = "are too scattered for one array; rerun a part at a time, as with --array 1-20000";
                Error::field("indices", complaint)
            })?,
        };
        Ok(Some(indices.or_cap_of(wanted).or_cap_of(&array.indices)))
    }

    async fn submit_rerun(
        &self,
        job: &JobRecord,
        original: Original,
        indices: Option<Indices>,
        predecessors: Predecessors,
        mut settings: RerunSettings,
        RequestHeaders { message_id, trace }: RequestHeaders,
    ) -> Result<Submitted, Error> {
        settings.request_id = settings.request_id.or(message_id);
        let (is_dry_run, count) = (settings.dry_run, indices.as_ref().map_or(1, Indices::count));
        let kept = self.read(|reader| db::kept::read(reader, job)).await?;
        let source = RerunSource { job, original, indices, kept, predecessors, trace };
        let submission = source.into_submission(settings, &self.shared_paths, Uuid::now_v7())?;
        let answer = match (is_dry_run, &submission.job.spec.attachments.upload) {
            (false, _) => self.enqueue(submission).await,
            (true, None) => Ok(nothing_submitted(job.id, count)),
            (true, Some(upload)) => self
                .files
                .use_upload(&job.owner, upload)
                .await
                .map(|_| nothing_submitted(job.id, count)),
        };
        answer.map_err(|mut error| {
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
