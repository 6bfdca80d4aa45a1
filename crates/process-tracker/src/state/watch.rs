//! What follows from an agent's look at its cards: jobs are flagged as idle, or as over their share.

use std::time::Duration;

use accelbus_protocol::{
    HostName,
    api::agent::Activity,
    job::{JobId, State},
    phrase::span,
};

use super::Tracker;
use crate::job::{JobRecord, StopReason};

impl Tracker {
    pub(super) fn on_activity(&mut self, host: &HostName, Activity { id, memory, .. }: Activity) {
        if self.is_open_on(host, id) && self.jobs[&id.job].state() == State::Running {
            self.check_share(id.job, host, memory);
            let job = &self.jobs[&id.job];
            // A job is idle only for as long as all of its nodes have been.
            let idle_ms = job.open_placements().map(|it| self.idle_ms(job, &it.host)).min();
            self.check_idleness(id.job, idle_ms.flatten().map(Duration::from_millis));
        }
    }

    /// For how long the job's node on `host` has been idle. `None` if it is at work, or if that is not known.
    fn idle_ms(&self, job: &JobRecord, host: &HostName) -> Option<u64> {
        let host = self.hosts.get(host).filter(|host| host.is_online(self.host_timeout))?;
        let activity = host.activities.iter().find(|it| it.id == job.attempt_id())?;
        // A hold is there for a person, and is in use for as long as they are connected to it.
        match activity.unattended_ms.filter(|_| job.spec.scheduling.is_hold) {
            Some(0) => None,
            Some(unattended_ms) => activity.idle_ms.map(|ms| ms.min(unattended_ms)),
            None => activity.idle_ms,
        }
    }

    /// `idle_for` is `None` if one of the job's cards is at work.
    fn check_idleness(&mut self, id: JobId, idle_for: Option<Duration>) {
        let job = &self.jobs[&id];
        let policy = self.fleet.policy(&job.owner.project);
        let is_flagged = job.attempt().is_some_and(|attempt| attempt.idle_since.is_some());
        let Some(idle_for) = idle_for else {
            if is_flagged {
                self.update(id, "active", |job| {
                    job.change_attempt(|attempt| attempt.idle_since = None);
                    job.notice = None;
                });
            }
            return;
        };
        if idle_for < Duration::from_millis(policy.idle_after_ms) {
            return;
        }
        let notice = format!("it has left its cards idle for {}", span(idle_for));
        if !is_flagged {
            let since = self.now.checked_sub(idle_for).unwrap_or(self.now);
            self.update(id, "idle", |job| {
                job.change_attempt(|attempt| attempt.idle_since = Some(since));
                job.notice = Some(notice.clone());
            });
        }
        if policy.stop_idle {
            self.stop(
                id,
                StopReason::Idle,
                Some(format!("{notice}, so its project has it stopped")),
            );
        } else if !is_flagged {
            self.tell(id, &notice);
        }
    }
}
