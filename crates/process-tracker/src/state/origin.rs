//! Decides whether a job's folder, variables and limits mean anything on a host.
//!
//! They do if the submitter's machine is a host, or if its folder is the very one that the hosts have.
//! Any other machine counts as a laptop. A path proves nothing, since a laptop has a `/home` too.

use std::sync::Arc;

use accelbus_protocol::{
    Error, HostName,
    api::agent::{FolderRequest, JobUser},
    origin::Origin,
    phrase::quoted,
};

use super::{SubmitAnswer, Tracker};
use crate::{
    job::{JobRecord, Warning},
    submission::{FolderCheck, Submission},
};

/// More than one, in case a host has lost its mount or is slow.
const MOST_HOSTS_ASKED: usize = 3;

impl Tracker {
    pub(super) fn is_online(&self, name: &HostName) -> bool {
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

    /// Whether `host` is one of those whose agents run on `machine`.
    pub(super) fn is_on_machine(&self, host: &HostName, machine: &HostName) -> bool {
        self.fleet.hosts_on(machine).iter().any(|it| it.name == *host)
    }

    pub(super) fn user_of(&self, job: &JobRecord) -> JobUser {
        let account = self.fleet.account(&job.owner.project, &job.owner.user);
        JobUser {
            caller: (*job.owner).clone(),
            account: account.and_then(|it| it.name.clone()),
            account_is_chosen: account.is_some_and(|it| it.is_chosen),
            private_uid: account.and_then(|it| it.private_uid),
        }
    }

    /// The question that hosts must answer about the job's folder, unless there is none or they have.
    pub(super) fn folder_question(&self, submission: &Submission) -> Option<SubmitAnswer> {
        let (job, origin) = (&submission.job, submission.origin.as_ref()?);
        let (named, submitter) = (&job.spec.resources.hosts, &job.spec.submitter);
        let machine = submitter.machine.as_ref()?;
        let is_in_doubt = match self.is_a_host(machine, origin) {
            true => needs_unshared_folder_on_each_node(submission),
            false => {
                submission.is_in_shared_path
                    || !named.is_empty()
                    || job.spec.scheduling.has_several_nodes()
            }
        };
        if !is_in_doubt || submission.folder_check.is_some() || !submitter.starts_in_own_folder {
            return None;
        }
        let demand = job.demand();
        let hosts = self.fleet.hosts().filter(|host| {
            (named.is_empty() || named.contains(&host.name))
                && (host.name != *machine || !self.is_a_host(machine, origin))
                && self.is_online(&host.name)
                && host.facts.serves(job.owner.owner())
                && (!demand.spans_hosts() || self.fleet.could_hold(host, &demand))
        });
        Some(SubmitAnswer::AskHosts {
            hosts: hosts.map(|host| host.name.clone()).take(MOST_HOSTS_ASKED).collect(),
            request: Box::new(FolderRequest {
                path: submission.cwd.clone()?,
                user: self.user_of(job),
            }),
        })
    }

    /// Notes where the job comes from. A job from a laptop is refused if it names a file there, since a
    /// host would run an old copy of that file, or none.
    pub(super) fn settle_origin(
        &self,
        submission: &Submission,
        job: &mut JobRecord,
    ) -> Result<(), Error> {
        let submitted = &submission.job.spec.submitter;
        let (Some(origin), Some(machine)) = (&submission.origin, &submitted.machine) else {
            return Ok(());
        };
        let has_namesake = !self.fleet.hosts_on(machine).is_empty();
        let is_different = submission.folder_check == Some(FolderCheck::Different);
        if is_different
            && job.spec.scheduling.has_several_nodes()
            && self.is_a_host(machine, origin)
        {
            return Err(Error::field(
                "cwd",
                format!(
                    "is a folder of {machine} that other hosts do not share, so the job's other nodes would not get it. \
                     Send the folder with --upload, or name a folder that each host has with --cwd"
                ),
            ));
        }
        let is_laptop = match &submission.folder_check {
            Some(_) => is_different,
            // Before the first host has joined, the machine may yet become one.
            None => !self.is_a_host(machine, origin) && self.fleet.hosts().next().is_some(),
        };
        let uses_its_folder = submitted.starts_in_own_folder && !submitted.keep_cwd;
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
        let submitter = Arc::make_mut(&mut job.spec.submitter);
        // Any other laptop is recognised by its name at each start, so that a machine may still join.
        submitter.is_laptop = is_laptop && (has_namesake || submission.folder_check.is_some());
        let needs_this_folder = submission.is_in_shared_path
            || origin.named_file.is_some()
            || needs_unshared_folder_on_each_node(submission);
        // With --cwd and --host, the user has named another host's own folder.
        let is_meant =
            uses_its_folder || (submitter.starts_in_own_folder && submission.is_in_shared_path);
        if is_meant && needs_this_folder && !is_laptop {
            submitter.folder.clone_from(&origin.folder);
            submitter.folder_host = match &submission.folder_check {
                Some(FolderCheck::Same(host)) => Some(host.clone()),
                _ => Some(machine.clone()).filter(|_| has_namesake),
            };
        }
        if submitter.is_laptop && !submission.has_mounts {
            job.spec.scheduling_mut().stays_on = None;
        }
        Ok(())
    }

    /// Forgets the commit of a folder that the job may not get.
    pub(super) fn forget_unused_revision(&self, job: &mut JobRecord) {
        let submitter = &job.spec.submitter;
        let is_elsewhere =
            |host| submitter.machine.as_ref().is_some_and(|it| !self.is_on_machine(host, it));
        let may_get_another_folder = || match submitter.folder {
            Some(_) => false,
            None if self.is_from_laptop(job) => self.fleet.hosts().next().is_some(),
            None => job.spec.resources.hosts.iter().any(is_elsewhere),
        };
        if submitter.revision.is_some()
            && job.spec.attachments.upload.is_none()
            && may_get_another_folder()
        {
            Arc::make_mut(&mut job.spec.submitter).revision = None;
        }
    }

    /// The machine from which a rerun's variables come, if that is neither the original's nor a host.
    pub(super) fn foreign_env_host<'a>(&self, submission: &'a Submission) -> Option<&'a HostName> {
        let original = submission.job.spec.submitter.machine.as_ref();
        let machine = submission.env_host.as_ref().filter(|machine| Some(*machine) != original)?;
        self.fleet.hosts_on(machine).is_empty().then_some(machine)
    }

    /// The host to try next, for a job that was free to go anywhere and did not find its folder. One host
    /// without the shared mount would otherwise fail most of the queue.
    pub(super) fn fallback_host(&self, job: &JobRecord) -> Option<HostName> {
        let submitter = &job.spec.submitter;
        let fallback = submitter.folder_host.as_ref().filter(|_| submitter.folder.is_some())?;
        let is_free = job.spec.scheduling.stays_on.is_none() && job.spec.resources.hosts.is_empty();
        let is_free = is_free && !job.spec.resources.exclude.contains(fallback);
        (is_free && !self.is_on_machine(job.host()?, fallback)).then(|| fallback.clone())
    }

    /// Whether the job's folder, variables and limits are those of a machine that is no host.
    pub(super) fn is_from_laptop(&self, job: &JobRecord) -> bool {
        let submitter = &job.spec.submitter;
        let Some(machine) = &submitter.machine else { return false };
        let is_kept_at_home = job.spec.scheduling.stays_on.as_ref() == Some(machine);
        let is_in_no_shared_folder = is_kept_at_home || !submitter.starts_in_own_folder;
        submitter.is_laptop || (is_in_no_shared_folder && self.fleet.hosts_on(machine).is_empty())
    }

    /// Says what a job will not get of the machine that it comes from.
    pub(super) fn origin_warning(
        &self,
        submission: &Submission,
        job: &JobRecord,
    ) -> Option<Warning> {
        let submitter = &job.spec.submitter;
        let machine = submitter.machine.clone()?;
        if let Some(laptop) =
            self.foreign_env_host(submission).filter(|_| submission.inherits_variables)
        {
            return Some(Warning::VariablesNotSent { laptop: Some(laptop.clone()) });
        }
        let is_laptop = self.is_from_laptop(job) && self.fleet.hosts().next().is_some();
        if is_laptop && submitter.starts_in_own_folder {
            return Some(Warning::FolderNotSent {
                machine,
                is_a_copy: submission.folder_check.is_some(),
                starts_in: submission.cwd.clone().filter(|_| submitter.keep_cwd),
            });
        }
        let may_go_away = is_laptop || job.spec.scheduling.rent_after.is_some();
        (submission.inherits_variables && may_go_away)
            .then(|| Warning::VariablesNotSent { laptop: is_laptop.then_some(machine) })
    }
}

/// Whether a job on several hosts starts in the submitter's folder, which no admin has declared to be shared.
fn needs_unshared_folder_on_each_node(submission: &Submission) -> bool {
    let spec = &submission.job.spec;
    spec.scheduling.has_several_nodes() && !submission.is_in_shared_path && !spec.submitter.keep_cwd
}
