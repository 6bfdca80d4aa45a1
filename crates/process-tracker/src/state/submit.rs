//! A job enters the queue.

use std::collections::HashMap;

use accelbus_protocol::{
    Error, ErrorCode,
    api::tracker::Submitted,
    fit::{Demand, Misfit},
    limits::UNFINISHED_JOBS,
};

use super::Tracker;
use crate::{
    record::{Digest, Receipt},
    submission::Submission,
};

impl Tracker {
    pub(super) fn on_submit(
        &mut self,
        submission: &Submission,
        receipts: &mut HashMap<Digest, Receipt>,
    ) -> Result<Submitted, Error> {
        if let Some(Receipt { request, answer }) = receipts.get(&submission.record.request_key) {
            if *request == submission.record.detail.request {
                return Ok(answer.clone());
            }
            let message = format!("this `request_id` made job {}, from another request", answer.id);
            return Err(Error::new(ErrorCode::Conflict, message).at("request_id"));
        }
        if self.jobs.len() >= UNFINISHED_JOBS {
            let message = format!("{UNFINISHED_JOBS} jobs are unfinished, which is the limit");
            return Err(Error::new(ErrorCode::Busy, message));
        }
        let mut record = submission.record.clone();
        let job = &mut record.job;
        job.resources = job.resources.clone().with_profile(self.fleet.profiles())?.for_job()?;
        job.stays_on.take_if(|_| !job.resources.hosts.is_empty());
        let demand = job.demand();
        self.fleet.check_models(&demand)?;

        (record.job.id, record.job.submitted_at) = (self.next_id, self.now);
        self.next_id = self.next_id.next();
        record.detail.warnings.extend(self.placement_warnings(&demand));
        if let Some(digest) = &record.detail.environment
            && !self.environments.contains_key(digest)
        {
            self.changes.environments.insert(digest.clone(), submission.environment.clone());
        }

        let receipt = record.receipt();
        receipts.insert(record.request_key.clone(), receipt.clone());
        self.announce(&record, "queued");
        self.remember(record);
        Ok(receipt.answer)
    }

    fn placement_warnings(&self, demand: &Demand) -> impl Iterator<Item = String> {
        let misfit = Misfit::find(&self.fleet, demand);
        let waits = misfit
            .map(|misfit| format!("the job will wait: {}", misfit.describe(&self.fleet, demand)));
        let is_no_host = |machine: &_| {
            misfit != Some(Misfit::NoHosts) && self.fleet.hosts_on(machine).is_empty()
        };
        let leaves_files = demand.stays_on.clone().filter(is_no_host).map(|machine| {
            format!(
                "{machine} is no host, so the job starts without its folder and environment: in the \
                 account's home, with only the variables that it names. Submit from a shared path, \
                 or use --cwd and --env"
            )
        });
        waits.into_iter().chain(leaves_files)
    }
}
