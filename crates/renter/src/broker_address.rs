//! Where a rented machine finds the broker, and whether it could. No I/O.

use accelbus_bus::Access;
use accelbus_protocol::{Error, rental::ProviderKind};
use url::Url;

use crate::{
    account::{Account, Settings},
    network::{is_loopback, is_private},
};

const UNREACHABLE: &str = "the broker has no address that a rented machine could reach";
const LISTEN: &str = "start the broker with `accelbus up --listen 0.0.0.0 --advertise NAME`";
const NAME_ONE: &str = "or give `provider add` a --broker-url";

/// Why nothing can be rented from a provider.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ProviderProblem {
    #[error("{0}")]
    Stopped(String),
    #[error("{UNREACHABLE}; {LISTEN}, {NAME_ONE}")]
    NoAddress,
    #[error(transparent)]
    BadAddress(#[from] Error),
    #[error("{UNREACHABLE}: {0} is on loopback; {LISTEN}, {NAME_ONE}")]
    Loopback(Url),
    #[error("{UNREACHABLE}: {0} is on a private network; {LISTEN}, {NAME_ONE}")]
    Private(Url),
    #[error("a rented machine joins only over TLS, which {0} does not have; {LISTEN}")]
    NoTls(Url),
}

/// What a rented machine needs in order to connect to the broker.
#[derive(Clone, Debug, Default)]
pub struct BrokerAddress {
    /// The address that the deployment gives to other machines.
    pub advertised: Option<String>,
    /// The deployment's CA certificate, in PEM.
    pub ca: Option<String>,
}

impl BrokerAddress {
    pub fn of(access: &Access) -> Self {
        let credentials = access.credentials.as_ref();
        let named = credentials.and_then(|it| it.public_server().or(it.server()));
        Self { advertised: named.map(Into::into), ca: access.ca().map(Into::into) }
    }

    /// The address for a new machine of `account`, unless nothing can be rented from that provider.
    pub fn for_renting(&self, account: &Account) -> Result<String, ProviderProblem> {
        match &account.stopped {
            Some(cause) => Err(ProviderProblem::Stopped(cause.clone())),
            None => self.address(&account.settings),
        }
    }

    /// The address at which a provider's machines could reach the broker safely.
    pub fn address(&self, settings: &Settings) -> Result<String, ProviderProblem> {
        let address = settings.broker_url.as_ref().or(self.advertised.as_ref());
        let address = address.ok_or(ProviderProblem::NoAddress)?;
        let api = settings.url.as_deref().and_then(|url| Url::parse(url).ok());
        // An admin's command, or an API on this machine, may well start machines right here.
        let is_near =
            settings.kind == ProviderKind::Command || api.as_ref().is_some_and(is_loopback);
        for url in urls(address)? {
            let is_named = settings.broker_url.is_some();
            if is_loopback(&url) && !(is_near && is_named) {
                return Err(ProviderProblem::Loopback(url));
            }
            if is_private(&url) && !is_near {
                return Err(ProviderProblem::Private(url));
            }
            if !is_loopback(&url) && self.ca.is_none() && url.scheme() != "tls" {
                return Err(ProviderProblem::NoTls(url));
            }
        }
        Ok(address.clone())
    }
}

/// Parses one URL, or those of a cluster joined by commas.
pub fn urls(address: &str) -> Result<Vec<Url>, Error> {
    let is_plain = |url: &Url| {
        ["nats", "tls"].contains(&url.scheme())
            && url.has_host()
            && url.username().is_empty()
            && url.password().is_none()
    };
    let urls = address.split(',').map(|url| Url::parse(url).ok().filter(is_plain));
    urls.collect::<Option<_>>()
        .ok_or_else(|| Error::field("broker_url", "must be like tls://HOST:PORT"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::account::tests::account;

    #[test]
    fn an_address_serves_only_if_the_providers_machines_could_reach_it_safely() {
        let cloud = json!({"name": "lambda", "key": "k"});
        let command = json!({"name": "ours", "command": "/a"});
        for (provider, advertised, given, has_tls, fault) in [
            (&cloud, "tls://broker.example.org:4222", None, true, None),
            (&cloud, "tls://10.0.0.5:4222", Some("tls://203.0.113.7:4222"), true, None),
            (&cloud, "tls://10.0.0.5:4222", None, true, Some("private")),
            (&cloud, "tls://100.100.0.5:4222", None, true, Some("private")),
            (&cloud, "tls://gpu-1:4222", None, true, Some("private")),
            (&cloud, "tls://[fd00::1]:4222", None, true, Some("private")),
            (
                &cloud,
                "nats://127.0.0.1:4222",
                Some("nats://localhost:4222"),
                false,
                Some("loopback"),
            ),
            (&cloud, "nats://127.0.0.1:4222", Some("nats://example.org:4222"), false, Some("TLS")),
            (&command, "nats://127.0.0.1:4222", None, false, Some("loopback")),
            (&command, "nats://127.0.0.1:4222", Some("nats://127.0.0.1:4222"), false, None),
            (&command, "tls://10.0.0.5:4222", None, true, None),
            (&command, "nats://10.0.0.5:4222", None, false, Some("TLS")),
        ] {
            let mut settings = account(provider.clone()).unwrap().settings;
            settings.broker_url = given.map(Into::into);
            let broker = BrokerAddress {
                advertised: Some(advertised.into()),
                ca: has_tls.then(String::new),
            };
            match (broker.address(&settings), fault) {
                (Ok(address), None) => assert_eq!(address, given.unwrap_or(advertised)),
                (Err(problem), Some(fault)) => {
                    assert!(problem.to_string().contains(fault), "{problem}")
                }
                other => panic!("{advertised} {given:?}: {other:?}"),
            }
        }
    }
}
