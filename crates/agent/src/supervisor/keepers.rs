//! Hands attempts to keepers, and acts on what keepers say and on their deaths.

use std::{io, time::Duration};

use accelbus_protocol::api::agent::Start;
use accelbus_service::Runtime;

use super::{Outside, Staging, Supervisor, pool::KeeperState};
use crate::{
    attempts::{Effect, Refusal},
    keeper::{
        lease::Lease,
        wire::{self, KeeperId, Status},
    },
    system::shortage,
};

/// How long jobs wait for a busy keeper, on a host that cannot start another.
const KEEPER_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a keeper beyond the spares may stay idle.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);

impl<R: Runtime, O: Outside> Supervisor<R, O> {
    pub(super) async fn launch_waiting(&mut self) {
        let is_waiting =
            |id| self.attempts.entries().get(id).is_some_and(|entry| entry.ending.is_none());
        let ended: Vec<_> = self.stagings.keys().filter(|id| !is_waiting(id)).copied().collect();
        for id in ended {
            self.stagings.remove(&id);
            self.outside.perform(Effect::StopStaging(id));
        }

        let mut launches = Vec::new();
        while self.pool.has_ready()
            && let Some((start, lease)) = self.next_ready()
        {
            let (id, traceparent) = (start.id, start.process.traceparent.clone());
            let notice = match self.stagings.remove(&id) {
                Some(Staging::Done { notice }) => notice,
                Some(Staging::UnderWay) | None => None,
            };
            match self.outside.prepare(start, lease, notice) {
                Ok((launch, container)) => {
                    let keeper = self.pool.take_ready();
                    self.attempts.hand_over(id, keeper, self.outside.boot(), container);
                    self.activity.on_start(id, &self.attempts.entries()[&id], None);
                    let traceparent = traceparent.map(tracing::field::display);
                    tracing::info!(
                        job = id.job.get(),
                        attempt = id.attempt,
                        traceparent,
                        "starting"
                    );
                    self.last_launch = self.runtime.instant();
                    launches.push((id, keeper, launch));
                }
                Err(ending) => self.attempts.end(id, ending),
            }
        }

        // Nothing starts before the journal has it. The tracker trusts the journal only within one boot, so it need not
        // be synced. But a container outlasts a power cut, and only the journal has its name.
        let has_container = |id| self.attempts.entries()[id].container.is_some();
        let needs_sync = launches.iter().any(|(id, ..)| has_container(id));
        let written = self.write_journal(needs_sync).await;
        for (id, keeper, launch) in launches {
            match &written {
                Ok(()) => self.outside.launch(keeper, launch),
                Err(error) => {
                    let (cause, is_shortage) = (error.to_string(), shortage::is_cause_of(error));
                    self.attempts.refuse(id, Refusal::JournalFailed { cause, is_shortage });
                    self.pool.mark_ready(keeper, self.runtime.instant());
                }
            }
        }
        for _ in 0..self.pool.lacking(self.attempts.waiting()) {
            match self.outside.start_keeper() {
                Ok(keeper) => self.pool.set(keeper, KeeperState::Starting),
                Err(error) => return self.on_no_keeper(&error),
            }
        }
    }

    /// Takes the first waiting attempt that has its files, and enough of its lease left.
    fn next_ready(&mut self) -> Option<(Start, Option<Lease>)> {
        self.attempts.next_waiting(|start, lease| {
            let is_staged = match self.stagings.get(&start.id) {
                Some(staging) => matches!(staging, Staging::Done { .. }),
                None => self.outside.stage(start),
            };
            if !is_staged {
                self.stagings.insert(start.id, Staging::UnderWay);
            }
            is_staged && lease.is_none_or(|lease| lease.is_worth_a_start(self.runtime.since_boot()))
        })
    }

    /// While other jobs keep ending, the waiting ones take over their keepers. Otherwise they go back to
    /// the queue, from which another host may take them.
    fn on_no_keeper(&mut self, error: &io::Error) {
        self.pool.is_failing = true;
        let unserved = self.attempts.waiting().saturating_sub(self.pool.unused());
        let is_shortage = shortage::is_cause_of(error);
        let refusal = Refusal::NoKeeper { cause: error.to_string(), is_shortage };
        if !is_shortage || self.runtime.instant() - self.last_launch >= KEEPER_TIMEOUT {
            for _ in 0..unserved {
                self.refuse_one(refusal.clone());
            }
        } else if unserved > 0 && self.fault.is_none() {
            self.fall_sick(refusal);
        }
    }

    fn refuse_one(&mut self, refusal: Refusal) {
        if let Some((start, _)) = self.attempts.next_waiting(|_, _| true) {
            self.attempts.refuse(start.id, refusal);
        }
    }

    pub(super) fn on_status(&mut self, keeper: KeeperId, status: Status) {
        match self.attempts.on_status(keeper, status.attempt, self.outside.boot()) {
            Some(id) => {
                self.activity.on_start(id, &self.attempts.entries()[&id], Some(status.pid));
                self.activity.on_attendance(id, status.is_attended, self.runtime.since_boot());
            }
            None if status.version != wire::VERSION => self.dismiss([keeper]),
            None => self.pool.mark_ready(keeper, self.runtime.instant()),
        }
    }

    pub(super) fn on_exit(&mut self, keeper: KeeperId, status: Option<Status>) {
        if self.pool.remove(keeper) {
            self.refuse_one(Refusal::KeeperDied { is_shortage: !self.outside.has_headroom() });
        }
        let effect = self.attempts.on_death(keeper, status, self.outside.boot(), &mut self.reports);
        self.perform(effect);
    }

    pub(super) fn dismiss_surplus(&mut self) {
        // Each idle keeper takes descriptors, so a host that is short of them keeps only the spares.
        let timeout =
            if self.outside.has_spare_descriptors() { IDLE_TIMEOUT } else { Duration::ZERO };
        let now = self.runtime.instant();
        let surplus = self.pool.take_surplus(|since| now - since > timeout);
        self.dismiss(surplus);
    }

    pub(super) fn dismiss(&mut self, keepers: impl IntoIterator<Item = KeeperId>) {
        for keeper in keepers {
            self.pool.set(keeper, KeeperState::Dismissed);
            self.outside.perform(Effect::Dismiss(keeper));
        }
    }
}
