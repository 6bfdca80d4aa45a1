//! Tells from a URL whether its host is on this machine or on a private network.

use std::net::IpAddr;

use url::{Host, Url};

fn ip(url: &Url) -> Option<IpAddr> {
    match url.host()? {
        Host::Domain(name) => name.parse().ok(),
        Host::Ipv4(ip) => Some(ip.into()),
        Host::Ipv6(ip) => Some(ip.into()),
    }
}

pub fn is_loopback(url: &Url) -> bool {
    ip(url).is_some_and(|ip| ip.is_loopback() || ip.is_unspecified())
        || url.host_str().is_some_and(|name| name.eq_ignore_ascii_case("localhost"))
}

pub fn is_private(url: &Url) -> bool {
    let name = url.host_str().unwrap_or_default().to_lowercase();
    match ip(url) {
        // The last is the carriers' range, which VPNs use too.
        Some(IpAddr::V4(ip)) => {
            ip.is_private() || ip.is_link_local() || ip.to_bits() >> 22 == 0x191
        }
        Some(IpAddr::V6(ip)) => ip.is_unique_local() || ip.is_unicast_link_local(),
        None => {
            !name.contains('.')
                || [".local", ".lan", ".internal"].iter().any(|end| name.ends_with(end))
        }
    }
}
