//! The form in which jobs and arrays are stored, as JSON.
//!
//! A row is read in the form of the release that wrote it, and is written in today's form when its job
//! next changes. So an upgrade rewrites nothing, however long the history is. The tests pin today's form.

mod release_0_1;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use accelbus_protocol::{Caller, Timestamp, array::Membership, indices::Indices, job::JobId};
use serde::{Deserialize, Serialize, de::Error};
use serde_json::Result;

use crate::job::{History, JobRecord, JobSpec, Permit, Phase, SubmitReceipt, Template};

/// The fields of a stored job. The compiler checks that they match those of [`JobRecord`].
#[derive(Serialize, Deserialize)]
#[serde(remote = "JobRecord")]
struct JobFields {
    id: JobId,
    owner: Arc<Caller>,
    array: Option<Membership>,
    receipt: SubmitReceipt,
    spec: JobSpec,
    phase: Phase,
    history: Arc<History>,
    submitted_at: Timestamp,
    ready_at: Option<Timestamp>,
    notice: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    permit: Option<Box<Permit>>,
}

#[derive(Serialize, Deserialize)]
struct StoredJob(#[serde(with = "JobFields")] JobRecord);

#[derive(Serialize, Deserialize)]
struct StoredTemplate {
    job: Option<StoredJob>,
    /// Release 0.1.0 wrote this in place of `job`.
    #[serde(skip_serializing)]
    first: Option<release_0_1::Record>,
    indices: Indices,
}

/// The text of the column `record`. Today's form leaves the column `detail` empty.
pub fn write_job(job: &JobRecord) -> Result<String> {
    serde_json::to_string(&StoredJob(job.clone()))
}

/// Reads a job from these columns of its row.
pub fn read_job(record: &str, detail: &str, request_key: &str) -> Result<JobRecord> {
    if detail.is_empty() {
        return serde_json::from_str::<StoredJob>(record).map(|stored| stored.0);
    }
    release_0_1::Record::from_columns(record, detail, request_key)?.upgrade()
}

pub fn write_template(template: &Template) -> Result<String> {
    let job = Some(StoredJob(template.first.clone()));
    serde_json::to_string(&StoredTemplate { job, first: None, indices: template.indices.clone() })
}

pub fn read_template(text: &str) -> Result<Template> {
    let StoredTemplate { job, first, indices } = serde_json::from_str(text)?;
    let first = match (job, first) {
        (Some(StoredJob(job)), _) => job,
        (None, Some(released)) => released.upgrade()?,
        (None, None) => return Err(Error::missing_field("job")),
    };
    Ok(Template { first, indices })
}
