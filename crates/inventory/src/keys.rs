//! The authority as the running service uses it: a revocation is stored, and then told to the server.

use std::{sync::Arc, time::Duration};

use accelbus_bus::{Bus, credentials::Role};
use accelbus_protocol::{Error, Timestamp};
use tokio::{sync::Mutex, time};

use crate::{Admission, Authority};

pub const RETRY: Duration = Duration::from_secs(2);
const REPEAT: Duration = Duration::from_secs(60);

/// The service's [`Authority`], if it has one, and its connection to the server.
pub struct Keys {
    pub bus: Bus,
    pub authority: Option<Authority>,
}

impl Keys {
    /// Fails for an inventory that runs without keys.
    pub fn signer(&self) -> Result<&Authority, Error> {
        self.authority.as_ref().ok_or_else(no_keys)
    }

    /// The same as [`Self::signer`], to change the keys.
    pub fn signer_mut(&mut self) -> Result<&mut Authority, Error> {
        self.authority.as_mut().ok_or_else(no_keys)
    }

    /// The text of a `.creds` file.
    pub fn issue(&self, role: &Role) -> Result<String, Error> {
        Ok(self.signer()?.issue(role).map_err(Error::internal)?.text().into())
    }

    pub fn issue_until(&self, role: &Role, expiry: Timestamp) -> Result<String, Error> {
        Ok(self.signer()?.issue_until(role, expiry).map_err(Error::internal)?.text().into())
    }

    /// Returns once the server has cut the connections of `role`.
    pub async fn revoke(&mut self, role: &Role) -> Result<(), Error> {
        self.signer_mut()?.revoke(role)?;
        self.tell_server().await
    }

    /// It asks first, so that keys from a backup take back no revocation that the server has heard of.
    pub async fn tell_server(&mut self) -> Result<(), Error> {
        let Some(authority) = &mut self.authority else { return Ok(()) };
        let system = authority.issue_for_system().map_err(Error::internal)?;
        let account = authority.account().map_err(Error::internal)?;
        let known = self.bus.account_keys(system.clone(), &account).await?;
        authority.adopt(known.revoked.clone()).map_err(Error::internal)?;
        let revoked = authority.revoked_keys().map_err(Error::internal)?;
        let signers = authority.signers().map_err(Error::internal)?;
        if known.routes_sessions
            && known.signers == signers
            && revoked.iter().all(|key| known.revoked.contains(key))
        {
            return Ok(());
        }
        self.bus
            .update_account(
                system,
                authority.account_jwt(Admission::Open).map_err(Error::internal)?,
            )
            .await
    }
}

/// Repairs a server that has missed a revocation, or has lost its files.
pub async fn keep_server_told(bus: Bus, keys: Arc<Mutex<Keys>>) {
    let mut reconnections = bus.reconnections();
    loop {
        let told = keys.lock().await.tell_server().await;
        let pause = told.map_or(RETRY, |()| REPEAT);
        let _ = time::timeout(pause, reconnections.changed()).await;
    }
}

fn no_keys() -> Error {
    Error::invalid(
        "this inventory runs without signing keys, so it cannot issue or revoke credentials",
    )
}
