//! The keys of a deployment, and the JWTs signed with them.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use accelbus_bus::credentials::{self, Credentials, Role, jwt};
use nkeys::{KeyPair, KeyPairType};
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};

#[derive(Debug, thiserror::Error)]
pub enum AuthorityError {
    #[error("cannot use the signing keys in {0}: {1}")]
    File(PathBuf, io::Error),
    #[error("cannot sign: {0}")]
    Key(#[from] nkeys::error::Error),
}

/// The file's content: a seed for each key.
#[derive(Serialize, Deserialize)]
struct Seeds {
    operator: String,
    system: String,
    account: String,
}

pub struct Authority {
    operator: KeyPair,
    /// Operator mode needs a system account.
    system: KeyPair,
    /// Every client of Accelbus is a user of this account.
    account: KeyPair,
}

impl Authority {
    pub fn open(path: &Path) -> Result<Self, AuthorityError> {
        let read = || Ok(serde_json::from_slice(&fs::read(path)?)?);
        let seeds: Seeds = read().map_err(|error| AuthorityError::File(path.into(), error))?;
        Ok(Self {
            operator: KeyPair::from_seed(&seeds.operator)?,
            system: KeyPair::from_seed(&seeds.system)?,
            account: KeyPair::from_seed(&seeds.account)?,
        })
    }

    pub fn open_or_create(path: &Path) -> Result<Self, AuthorityError> {
        if !path.exists() {
            let seeds = Seeds {
                operator: KeyPair::new_operator().seed()?,
                system: KeyPair::new_account().seed()?,
                account: KeyPair::new_account().seed()?,
            };
            credentials::write_secret(path, json!(seeds).to_string().as_bytes())
                .map_err(|error| AuthorityError::File(path.into(), error))?;
        }
        Self::open(path)
    }

    /// The key follows from the role, so however often a credential is issued, its holder has one
    /// public key by which the server knows it.
    pub fn issue(&self, role: &Role) -> Result<Credentials, AuthorityError> {
        let secret = Sha256::new().chain_update(self.account.seed()?).chain_update(role.name());
        let key = KeyPair::new_from_raw(KeyPairType::User, secret.finalize().into())?;
        let jwt = jwt::sign(&self.account, &key, &role.name(), role.claims())?;
        Ok(Credentials::new(&jwt, &key.seed()?))
    }

    /// The part of a nats-server's configuration that makes it trust these keys and no others. The
    /// server keeps the accounts' JWTs in `resolver_folder`.
    pub fn server_configuration(&self, resolver_folder: &str) -> Result<String, AuthorityError> {
        let (system, account) = (self.system.public_key(), self.account.public_key());
        let sign = |key, name, claims| jwt::sign(&self.operator, key, name, claims);
        let limits = json!({
            "subs": -1, "data": -1, "payload": -1, "imports": -1, "exports": -1, "conn": -1,
            "leaf": -1, "wildcards": true,
        });
        let mut with_streams = limits.clone();
        for limit in ["mem_storage", "disk_storage", "streams", "consumer"] {
            with_streams[limit] = (-1).into();
        }
        let operator = sign(
            &self.operator,
            "accelbus",
            json!({"type": "operator", "system_account": system}),
        )?;
        let system_jwt = sign(&self.system, "SYS", json!({"type": "account", "limits": limits}))?;
        let account_jwt =
            sign(&self.account, "accelbus", json!({"type": "account", "limits": with_streams}))?;
        Ok(format!(
            "operator: \"{operator}\"\n\
             system_account: \"{system}\"\n\
             resolver: {{type: full, dir: \"{resolver_folder}\"}}\n\
             resolver_preload: {{\n  {system}: \"{system_jwt}\"\n  {account}: \"{account_jwt}\"\n}}\n"
        ))
    }
}
