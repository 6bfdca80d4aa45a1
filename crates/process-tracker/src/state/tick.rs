//! What the passing of time does.

use std::time::Duration;

use accelbus_placement::UnschedulableReason;
use accelbus_protocol::{
    HostName, Timestamp,
    api::agent::Action,
    job::JobId,
    phrase::{counted, span},
};

use super::{
    Tracker,
    dependencies::set_ready,
    verdict::{Observed, judge},
};
use crate::job::{JobRecord, Stage, Waiting};

/// What is to happen to a queued job at a certain time.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    Ready(JobId),
    /// For the array's untouched jobs.
    ReadyArray(JobId),
    GiveUp(JobId),
    /// For the array's untouched jobs.
    GiveUpArray(JobId),
}

pub fn timer_of(job: &JobRecord) -> Option<(Timestamp, Timer)> {
    match job.waiting()? {
        Waiting::Backoff => Some((job.ready_at?, Timer::Ready(job.id))),
        Waiting::Begin => Some((job.spec.scheduling.begin?, Timer::Ready(job.id))),
        _ => Some((queue_deadline(job)?, Timer::GiveUp(job.id))),
    }
}

pub fn timer_of_array(template: &JobRecord) -> Option<(Timestamp, Timer)> {
    match template.waiting()? {
        Waiting::Begin => Some((template.spec.scheduling.begin?, Timer::ReadyArray(template.id))),
        _ => Some((queue_deadline(template)?, Timer::GiveUpArray(template.id))),
    }
}

fn queue_deadline(job: &JobRecord) -> Option<Timestamp> {
    let timeout = job.spec.scheduling.queue_timeout.filter(|_| job.is_ready())?;
    job.ready_at.unwrap_or(job.submitted_at).checked_add(timeout).ok()
}

impl Tracker {
    pub(super) fn on_tick(&mut self, listened: Duration) {
        while self.timers.first().is_some_and(|(due, _)| *due <= self.now)
            && let Some((_, timer)) = self.timers.pop_first()
        {
            match timer {
                Timer::Ready(id) => self.make_ready(id),
                Timer::ReadyArray(id) => {
                    let now = self.now;
                    self.update_template(id, "ready", |job| set_ready(job, now));
                }
                Timer::GiveUp(id) => self.conclude(id, self.never_placed(&self.jobs[&id])),
                Timer::GiveUpArray(id) => {
                    let job = &self.arrays[&id].template.first;
                    self.end_untouched(id, judge(&self.never_placed(job), job));
                }
            }
        }
        // After a restart, nothing else would take up the arrays that have a pending verdict.
        self.drain();
        for name in self.hosts.keys().cloned().collect::<Vec<_>>() {
            let host = &self.hosts[&name];
            // After the tracker's own start, this spares the wait for the agent's next list.
            if !host.in_touch && host.silent_for.is_zero() {
                self.order(&name, Action::List);
            }
            self.update_host(&name, |host| host.silent_for += listened);
            self.check_silence(&name);
        }
        self.age_permits(listened);
        self.age_leases(listened);
        self.age_suspicions();
    }

    fn never_placed(&self, job: &JobRecord) -> Observed<'static> {
        let demand = job.demand();
        let cap = demand.cap.filter(|_| self.is_array_at_cap(job));
        Observed::NeverPlaced(
            if let Some(reason) = UnschedulableReason::find(&self.fleet, &demand) {
                reason.describe(&self.fleet, &demand)
            } else if let Some((_, most)) = cap {
                format!("its array runs at most {} at once", counted(most, "job"))
            } else if let Some(kind) =
                self.quota_in_the_way(&job.owner, &demand, demand.least_cards_in_all())
            {
                format!("{} was at its quota", kind.holder(&job.owner))
            } else {
                match demand.nodes {
                    1 => format!("no host had {} free for it", demand.describe()),
                    _ => format!("{} were never free together", demand.describe()),
                }
            },
        )
    }

    /// Silence proves nothing, so a silent host's jobs keep their cards, even once they are lost.
    fn check_silence(&mut self, name: &HostName) {
        let silent_for = self.hosts[name].silent_for;
        if silent_for < self.host_timeout {
            return;
        }
        self.take_up_permits(name);
        for id in self.hosts[name].allocations.keys().copied().collect::<Vec<_>>() {
            // A job that is being saved has no processes. It ends when its machine is given back.
            let job = &self.jobs[&id];
            // The other nodes are not kept waiting for one whose command cannot have started.
            let is_gathering = job.attempt().is_some_and(|it| it.stage != Stage::Launched);
            let is_overdue = silent_for >= job.spec.restart.lost_after && job.saving().is_none();
            if is_gathering || is_overdue {
                self.lose(name, id, format!("{name} was silent for {}", span(silent_for)));
            } else {
                self.set_unreachable(id, name, true);
            }
        }
    }
}
