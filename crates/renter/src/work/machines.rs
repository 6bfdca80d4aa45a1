//! The steps of a machine's life, most of which call its provider.

use std::{collections::BTreeSet, time::Duration};

use accelbus_bus::credentials::Credentials;
use accelbus_protocol::{
    Error, HostName,
    api::{
        inventory::{ByName, EnrolRented, IssueToken, RemoveRented, RentedHost, TokenRequest},
        renter::Joined,
        tracker::{CloseRented, Closure},
    },
    digest::Digest,
    offer::ProviderName,
    rental::{Rental, RentalEnd, Rented},
};
use uuid::Uuid;

use super::Renter;
use crate::{
    bootstrap,
    ledger::{Input, MachineList, RentalUpdate, spent_token},
    market::ProviderStock,
    outside::Outside,
    providers::{Created, Fault, FaultKind, Order},
};

/// The timeout of calls to the inventory and the tracker.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);

impl<O: Outside> Renter<O> {
    /// Turns a fault into an error, and stops the provider if the fault is fatal.
    async fn handle_fault(&self, provider: &ProviderName, fault: Fault) -> Error {
        let stopped = match fault.kind {
            FaultKind::Fatal => {
                self.apply(Input::Stop(provider.clone(), fault.message.clone())).await
            }
            _ => Ok(()),
        };
        stopped.err().unwrap_or_else(|| Error::unavailable(fault.message))
    }

    pub(super) async fn renew_offers(&self, name: &ProviderName) -> Result<(), Error> {
        let (_, provider) = self.provider(name)?;
        match provider.offers().await {
            Ok(listings) => {
                let stock = ProviderStock {
                    listings: listings.into(),
                    as_of: Some(self.outside.now()),
                    error: None,
                };
                self.observed().market.0.insert(name.clone(), stock);
                self.nudge.notify_one();
                Ok(())
            }
            Err(fault) => {
                self.observed().market.0.entry(name.clone()).or_default().error =
                    Some(fault.message.clone());
                Err(self.handle_fault(name, fault).await)
            }
        }
    }

    pub(super) async fn create(&self, name: &HostName) -> Result<(), Error> {
        let record = self.ledger().rental(name)?.clone();
        let (account, provider) = self.provider(&record.rental.offer.provider)?;
        let note = async |update| self.update(name, update).await;
        let address = match self.broker.for_renting(&account) {
            Ok(address) => address,
            Err(problem) => return note(RentalUpdate::Declined(problem.to_string())).await,
        };
        let request = TokenRequest { name: name.clone(), expires_at: record.join_by };
        let token = match self.outside.call::<IssueToken>(request, CALL_TIMEOUT).await {
            Ok(issued) => Credentials::from_text(issued.creds),
            Err(error) if error.is_transient() => return Err(error),
            Err(error) => {
                self.apply(Input::Stop(account.name.clone(), error.message.clone())).await?;
                return note(RentalUpdate::Declined(error.message)).await;
            }
        };
        let token = token.with_server(&address).with_ca(self.broker.ca.as_deref());
        let own = std::env::current_exe().unwrap_or_default();
        let agent_url = account.settings.agent_url.as_deref();
        let order = Order {
            name: name.clone(),
            offer: record.rental.offer.clone(),
            shape: record.shape.clone(),
            bootstrap: bootstrap::script(&record.rental, &token, agent_url, &own.to_string_lossy()),
        };

        note(RentalUpdate::Asking).await?;
        // If what follows is not recorded, the provider's list tells the same.
        match provider.create(&order).await {
            Ok(Created { id, hourly_cost }) => note(RentalUpdate::Created(id, hourly_cost)).await,
            Err(Fault { kind: FaultKind::Unsure, message }) => {
                note(RentalUpdate::Unsure(message)).await
            }
            Err(fault) => {
                let update = RentalUpdate::Declined(fault.message.clone());
                tracing::warn!(
                    "{name} was not rented: {}",
                    self.handle_fault(&account.name, fault).await
                );
                note(update).await
            }
        }
    }

