//! A job's own requests, which its agent passes on. They are made as its owner, about that job alone.

use std::sync::Arc;

use accelbus_protocol::{
    Caller, Error, ErrorCode, HostName, Operation,
    api::{agent::Relayed, tracker::*},
    decode,
    job::JobId,
    phrase::{listed, quoted},
};
use serde_json::{Value, json};

use super::Api;
use crate::job::JobRecord;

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
        let (id, forbidden) = (attempt.job, |message| Error::new(ErrorCode::Forbidden, message));
        let caller = match self.job_on(&host, id).await? {
            job if job.attempt_id() == attempt => Arc::unwrap_or_clone(job.owner),
            _ => return Err(forbidden(format!("attempt {} of job {id} is over", attempt.attempt))),
        };
        let mut body = match body {
            Value::Null => Default::default(),
            Value::Object(fields) => fields,
            _ => return Err(Error::invalid("the body must be a JSON object")),
        };
        if let Some(named) = body.insert("id".into(), json!(id))
            && ![Value::Null, json!(1), json!("self"), json!(id)].contains(&named)
        {
            decode::strictly::<ById>(json!({"id": named}))?;
            return Err(forbidden(format!(
                "a job may ask only about itself, and this is job {id}"
            ))
            .at("id"));
        }
        let body = Value::Object(body).to_string();
        let body = body.as_bytes();
        match operation.as_str() {
            Get::NAME => Ok(json!(self.get(caller, decode::request(body)?).await?)),
            Cancel::NAME => Ok(json!(Box::pin(self.cancel(caller, decode::request(body)?)).await?)),
            SetProperty::NAME => {
                Ok(json!(Box::pin(self.set_property(caller, decode::request(body)?)).await?))
            }
            GetProperty::NAME => {
                Ok(json!(self.get_property(caller, decode::request(body)?).await?))
            }
            ListProperties::NAME => {
                Ok(json!(self.list_properties(caller, decode::request(body)?).await?))
            }
            other => {
                let allowed = [
                    Get::NAME,
                    Cancel::NAME,
                    SetProperty::NAME,
                    GetProperty::NAME,
                    ListProperties::NAME,
                ];
                Err(forbidden(format!(
                    "a job may call {}, not {}",
                    listed(allowed, "or"),
                    quoted(other)
                )))
            }
        }
    }
}
