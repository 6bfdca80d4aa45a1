//! Jobs on rented hosts.
//!
//! The renter names the job and the host once the budget covers the attempt. So a job's time limit
//! cannot rise there, and no assignment of the mapper's may lead there.

use std::time::Duration;

use accelbus_placement::Demand;
use accelbus_protocol::{
    Error, ErrorCode, HostName,
    api::{
        agent::Exit,
        tracker::{Assignment, Closure, JobChanges, Placement},
    },
    hardware::{Accelerator, Host},
    job::{Job, JobId, State, Stream},
    money::MicroDollars,
    rental::Rented,
};

use super::{Tracker, verdict::Seen};

/// Refuses a job that asks to rent, and could not run on a rented machine.
pub fn check_rentable(job: &Job) -> Result<(), Error> {
    if job.rent_after_ms.is_none() {
        return Ok(());
    }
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

    pub(super) fn on_place_rented(&mut self, placement: &Placement) -> Result<(), Error> {
        let Placement { attempt, host: name, time_limit_ms } = placement;
        let refused = |cause: &str| Error::new(ErrorCode::Conflict, cause);
        let job = self.job_like(attempt.job).filter(|job| job.attempt == attempt.attempt);
        let job = match job {
            Some(job) if job.host.as_ref() == Some(name) => return Ok(()),
            Some(job)
                if job.state == State::Queued && job.time_limit_ms <= Some(*time_limit_ms) =>
            {
                job
            }
            _ => return Err(Error::not_found("the job has changed")),
        };
        let host = self.fleet.host(name).ok_or_else(|| refused("its agent has not reported"))?;
        let is_its_users = |it: &Rented| (&it.project, &it.user) == (&job.project, &job.user);
        if job.rent_after_ms.is_none() || !host.rented.as_deref().is_some_and(is_its_users) {
            return Err(refused("it is not rented for such a job"));
        }
        let demand = Demand::of(job);
        if !self.fleet.could_hold(host, &demand) {
            let engine = if job.image.is_some() { ", and Docker or Podman" } else { "" };
            return Err(refused(&format!("it does not have {}{engine}", demand.describe())));
        }
        let is_free = |card: &Accelerator| self.has_room_on(card, &demand, host);
        let cards = self.fleet.choose(host, &demand, is_free);
        let accelerators = cards.into_iter().flatten().map(|card| card.uuid).collect();
        let assignment = Assignment { attempt: *attempt, host: name.clone(), accelerators };
        self.assign(&assignment).map_err(refused)
    }

    pub(super) fn on_close_rented(
        &mut self,
        Closure { host, was_taken_away, is_spot, story }: &Closure,
    ) {
        let ledger = self.hosts.get(host).into_iter().flat_map(|host| host.ledger.keys());
        for id in ledger.copied().collect::<Vec<_>>() {
            let job = &self.jobs[&id].job;
            let seen = match job.state {
                State::Stopping => Seen::Cancel,
                _ if *was_taken_away && (*is_spot || job.preemptible) => Seen::TakenAway(story),
                _ => Seen::Loss(story.clone()),
            };
            self.conclude(id, seen);
        }
    }

    /// For an attempt that ends now: adds its cost, and has its logs saved.
    pub(super) fn leave_rented(&mut self, id: JobId, seen: &Seen) {
        let Some(record) = self.jobs.get(&id) else { return };
        let host = record.job.host.as_ref().and_then(|name| self.fleet.host(name));
        let Some((host, rented)) = host.and_then(|host| Some((host, host.rented.as_ref()?))) else {
            return;
        };
        let mut end = self.now;
        if let Seen::Exit(Exit { at, tails, .. }) = seen {
            end = *at;
            for stream in [Stream::Stdout, Stream::Stderr] {
                let start = record.log_offsets().of(stream);
                if tails.ends().of(stream) > start {
                    self.changes.logs_to_save.push((id, stream, start, host.name.clone()));
                }
            }
        }
        let ran = record.job.started_at.and_then(|start| end.duration_since(start).try_into().ok());
        let ran: Duration = ran.unwrap_or_default();
        let cost = rented.hourly_cost.over(ran.mul_f64(self.share_of(host, &record.job)));
        self.amend(id, |record| {
            record.job.cost = Some(record.job.cost.unwrap_or(MicroDollars(0)) + cost);
        });
    }

    /// Of the host's cards or, for a job without any, of its cores.
    fn share_of(&self, host: &Host, job: &Job) -> f64 {
        let share = match job.accelerators.len() {
            0 => job.resources.cpu.unwrap_or(1.0) / host.facts.cpu.max(0.001),
            _ => f64::from(job.cards_held()) / self.fleet.gpus(&host.name).count().max(1) as f64,
        };
        share.min(1.0)
    }

    pub(super) fn check_rented_change(&self, job: &Job, changes: JobChanges) -> Result<(), Error> {
        let is_on_a_rental = job.host.as_ref().is_some_and(|host| self.rental_of(host).is_some());
        let message = match changes.time_limit_ms {
            Some(None) if job.rent_after_ms.is_some() => "asked to rent, and so needs a time limit",
            Some(limit) if is_on_a_rental && limit > job.time_limit_ms => {
                "is on a rented machine, which the budget covers only for its present time limit"
            }
            _ => return Ok(()),
        };
        Err(Error::new(ErrorCode::Conflict, format!("job {} {message}", job.id)))
    }
}
