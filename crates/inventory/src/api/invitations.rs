//! Inviting people and hosts, and letting them join.

use std::{sync::Arc, time::Duration};

use accelbus_bus::join::fingerprint;
use accelbus_protocol::{
    Caller, Error, ErrorCode, HostName, ProjectName,
    api::inventory::*,
    audit::{AuditEntry, PolicyActor},
    hardware::Host,
    item::{Item, Key},
    limits::{self, NAME_BYTES},
};
use accelbus_store::unavailable;

use super::{Api, unexpected};
use crate::{
    authority::Invitee,
    keys::Keys,
    state::{Command, Output},
};

const USUAL_VALIDITY: Duration = Duration::from_secs(3600);
const LONGEST_VALIDITY: Duration = Duration::from_secs(7 * 24 * 3600);

fn check_terms(TokenTerms { server, ca, valid_for_ms }: &TokenTerms) -> Result<(), Error> {
    limits::check_size("token.server", server, 2 * NAME_BYTES)?;
    if ca.as_ref().is_some_and(|ca| fingerprint(ca).is_none()) {
        return Err(Error::field("token.ca", "is no certificate in PEM"));
    }
    if valid_for_ms.is_some_and(|ms| ms < 1000 || Duration::from_millis(ms) > LONGEST_VALIDITY) {
        return Err(Error::field("token.valid_for_ms", "must be from a second to a week"));
    }
    Ok(())
}

fn invite(keys: &mut Keys, invitee: Invitee, terms: TokenTerms) -> Result<Invited, Error> {
    let expires_at =
        accelbus_bus::now() + terms.valid_for_ms.map_or(USUAL_VALIDITY, Duration::from_millis);
    let ca = terms.ca.as_deref().and_then(fingerprint);
    let token = keys.signer_mut()?.invite(invitee, terms.server, ca, expires_at)?;
    Ok(Invited { token: token.to_string(), expires_at: token.expires_at })
}

impl Api {
    pub(super) async fn invite_user(
        self: Arc<Self>,
        caller: Caller,
        invitation: UserInvitation,
    ) -> Result<Invited, Error> {
        let UserInvitation { project, name, account, expires_after_ms, reuse_name, token } =
            invitation;
        check_terms(&token)?;
        let user = Caller { project: project.clone(), user: name.clone() };
        let mut keys = self.keys.lock().await;
        let new =
            NewUser { project, name, account, expires_after_ms, reuse_name, request_id: None };
        self.admit(&caller, new, &mut keys).await?;
        let invited = invite(&mut keys, Invitee::User(user), token);
        drop(keys);
        self.queues.create_missing_or_time_out().await;
        invited
    }

    pub(super) async fn invite_host(
        self: Arc<Self>,
        caller: Caller,
        HostInvitation { name, token }: HostInvitation,
    ) -> Result<Invited, Error> {
        check_terms(&token)?;
        if name.as_ref().is_some_and(HostName::is_reserved_for_rentals) {
            return Err(Error::field("name", "is reserved for rented machines"));
        }
        let subject = ("host", name.as_ref().map_or("*", HostName::as_str), "invited");
        let entry =
            AuditEntry::new((&caller).into(), ProjectName::shared(), subject, accelbus_bus::now());
        let mut keys = self.keys.lock().await;
        self.apply(None, Command::Record(entry), None).await?;
        invite(&mut keys, name.map_or(Invitee::NewHost, Invitee::Host), token)
    }

    /// Each step can be repeated, so a join that a crash has cut off is finished by the next try.
    pub(super) async fn accept_invitation(
        self: Arc<Self>,
        name: HostName,
        request: Acceptance,
    ) -> Result<Accepted, Error> {
        let mut keys = self.keys.lock().await;
        let is_taken = match request.host.clone() {
            Some(host) => match self.read::<Host>(Key::Host(host)).await {
                Err(error) if error.code == ErrorCode::NotFound => false,
                host => host.and(Ok(true))?,
            },
            None => false,
        };
        if !self.database.is_leading().await.map_err(unavailable)? {
            return Err(Error::unavailable("another inventory has taken over"));
        }
        let role = keys.signer_mut()?.accept(&name, &request, is_taken)?;
        let joined = Command::Joined(role.clone(), request.public_key.clone());
        let expiry = match self.apply(Some(PolicyActor::Invitation.into()), joined, None).await? {
            Output::Item(Item::User(user)) => user.expires_at,
            Output::Item(_) => None,
            other => return Err(unexpected(other)),
        };
        keys.tell_server().await?;
        let jwt = keys.signer()?.sign_for_joined(&role, &request.public_key, expiry)?;
        Ok(Accepted { jwt: jwt.ok_or_else(|| Error::internal("the key is not on record"))? })
    }
}
