//! Who controls a job.
//!
//! Every member of a project sees the records of its jobs. To *control* a job is to read what it
//! produces (logs, outputs and properties), and to stop or change it. That is for the job's owner and
//! for admins, and for the other members only if the project shares its jobs.

use accelbus_protocol::{
    Caller, Error, ErrorCode,
    job::{Job, JobId},
    policy::Policy,
};

pub fn owner_of(job: &Job) -> Caller {
    Caller { project: job.project.clone(), user: job.user.clone() }
}

/// Whether `caller` controls the jobs of `owner`, whose project has this `policy`.
pub fn controls(caller: &Caller, owner: &Caller, policy: Policy) -> bool {
    caller.is_admin() || caller == owner || (policy.share_jobs && caller.project == owner.project)
}

/// The refusal for a member of the project who does not control job `id`.
pub fn refusal(id: JobId, Caller { project, user }: &Caller) -> Error {
    let message = format!(
        "job {id} belongs to {user}. Only its owner and admins may stop or change it, or read \
         its logs, outputs and properties. An admin can allow that for all members with \
         `accelbus project update {project} --share-jobs true`"
    );
    Error::new(ErrorCode::Forbidden, message).at("id")
}

/// Refuses anyone but the job's owner and admins.
pub fn check_may_enter(caller: &Caller, id: JobId, owner: &Caller) -> Result<(), Error> {
    if caller.may_enter_jobs_of(owner) {
        return Ok(());
    }
    let message = format!(
        "job {id} belongs to {}. Only its owner and admins may enter it, even if its project shares its jobs",
        owner.user
    );
    Err(Error::new(ErrorCode::Forbidden, message).at("id"))
}

/// Whether the job's record holds anything that is only for those who control the job: the text of its progress,
/// which is copied from a property, a line of its log, or the names of files in its folder.
pub fn has_private_text(job: &Job) -> bool {
    job.progress.as_ref().is_some_and(|progress| progress.steps.visible_text().is_some())
        || job.diagnosis.as_ref().is_some_and(|diagnosis| diagnosis.line.is_some())
        || job.source.as_ref().is_some_and(|source| !source.changed_files.is_empty())
}

/// Leaves only what every member of the project may see of the job.
pub fn withhold_private_text(job: &mut Job) {
    if let Some(text) = job.progress.as_mut().and_then(|progress| progress.steps.text.as_mut()) {
        text.clear();
    }
    if let Some(diagnosis) = &mut job.diagnosis {
        diagnosis.withhold_log_text();
    }
    if let Some(source) = &mut job.source {
        source.changed_files.clear();
    }
}
