//! Applies the rules of [`ownership`] to reads. The commit loop applies them to changes.

use accelbus_protocol::{
    Caller, Error,
    job::{Job, JobId},
    policy::Policy,
};

use super::Api;
use crate::{db, job::JobRecord, state::ownership};

impl Api {
    pub(super) async fn controls(&self, caller: &Caller, owner: &Caller) -> Result<bool, Error> {
        // An owner or an admin needs no query, since no policy takes their control away.
        if ownership::controls(caller, owner, Policy::default()) {
            return Ok(true);
        }
        let policy = self.read(|reader| db::policy(reader, &owner.project)).await?;
        Ok(ownership::controls(caller, owner, policy))
    }

    /// Refuses a caller who does not control the job or array `id`.
    pub(super) async fn check_control(
        &self,
        caller: &Caller,
        id: JobId,
        owner: &Caller,
    ) -> Result<(), Error> {
        match self.controls(caller, owner).await? {
            true => Ok(()),
            false => Err(ownership::refusal(id, owner)),
        }
    }

    /// The record of a job that the caller controls.
    pub(super) async fn controlled_record(
        &self,
        caller: &Caller,
        id: JobId,
    ) -> Result<JobRecord, Error> {
        let record = self.record(caller, id).await?;
        self.check_control(caller, id, &record.owner).await?;
        Ok(record)
    }

    /// The job as the caller may see it. Every job in a reply passes through here.
    pub(super) async fn shown_to(&self, caller: &Caller, mut job: Job) -> Result<Job, Error> {
        if ownership::has_private_text(&job)
            && !self.controls(caller, &ownership::owner_of(&job)).await?
        {
            ownership::withhold_private_text(&mut job);
        }
        Ok(job)
    }
}
