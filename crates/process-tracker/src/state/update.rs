//! A caller changes an unfinished job.

use std::time::Duration;

use accelbus_placement::Demand;
use accelbus_protocol::{
    Caller, Error, ErrorCode,
    api::tracker::JobChanges,
    audit::{FieldChanges, changed_fields},
    millis,
};

use super::{Target, Tracker, rented::check_rented_change, report::time_limit_order};
use crate::job::JobRecord;

impl Tracker {
    pub(super) fn on_update(
        &mut self,
        caller: &Caller,
        target: Target,
        changes: JobChanges,
    ) -> Result<(), Error> {
        let (id, job, ids) = match target {
            Target::Job(id) => (id, self.job_or_template(id), vec![id]),
            Target::Array(id) => {
                (id, self.arrays.get(&id).map(|array| &array.template.first), self.touched(id))
            }
        };
        let job =
            job.filter(|job| caller.sees(&job.owner.project)).ok_or_else(|| id.not_found())?;
        self.check_control(caller, id, &job.owner)?;
        // An admin may set any time limit.
        let checked_limit = changes.time_limit_ms.filter(|_| !caller.is_admin());
        if let Some(limit) = checked_limit {
            let project = &job.owner.project;
            let checked = self.fleet.policy(project).check_time_limit(project, limit);
            checked.map_err(|error| error.at("changes.time_limit_ms"))?;
        }
        let touched = || ids.iter().filter_map(|id| self.jobs.get(id)).map(Box::as_ref);
        for job in touched().chain([job]) {
            check_rented_change(job, changes)?;
        }
        if target == Target::Job(id) && self.array_with_untouched(id).is_some() {
            if self.is_ending_with_its_array(id) {
                let message = format!("job {id} is ending with its array");
                return Err(Error::new(ErrorCode::Conflict, message));
            }
            // The change gives it a record of its own.
            self.check_size(job)?;
        }
        if let Some(limit) = checked_limit {
            for job in touched() {
                self.check_calendar(job, limit.map(Duration::from_millis))?;
            }
        }

        let (owner, old_settings) = (job.owner.clone(), changed_settings(job, changes));
        if changes.held == Some(true) {
            // A job with a permit may have started, so it must not be shown as held in the queue until its host has said.
            self.revoke_permits(|id| ids.contains(&id));
            for id in &ids {
                self.take_up_permit(*id);
            }
        }
        if self.note_changes(old_settings) {
            self.audit_request(target, &owner, "updated");
        }
        if target == Target::Array(id) {
            self.update_template(id, "updated", |job| change(job, changes));
        }
        for id in ids {
            self.note_changes(
                self.job_or_template(id)
                    .map(|job| changed_settings(job, changes))
                    .unwrap_or_default(),
            );
            self.update(id, "updated", |job| change(job, changes));
            if changes.time_limit_ms.is_some() {
                self.order_each_host(id, time_limit_order(&self.jobs[&id]));
            }
        }
        Ok(())
    }

    /// Has the next events give these old values. Says whether there are any.
    fn note_changes(&mut self, changes: FieldChanges) -> bool {
        let is_any = !changes.is_empty();
        if let Some(request) = &mut self.request {
            request.changes = changes;
        }
        is_any
    }

    /// A job that got a booked card, or a host that awaits maintenance, because of its short limit must not then stay on.
    fn check_calendar(&self, job: &JobRecord, time_limit: Option<Duration>) -> Result<(), Error> {
        let (Some(placement), demand) = (job.placement(), job.demand()) else { return Ok(()) };
        let is_longer =
            time_limit.unwrap_or(Duration::MAX) > demand.time_limit.unwrap_or(Duration::MAX);
        let demand = Demand { time_limit, ..demand };
        let start = placement.started_at().unwrap_or(self.now);
        for host in job.open_placements().filter_map(|it| self.fleet.host(&it.host)) {
            let mut windows = host.maintenance_after(self.now);
            if let Some(window) =
                windows.find(|it| is_longer && it.overlaps(start, demand.gone_by(start)))
            {
                let message =
                    format!("job {} cannot run longer, since {} has {window}", job.id, host.name);
                return Err(Error::new(ErrorCode::Conflict, message).at("changes.time_limit_ms"));
            }
        }
        let cards = job.open_placements().flat_map(|placement| placement.accelerators());
        let terms = cards.flat_map(|card| self.fleet.terms_against(card.uuid, &demand, start));
        match terms.filter(|term| term.ends_at > self.now).map(|term| term.starts_at).min() {
            Some(from) if is_longer && !demand.preemptible => {
                let message = format!(
                    "job {} cannot run longer into a booking that others have of its card, from {from:.0}",
                    job.id
                );
                Err(Error::new(ErrorCode::Conflict, message).at("changes.time_limit_ms"))
            }
            _ => Ok(()),
        }
    }
}

fn changed_settings(job: &JobRecord, changes: JobChanges) -> FieldChanges {
    let scheduling = &job.spec.scheduling;
    let old = JobChanges {
        time_limit_ms: changes.time_limit_ms.and(Some(scheduling.time_limit.map(millis::of))),
        priority: changes.priority.and(Some(scheduling.priority)),
        held: changes.held.and(Some(scheduling.is_held)),
    };
    changed_fields(&old, &changes)
}

fn change(job: &mut JobRecord, JobChanges { time_limit_ms, priority, held }: JobChanges) {
    if let Some(held) = held {
        job.spec.scheduling_mut().is_held = held;
    }
    if let Some(priority) = priority {
        job.spec.scheduling_mut().priority = priority;
    }
    if let Some(limit) = time_limit_ms {
        job.spec.scheduling_mut().time_limit = limit.map(Duration::from_millis);
        job.change_attempt(|attempt| attempt.has_new_time_limit = true);
    }
}
