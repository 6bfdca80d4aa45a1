//! A caller changes an unfinished job.

use accelbus_protocol::{
    Caller, Error, ErrorCode,
    api::{agent::Action, tracker::JobChanges},
    job::{Job, JobId},
};

use super::{Tracker, Whom};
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
        if let Some(limit) = changes.time_limit_ms.filter(|_| !caller.is_admin()) {
            let checked = self.fleet.policy(&job.project).check_time_limit(&job.project, limit);
            checked.map_err(|error| error.at("changes.time_limit_ms"))?;
        }
        if matches!(whom, Whom::Job(_)) && self.is_doomed(id) {
            return Err(Error::new(
                ErrorCode::Conflict,
                format!("job {id} is ending with its array"),
            ));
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
        if let Whom::Array(_) = whom {
            self.update_template(id, "updated", |job| change(job, changes));
        }
        ids.into_iter().for_each(|id| self.update_one(id, changes));
        Ok(())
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
