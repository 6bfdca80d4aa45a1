//! Submitting a job or an array.

use std::sync::Arc;

use accelbus_protocol::{
    Caller, Error,
    api::tracker::{SubmitRequest, Submitted},
};
use uuid::Uuid;

use super::{Api, unexpected};
use crate::{
    db,
    state::{Input, Output, ownership::owner_of},
    submission::Submission,
};

impl Api {
    pub(super) async fn submit(
        self: Arc<Self>,
        caller: Caller,
        request: SubmitRequest,
    ) -> Result<Submitted, Error> {
        // Each sorts after the earlier ones, so a commit adds to one page of their index, and can tell new ones.
        let nonce = Uuid::now_v7();
        let submission = Submission::new(caller, request, &self.shared_paths, nonce)?;
        // A repeat gets its first answer, even once its upload is gone.
        if let Some(digest) = &submission.record.job.upload
            && !self.read(|reader| db::has_request(reader, &submission.record.request_key)).await?
        {
            self.files.use_upload(&owner_of(&submission.record.job), digest).await?;
        }
        match self.apply(Input::Submit(Box::new(submission))).await? {
            Output::Submitted(answer) => Ok(answer),
            other => Err(unexpected(other)),
        }
    }
}
