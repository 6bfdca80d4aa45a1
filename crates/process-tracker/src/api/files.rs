//! Uploads on their way in and to hosts, and outputs on their way out.

use std::{sync::Arc, time::Duration};

use accelbus_protocol::{
    Caller, Error, ErrorCode, HostName,
    api::{
        agent::{OutputRequest, ReadOutput, SurveyRequest, Surveyed, UploadPart},
        tracker::{DownloadRequest, Downloaded, UploadRequest, Uploaded},
    },
    limits::IDS_PER_WAIT,
};
use uuid::Uuid;

use super::Api;
use crate::db::{
    self,
    files::{output_name, upload_names},
};

/// A host lists a whole folder before it gives the first part.
const HOST_TIMEOUT: Duration = Duration::from_secs(8);

impl Api {
    pub(super) async fn upload(
        self: Arc<Self>,
        caller: Caller,
        request: UploadRequest,
    ) -> Result<Uploaded, Error> {
        self.files.take_part(&caller, request).await
    }

    async fn stored_part(&self, name: &str, offset: u64) -> Result<Option<Downloaded>, Error> {
        Ok(self.files.read(name, offset).await?.map(|(data, ended)| Downloaded {
            next_offset: offset + data.len() as u64,
            data,
            ended,
            transfer: None,
        }))
    }

    pub(super) async fn fetch_upload(
        self: Arc<Self>,
        host: HostName,
        UploadPart { job, offset }: UploadPart,
    ) -> Result<Downloaded, Error> {
        let job = self.job_on(&host, job).await?;
        for name in
            job.spec.attachments.upload.iter().flat_map(|digest| upload_names(&job.owner, digest))
        {
            if let Some(part) = self.stored_part(&name, offset).await? {
                return Ok(part);
            }
        }
        Err(Error::not_found("the broker no longer has its upload"))
    }

    /// From the tracker's copy, or else from the host, which also serves a job that still runs.
    pub(super) async fn download(
        self: Arc<Self>,
        caller: Caller,
        DownloadRequest { id, offset, transfer }: DownloadRequest,
    ) -> Result<Downloaded, Error> {
        let job = self.controlled_record(&caller, id).await?.view();
        if transfer.is_none() {
            match self.stored_part(&output_name(id), offset).await? {
                Some(part) => return Ok(part),
                None if offset == 0 => {}
                None => {
                    return Err(Error::field(
                        "transfer",
                        "must be the last reply's; or else the copy has just been deleted, so start over",
                    ));
                }
            }
        }
        let running_on =
            job.host.clone().filter(|_| job.outcome.is_none() && job.started_at.is_some());
        // Nobody has said whether a lost job left anything.
        let unknown_on = job.host.filter(|_| job.started_at.is_some() && job.usage.is_none());
        let Some(host) = running_on.or(job.output.map(|output| output.host)).or(unknown_on) else {
            return Err(Error::not_found(format!(
                "job {id} has left nothing in its ACCELBUS_OUTPUT"
            )));
        };
        let transfer = transfer.unwrap_or_else(Uuid::new_v4);
        let request = OutputRequest { job: id, transfer, offset, most_bytes: None };
        self.bus.call_within::<ReadOutput>(&host, &request, HOST_TIMEOUT).await.map_err(|error| {
            match error.is_transient() {
                true => Error::unavailable(format!(
                    "the output of job {id} is only on {host}, which is offline, busy or gone"
                )),
                false => error,
            }
        })
    }

    pub(super) async fn survey(
        self: Arc<Self>,
        _: HostName,
        SurveyRequest { jobs }: SurveyRequest,
    ) -> Result<Surveyed, Error> {
        if jobs.len() > IDS_PER_WAIT {
            return Err(Error::new(ErrorCode::TooLarge, "too many jobs").at("jobs"));
        }
        let admin = Caller::admin();
        // In this order, since a job passes from unfinished to awaited.
        let outcomes = self.read(|reader| db::outcomes(reader, &admin, &jobs)).await?;
        let outputs = self.read(|reader| db::files::outputs(reader, &jobs)).await?;

        let unfinished = jobs.into_iter().filter(|id| outcomes.get(&id.get()) == Some(&None));
        let awaited = outputs.iter().filter(|file| file.awaited_from.is_some());
        Ok(Surveyed {
            needed: unfinished.chain(awaited.filter_map(|file| file.job())).collect(),
            copied: outputs
                .iter()
                .filter(|file| file.is_whole)
                .filter_map(|file| file.job())
                .collect(),
        })
    }
}
