//! Invitations, and the keys that machines have joined with.
//!
//! An invitation is spent by one public key. That key can ask again until the invitation expires, so a lost reply does no
//! harm. It is on record before its JWT is signed, so that every revocation covers it.

use accelbus_bus::credentials::{Fingerprint, Role, Token};
use accelbus_protocol::{
    Caller, Error, ErrorCode, HostName, Timestamp, api::inventory::Acceptance,
};
use nkeys::{KeyPair, KeyPairType};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{Authority, AuthorityError};

const MOST_INVITATIONS: usize = 2000;

/// Whom an invitation is for.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Invitee {
    User(Caller),
    Host(HostName),
    /// A host of any name that is not taken.
    NewHost,
}

impl Invitee {
    fn role(&self) -> Option<Role> {
        match self {
            Self::User(user) => Some(Role::User(user.clone())),
            Self::Host(host) => Some(Role::Agent(host.clone())),
            Self::NewHost => None,
        }
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Invitation {
    /// Once it is spent, this is never [`Invitee::NewHost`].
    invitee: Invitee,
    /// How often the invitee had been revoked. One more revocation voids the invitation.
    revocations: u32,
    expires_at: Timestamp,
    spent_by: Option<String>,
}

impl Invitation {
    pub(super) fn is_spent(&self) -> bool {
        self.spent_by.is_some()
    }
}

fn refusal(message: impl Into<String>) -> Error {
    Error::new(ErrorCode::Forbidden, message)
}

impl From<AuthorityError> for Error {
    fn from(error: AuthorityError) -> Self {
        Self::internal(error)
    }
}

impl Authority {
    pub(crate) fn invite(
        &mut self,
        invitee: Invitee,
        server: String,
        ca: Option<Fingerprint>,
        expires_at: Timestamp,
    ) -> Result<Token, Error> {
        let now = accelbus_bus::now();
        let is_open = |invitation: &Invitation| invitation.expires_at >= now;
        if self.secrets.invitations.values().filter(|it| is_open(it)).count() >= MOST_INVITATIONS {
            let message =
                format!("there can be {MOST_INVITATIONS} invitations; wait until some expire");
            return Err(Error::new(ErrorCode::Busy, message));
        }
        let account = KeyPair::from_seed(&self.secrets.account).map_err(Error::internal)?;
        let is_for_a_host = !matches!(invitee, Invitee::User(_));
        let token =
            Token::new(&account, is_for_a_host, expires_at, server, ca).map_err(Error::internal)?;
        let revocations = invitee.role().map_or(Ok(0), |role| self.revocations_of(&role.name()))?;
        self.change(|secrets| {
            secrets.invitations.retain(|_, invitation| is_open(invitation));
            let invitation = Invitation { invitee, revocations, expires_at, spent_by: None };
            secrets.invitations.insert(token.name(), invitation);
        })?;
        Ok(token)
    }

    /// Spends an invitation, and gives the role that the key now has. `is_taken` says whether the host that
    /// the request names is on record. A host's earlier credentials are revoked.
    pub(crate) fn accept(
        &mut self,
        name: &HostName,
        request: &Acceptance,
        is_taken: bool,
    ) -> Result<Role, Error> {
        let Acceptance { public_key, proof, host } = request;
        let key = KeyPair::from_public_key(public_key).ok();
        let key = key.filter(|key| key.key_pair_type() == KeyPairType::User);
        if key.is_none_or(|key| key.verify(name.as_str().as_bytes(), proof).is_err()) {
            return Err(Error::field("proof", "is no signature of a user's key"));
        }
        let invitation = self.secrets.invitations.get(name);
        let invitation = invitation.filter(|it| it.expires_at >= accelbus_bus::now()).cloned();
        let Some(Invitation { invitee, revocations, expires_at, spent_by }) = invitation else {
            return Err(refusal(
                "this token has expired, or is from before a restore or an admin's revocation; ask an admin for a new one",
            ));
        };
        if spent_by.as_ref().is_some_and(|spender| spender != public_key) {
            return Err(refusal(
                "this token has been used already, and works only once; ask an admin for a new one",
            ));
        }
        if let Some(role) = invitee.role()
            && self.revocations_of(&role.name())? != revocations
        {
            return Err(refusal("an admin has revoked what this token was for; ask for a new one"));
        }
        let (invitee, role) = match (invitee, host) {
            (Invitee::User(user), _) => (Invitee::User(user.clone()), Role::User(user)),
            (Invitee::Host(host), _) => (Invitee::Host(host.clone()), Role::Agent(host)),
            (Invitee::NewHost, None) => return Err(Error::field("host", "is required")),
            (Invitee::NewHost, Some(host)) if is_taken || host.is_reserved_for_rentals() => {
                let message = format!(
                    "the host name {host} is taken. Join with another --name or, if this machine is that host, with a token of `accelbus invite host {host}`"
                );
                return Err(Error::new(ErrorCode::Conflict, message).at("host"));
            }
            (Invitee::NewHost, Some(host)) => {
                (Invitee::Host(host.clone()), Role::Agent(host.clone()))
            }
        };
        if spent_by.is_none() {
            let replaces = matches!(role, Role::Agent(_));
            let revocations = self.revocations_of(&role.name())? + u32::from(replaces);
            self.change(|secrets| {
                if replaces {
                    secrets.revoke(&role, revocations);
                }
                secrets
                    .joined
                    .entry(role.name())
                    .or_default()
                    .insert(public_key.clone(), revocations);
                let spent_by = Some(public_key.clone());
                secrets.invitations.insert(
                    name.clone(),
                    Invitation { invitee, revocations, expires_at, spent_by },
                );
            })?;
        }
        Ok(role)
    }

    /// The JWT for a key that has joined as `role`. `None` if no such key has, or if it has been revoked since.
    pub(crate) fn sign_for_joined(
        &self,
        role: &Role,
        public_key: &str,
        expiry: Option<Timestamp>,
    ) -> Result<Option<String>, AuthorityError> {
        let joined_at = self.secrets.joined.get(&role.name()).and_then(|keys| keys.get(public_key));
        if joined_at != Some(&self.revocations_of(&role.name())?) {
            return Ok(None);
        }
        let signer = self.signer_for_joined(&role.name())?;
        self.sign(&signer, role, &KeyPair::from_public_key(public_key)?, expiry).map(Some)
    }

    /// Signs for the keys that join as `role` until its next revocation. Keys from a backup do not know who has joined
    /// since, and still cut them off by no longer naming this signer to the server.
    pub(super) fn signer_for_joined(&self, role: &str) -> Result<KeyPair, AuthorityError> {
        let is_a_user = matches!(Role::from_name(role), Some(Role::User(_)));
        let generation = if is_a_user { self.secrets.user_signer_generation } else { 0 };
        let (account, revocations) = (&self.secrets.account, self.revocations_of(role)?);
        let secret = Sha256::digest(format!("{account} signer {role} {revocations} {generation}"));
        Ok(KeyPair::new_from_raw(KeyPairType::Account, secret.into())?)
    }

    /// Takes on the keys that the inventory's records have and this file lacks, as a standby's copy may.
    pub(crate) fn learn_joined(&mut self, keys: Vec<(Role, String)>) -> Result<(), AuthorityError> {
        let mut joined = self.secrets.joined.clone();
        for (role, key) in keys {
            let revocations = self.revocations_of(&role.name())?;
            joined.entry(role.name()).or_default().entry(key).or_insert(revocations);
        }
        if joined == self.secrets.joined {
            Ok(())
        } else {
            self.change(|secrets| secrets.joined = joined)
        }
    }
}
