//! Jobs on rented hosts.
//!
//! The renter names the job and the host once the budget covers the attempt. So a job's time limit
//! cannot rise there, and no assignment of the mapper's may lead there.

use std::{sync::Arc, time::Duration};

use accelbus_protocol::{
    Error, ErrorCode, HostName,
    api::{
        agent::Exit,
        tracker::{Assignment, Closure, JobChanges, RentedAssignment},
    },
    hardware::{Accelerator, Host},
    job::{JobId, Needs},
    money::MicroDollars,
    rental::Rented,
};

use super::{Tracker, verdict::Observed};
use crate::job::{JobRecord, Placement};

/// Refuses a job that asks to rent, and could not run on a rented machine.
pub fn check_rentable(job: &JobRecord) -> Result<(), Error> {
    if job.spec.scheduling.rent_after.is_none() {
        return Ok(());
    }
    let job = job.view();
    if let Some((field, why)) = job.tie_to_own_hosts() {
        return Err(Error::field(field, format!("{why}, so the job cannot be rented for")));
    }
    let limit = "a time limit (--time-limit), which bounds its cost";
    let files = "an upload (--upload) or an image (--image), since your files are not there";
    let (field, needed) = match (job.time_limit_ms, job.upload.is_some() || job.image.is_some()) {
        (Some(_), true) => return Ok(()),
        (None, true) => ("time_limit_ms", limit.into()),
        (Some(_), false) => ("upload", files.into()),
        (None, false) => ("time_limit_ms", format!("{limit}, and {files}")),
    };
    Err(Error::invalid(format!("a job on a rented machine needs {needed}")).at(field))
}

impl Tracker {
    pub(super) fn rental_of(&self, host: &HostName) -> Option<&Rented> {
        self.fleet.host(host)?.rented.as_deref()
    }

    pub(super) fn on_place_rented(&mut self, assignment: &RentedAssignment) -> Result<(), Error> {
        let RentedAssignment { attempt, host: name, time_limit_ms } = assignment;
        let refused = |cause: &str| Error::new(ErrorCode::Conflict, cause);
        let paid_time = Some(Duration::from_millis(*time_limit_ms));
        let job = self.job_or_template(attempt.job);
        let job = match job.filter(|job| job.attempt_id().attempt == attempt.attempt) {
            Some(job) if job.host() == Some(name) => return Ok(()),
            Some(job) if job.waiting().is_some() && job.spec.scheduling.time_limit <= paid_time => {
                job
            }
            _ => return Err(Error::not_found("the job has changed")),
        };
        let host = self.fleet.host(name).ok_or_else(|| refused("its agent has not reported"))?;
        let is_its_users =
            |it: &Rented| it.project == job.owner.project && it.user == job.owner.user;
        if job.spec.scheduling.rent_after.is_none()
            || !host.rented.as_deref().is_some_and(is_its_users)
        {
            return Err(refused("it is not rented for such a job"));
        }
        let demand = job.demand();
        if !self.fleet.could_hold(host, &demand) {
            let engine =
                if demand.needs == Needs::Containers { ", and Docker or Podman" } else { "" };
            return Err(refused(&format!("it does not have {}{engine}", demand.describe())));
        }
        let is_free = |card: &Accelerator| self.has_room_on(card, &demand);
        let cards = self.fleet.choose(host, &demand, is_free);
        let accelerators = cards.into_iter().flatten().map(|card| card.uuid).collect();
        let assignment = Assignment::on_one_host(*attempt, name.clone(), accelerators);
        self.assign(&assignment).map_err(|refusal| refused(&refusal.to_string()))
    }

    pub(super) fn on_close_rented(&mut self, closure: &Closure) {
        let Closure { host, was_taken_away, is_spot, story } = closure;
        let Some(host) = self.hosts.get(host) else { return };
        for id in host.allocations.keys().copied().collect::<Vec<_>>() {
            let job = &self.jobs[&id];
            let observed = if job.stopping().is_some() {
                Observed::Cancel
            } else if *was_taken_away && (*is_spot || job.spec.scheduling.preemptible) {
                Observed::TakenAway(story)
            } else {
                Observed::Loss(story.clone())
            };
            self.conclude(id, observed);
        }
    }

    /// Adds the cost of an attempt that ends now on a rented host.
    pub(super) fn add_rental_cost(&mut self, id: JobId, exit: Option<&Exit>) {
        let Some(job) = self.jobs.get(&id) else { return };
        let Some(placement) = job.placement() else { return };
        let Some(host) = self.fleet.host(&placement.host) else { return };
        let Some(rented) = &host.rented else { return };
        let end = exit.map_or(self.now, |exit| exit.at);
        let ran =
            placement.started_at().and_then(|start| end.duration_since(start).try_into().ok());
        let ran: Duration = ran.unwrap_or_default();
        let cost = rented.hourly_cost.over(ran.mul_f64(self.share_of(host, job, placement)));
        self.amend(id, |job| {
            let history = Arc::make_mut(&mut job.history);
            history.cost = Some(history.cost.unwrap_or(MicroDollars(0)) + cost);
        });
    }

    /// The job's share of the host's cards or, for a job without any, of its cores.
    fn share_of(&self, host: &Host, job: &JobRecord, placement: &Placement) -> f64 {
        let share = match placement.accelerators().count() {
            0 => job.spec.resources.cpu.unwrap_or(1.0) / host.facts.cpu.max(0.001),
            _ => {
                f64::from(placement.gpus_held()) / self.fleet.gpus(&host.name).count().max(1) as f64
            }
        };
        share.min(1.0)
    }
}

/// Refuses a change of the time limit that the budget would not cover.
pub fn check_rented_change(job: &JobRecord, changes: JobChanges) -> Result<(), Error> {
    let scheduling = &job.spec.scheduling;
    let is_on_a_rental = job.placements().any(|placement| placement.is_rented);
    let message = match changes.time_limit_ms {
        Some(None) if scheduling.rent_after.is_some() => "asked to rent, and so needs a time limit",
        Some(limit)
            if is_on_a_rental && limit.map(Duration::from_millis) > scheduling.time_limit =>
        {
            "is on a rented machine, which the budget covers only for its present time limit"
        }
        _ => return Ok(()),
    };
    Err(Error::new(ErrorCode::Conflict, format!("job {} {message}", job.id)))
}
