//! What the passing of time does.

use std::time::Duration;

use accelbus_placement::{Demand, UnschedulableReason};
use accelbus_protocol::{
    HostName, Timestamp,
    api::agent::Action,
    job::{Job, JobId, State, WaitsFor},
    phrase::{counted, span},
};

use super::{
    Tracker,
    verdict::{Seen, judge},
};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    Retry(JobId),
    GiveUp(JobId),
    /// For the array's untouched jobs.
    GiveUpArray(JobId),
}

pub fn timer_of(job: &Job) -> Option<(Timestamp, Timer)> {
    match job.waits_for {
        Some(WaitsFor::Backoff) => Some((job.ready_at?, Timer::Retry(job.id))),
        _ => Some((queue_deadline(job)?, Timer::GiveUp(job.id))),
    }
}

pub fn timer_of_array(template: &Job) -> Option<(Timestamp, Timer)> {
    Some((queue_deadline(template)?, Timer::GiveUpArray(template.id)))
}

fn queue_deadline(job: &Job) -> Option<Timestamp> {
    let is_ready = job.state == State::Queued && job.waits_for.is_none();
    let timeout = Duration::from_millis(job.queue_timeout_ms.filter(|_| is_ready)?);
    job.ready_at.unwrap_or(job.submitted_at).checked_add(timeout).ok()
}

impl Tracker {
    pub(super) fn on_tick(&mut self, listened: Duration) {
        while self.timers.first().is_some_and(|(due, _)| *due <= self.now)
            && let Some((_, timer)) = self.timers.pop_first()
        {
            match timer {
                Timer::Retry(id) => self.make_ready(id),
                Timer::GiveUp(id) => self.conclude(id, self.never_placed(&self.jobs[&id].job)),
                Timer::GiveUpArray(id) => {
                    let job = &self.arrays[&id].template.first.job;
                    self.doom(id, judge(&self.never_placed(job), job));
                }
            }
        }
        // After a restart, nothing else would.
        self.drain();
        for name in self.hosts.keys().cloned().collect::<Vec<_>>() {
            let host = &self.hosts[&name];
            // After the tracker's own start, this spares the wait for the agent's next list.
            if !host.in_touch && host.silent_for.is_zero() {
                self.order(&name, Action::List);
            }
            self.update_host(&name, |host| host.silent_for += listened);
            self.mind_silence(&name);
        }
        self.age_leases(listened);
    }

    fn never_placed(&self, job: &Job) -> Seen<'static> {
        let demand = Demand::of(job);
        let is_at_cap = |(id, most): &(JobId, u32)| {
            self.arrays.get(id).is_some_and(|array| array.standing.tally.running >= *most)
        };
        let after = self.held.of_project(&job.project) + demand.least_cards();
        let quota = self.fleet.policy(&job.project).most_cards();
        let is_at_quota =
            !job.preemptible && demand.gpu_count > 0 && quota.is_some_and(|it| after > it);
        Seen::NeverPlaced(
            match (UnschedulableReason::find(&self.fleet, &demand), demand.cap.filter(is_at_cap)) {
                (Some(misfit), _) => misfit.describe(&self.fleet, &demand),
                (None, Some((_, most))) => {
                    format!("its array runs at most {} at once", counted(most, "job"))
                }
                (None, None) if is_at_quota => format!("project {} was at its quota", job.project),
                (None, None) => format!("no host had {} free for it", demand.describe()),
            },
        )
    }

    /// Silence proves nothing, so a silent host's jobs keep their cards, even once they are lost.
    fn mind_silence(&mut self, name: &HostName) {
        let host = &self.hosts[name];
        let silent_for = host.silent_for;
        if silent_for < self.host_timeout {
            return;
        }
        for id in host.ledger.keys().copied().collect::<Vec<_>>() {
            let job = &self.jobs[&id].job;
            if silent_for >= Duration::from_millis(job.lost_after_ms) {
                self.lose(name, id, format!("{name} was silent for {}", span(silent_for)));
            } else if !job.unreachable {
                self.update(id, "unreachable", |record| record.job.unreachable = true);
            }
        }
    }
}
