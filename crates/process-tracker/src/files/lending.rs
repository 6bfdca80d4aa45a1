//! Gives the further nodes of a later attempt a copy of the results with which node 0 starts it.
//!
//! The files are read from node 0's own folders, once that node is prepared. By then it has fetched and swapped in
//! whichever copy it starts with. Its command cannot start until every other node is prepared too, and so has
//! its copy. All nodes therefore get the very files that node 0 finds, and none of them changes meanwhile.
//!
//! A node 0 that has once run to its end without the others lends nothing. Such nodes each do their own part of the
//! work, and one that found node 0's finished files would take its own part for done.

use std::{sync::Arc, time::Duration};

use accelbus_protocol::{
    Error, ErrorCode, HostName,
    api::host_files::{FileKind, Lent},
    results::NodeId,
    stream::Peer,
};
use tokio::time;

use super::Files;
use crate::{
    job::{JobRecord, PlacementState},
    state::Input,
};

/// The pauses after which a request looks again whether node 0 is prepared, before it is answered `busy`.
const PAUSES_MS: [u64; 6] = [20, 40, 80, 160, 320, 640];

impl Files {
    /// Opens a stream on which the host receives node 0's results, if there are any.
    pub async fn lend(self: &Arc<Self>, job: JobRecord, host: HostName) -> Result<Lent, Error> {
        let (attempt, has_lead_finished) = (job.attempt_id(), job.history.has_lead_finished);
        let lender = self.prepared_lead(job).await?;
        let lead = NodeId { job: attempt.job, node: 0 };
        // If the two hosts shared a disk, node 0 would have taken this host's row over by now.
        let copies = self.copies(lead).await?;
        let has_old_folders = copies.on_host(&host).is_some() || copies.fetched_by(&host).is_some();
        if has_lead_finished {
            return Ok(Lent { stream: None, has_old_folders });
        }
        let peer = Peer::Host(host);
        let slot = self.slots.take(&peer)?;
        let from_lender = match self.open_on_host(&lender, lead, FileKind::Results).await {
            Err(error) if error.code == ErrorCode::NotFound => {
                return Ok(Lent { stream: None, has_old_folders });
            }
            opened => opened?,
        };
        let (id, stream) = self.open_stream(&peer).await?;
        let notice = format!("its other nodes wait for a copy of node 0's results from {lender}");
        self.apply(Input::Notice(attempt, Some(notice))).await?;
        let files = self.clone();
        self.spawn(async move {
            stream.splice(from_lender).await;
            drop(slot);
            // If this fails, the notice merely stays until the next one.
            let _ = files.apply(Input::Notice(attempt, None)).await;
        });
        Ok(Lent { stream: Some(id), has_old_folders })
    }

    /// The host of node 0, once that waits for the other nodes of the job's present attempt.
    async fn prepared_lead(&self, mut job: JobRecord) -> Result<HostName, Error> {
        let attempt = job.attempt_id();
        for pause in PAUSES_MS {
            let Some(lead) = job.placement().filter(|_| job.attempt_id() == attempt) else { break };
            if matches!(lead.state, PlacementState::Prepared(_)) {
                return Ok(lead.host.clone());
            }
            time::sleep(Duration::from_millis(pause)).await;
            job = self.job(job.id).await?.ok_or_else(|| job.id.not_found())?;
        }
        Err(Error::new(ErrorCode::Busy, "node 0 does not have its results yet"))
    }
}
