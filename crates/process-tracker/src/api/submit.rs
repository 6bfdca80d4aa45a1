//! Submitting a job or an array.

use std::{sync::Arc, time::Duration};

use accelbus_protocol::{
    Caller, Error, HostName,
    api::{
        agent::{FolderRequest, IdentifyFolder},
        tracker::{SubmitRequest, Submitted},
    },
    origin::FolderIdentity,
};
use accelbus_service::headers::RequestHeaders;
use futures_util::{FutureExt, StreamExt, stream::FuturesUnordered};
use uuid::Uuid;

use super::Api;
use crate::{
    db,
    state::SubmitAnswer,
    submission::{Arrival, FolderCheck, Submission},
};

const FOLDER_TIMEOUT: Duration = Duration::from_secs(2);

impl Api {
    pub(super) async fn submit(
        self: Arc<Self>,
        caller: Caller,
        request: SubmitRequest,
        headers: RequestHeaders,
    ) -> Result<Submitted, Error> {
        self.submit_on_arrival(Arrival::Direct, caller, request, headers).await
    }

    pub(super) async fn submit_on_arrival(
        &self,
        arrival: Arrival,
        caller: Caller,
        mut request: SubmitRequest,
        RequestHeaders { message_id, trace }: RequestHeaders,
    ) -> Result<Submitted, Error> {
        request.request_id = request.request_id.or(message_id);
        if request.traceparent.is_none() {
            (request.traceparent, request.tracestate) = (trace.parent, trace.state);
        }
        // Each sorts after the earlier ones, so a commit adds to one page of their index, and can tell new ones.
        let nonce = Uuid::now_v7();
        let mut submission = Submission::new(caller, request, &self.shared_paths, nonce)?;
        submission.arrival = arrival;
        self.enqueue(submission).await
    }

    pub(super) async fn enqueue(&self, mut submission: Submission) -> Result<Submitted, Error> {
        // A repeat gets its first answer, even once its upload is gone.
        if let Some(digest) = &submission.job.spec.attachments.upload
            && !self.read(|reader| db::has_request(reader, &submission.job.receipt.key)).await?
        {
            self.files.use_upload(&submission.job.owner, digest).await?;
        }
        if !submission.job.spec.scheduling.after_matching.is_empty() {
            self.match_jobs(&mut submission).await?;
        }
        loop {
            match self.ask(Box::new(submission.clone())).await? {
                SubmitAnswer::Accepted(answer) => return Ok(answer),
                SubmitAnswer::AskHosts { hosts, request } => {
                    let own = submission.origin.as_ref().and_then(|origin| origin.folder.as_ref());
                    let needs_all = submission.job.spec.scheduling.has_several_nodes()
                        && !submission.is_in_shared_path;
                    submission.folder_check =
                        Some(self.check_folder(own, &hosts, &request, needs_all).await);
                }
            }
        }
    }

    /// Compares the submitter's folder with the one that some hosts have at its path. One host that has the same
    /// folder is enough, unless it `needs_all`.
    async fn check_folder(
        &self,
        own: Option<&FolderIdentity>,
        hosts: &[HostName],
        request: &FolderRequest,
        needs_all: bool,
    ) -> FolderCheck {
        let Some(own) = own else { return FolderCheck::Different };
        let ask = |host| {
            self.bus
                .call_within::<IdentifyFolder>(host, request, FOLDER_TIMEOUT)
                .map(move |answer| (host, answer))
        };
        let mut answers: FuturesUnordered<_> = hosts.iter().map(ask).collect();
        let mut check = FolderCheck::Unanswered;
        while let Some((host, answer)) = answers.next().await {
            match answer {
                Ok(Some(theirs)) if theirs.matches_simultaneous(own) => {
                    check = FolderCheck::Same(host.clone());
                    if !needs_all {
                        break;
                    }
                }
                Ok(_) if needs_all => return FolderCheck::Different,
                Ok(_) => check = FolderCheck::Different,
                Err(_) => {}
            }
        }
        check
    }
}
