//! The keys of a deployment, and the JWTs signed with them.
//!
//! Revocations are kept in the keys' file and not in the database, since a server must be started
//! with them, before any service is up.

mod invitations;
mod restore;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs, io,
    path::{Path, PathBuf},
};

use accelbus_bus::{
    Access, Bus,
    credentials::{self, Credentials, Role, SERVICE_RIGHTS_VERSION, SERVICES, jwt},
};
use accelbus_protocol::{
    Caller, HostName, ProjectName, Timestamp, UserName, people::User, stream::session_routes,
};
use invitations::Invitation;
pub(crate) use invitations::Invitee;
use nkeys::{KeyPair, KeyPairType};
pub use restore::{RestoredUsers, Trust};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

/// The version of the file's format. A file that states none has the first.
const FORMAT: u64 = 1;
/// The start of 2100. A revocation voids the JWTs issued before its time, and this spares it any clock.
const FOR_GOOD: i64 = 4_102_444_800;
/// In an account's revocations, this stands for every key.
const EVERYONE: &str = "*";
/// How many revoked rentals the server is told of, since the account's JWT must fit in a message. An
/// older one's credential can connect, but the inventory and the tracker refuse its requests.
const RENTALS_REFUSED: usize = 1000;

/// Why the keys cannot be read, written or used.
#[derive(Debug, thiserror::Error)]
pub enum AuthorityError {
    #[error("cannot use the signing keys in {0}: {1}")]
    File(PathBuf, io::Error),
    #[error("{0} was written by a later release of Accelbus; upgrade to open it")]
    Newer(PathBuf),
    #[error("cannot sign: {0}")]
    Key(#[from] nkeys::error::Error),
    #[error("the {0} key is no seed that starts with {1}")]
    Seed(&'static str, &'static str),
    #[error("the server did not take the account: {0}")]
    NotTaken(String),
}

/// Whom a server lets in to the deployment's account.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Admission {
    /// Every credential that has not been revoked.
    Open,
    /// Only those of [`Authority::issue_for_key_holder`].
    Closed,
}

/// The file's content.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Secrets {
    /// The seed of each key.
    operator: String,
    /// Operator mode needs a system account.
    system: String,
    /// Every client of Accelbus is a user of this account.
    account: String,
    /// How often each role has been revoked.
    revoked: BTreeMap<String, u32>,
    /// Public keys that the server knew to be revoked, and this file did not: it is from a backup.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    adopted: BTreeSet<String>,
    /// The public keys of the last rented hosts, newest first. The server refuses the first
    /// `RENTALS_REFUSED`, and the rest are kept so as not to be adopted from it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    rented: Vec<String>,
    /// Users who are revoked here, and whose records may not say so yet.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    unrecorded: Vec<(ProjectName, UserName)>,
    /// The users who are not revoked. A restore learns from it who was added or revoked after the
    /// backup. It is `None` until an inventory has started with these keys.
    #[serde(default)]
    active_users: Option<BTreeSet<(ProjectName, UserName)>>,
    /// Selects the key that signs users' credentials. Raising it voids all of them at once, even
    /// those of users whom this file does not know.
    #[serde(default)]
    user_signer_generation: u64,
    /// For each role, the public keys that machines have made to join with. Each comes with how often the role had
    /// been revoked by then, so that the next revocation voids it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    joined: BTreeMap<String, BTreeMap<String, u32>>,
    /// The invitations that may not have expired yet, by their names.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    invitations: BTreeMap<HostName, Invitation>,
}

impl Secrets {
    /// Voids the keys that `role` has had before its `count`th revocation.
    fn revoke(&mut self, role: &Role, count: u32) {
        self.revoked.insert(role.name(), count);
        if let Role::User(user) = role {
            // Whoever had an admin's credential may have invited themselves.
            if user.is_admin() {
                self.invitations.retain(|_, invitation| invitation.is_spent());
            }
            self.unrecorded.push(names(user));
            if let Some(active) = &mut self.active_users {
                active.remove(&names(user));
            }
        }
    }
}

fn names(user: &Caller) -> (ProjectName, UserName) {
    (user.project.clone(), user.user.clone())
}

