//! Decides whether a job's folder, variables and limits mean anything on a host.
//!
//! They do if the submitter's machine is a host, or if its folder is the very one that the hosts have.
//! Any other machine counts as a laptop. A path proves nothing, since a laptop has a `/home` too.

use accelbus_protocol::{
    Error, HostName,
    api::agent::{FolderRequest, JobUser},
    job::Job,
    origin::Origin,
    phrase::quoted,
};

use super::{Tracker, ownership::owner_of};
use crate::{
    record::JobRecord,
    submission::{FolderCheck, Submission},
};

/// More than one, in case a host has lost its mount or is slow.
const MOST_HOSTS_ASKED: usize = 3;

/// The hosts that must look at a folder before its job can be accepted.
#[derive(Debug, PartialEq)]
pub struct FolderQuestion {
    pub hosts: Vec<HostName>,
    pub request: FolderRequest,
}

fn starts_in_submitters_folder(job: &Job) -> bool {
    job.upload.is_none() && job.image.is_none() && !job.hold
}

impl Tracker {
    fn is_online(&self, name: &HostName) -> bool {
        self.hosts.get(name).is_some_and(|host| host.is_online(self.host_timeout))
    }

    /// A host that is offline may have been restarted, so its last boot id says nothing.
    fn is_a_host(&self, machine: &HostName, origin: &Origin) -> bool {
        let boot = |name| self.hosts.get(name).map(|host| &host.record.claimant.boot);
        let namesakes = self.fleet.hosts_on(machine);
        namesakes
            .iter()
            .any(|host| !self.is_online(&host.name) || boot(&host.name) == origin.boot.as_ref())
    }

    /// The job's user, and the Unix account on record for them.
    pub(super) fn user_of(&self, job: &Job) -> (JobUser, Option<String>) {
        let account = self.fleet.account(&job.project, &job.user);
        let user = JobUser {
            caller: owner_of(job),
            account_is_chosen: account.is_some_and(|it| it.is_chosen),
            private_uid: account.and_then(|it| it.private_uid),
        };
        (user, account.and_then(|it| it.name.clone()))
    }

    /// `None` if there is nothing to ask, or it has been asked.
    pub(super) fn folder_question(&self, submission: &Submission) -> Option<FolderQuestion> {
        let (job, origin) = (&submission.record.job, submission.origin.as_ref()?);
        let named = &job.resources.hosts;
        let needs_check = submission.folder_check.is_none()
            && starts_in_submitters_folder(job)
            && (submission.is_in_shared_path || !named.is_empty())
            && !self.is_a_host(job.submit_host.as_ref()?, origin);
        if !needs_check {
            return None;
        }
        let hosts = self.fleet.hosts().filter(|host| {
            (named.is_empty() || named.contains(&host.name))
                && self.is_online(&host.name)
                && host.facts.serves(owner_of(job).owner())
        });
        let hosts = hosts.map(|host| host.name.clone()).take(MOST_HOSTS_ASKED).collect();
        let (user, account) = self.user_of(job);
        Some(FolderQuestion {
            hosts,
            request: FolderRequest { path: job.cwd.clone()?, user, account },
        })
    }

