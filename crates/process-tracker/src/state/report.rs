//! An agent says how its attempts stand, and the two sides compare their lists.

use std::{collections::BTreeSet, time::Duration};

use accelbus_protocol::{
    Error, ErrorCode, HostName,
    api::agent::{Action, Ending, Progress, Receipt, Report},
    job::{AttemptId, State},
};

use super::Tracker;
use crate::record::{JobRecord, Limit};

impl Tracker {
    pub(super) fn on_report(&mut self, name: &HostName, report: &Report) -> Result<Receipt, Error> {
        let unknown = || Error::not_found(format!("host {name} has not been claimed"));
        let host =
            self.hosts.get(name).filter(|host| !host.record.token.is_nil()).ok_or_else(unknown)?;
        if host.record.token != report.token {
            let holder = &host.record.claimant.description;
            return Err(Error::new(
                ErrorCode::Conflict,
                format!("host {name} has passed to another agent ({holder})"),
            ));
        }
        // The agent has since sent a later report with all that this one says.
        if report.number < host.last_report {
            return Ok(Receipt::default());
        }
        let jobs: Vec<_> = host.ledger.keys().copied().collect();
        // Before any job is requeued, so that the mapper never sees it beside a host that seems well.
        self.update_host(name, |host| {
            (host.last_report, host.silent_for) = (report.number, Duration::ZERO);
            host.in_touch = (host.in_touch || report.holding.is_some()) && !report.leaving;
            host.record.availability.sick.clone_from(&report.sick);
            if report.holding.is_some() {
                host.record.availability.outsiders.clone_from(&report.watch.outsiders);
            }
        });
        for progress in &report.attempts {
            self.on_progress(name, progress);
        }
        for id in jobs {
            if self.jobs.get(&id).is_some_and(|record| record.job.unreachable) {
                self.update(id, "reachable", |record| record.job.unreachable = false);
            }
        }
        report.watch.attempts.iter().for_each(|activity| self.on_activity(name, *activity));
        match &report.holding {
            Some(holding) => self.reconcile(name, holding.iter().copied().collect()),
            None if !self.hosts[name].in_touch && !report.leaving => self.order(name, Action::List),
            None => {}
        }
        Ok(Receipt { renewed: self.renew(name, report.holding.as_deref().unwrap_or_default()) })
    }

    pub(super) fn is_open_on(&self, name: &HostName, id: AttemptId) -> bool {
        let job = self.jobs.get(&id.job).map(|record| &record.job);
        job.is_some_and(|job| job.attempt_id() == id && job.host.as_ref() == Some(name))
    }

    fn on_progress(
        &mut self,
        name: &HostName,
        Progress { id, started_at, ending, socket }: &Progress,
    ) {
        if !self.is_open_on(name, *id) {
            let is_gone = match ending {
                None | Some(Ending::Lost { lingering: true, .. }) => false,
                Some(Ending::Absent) => !self.hosts[name].record.spared.contains(id),
                Some(_) => true,
            };
            let withheld = &self.hosts[name].record.availability.withheld;
            if is_gone && withheld.iter().any(|withheld| withheld.attempt == *id) {
                self.update_host(name, |host| {
                    host.record.availability.withheld.retain(|withheld| withheld.attempt != *id);
                    host.record.spared.remove(id);
                });
                if self.job_like(id.job).is_some_and(|job| job.attempt == id.attempt + 1) {
                    self.end_lease(id.job);
                }
            }
            return;
        }
        let job = &self.jobs[&id.job].job;
        if job.started_at.is_none() && started_at.is_some() {
            let start = |record: &mut JobRecord| {
                record.job.state = record.job.state.max(State::Running);
                (record.job.started_at, record.job.socket) = (*started_at, socket.clone());
            };
            match job.state {
                State::Assigned => self.update(id.job, "running", start),
                // Cancelled while it was starting. States do not go back, so there is no event.
                _ => self.amend(id.job, start),
            }
        }
        if let Some(ending) = ending {
            // If the host's clock was stepped meanwhile, the start has moved with it.
            if started_at.is_some() && *started_at != self.jobs[&id.job].job.started_at {
                self.amend(id.job, |record| record.job.started_at = *started_at);
            }
            self.on_ending(name, *id, ending);
        }
    }

    /// Sends again whatever order the agent has not acted on. Nothing is concluded from the list
    /// alone: an attempt is over only once the agent reports its ending.
    fn reconcile(&mut self, name: &HostName, mut holding: BTreeSet<AttemptId>) {
        let host = &self.hosts[name];
        let (mut starts, mut actions) = (Vec::new(), Vec::new());
        for record in host.ledger.keys().filter_map(|id| self.jobs.get(id)) {
            let id = record.job.attempt_id();
            let never_started = record.detail.incarnation == host.record.incarnation;
            match (record.job.state, holding.remove(&id)) {
                (State::Stopping, _) => actions.push(Action::Stop(id)),
                (_, true) if record.detail.limit == Limit::Changed => {
                    actions.push(Action::Limit(id, record.job.time_limit_ms))
                }
                (_, true) => {}
                (State::Assigned, false) if never_started => starts.push(id.job),
                (_, false) => actions.push(Action::Account(id)),
            }
        }
        for withheld in &host.record.availability.withheld {
            let id = withheld.attempt;
            holding.remove(&id);
            if !host.record.spared.contains(&id) {
                actions.push(Action::Stop(id));
            }
        }
        // The tracker has closed these, so they must not go on using cards.
        actions.extend(holding.into_iter().map(Action::Stop));

        actions.into_iter().for_each(|action| self.order(name, action));
        starts.into_iter().for_each(|id| self.order_start(id, name));
    }
}