/// A deployment's signing keys. It issues and revokes credentials.
pub struct Authority {
    path: PathBuf,
    secrets: Secrets,
}

impl Authority {
    pub fn open(path: &Path) -> Result<Self, AuthorityError> {
        let failed = |error| AuthorityError::File(path.into(), error);
        let read = || Ok(serde_json::from_slice::<Value>(&fs::read(path)?)?);
        let content = read().map_err(failed)?;
        // The next revocation would drop whatever this release does not know.
        if content["format"].as_u64() > Some(FORMAT) {
            return Err(AuthorityError::Newer(path.into()));
        }
        let mut secrets: Secrets =
            serde_json::from_value(content).map_err(|error| failed(error.into()))?;
        // This revokes the services' earlier credentials, also when the keys are from an old backup.
        for service in SERVICES {
            secrets.revoked.insert(Role::Service(service.into()).name(), SERVICE_RIGHTS_VERSION);
        }
        Ok(Self { path: path.into(), secrets })
    }

    pub fn open_or_create(path: &Path) -> Result<Self, AuthorityError> {
        if !path.exists() {
            let secrets = Secrets {
                operator: KeyPair::new_operator().seed()?,
                system: KeyPair::new_account().seed()?,
                account: KeyPair::new_account().seed()?,
                ..Secrets::default()
            };
            save(path, &secrets)?;
        }
        Self::open(path)
    }

    /// The first admin's credential is written anew at every start. While that user is revoked, this
    /// returns the revoked credential, which still tells clients where the server is.
    pub fn issue(&self, role: &Role) -> Result<Credentials, AuthorityError> {
        self.issue_expiring(role, None)
    }

    /// The same as [`Self::issue`], for a credential that may expire.
    pub(crate) fn issue_expiring(
        &self,
        role: &Role,
        expiry: Option<Timestamp>,
    ) -> Result<Credentials, AuthorityError> {
        let mut revocations = self.revocations_of(&role.name())?;
        if *role == Role::User(Caller::admin()) && self.first_admin_is_revoked() {
            revocations = revocations.saturating_sub(1);
        }
        let key = self.key(&role.name(), revocations)?;
        let signer = match role {
            Role::User(_) => self.user_signer()?,
            _ => KeyPair::from_seed(&self.secrets.account)?,
        };
        Ok(Credentials::new(&self.sign(&signer, role, &key, expiry)?, &key.seed()?))
    }

    /// The JWT in which `signer` gives `key` the rights of `role`.
    fn sign(
        &self,
        signer: &KeyPair,
        role: &Role,
        key: &KeyPair,
        expiry: Option<Timestamp>,
    ) -> Result<String, AuthorityError> {
        let (account, mut claims) = (self.account()?, role.claims());
        if signer.public_key() != account {
            claims["issuer_account"] = account.into();
        }
        let now = accelbus_bus::now().as_second();
        Ok(jwt::sign_with_times(signer, key, &role.name(), claims, now, expiry)?)
    }

    /// A credential for a process that can read the keys, to act as `role` even if that is revoked.
    /// No revocation covers it, so it must never be written down.
    pub fn issue_for_key_holder(&self, role: &Role) -> Result<Credentials, AuthorityError> {
        let (account, key) = (KeyPair::from_seed(&self.secrets.account)?, KeyPair::new_user());
        // With this time of issue it is also let in while the account is closed.
        let jwt =
            jwt::sign_with_times(&account, &key, &role.name(), role.claims(), FOR_GOOD + 1, None)?;
        Ok(Credentials::new(&jwt, &key.seed()?))
    }

    /// Whether the user `admin` of the project `admin` has been revoked and not added again.
    pub fn first_admin_is_revoked(&self) -> bool {
        self.is_active(&Caller::admin()) == Some(false)
    }

    /// `None` if these keys have no list of users yet.
    fn is_active(&self, user: &Caller) -> Option<bool> {
        Some(self.secrets.active_users.as_ref()?.contains(&names(user)))
    }

    fn user_signer(&self) -> Result<KeyPair, AuthorityError> {
        let Secrets { account, user_signer_generation, .. } = &self.secrets;
        let secret = Sha256::digest(format!("{account} user-signer {user_signer_generation}"));
        Ok(KeyPair::new_from_raw(KeyPairType::Account, secret.into())?)
    }

