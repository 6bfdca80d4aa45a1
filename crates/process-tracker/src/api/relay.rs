//! A job's own requests, which its agent passes on. They are made as its owner.
//!
//! A job can submit jobs and list its owner's. Everything else is about its *family*: itself, its array, and the jobs
//! that it has submitted. A job on a rented machine reaches only itself, since that machine is somebody else's.

use std::sync::Arc;

use accelbus_protocol::{
    Caller, Error, ErrorCode, HostName, Operation,
    api::{agent::Relayed, tracker::*},
    decode,
    job::JobId,
    limits,
    phrase::quoted,
};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::Api;
use crate::job::JobRecord;

/// The operations that a job may call and that name no single job of its family.
const ABOUT_OTHERS: [&str; 5] =
    [Submit::NAME, List::NAME, ListArrays::NAME, GetQueuedIndices::NAME, WaitMany::NAME];
/// The operations whose `id` must be in the job's family. Without one, they are about the job itself.
const ABOUT_ONE: [&str; 16] = [
    Get::NAME,
    Wait::NAME,
    Logs::NAME,
    Cancel::NAME,
    Requeue::NAME,
    SendSignal::NAME,
    Update::NAME,
    SetProperty::NAME,
    GetProperty::NAME,
    ListProperties::NAME,
    GetArray::NAME,
    WaitArray::NAME,
    CancelArray::NAME,
    UpdateArray::NAME,
    GetLogOrder::NAME,
    GetFailures::NAME,
];

/// Of those, the ones whose `id` names an array.
const ABOUT_AN_ARRAY: [&str; 5] =
    [GetArray::NAME, WaitArray::NAME, CancelArray::NAME, UpdateArray::NAME, GetFailures::NAME];

impl Api {
    /// The job, if it has an attempt on `host` that is not over.
    pub(super) async fn job_on(&self, host: &HostName, id: JobId) -> Result<JobRecord, Error> {
        match self.record(&Caller::admin(), id).await {
            Ok(job) if job.placement_on(host).is_some() => Ok(job),
            Err(error) if error.is_transient() => Err(error),
            _ => Err(Error::new(ErrorCode::Forbidden, format!("job {id} does not run on {host}"))),
        }
    }

    pub(super) async fn relay(
        self: Arc<Self>,
        host: HostName,
        Relayed { attempt, operation, body }: Relayed,
    ) -> Result<Value, Error> {
        let job = self.job_on(&host, attempt.job).await?;
        if job.attempt_id() != attempt {
            return Err(forbidden(format!(
                "attempt {} of job {} is over",
                attempt.attempt, job.id
            )));
        }
        let mut body = match body {
            Value::Null => Default::default(),
            Value::Object(fields) => fields,
            _ => return Err(Error::invalid("the body must be a JSON object")),
        };
        let is_rented = job.placements().any(|it| it.is_rented);
        let caller = (*job.owner).clone();

        /// Calls a handler with the body. Each is boxed, so that a request that waits does not take the room of all.
        macro_rules! call {
            ($handler:ident) => {
                json!(Box::pin(self.clone().$handler(caller, read(body)?)).await?)
            };
        }
        if ABOUT_OTHERS.contains(&operation.as_str()) {
            if is_rented {
                return Err(forbidden(format!(
                    "job {} runs on a rented machine, and cannot call `{operation}`",
                    job.id
                )));
            }
        } else if ABOUT_ONE.contains(&operation.as_str()) {
            let id = match body.get("id") {
                Some(named) if ![Value::Null, json!(1), json!("self")].contains(named) => {
                    decode::strictly::<ById>(json!({"id": named}))?.id
                }
                _ => job.id,
            };
            let is_own = id == job.id && !ABOUT_AN_ARRAY.contains(&operation.as_str());
            if !is_own {
                self.check_family(&job, id, is_rented).await?;
            } else if operation == Requeue::NAME {
                body.insert("attempt".into(), json!(attempt.attempt));
            }
            body.insert("id".into(), json!(id));
        }
        Ok(match operation.as_str() {
            Submit::NAME => json!(Box::pin(self.submit_child(&job, &host, read(body)?)).await?),
            List::NAME => {
                keep_to_owner(&mut body, &caller)?;
                call!(list)
            }
            ListArrays::NAME => {
                keep_to_owner(&mut body, &caller)?;
                call!(list_arrays)
            }
            GetQueuedIndices::NAME => {
                let ById { id } = read(body.clone())?;
                if self.record(&caller, id).await?.owner != job.owner {
                    return Err(forbidden("a job can list only its owner's jobs".into()));
                }
                call!(queued_indices)
            }
            WaitMany::NAME => {
                let WaitManyRequest { ids, .. } = read(body.clone())?;
                limits::check_ids(&ids)?;
                for id in ids {
                    self.check_family(&job, id, is_rented).await?;
                }
                call!(wait_many)
            }
            Get::NAME => call!(get),
            Wait::NAME => call!(wait),
            Logs::NAME => call!(logs),
            GetLogOrder::NAME => call!(log_order),
            GetFailures::NAME => call!(failures),
            Cancel::NAME => call!(cancel),
            Requeue::NAME => call!(requeue),
            SendSignal::NAME => call!(signal),
            Update::NAME | UpdateArray::NAME => {
                let UpdateRequest { id, changes } = read(body.clone())?;
                let is_in_own_array =
                    id == job.id || job.array.is_some_and(|it| it.ids().contains(&id));
                if changes.time_limit_ms.is_some() && is_in_own_array {
                    return Err(forbidden(
                        "a job cannot change its own time limit, or that of its array".into(),
                    ));
                }
                if operation == Update::NAME { call!(update) } else { call!(update_array) }
            }
            SetProperty::NAME => call!(set_property),
            GetProperty::NAME => call!(get_property),
            ListProperties::NAME => call!(list_properties),
            GetArray::NAME => call!(get_array),
            WaitArray::NAME => call!(wait_array),
            CancelArray::NAME => call!(cancel_array),
            other => {
                let allowed = [&ABOUT_OTHERS[..], &ABOUT_ONE].concat().join(", ");
                return Err(forbidden(format!(
                    "a job may not call {}, only {allowed}",
                    quoted(other)
                )));
            }
        })
    }

    async fn check_family(&self, job: &JobRecord, id: JobId, is_rented: bool) -> Result<(), Error> {
        if !is_rented && self.is_in_family_of(job, id).await? {
            return Ok(());
        }
        let others = if is_rented { "" } else { ", its array and the jobs that it has submitted" };
        Err(forbidden(format!(
            "a job may ask only about itself{others}, and this is job {}",
            job.id
        ))
        .at("id"))
    }
}

fn forbidden(message: String) -> Error {
    Error::new(ErrorCode::Forbidden, message)
}

fn read<T: DeserializeOwned>(body: Map<String, Value>) -> Result<T, Error> {
    decode::request(Value::Object(body).to_string().as_bytes())
}

/// Narrows a request for a list to the jobs of `owner`.
fn keep_to_owner(body: &mut Map<String, Value>, owner: &Caller) -> Result<(), Error> {
    for (field, own) in [("project", json!(owner.project)), ("user", json!(owner.user))] {
        if body
            .insert(field.into(), own.clone())
            .is_some_and(|named| !named.is_null() && named != own)
        {
            return Err(forbidden("a job can list only its owner's jobs".into()).at(field));
        }
    }
    Ok(())
}