    /// A machine has shown its token, and gets its agent's credential.
    pub async fn join(&self, name: HostName, claim: Uuid) -> Result<Joined, Error> {
        self.update(&name, RentalUpdate::Joining(Digest::of(claim))).await?;
        let Rental { project, user, offer, .. } = self.ledger().rental(&name)?.rental.clone();
        let rented =
            Rented { project, user, provider: offer.provider, hourly_cost: offer.hourly_cost };
        let host = RentedHost { name: name.clone(), rented };
        let joined = self.outside.call::<EnrolRented>(host, CALL_TIMEOUT).await?;
        // Its host may have been removed just before it was added.
        if !self.ledger().rental(&name)?.is_live() {
            self.outside.call::<RemoveRented>(ByName { name }, CALL_TIMEOUT).await?;
            return Err(spent_token());
        }
        Ok(joined)
    }

    pub(super) async fn delete(&self, name: &HostName) -> Result<(), Error> {
        let record = self.ledger().rental(name)?.clone();
        let (account, provider) = self.provider(&record.rental.offer.provider)?;
        match provider.delete(record.rental.machine_id.as_deref().unwrap_or_default()).await {
            Ok(()) => self.update(name, RentalUpdate::Deleted).await,
            Err(fault) => {
                let cause = self.handle_fault(&account.name, fault).await;
                Err(Error::unavailable(format!("{name} cannot be given back yet: {cause}")))
            }
        }
    }

    /// Compares the provider's list with the ledger, and gives back the strays.
    pub(super) async fn reconcile(
        &self,
        name: &ProviderName,
        mut creating: BTreeSet<HostName>,
    ) -> Result<(), Error> {
        let ((_, provider), ledger, at) = (self.provider(name)?, self.ledger(), self.outside.now());
        let open: Vec<_> =
            ledger.at(name).filter(|record| record.rental.ended_at.is_none()).collect();
        for record in open.iter().filter(|record| record.rental.started_at.is_some()) {
            let rental = &record.rental;
            // One that hangs for good must not keep its reservation for good.
            if !creating.contains(&rental.name)
                && provider.is_creating(&rental.name)
                && !record.was_made()
                && at < record.join_by
            {
                creating.insert(rental.name.clone());
            }
        }
        let mut machines = match provider.list().await {
            Ok(machines) => machines,
            Err(fault) => return Err(self.handle_fault(name, fault).await),
        };
        machines.retain(|machine| {
            machine.name.starts_with(&self.prefix)
                || open.iter().any(|record| record.rental.machine_id.as_ref() == Some(&machine.id))
        });
        let list = MachineList { provider: name.clone(), at, machines, creating };
        if !open.is_empty() {
            self.apply(Input::Listed(list.clone())).await?;
        }
        for stray in self.ledger().strays(&list, &self.prefix) {
            if self.apply(Input::Found(stray.clone())).await.is_ok() {
                tracing::warn!(
                    "{} at {name} has no rental, and is given back",
                    stray.name.escape_debug()
                );
                if let Err(fault) = provider.delete(&stray.machine_id).await {
                    tracing::warn!("{}", self.handle_fault(name, fault).await);
                }
            }
        }
        Ok(())
    }

    pub(super) async fn clear(&self, name: &HostName) -> Result<(), Error> {
        let record = self.ledger().rental(name)?.clone();
        let rental = &record.rental;
        if record.claim.is_some() {
            let closure = Closure {
                host: name.clone(),
                is_spot: rental.offer.spot,
                was_taken_away: matches!(
                    rental.end_cause,
                    Some(RentalEnd::TakenAway | RentalEnd::Returned)
                ),
                story: format!("{name} is gone: {}", rental.message.as_deref().unwrap_or_default()),
            };
            self.outside.call::<CloseRented>(closure, CALL_TIMEOUT).await?;
            self.outside.call::<RemoveRented>(ByName { name: name.clone() }, CALL_TIMEOUT).await?;
        }
        self.update(name, RentalUpdate::Cleared).await
    }
}