    /// The public keys that may sign credentials besides the account's own.
    pub(crate) fn signers(&self) -> Result<Vec<String>, AuthorityError> {
        let mut signers = vec![self.user_signer()?.public_key()];
        for (role, keys) in &self.secrets.joined {
            let count = self.revocations_of(role)?;
            if keys.values().any(|joined_at| *joined_at == count) {
                signers.push(self.signer_for_joined(role)?.public_key());
            }
        }
        Ok(signers)
    }

    /// Issues a credential that expires, and so needs no entry among the revocations.
    pub(crate) fn issue_until(
        &self,
        role: &Role,
        expiry: Timestamp,
    ) -> Result<Credentials, AuthorityError> {
        let (account, key) = (KeyPair::from_seed(&self.secrets.account)?, KeyPair::new_user());
        Ok(Credentials::new(&self.sign(&account, role, &key, Some(expiry))?, &key.seed()?))
    }

    /// Issues the credential with which to hand the server a new account, or to ask how it is.
    pub fn issue_for_system(&self) -> Result<Credentials, AuthorityError> {
        let (role, key) = (Role::System, KeyPair::new_user());
        let system = KeyPair::from_seed(&self.secrets.system)?;
        Ok(Credentials::new(&jwt::sign(&system, &key, &role.name(), role.claims())?, &key.seed()?))
    }

    /// A role's key follows from how often it has been revoked. So however many credentials were
    /// issued in between, they share one public key, and one entry voids them all.
    fn key(&self, role: &str, revocations: u32) -> Result<KeyPair, AuthorityError> {
        let secret = Sha256::digest(format!("{} {role} {revocations}", self.secrets.account));
        Ok(KeyPair::new_from_raw(KeyPairType::User, secret.into())?)
    }

    fn revocations_of(&self, role: &str) -> Result<u32, AuthorityError> {
        let mut count = self.secrets.revoked.get(role).copied().unwrap_or(0);
        while self.secrets.adopted.contains(&self.key(role, count)?.public_key()) {
            count += 1;
        }
        Ok(count)
    }

    fn change(&mut self, change: impl FnOnce(&mut Secrets)) -> Result<(), AuthorityError> {
        let mut secrets = self.secrets.clone();
        change(&mut secrets);
        save(&self.path, &secrets)?;
        self.secrets = secrets;
        Ok(())
    }

    pub(crate) fn revoke(&mut self, role: &Role) -> Result<(), AuthorityError> {
        if matches!(role, Role::Agent(host) if host.is_reserved_for_rentals()) {
            let key = self.key(&role.name(), self.revocations_of(&role.name())?)?.public_key();
            return self.change(|Secrets { rented, .. }| {
                rented.retain(|other| *other != key);
                rented.insert(0, key);
                rented.truncate(2 * RENTALS_REFUSED);
            });
        }
        let count = self.revocations_of(&role.name())? + 1;
        self.change(|secrets| secrets.revoke(role, count))
    }

    /// Notes that `user` has been added, for the first time or after a revocation.
    pub(crate) fn note_added(&mut self, user: &Caller) -> Result<(), AuthorityError> {
        self.change(|secrets| _ = secrets.active_users.get_or_insert_default().insert(names(user)))
    }

    /// Brings the list of active users in line with the inventory's `records`. The two differ after
    /// an upgrade or a crash, and when these keys are a standby's copy.
    pub(crate) fn follow_records(&mut self, records: &[User]) -> Result<(), AuthorityError> {
        let mut secrets = self.secrets.clone();
        secrets.active_users.get_or_insert_default();
        for record in records {
            let user = Caller { project: record.project.clone(), user: record.name.clone() };
            // Release 0.1.0 gave the first admin a working credential at every start.
            let may_hold_a_credential = self.is_active(&user).unwrap_or(user == Caller::admin());
            if record.revoked && may_hold_a_credential {
                let role = Role::User(user);
                secrets.revoke(&role, self.revocations_of(&role.name())? + 1);
            } else if !record.revoked && !secrets.unrecorded.contains(&names(&user)) {
                secrets.active_users.get_or_insert_default().insert(names(&user));
            }
        }
        if secrets == self.secrets { Ok(()) } else { self.change(|stored| *stored = secrets) }
    }

