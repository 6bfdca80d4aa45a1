//! A caller changes an unfinished job.

use accelbus_placement::Demand;
use accelbus_protocol::{
    Caller, Error, ErrorCode,
    api::{agent::Action, tracker::JobChanges},
    job::{Job, JobId},
};

use super::{Tracker, Whom, ownership::owner_of};
use crate::record::Limit;

impl Tracker {
    pub(super) fn on_update(
        &mut self,
        caller: &Caller,
        whom: Whom,
        changes: JobChanges,
    ) -> Result<(), Error> {
        let (id, job, ids) = match whom {
            Whom::Job(id) => (id, self.job_like(id), vec![id]),
            Whom::Array(id) => {
                (id, self.arrays.get(&id).map(|array| &array.template.first.job), self.touched(id))
            }
        };
        let job = job.filter(|job| caller.sees(&job.project)).ok_or_else(|| id.not_found())?;
        self.check_control(caller, id, &owner_of(job))?;
        if let Some(limit) = changes.time_limit_ms.filter(|_| !caller.is_admin()) {
            let checked = self.fleet.policy(&job.project).check_time_limit(&job.project, limit);
            checked.map_err(|error| error.at("changes.time_limit_ms"))?;
        }
        let touched = ids.iter().filter_map(|id| Some(&self.jobs.get(id)?.job));
        touched.chain([job]).try_for_each(|job| self.check_rented_change(job, changes))?;
        if matches!(whom, Whom::Job(_)) && self.is_doomed(id) {
            return Err(Error::new(
                ErrorCode::Conflict,
                format!("job {id} is ending with its array"),
            ));
        }
        // The change gives it a record of its own.
        if let (Whom::Job(_), Some(array)) = (whom, self.array_with_untouched(id)) {
            self.check_bulk(&array.template.first)?;
        }
        let mut records = ids.iter().filter_map(|id| self.jobs.get(id));
        if changes.time_limit_ms.is_some()
            && let Some(fixed) =
                records.find(|it| it.job.host.is_some() && it.detail.limit == Limit::Fixed)
        {
            let message = format!(
                "job {} was started by an earlier release, which cannot change its time limit",
                fixed.job.id
            );
            return Err(Error::new(ErrorCode::Conflict, message));
        }
        if let Some(limit) = changes.time_limit_ms.filter(|_| !caller.is_admin()) {
            let mut jobs = ids.iter().filter_map(|id| self.jobs.get(id));
            jobs.try_for_each(|record| self.check_bookings(&record.job, limit))?;
        }
        if let Whom::Array(_) = whom {
            self.update_template(id, "updated", |job| change(job, changes));
        }
        ids.into_iter().for_each(|id| self.update_one(id, changes));
        Ok(())
    }

    /// A job that got a booked card for its short limit must not then stay on.
    fn check_bookings(&self, job: &Job, time_limit_ms: Option<u64>) -> Result<(), Error> {
        let is_longer = time_limit_ms.unwrap_or(u64::MAX) > job.time_limit_ms.unwrap_or(u64::MAX);
        let demand = Demand::of(job).with_terms(job.preemptible, time_limit_ms, job.grace_ms);
        let start = job.started_at.unwrap_or(self.now);
        let terms = job
            .accelerators
            .iter()
            .flat_map(|card| self.fleet.terms_against(card.uuid, &demand, start));
        match terms.filter(|term| term.ends_at > self.now).map(|term| term.starts_at).min() {
            Some(from) if is_longer && !job.preemptible => {
                let message = format!(
                    "job {} cannot run longer into a booking that others have of its card, from {from:.0}",
                    job.id
                );
                Err(Error::new(ErrorCode::Conflict, message).at("changes.time_limit_ms"))
            }
            _ => Ok(()),
        }
    }

    fn update_one(&mut self, id: JobId, changes: JobChanges) {
        let mut order = None;
        self.update(id, "updated", |record| {
            change(&mut record.job, changes);
            if let Some((host, limit)) = record.job.host.clone().zip(changes.time_limit_ms) {
                record.detail.limit = Limit::Changed;
                order = Some((host, Action::Limit(record.job.attempt_id(), limit)));
            }
        });
        order.into_iter().for_each(|(host, action)| self.order(&host, action));
    }
}

fn change(job: &mut Job, JobChanges { time_limit_ms, priority }: JobChanges) {
    job.time_limit_ms = time_limit_ms.unwrap_or(job.time_limit_ms);
    job.priority = priority.unwrap_or(job.priority);
}
