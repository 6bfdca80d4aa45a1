//! Deleting an accelerator or a host, which must not happen under a job.

use std::sync::Arc;

use accelbus_bus::credentials::Role;
use accelbus_protocol::{
    Caller, Error, ErrorCode, HostName,
    api::{
        inventory::{ByName, ByUuid, HostRemoval},
        tracker::{Evacuate, HoldersRequest},
    },
    audit::Actor,
    hardware::{Accelerator, Host},
    item::{Item, Key},
    phrase::listed,
};
use uuid::Uuid;

use super::{Api, SETTLE_SURELY, unexpected};
use crate::state::{Command, Output};

impl Api {
    pub(super) async fn delete_accelerator(
        self: Arc<Self>,
        caller: Caller,
        which: ByUuid,
    ) -> Result<Accelerator, Error> {
        let actor = Actor::from(&caller);
        let record = self.clone().get_accelerator(caller, which).await?;
        let key = Key::Accelerator(which.uuid);
        // Asked first too, so that the usual refusal changes nothing.
        self.check_idle(&key, vec![which.uuid], false).await?;
        self.retire_and_delete::<Accelerator>(actor, key, false).await.and(Ok(record))
    }

    pub(super) async fn remove_host(
        self: Arc<Self>,
        caller: Caller,
        removal: HostRemoval,
    ) -> Result<Host, Error> {
        self.remove_host_as((&caller).into(), removal).await
    }

    pub(super) async fn remove_host_as(
        &self,
        actor: Actor,
        HostRemoval { name, force }: HostRemoval,
    ) -> Result<Host, Error> {
        let (key, mut keys) = (Key::Host(name.clone()), self.keys.lock().await);
        let host = self.read(key.clone()).await;
        match &host {
            // An earlier try may have been cut off between the deletion and the revocation.
            Err(error) if error.code == ErrorCode::NotFound => {}
            Err(_) => return host,
            Ok(_) => {
                self.check_idle(&key, Vec::new(), force).await?;
                if !force {
                    self.bus.call::<Evacuate>(&(), &ByName { name: name.clone() }).await?;
                }
                // By its end the agent has been told to stop its jobs, which a revoked one would not hear.
                self.retire_and_delete::<Host>(actor, key, force).await?;
            }
        }
        if keys.authority.is_some() {
            self.revoke(&mut keys, &Role::Agent(name)).await?;
        }
        host
    }

    async fn retire_and_delete<R: TryFrom<Item>>(
        &self,
        actor: Actor,
        key: Key,
        force: bool,
    ) -> Result<R, Error> {
        let cards =
            match self.apply(Some(actor.clone()), Command::Retire(key.clone()), None).await? {
                Output::Retired(cards) => cards,
                other => return Err(unexpected(other)),
            };
        let deleted = async {
            self.check_idle(&key, cards, force).await?;
            // Only now can no further job leave results on the host.
            if let (Key::Host(name), false) = (&key, force) {
                self.bus.call::<Evacuate>(&(), &ByName { name: name.clone() }).await?;
            }
            self.write(actor, Command::Delete(key.clone()), None).await
        };
        match deleted.await {
            Ok(record) => Ok(record),
            // Should this fail too, the inventory's next start does it.
            Err(error) => {
                self.apply(None, Command::Reinstate(Some(key)), None).await.and(Err(error))
            }
        }
    }

    /// `force` overlooks the jobs on the host itself, but not those that use its cards from afar.
    async fn check_idle(
        &self,
        key: &Key,
        accelerators: Vec<Uuid>,
        force: bool,
    ) -> Result<(), Error> {
        let host: Option<HostName> =
            if let Key::Host(name) = key { Some(name.clone()) } else { None };
        let (kind, id) = key.kind_and_id();
        let asked = self.settle(HoldersRequest { accelerators, host: host.clone() }, SETTLE_SURELY);
        let mut holders = asked.await.map_err(|error| {
            Error::unavailable(format!(
                "only the tracker can say whether {kind} {id} is in use: {error}"
            ))
        })?;
        holders.retain(|holder| !force || Some(&holder.host) != host.as_ref());
        let jobs = listed(holders.iter().filter_map(|holder| holder.job), "and");
        let way_out = match (&host, force) {
            _ if holders.iter().all(|holder| holder.withheld) => {
                "an attempt of that was lost here, and `accelbus cancel` frees what it held"
            }
            (Some(_), false) => "drain the host, or remove it with --force",
            _ => "wait for that, or cancel it",
        };
        let message = match holders.len() {
            0 => return Ok(()),
            1 => format!("{kind} {id} is in use by job {jobs}; {way_out}"),
            _ => format!("{kind} {id} is in use by jobs {jobs}; {way_out}"),
        };
        Err(Error::new(ErrorCode::Conflict, message))
    }
}