    pub(crate) fn unrecorded(&self) -> &[(ProjectName, UserName)] {
        &self.secrets.unrecorded
    }

    pub(crate) fn note_all_recorded(&mut self) -> Result<(), AuthorityError> {
        self.change(|secrets| secrets.unrecorded.clear())
    }

    /// Takes on those of these revoked public keys that it does not know.
    pub(crate) fn adopt(&mut self, mut keys: Vec<String>) -> Result<(), AuthorityError> {
        let known = self.revoked_keys()?;
        // A server whose account is closed has revoked everyone, but only for the moment.
        keys.retain(|key| key != EVERYONE);
        keys.retain(|key| !known.contains(key) && !self.secrets.rented.contains(key));
        if keys.is_empty() { Ok(()) } else { self.change(|secrets| secrets.adopted.extend(keys)) }
    }

    /// Whether both have the keys of the same deployment.
    pub fn has_the_keys_of(&self, other: &Self) -> bool {
        self.secrets.account == other.secrets.account
    }

    pub(crate) fn account(&self) -> Result<String, AuthorityError> {
        Ok(KeyPair::from_seed(&self.secrets.account)?.public_key())
    }

    pub(crate) fn revoked_keys(&self) -> Result<BTreeSet<String>, AuthorityError> {
        let mut keys = self.secrets.adopted.clone();
        keys.extend(self.secrets.rented.iter().take(RENTALS_REFUSED).cloned());
        for (role, &count) in &self.secrets.revoked {
            for earlier in 0..count {
                keys.insert(self.key(role, earlier)?.public_key());
            }
        }
        for (role, joined) in &self.secrets.joined {
            let count = self.revocations_of(role)?;
            keys.extend(joined.iter().filter(|(_, at)| **at < count).map(|(key, _)| key.clone()));
        }
        Ok(keys)
    }

    pub(crate) fn account_jwt(&self, admission: Admission) -> Result<String, AuthorityError> {
        let everyone = (admission == Admission::Closed).then(|| EVERYONE.into());
        let revoked = self.revoked_keys()?.into_iter().chain(everyone);
        let revocations: Map<_, _> = revoked.map(|key| (key, FOR_GOOD.into())).collect();
        let mut limits = no_limits();
        for limit in ["mem_storage", "disk_storage", "streams", "consumer"] {
            limits[limit] = (-1).into();
        }
        let account = self.account()?;
        let exports = session_routes().map(|(from, _)| json!({"type": "stream", "subject": from}));
        let imports = session_routes().map(|(from, to)| {
            json!({"type": "stream", "account": account, "subject": from, "local_subject": to})
        });
        let claims = json!({
            "type": "account", "limits": limits, "revocations": revocations,
            "exports": exports, "imports": imports,
            "signing_keys": self.signers()?,
        });
        self.vouch_for(&self.secrets.account, "accelbus", claims)
    }

    fn vouch_for(&self, seed: &str, name: &str, claims: Value) -> Result<String, AuthorityError> {
        let operator = KeyPair::from_seed(&self.secrets.operator)?;
        Ok(jwt::sign(&operator, &KeyPair::from_seed(seed)?, name, claims)?)
    }

    /// Puts the account under another's operator, and keeps those seeds once that server has taken it.
    /// `access` says how to reach it with a credential.
    pub async fn move_under(
        &mut self,
        operator: &str,
        system: &str,
        access: impl Fn(Credentials) -> Access,
    ) -> Result<(), AuthorityError> {
        for (seed, whose, prefix) in
            [(operator, "operator's", "SO"), (system, "system account's", "SA")]
        {
            if !seed.starts_with(prefix) || KeyPair::from_seed(seed).is_err() {
                return Err(AuthorityError::Seed(whose, prefix));
            }
        }
        let secrets =
            Secrets { operator: operator.into(), system: system.into(), ..self.secrets.clone() };
        let mut moved = Self { path: self.path.clone(), secrets };
        let role = Role::Service("inventory".into());
        // A server that has the account already may know revocations that keys from a backup do not.
        if let Ok(bus) = Bus::connect(&access(moved.issue(&role)?), &role).await {
            let known = bus.account_keys(moved.issue_for_system()?, &moved.account()?).await;
            let known = known.map_err(|error| AuthorityError::NotTaken(error.to_string()))?;
            moved.adopt(known.revoked)?;
        }
        let sent = Bus::send_account(
            &access(moved.issue_for_system()?),
            moved.account_jwt(Admission::Open)?,
        )
        .await;
        sent.map_err(AuthorityError::NotTaken)?;
        // A server stores an account whoever signed it, and checks only when a user connects.
        Bus::connect(&access(moved.issue(&role)?), &role).await.map_err(|error| {
            AuthorityError::NotTaken(format!("{error}. Is the key its operator's?"))
        })?;
        save(&moved.path, &moved.secrets)?;
        *self = moved;
        Ok(())
    }

