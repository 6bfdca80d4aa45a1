//! What follows from an agent's look at its cards: jobs are flagged as idle, or as over their share.

use std::time::Duration;

use accelbus_protocol::{
    HostName,
    api::agent::{Action, Activity},
    job::{EndCause, State},
    phrase::span,
};

use super::Tracker;

impl Tracker {
    pub(super) fn on_activity(&mut self, host: &HostName, activity: Activity) {
        if self.is_open_on(host, activity.id)
            && self.jobs[&activity.id.job].job.state == State::Running
        {
            self.mind_share(host, activity);
            self.mind_idleness(host, activity);
        }
    }

    fn mind_share(&mut self, host: &HostName, Activity { id, memory, .. }: Activity) {
        let job = &self.jobs[&id.job].job;
        let share = job.accelerators.first().and_then(|card| card.memory_mib);
        let Some(share) = share.filter(|&share| memory > share) else { return };
        match job.overrun_mib {
            Some(most) if most >= memory => {}
            Some(_) => self.amend(id.job, |record| record.job.overrun_mib = Some(memory)),
            None => {
                let notice =
                    format!("it uses {} MB of its card, and its share is {} MB", memory.0, share.0);
                self.order(host, Action::Tell(id, format!("job {}: {notice}", id.job)));
                self.update(id.job, "overrun", |record| {
                    (record.job.overrun_mib, record.job.message) = (Some(memory), Some(notice))
                });
            }
        }
    }

    fn mind_idleness(&mut self, host: &HostName, Activity { id, idle_ms, .. }: Activity) {
        let job = &self.jobs[&id.job].job;
        let (policy, is_flagged) = (self.fleet.policy(&job.project), job.idle_since.is_some());
        let Some(idle_ms) = idle_ms else {
            if is_flagged {
                self.update(id.job, "active", |record| {
                    (record.job.idle_since, record.job.message) = (None, None)
                });
            }
            return;
        };
        if idle_ms < policy.idle_after_ms {
            return;
        }
        let idle_for = Duration::from_millis(idle_ms);
        let notice = format!("it has left its cards idle for {}", span(idle_for));
        if !is_flagged {
            let since = self.now.checked_sub(idle_for).unwrap_or(self.now);
            self.update(id.job, "idle", |record| {
                (record.job.idle_since, record.job.message) = (Some(since), Some(notice.clone()))
            });
        }
        if policy.stop_idle {
            self.stop(id.job, EndCause::Idle, format!("{notice}, so its project has it stopped"));
        } else if !is_flagged {
            self.order(host, Action::Tell(id, format!("job {}: {notice}", id.job)));
        }
    }
}
