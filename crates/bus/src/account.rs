//! Reads what the server holds of the deployment's account.

use accelbus_protocol::Error;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde_json::Value;

use crate::{
    Access, Bus,
    credentials::{Credentials, Role},
};

impl Bus {
    /// The public keys that the server has been told to refuse. It asks as the system account.
    pub async fn revoked_keys(
        &self,
        system: Credentials,
        account: &str,
    ) -> Result<Vec<String>, Error> {
        let failed = |cause: &dyn std::fmt::Display| {
            Error::unavailable(format!("cannot ask the server what is revoked: {cause}"))
        };
        let access = Access { server: self.server().into(), credentials: Some(system) };
        let bus = Self::connect(&access, &Role::System).await.map_err(|error| failed(&error))?;
        let lookup =
            bus.client.request(format!("$SYS.REQ.ACCOUNT.{account}.CLAIMS.LOOKUP"), "".into());
        let jwt = lookup.await.map_err(|error| failed(&error))?.payload;
        let claims = jwt
            .split(|&byte| byte == b'.')
            .nth(1)
            .and_then(|part| BASE64_URL_SAFE_NO_PAD.decode(part).ok());
        let claims: Value = serde_json::from_slice(&claims.unwrap_or_default()).unwrap_or_default();
        Ok(claims["nats"]["revocations"]
            .as_object()
            .into_iter()
            .flat_map(|keys| keys.keys().cloned())
            .collect())
    }
}