    /// Lets everyone in to a server that was configured with [`Admission::Closed`].
    pub async fn open_account(&self, server: &Access) -> Result<(), AuthorityError> {
        let (system, jwt) = (self.issue_for_system()?, self.account_jwt(Admission::Open)?);
        Bus::send_account(&server.with(system), jwt).await.map_err(AuthorityError::NotTaken)
    }

    /// The part of a nats-server's configuration that makes it trust these keys and no others. The
    /// server keeps the accounts' JWTs in `resolver_folder`.
    pub fn server_configuration(
        &self,
        resolver_folder: &str,
        admission: Admission,
    ) -> Result<String, AuthorityError> {
        let Secrets { operator, system: system_seed, account, .. } = &self.secrets;
        let system = KeyPair::from_seed(system_seed)?.public_key();
        let account = KeyPair::from_seed(account)?.public_key();
        let operator = self.vouch_for(
            operator,
            "accelbus",
            json!({"type": "operator", "system_account": system}),
        )?;
        let system_jwt =
            self.vouch_for(system_seed, "SYS", json!({"type": "account", "limits": no_limits()}))?;
        let account_jwt = self.account_jwt(admission)?;
        Ok(format!(
            "operator: \"{operator}\"\n\
             system_account: \"{system}\"\n\
             resolver: {{type: full, dir: \"{resolver_folder}\"}}\n\
             resolver_preload: {{\n  {system}: \"{system_jwt}\"\n  {account}: \"{account_jwt}\"\n}}\n"
        ))
    }
}

fn no_limits() -> Value {
    json!({
        "subs": -1, "data": -1, "payload": -1, "imports": -1, "exports": -1, "conn": -1,
        "leaf": -1, "wildcards": true,
    })
}

fn save(path: &Path, secrets: &Secrets) -> Result<(), AuthorityError> {
    let mut content = json!(secrets);
    content["format"] = FORMAT.into();
    credentials::write_secret(path, content.to_string().as_bytes())
        .map_err(|error| AuthorityError::File(path.into(), error))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_closed_account_is_not_taken_for_a_revocation_of_everyone() {
        let folder = tempfile::tempdir().unwrap();
        let mut authority = Authority::open_or_create(&folder.path().join("keys.json")).unwrap();
        let before = authority.revoked_keys().unwrap();

        authority.adopt(vec!["*".into(), "UKEY".into()]).unwrap();

        assert_eq!(&authority.revoked_keys().unwrap() - &before, ["UKEY".into()].into());
    }

    #[test]
    fn the_revocations_of_rented_hosts_stay_bounded_even_though_the_server_knows_older_ones() {
        let folder = tempfile::tempdir().unwrap();
        let mut authority = Authority::open_or_create(&folder.path().join("keys.json")).unwrap();
        authority.secrets.rented = (0..2 * RENTALS_REFUSED).map(|key| key.to_string()).collect();
        let on_the_server = authority.revoked_keys().unwrap();
        let role = Role::Agent("accelbus-00000000-00000001".parse().unwrap());

        authority.revoke(&role).unwrap();
        authority.adopt(on_the_server.into_iter().collect()).unwrap();

        let revoked = authority.revoked_keys().unwrap();
        assert!(revoked.contains(&authority.key(&role.name(), 0).unwrap().public_key()));
        assert_eq!(revoked.len(), RENTALS_REFUSED + SERVICES.len());
    }
}
