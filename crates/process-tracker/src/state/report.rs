//! An agent says how its attempts stand, and the two sides compare their lists.

use std::{borrow::Cow, collections::BTreeSet, sync::Arc, time::Duration};

use accelbus_protocol::{
    Error, ErrorCode, HostName,
    api::agent::{Action, Ending, PROTOCOL, Progress, Receipt},
    job::{AttemptId, AttemptUsage, JobId, State},
};

use super::{HostReport, Tracker, gathering::awaited_order};
use crate::job::{JobRecord, PlacementState, Stage};

const NEEDS_UPGRADE: &str =
    "its agent is of another version than the broker; install the broker's version there";

impl Tracker {
    pub(super) fn on_report(&mut self, report: &HostReport) -> Result<Receipt, Error> {
        let HostReport { host: name, report } = report;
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
            return Ok(Receipt { renewed: Vec::new(), protocol: PROTOCOL });
        }
        let jobs: Vec<_> = host.allocations.keys().copied().collect();
        // The host changes before any job is requeued, so that the mapper never sees such a job beside
        // a host that seems well.
        self.update_host(name, |host| {
            host.last_report = report.number;
            host.silent_for = Duration::ZERO;
            host.in_touch = (host.in_touch || report.holding.is_some()) && !report.leaving;
            let needs_upgrade = host.needs_upgrade();
            let availability = &mut host.record.availability;
            availability.needs_upgrade = needs_upgrade;
            availability.sick = needs_upgrade.then(|| NEEDS_UPGRADE.into()).or(report.sick.clone());
            if report.holding.is_some() {
                availability.outsiders.clone_from(&report.watch.outsiders);
            }
        });
        self.on_returned_permits(name, report);
        for progress in &report.attempts {
            // The host has used this permit, and may report the previous job's end only later.
            if self.is_permitted_on(name, progress.id) {
                self.take_up_permit(progress.id.job);
            }
            match self.is_open_on(name, progress.id) {
                true => self.on_progress(name, progress),
                false => self.on_closed_attempt(name, progress),
            }
        }
        for id in jobs {
            self.set_unreachable(id, name, false);
            self.check_stall(id);
        }
        let has_activities = report.holding.is_some() || !report.watch.attempts.is_empty();
        if let Some(host) = self.hosts.get_mut(name).filter(|_| has_activities) {
            host.activities.clone_from(&report.watch.attempts);
        }
        for activity in &report.watch.attempts {
            self.on_activity(name, *activity);
        }
        match &report.holding {
            Some(holding) => self.reconcile(name, holding.iter().copied().collect()),
            None if !self.hosts[name].in_touch && !report.leaving => self.order(name, Action::List),
            None => {}
        }
        let renewed = self.renew(name, report.holding.as_deref().unwrap_or_default());
        Ok(Receipt { renewed, protocol: PROTOCOL })
    }

    /// Whether `id` is a job's present attempt, and is placed on this host.
    pub(super) fn is_open_on(&self, name: &HostName, id: AttemptId) -> bool {
        let job = self.jobs.get(&id.job).filter(|job| job.attempt_id() == id);
        job.is_some_and(|job| job.placement_on(name).is_some())
    }

    /// Notes whether the job's placement on this host can be reached, if that is news.
    pub(super) fn set_unreachable(&mut self, id: JobId, name: &HostName, is_unreachable: bool) {
        let placement = self.jobs.get(&id).and_then(|job| job.placement_on(name));
        if placement.is_some_and(|placement| placement.is_unreachable != is_unreachable) {
            let event = if is_unreachable { "unreachable" } else { "reachable" };
            self.update(id, event, |job| {
                job.change_placement(name, |placement| placement.is_unreachable = is_unreachable);
            });
        }
    }

    fn on_progress(&mut self, name: &HostName, progress: &Progress) {
        let Progress {
            id,
            started_at,
            ending,
            socket,
            readiness,
            is_quiet,
            is_failing,
            changed_code,
        } = progress;
        self.note_changed_code(id.job, changed_code);
        let job = &self.jobs[&id.job];
        let known_start = job.placement_on(name).and_then(|placement| placement.started_at());
        // If the host's clock is stepped, the start moves with it. The last word comes with the ending.
        let is_news = known_start.is_none() || (ending.is_some() && known_start != *started_at);
        if let Some(started_at) = started_at.filter(|_| is_news) {
            let start = |job: &mut JobRecord| {
                let state = PlacementState::Running { started_at, socket: socket.clone() };
                job.change_placement(name, |placement| placement.state = state);
                // After a restore, the records may be behind what the hosts have been told.
                job.change_attempt(|attempt| attempt.stage = Stage::Launched);
            };
            match job.state() {
                State::Assigned => self.update(id.job, "running", start),
                // Another node has started, or it was cancelled while it was starting. Its state stays as it is.
                _ => self.amend(id.job, start),
            }
        }
        match (ending, readiness) {
            (Some(ending), _) => {
                let ending = self.store_history(name, *id, ending);
                self.on_ending(name, *id, &ending)
            }
            (None, Some(readiness)) => self.on_readiness(id.job, name, readiness),
            (None, None) if *is_failing => self.on_node_failing(id.job, name),
            (None, None) => self.set_quiet(id.job, name, *is_quiet),
        }
    }

    /// Puts the first change of a job's code on its record, and on its array's.
    fn note_changed_code(&mut self, id: JobId, files: &[String]) {
        let job = &self.jobs[&id];
        if files.is_empty() || !job.history.changed_code.is_empty() {
            return;
        }
        if let Some(array) = job.array.and_then(|member| self.arrays.get_mut(&member.id)) {
            array.status.tally.with_changed_code += 1;
            self.changes.array_statuses.insert(array.template.id(), array.status.clone());
        }
        self.amend(id, |job| Arc::make_mut(&mut job.history).changed_code = files.into());
    }

    /// Has an attempt's history stored apart from the job, and gives its ending without that.
    fn store_history<'a>(
        &mut self,
        name: &HostName,
        id: AttemptId,
        ending: &'a Ending,
    ) -> Cow<'a, Ending> {
        let mut exit = match ending {
            Ending::Exited(exit) if exit.history.is_some() => exit.clone(),
            other => return Cow::Borrowed(other),
        };
        let placement = self.jobs[&id.job].placement_on(name);
        if let Some(history) = exit.history.take()
            && let Some((rank, started_at)) =
                placement.and_then(|it| Some((it.rank, it.started_at()?)))
        {
            let usage = AttemptUsage { attempt: id.attempt, started_at, history };
            self.changes.histories.insert((id, rank), usage);
        }
        Cow::Owned(Ending::Exited(exit))
    }

    /// Frees what a lost attempt had, once its host says that its processes are gone.
    fn on_closed_attempt(&mut self, name: &HostName, Progress { id, ending, .. }: &Progress) {
        let record = &self.hosts[name].record;
        let is_gone = match ending {
            None | Some(Ending::Lost { lingering: true, .. }) => false,
            Some(Ending::Absent) => !record.spared.contains(id),
            Some(_) => true,
        };
        if is_gone && record.availability.withheld.iter().any(|withheld| withheld.attempt == *id) {
            self.update_host(name, |host| {
                host.record.availability.withheld.retain(|withheld| withheld.attempt != *id);
                host.record.spared.remove(id);
            });
            match self.jobs.get(&id.job) {
                Some(job) if job.history.requeues == id.attempt => self.confirm_end(id.job, name),
                Some(job) if job.attempt_id() == *id => self.confirm_node_end(id.job, name),
                _ => {}
            }
        }
    }

    /// Sends again whatever order the agent has not acted on. Nothing is concluded from the list
    /// alone: an attempt is over only once the agent reports its ending.
    fn reconcile(&mut self, name: &HostName, mut holding: BTreeSet<AttemptId>) {
        let host = &self.hosts[name];
        let (mut starts, mut actions) = (Vec::new(), Vec::new());
        for job in host.allocations.keys().filter_map(|id| self.jobs.get(id)) {
            let (Some(attempt), Some(placement)) = (job.attempt(), job.placement_on(name)) else {
                continue;
            };
            let id = job.attempt_id();
            let may_start =
                placement.incarnation == host.record.incarnation && !host.needs_upgrade();
            match (&placement.state, holding.remove(&id)) {
                _ if attempt.saving.is_some() => {}
                _ if attempt.stopping.is_some() => actions.push(Action::Stop(id)),
                (_, true) => {
                    actions.extend(attempt.has_new_time_limit.then(|| time_limit_order(job)));
                    actions.extend(awaited_order(id, attempt, placement));
                }
                (PlacementState::Ordered, false) if may_start => {
                    starts.push(self.start_order(job, placement));
                }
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
        // The agent has used their permits, and its next report says so.
        holding.retain(|id| !self.is_permitted_on(name, *id));
        // The tracker has closed these, so they must not go on using cards.
        actions.extend(holding.into_iter().map(Action::Stop));

        for action in actions {
            self.order(name, action);
        }
        self.changes.orders.extend(starts);
    }
}

/// Tells an agent the job's present time limit.
pub fn time_limit_order(job: &JobRecord) -> Action {
    let limit = job.spec.scheduling.time_limit;
    Action::Limit(job.attempt_id(), limit.map(|limit| limit.as_millis() as u64))
}
