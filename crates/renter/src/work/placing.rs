//! Carries a plan out: rents, places jobs, and gives back what is not to be kept.

use std::time::Duration;

use accelbus_protocol::{
    Error, ErrorCode, HostName, Timestamp,
    api::{
        inventory::ByName,
        mapper::Foresee,
        tracker::{CheckRented, Occupancy, PlaceRented, RentedAssignment},
    },
    rental::{RentalEnd, RentalState},
};

use super::Renter;
use crate::{
    ledger::{Input, RentalUpdate},
    outside::Outside,
    plan::{Idleness, Plan, RAN_OUT, Step, WAIT_ON, keep, plan, ready_timeout},
};

/// The timeout of calls to the mapper and the tracker. Machines are not looked after during a call.
const CALL_TIMEOUT: Duration = Duration::from_secs(3);

impl<O: Outside> Renter<O> {
    pub(super) async fn plan(&self) -> Result<(), Error> {
        self.follow_clock_step().await?;
        let is_paused = self.observed().paused_until > Some(self.outside.now());
        let planned = if is_paused { Ok(()) } else { self.serve_jobs().await };
        // This runs even if planning failed, since a machine costs money whatever else is down.
        self.keep_machines().await.and(planned)
    }

    fn draw_plan(&self, at: Timestamp) -> Plan {
        let (ledger, mut observed) = (self.ledger(), self.observed());
        let plan = plan(&ledger, &observed, &self.broker, at);
        observed.bound.clone_from(&plan.bound);
        plan
    }

    async fn serve_jobs(&self) -> Result<(), Error> {
        let began = self.outside.now();
        let mut plan = self.draw_plan(began);
        if !plan.asks.is_empty() {
            let outlooks = self.outside.call::<Foresee>(plan.asks.clone(), CALL_TIMEOUT).await?;
            let heard = self.outside.now();
            let mut observed = self.observed();
            observed.outlooks.retain(|_, (_, at)| *at + WAIT_ON > heard);
            observed
                .outlooks
                .extend(outlooks.into_iter().map(|(id, outlook)| (id, (outlook, heard))));
        }
        if !plan.asks.is_empty() {
            plan = self.draw_plan(self.outside.now());
        }
        for (id, job, choice) in plan.rents {
            let name: HostName =
                format!("{}{}", self.prefix, &self.outside.random().simple().to_string()[..8])
                    .parse()?;
            let record = choice.record(name.clone(), id, &job, self.outside.now());
            if tolerate_conflict(self.apply(Input::Rent(record.into())).await)?.is_none() {
                self.observed().bound.insert(id, name);
            }
        }
        for project in plan.short {
            self.apply(Input::Short(project)).await?;
        }
        for (placement, until) in plan.places {
            self.place(placement, until).await?;
        }
        Ok(())
    }

    async fn place(&self, placement: RentedAssignment, until: Timestamp) -> Result<(), Error> {
        let host = &placement.host;
        if tolerate_conflict(self.extend(host, until).await)?.is_some() {
            return Ok(());
        }
        match self.outside.call::<PlaceRented>(placement.clone(), CALL_TIMEOUT).await {
            Ok(_) => {
                self.observed().queue.assume(placement.attempt, host);
                self.observed().idle.remove(host);
                self.observed().overdue.remove(host);
                self.update(host, RentalUpdate::Placed).await
            }
            Err(error) if error.code == ErrorCode::NotFound => Ok(()),
            Err(error) => {
                let refusal = tolerate_conflict(Err(error))?;
                self.observed().idle.entry(host.clone()).and_modify(|idle| idle.refusal = refusal);
                Ok(())
            }
        }
    }

    async fn extend(&self, host: &HostName, until: Timestamp) -> Result<(), Error> {
        match self.ledger().rental(host)? {
            record if record.is_live() && record.rental.reserved_until >= until => Ok(()),
            _ => self.apply(Input::Extend(host.clone(), until)).await,
        }
    }

    async fn keep_machines(&self) -> Result<(), Error> {
        let (ledger, now, mut steps) = (self.ledger(), self.outside.now(), Vec::new());
        {
            let observed = &mut *self.observed();
            let mut idle = std::mem::take(&mut observed.idle);
            observed.overdue.retain(|name, _| ledger.rental(name).is_ok_and(|it| it.is_live()));
            observed.saving.retain(|name, _| ledger.rental(name).is_ok_and(|it| it.is_live()));
            observed.upgrade_by.retain(|name, _| observed.queue.needs_upgrade.contains(name));
            for record in ledger.open().filter(|record| record.is_live()) {
                let (rental, name) = (&record.rental, &record.rental.name);
                if rental.state == RentalState::Ready
                    && observed.queue.is_whole
                    && observed.queue.on(name).next().is_none()
                {
                    let since = idle.remove(name).unwrap_or(Idleness { since: now, refusal: None });
                    observed.idle.insert(name.clone(), since);
                }
                let account = ledger.account(&rental.offer.provider)?;
                if observed.queue.needs_upgrade.contains(name) {
                    let deadline = now + ready_timeout(&account.settings);
                    observed.upgrade_by.entry(name.clone()).or_insert(deadline);
                }
                steps.extend(
                    keep(record, &account.settings, observed, now).map(|step| (name, step)),
                );
            }
        }
        let mut outcome = Ok(());
        for (name, step) in steps {
            outcome = outcome.and(self.take(name, step).await);
        }
        outcome
    }

    async fn take(&self, name: &HostName, step: Step) -> Result<(), Error> {
        let until = match step {
            Step::Extend(until) => until,
            Step::Reprieve(until) => {
                self.observed().overdue.entry(name.clone()).or_insert(self.outside.now());
                if tolerate_conflict(self.extend(name, until).await)?.is_none() {
                    // A tracker that is away cannot say, and saves nothing meanwhile.
                    let _ = self.check_occupancy(name).await;
                    return Ok(());
                }
                let update = RentalUpdate::GiveBack(RentalEnd::Budget, RAN_OUT.into());
                return self.update(name, update).await;
            }
            Step::GiveBack(cause, message) => {
                return self.update(name, RentalUpdate::GiveBack(cause, message)).await;
            }
            Step::Vacate(cause, message, until) => {
                match self.check_occupancy(name).await {
                    Ok(Occupancy { has_jobs: false, has_unsaved: false, .. }) => {
                        return self.update(name, RentalUpdate::GiveBack(cause, message)).await;
                    }
                    Ok(Occupancy { has_jobs: true, .. }) => _ = self.observed().idle.remove(name),
                    _ => {}
                }
                until
            }
        };
        tolerate_conflict(self.extend(name, until).await).map(drop)
    }

    /// Asks the tracker what is left on a machine, and notes whether it is being saved.
    async fn check_occupancy(&self, name: &HostName) -> Result<Occupancy, Error> {
        let occupancy =
            self.outside.call::<CheckRented>(ByName { name: name.clone() }, CALL_TIMEOUT).await?;
        if occupancy.has_unsaved && occupancy.is_online {
            self.observed().saving.insert(name.clone(), self.outside.now());
        }
        Ok(occupancy)
    }
}

/// Turns a conflict into its message. A conflict is no failure, as the next plan sees newer state.
fn tolerate_conflict(result: Result<(), Error>) -> Result<Option<String>, Error> {
    match result {
        Err(error) if error.code == ErrorCode::Conflict => Ok(Some(error.message)),
        other => other.map(|()| None),
    }
}
