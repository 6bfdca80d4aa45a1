//! Issues and revokes credentials for the renter, only under names that are reserved for rentals.

use std::sync::Arc;

use accelbus_bus::credentials::Role;
use accelbus_protocol::{
    Empty, Error, ErrorCode, HostName,
    api::{inventory::*, renter::Joined},
    audit::PolicyActor,
    hardware::Host,
};

use super::Api;
use crate::state::Command;

fn check(name: &HostName) -> Result<(), Error> {
    name.is_reserved_for_rentals()
        .then_some(())
        .ok_or_else(|| Error::field("name", "is no rental's"))
}

impl Api {
    pub(super) async fn issue_token(
        self: Arc<Self>,
        (): (),
        TokenRequest { name, expires_at }: TokenRequest,
    ) -> Result<Joined, Error> {
        check(&name)?;
        Ok(Joined { creds: self.keys.lock().await.issue_until(&Role::Machine(name), expires_at)? })
    }

    pub(super) async fn enrol_rented(
        self: Arc<Self>,
        (): (),
        new: RentedHost,
    ) -> Result<Joined, Error> {
        check(&new.name)?;
        let keys = self.keys.lock().await;
        let creds = keys.issue(&Role::Agent(new.name.clone()))?;
        self.write::<Host>(PolicyActor::Renting, Command::AddRented(new), None).await?;
        Ok(Joined { creds })
    }

    pub(super) async fn remove_rented(
        self: Arc<Self>,
        (): (),
        ByName { name }: ByName<HostName>,
    ) -> Result<Empty, Error> {
        check(&name)?;
        match self
            .remove_host_as(PolicyActor::Renting.into(), HostRemoval { name, force: true })
            .await
        {
            Err(error) if error.code != ErrorCode::NotFound => Err(error),
            _ => Ok(Empty {}),
        }
    }
}