    /// Notes where the job comes from. A job from a laptop is refused if it names a file there, since a
    /// host would run an old copy of that file, or none.
    pub(super) fn settle_origin(
        &self,
        submission: &Submission,
        JobRecord { job, detail, .. }: &mut JobRecord,
    ) -> Result<(), Error> {
        let (Some(origin), Some(machine)) = (&submission.origin, &job.submit_host) else {
            return Ok(());
        };
        let has_namesake = !self.fleet.hosts_on(machine).is_empty();
        let is_laptop = match &submission.folder_check {
            Some(check) => *check == FolderCheck::Different,
            // Before the first host has joined, the machine may yet become one.
            None => !self.is_a_host(machine, origin) && self.fleet.hosts().next().is_some(),
        };
        let uses_its_folder = starts_in_submitters_folder(job) && !detail.keep_cwd;
        if let Some(file) = origin.named_file.as_ref().filter(|_| is_laptop && uses_its_folder) {
            return Err(Error::field(
                "cwd",
                format!(
                    "is a folder of {machine} that no host has, so the job would not get this {}. Send \
                     the folder with --upload, or name a folder of the hosts with --cwd",
                    quoted(file)
                ),
            ));
        }
        let conditions = detail.conditions.get_or_insert_default();
        // Any other laptop is recognised by its name at each start, so that a machine may still join.
        conditions.is_from_laptop =
            is_laptop && (has_namesake || submission.folder_check.is_some());
        if conditions.is_from_laptop && !job.hold && job.mounts.is_empty() {
            job.stays_on = None;
        }
        let needs_this_folder = submission.is_in_shared_path || origin.named_file.is_some();
        // With --cwd and --host, the user has named another host's own folder.
        let is_meant =
            uses_its_folder || (starts_in_submitters_folder(job) && submission.is_in_shared_path);
        if is_meant && needs_this_folder && !is_laptop {
            conditions.folder.clone_from(&origin.folder);
            conditions.folder_host = match &submission.folder_check {
                Some(FolderCheck::Same(host)) => Some(host.clone()),
                _ => Some(machine.clone()).filter(|_| has_namesake),
            };
        }
        Ok(())
    }

    /// The host to try next, for a job that was free to go anywhere and did not find its folder. One host
    /// without the shared mount would otherwise fail most of the queue.
    pub(super) fn fallback_host(
        &self,
        JobRecord { job, detail, .. }: &JobRecord,
    ) -> Option<HostName> {
        let conditions = detail.conditions.as_ref().filter(|it| it.folder.is_some())?;
        let fallback = conditions.folder_host.as_ref()?;
        let is_there =
            self.fleet.hosts_on(fallback).iter().any(|host| Some(&host.name) == job.host.as_ref());
        let is_free = job.stays_on.is_none() && job.resources.hosts.is_empty();
        (is_free && !is_there).then(|| fallback.clone())
    }

    /// Whether the job's folder, variables and limits are those of a machine that is no host.
    pub(super) fn is_from_laptop(&self, JobRecord { job, detail, .. }: &JobRecord) -> bool {
        let is_no_host = |machine| self.fleet.hosts_on(machine).is_empty();
        let is_kept_at_home = job.stays_on.is_some() && job.stays_on == job.submit_host;
        let is_in_no_shared_folder = is_kept_at_home || !starts_in_submitters_folder(job);
        detail.conditions.as_ref().is_some_and(|it| it.is_from_laptop)
            || (is_in_no_shared_folder && job.submit_host.as_ref().is_some_and(is_no_host))
    }

    /// Says what a job will not get of the machine that it comes from.
    pub(super) fn origin_warnings(
        &self,
        submission: &Submission,
        record: &JobRecord,
    ) -> Option<String> {
        let job = &record.job;
        let machine = job.submit_host.as_ref()?;
        let is_laptop = self.is_from_laptop(record) && self.fleet.hosts().next().is_some();
        if is_laptop && starts_in_submitters_folder(job) {
            let copy = match submission.folder_check {
                Some(_) => ", and its folder is not the one that the hosts have at that path",
                None => "",
            };
            let place = match (&job.cwd, record.detail.keep_cwd) {
                (Some(cwd), true) => format!("in the hosts' own {}", quoted(cwd)),
                _ => "without your folder".into(),
            };
            return Some(format!(
                "{machine} is no host{copy}, so the job starts {place}, and with only the variables that \
                 it names. To send your folder, use --upload; to name variables, use --env"
            ));
        }
        let cause = match (is_laptop, job.rent_after_ms) {
            _ if !submission.inherits_variables => return None,
            (true, _) => format!("{machine} is no host, so"),
            (false, Some(_)) => "on a rented machine,".into(),
            (false, None) => return None,
        };
        Some(format!(
            "{cause} your variables are not passed on. Name those that the job needs with --env or \
             --env-file, and add --clean-env to silence this"
        ))
    }
}
