//! This host's network interfaces and their addresses.

use std::{cmp::Reverse, io, net::IpAddr};

use ipnet::IpNet;
use nix::{ifaddrs::getifaddrs, net::if_::InterfaceFlags, sys::socket::SockaddrStorage};

/// One address of an interface that is up.
pub struct Address {
    pub interface: String,
    pub subnet: IpNet,
}

/// The addresses at which this host may be reached. Those of the interface that has the default route come first,
/// and IPv4 comes before IPv6.
pub fn addresses() -> io::Result<Vec<Address>> {
    let ip = |address: SockaddrStorage| {
        let v4 = address.as_sockaddr_in().map(|it| IpAddr::from(it.ip()));
        v4.or(address.as_sockaddr_in6().map(|it| it.ip().into()))
    };
    let is_link_local =
        |subnet: &IpNet| matches!(subnet, IpNet::V6(it) if it.addr().is_unicast_link_local());
    let mut found = Vec::new();
    for entry in getifaddrs()?.filter(|it| it.flags.contains(InterfaceFlags::IFF_UP)) {
        let subnet = entry.address.and_then(ip).zip(entry.netmask.and_then(ip));
        let subnet = subnet.and_then(|(address, mask)| IpNet::with_netmask(address, mask).ok());
        if let Some(subnet) = subnet.filter(|it| !is_link_local(it)) {
            found.push(Address { interface: entry.interface_name, subnet });
        }
    }
    let routes = procfs::net::route().unwrap_or_default();
    let default = routes.iter().filter(|it| it.mask.is_unspecified()).min_by_key(|it| it.metrics);
    found.sort_by_key(|it| {
        (
            it.subnet.addr().is_ipv6(),
            Reverse(default.is_some_and(|route| route.iface == it.interface)),
        )
    });
    Ok(found)
}

/// The interface that has this address. The loopback interface has all of its subnet.
pub fn find(addresses: &[Address], address: IpAddr) -> Option<Address> {
    let has_it = |it: &&Address| {
        it.subnet.addr() == address || (address.is_loopback() && it.subnet.contains(&address))
    };
    let Address { interface, subnet } = addresses.iter().find(has_it)?;
    Some(Address {
        interface: interface.clone(),
        subnet: IpNet::new(address, subnet.prefix_len()).ok()?,
    })
}
