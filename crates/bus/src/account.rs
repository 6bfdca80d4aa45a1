//! Reads what the server holds of the deployment's account.

use accelbus_protocol::{Error, stream::session_routes};
use serde_json::Value;

use crate::{
    Bus,
    credentials::{Credentials, Role, jwt},
};

/// What a server has been told of one account.
pub struct AccountKeys {
    /// The server refuses credentials with these keys.
    pub revoked: Vec<String>,
    /// The server accepts credentials that these keys have signed, as well as the account's own key.
    pub signers: Vec<String>,
    /// The account has the imports that carry sessions between members and agents.
    pub routes_sessions: bool,
}

impl Bus {
    /// Asks the server for the keys of `account`, connecting as the system account.
    pub async fn account_keys(
        &self,
        system: Credentials,
        account: &str,
    ) -> Result<AccountKeys, Error> {
        let failed = |cause: &dyn std::fmt::Display| {
            Error::unavailable(format!("cannot ask the server what is revoked: {cause}"))
        };
        let access = self.access().with(system);
        let bus = Self::connect(&access, &Role::System).await.map_err(|error| failed(&error))?;
        let lookup =
            bus.client.request(format!("$SYS.REQ.ACCOUNT.{account}.CLAIMS.LOOKUP"), "".into());
        let reply = lookup.await.map_err(|error| failed(&error))?;
        let claims = jwt::claims(&String::from_utf8_lossy(&reply.payload)).unwrap_or_default();
        let revocations = claims["nats"]["revocations"].as_object();
        let signers = claims["nats"]["signing_keys"].as_array().into_iter().flatten();
        let imports = claims["nats"]["imports"].as_array().into_iter().flatten();
        let imported: Vec<_> = imports.map(|import| &import["local_subject"]).collect();
        Ok(AccountKeys {
            routes_sessions: session_routes()
                .iter()
                .all(|(_, to)| imported.iter().any(|it| *it == to)),
            revoked: revocations.into_iter().flat_map(|keys| keys.keys().cloned()).collect(),
            signers: signers.filter_map(Value::as_str).map(Into::into).collect(),
        })
    }
}
