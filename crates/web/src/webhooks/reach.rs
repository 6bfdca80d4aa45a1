//! Where a member's webhook may post.
//!
//! The broker makes the request, so a member must not be able to aim it at what only the broker's machine
//! can reach: its loopback, and the link-local addresses at which clouds give out a machine's keys.

use std::net::{IpAddr, Ipv6Addr};

use reqwest::{
    Url,
    dns::{Addrs, Name, Resolve, Resolving},
};

/// The one address of that kind which is not link-local: Amazon's, over IPv6.
const IPV6_METADATA: Ipv6Addr = Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254);

/// The addresses that are open to members' webhooks.
#[derive(Clone, Copy)]
pub struct Reach {
    allows_loopback: bool,
}

impl Reach {
    /// Loopback is open if the broker listens only there, since its members can then reach it themselves.
    /// `listening_on` is the address that the NATS server gives for itself.
    pub fn new(listening_on: &str, has_tls: bool) -> Self {
        let is_local = listening_on.parse().is_ok_and(|address: IpAddr| address.is_loopback());
        Self { allows_loopback: is_local && !has_tls }
    }

    /// Checks a URL that has an address. A name is checked each time that it is resolved.
    pub fn check_url(self, url: &str) -> Result<(), String> {
        Url::parse(url).ok().and_then(|url| address_in(&url)).map_or(Ok(()), |it| self.check(it))
    }

    fn check(self, address: IpAddr) -> Result<(), String> {
        let address = address.to_canonical();
        let is_closed = match address {
            _ if address.is_loopback() || address.is_unspecified() => !self.allows_loopback,
            IpAddr::V4(address) => address.is_link_local(),
            IpAddr::V6(address) => address.is_unicast_link_local() || address == IPV6_METADATA,
        };
        match is_closed {
            true => Err(format!(
                "{address} is local to the broker's machine, so only an admin's webhook may post there"
            )),
            false => Ok(()),
        }
    }
}

fn address_in(url: &Url) -> Option<IpAddr> {
    url.host_str()?.trim_matches(['[', ']']).parse().ok()
}

impl Resolve for Reach {
    fn resolve(&self, name: Name) -> Resolving {
        let reach = *self;
        Box::pin(async move {
            let addresses: Vec<_> = tokio::net::lookup_host((name.as_str(), 0)).await?.collect();
            addresses.iter().try_for_each(|address| reach.check(address.ip()))?;
            Ok(Box::new(addresses.into_iter()) as Addrs)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_reaches_other_machines_and_loopback_only_where_the_broker_is_on_loopback() {
        let allows = |broker: &str, host: &str| {
            let reach = Reach::new(broker, false);
            reach.check_url(&format!("http://{host}/path")).is_ok()
        };

        for host in ["10.1.2.3", "192.0.2.1:8080", "[2001:db8::1]"] {
            assert!(allows("0.0.0.0", host), "{host}");
        }
        for host in ["127.0.0.1", "2130706433", "0.0.0.0", "[::1]", "[::ffff:127.0.0.1]"] {
            assert!(!allows("0.0.0.0", host), "{host}");
            assert!(allows("127.0.0.1", host), "{host}");
        }
        for host in ["169.254.1.1", "[fe80::1]", "[::ffff:169.254.1.1]"] {
            assert!(!allows("127.0.0.1", host), "{host}");
        }
    }
}
