//! One agent speaks for a host at a time.
//!
//! A claim reaches the state machine only if no agent answered a ping under that name. That leaves
//! an earlier agent that is dead, and one that is merely cut off.

use std::time::Duration;

use accelbus_protocol::{
    Error, ErrorCode, HostName,
    api::{agent::Claimant, tracker::Availability},
    job::AttemptId,
    phrase::span,
};
use uuid::Uuid;

use super::{Tracker, host::Host};
use crate::{job::Waiting, records::HostRecord};

impl Tracker {
    pub(super) fn on_claim(
        &mut self,
        name: &HostName,
        claimant: &Claimant,
        token: Uuid,
    ) -> Result<(), Error> {
        if name.is_reserved_for_rentals() && !self.fleet.knows(name) {
            return Err(Error::unavailable(format!("{name} is not rented, or not yet")));
        }
        let host = self.hosts.entry(name.clone()).or_insert_with(|| {
            Host::new(HostRecord {
                claimant: claimant.clone(),
                token: Uuid::nil(),
                incarnation: 0,
                booted_in: 0,
                availability: Availability::offline(name.clone()),
                spared: Default::default(),
            })
        });
        let is_successor = host.record.claimant.lineage == claimant.lineage;
        // Taking over would lose the jobs of an agent that may be back in a moment.
        if !is_successor && !host.allocations.is_empty() && host.silent_for < self.host_timeout {
            let message = format!(
                "host {name} has jobs under another agent ({}), and is handed over once that has been silent for {}",
                host.record.claimant.description,
                span(self.host_timeout),
            );
            return Err(Error::new(ErrorCode::Busy, message));
        }
        // A new agent cannot see what another's keepers run. Only a lease that is over says that it is gone.
        let may_run_on = |id: &AttemptId| {
            self.jobs.get(&id.job).is_none_or(|job| {
                // The job's other nodes may not have ended yet.
                job.attempt_id() == *id
                    || (job.waiting() == Some(Waiting::Lease) && job.history.requeues == id.attempt)
            })
        };
        let withheld = host.record.availability.withheld.iter().map(|withheld| withheld.attempt);
        let unseen: Vec<_> = withheld.filter(|id| !is_successor && may_run_on(id)).collect();
        if !is_successor {
            self.take_up_permits(name);
        }
        self.update_host(name, |host| {
            host.record.spared.extend(unseen);
            host.record.incarnation += u64::from(!is_successor);
            if host.record.claimant.boot != claimant.boot {
                host.record.booted_in = host.record.incarnation;
                host.record.spared.clear();
            }
            host.record.claimant = claimant.clone();
            host.record.token = token;
            host.in_touch = false;
            host.silent_for = Duration::ZERO;
            host.last_report = 0;
        });
        Ok(())
    }
}
