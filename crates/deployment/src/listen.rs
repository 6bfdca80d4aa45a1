//! Where the private nats-server listens, and by which names other machines reach it.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use anyhow::Context;
use itertools::Itertools;
use nix::net::if_::InterfaceFlags;

#[derive(Default, clap::Args)]
pub struct ListenFlags {
    /// Serve other machines, over TLS: 0.0.0.0 or one address of this machine, optionally with :PORT
    #[arg(long, env = "ACCELBUS_LISTEN", value_name = "ADDR", value_parser = address)]
    listen: Option<(IpAddr, Option<u16>)>,
    /// More names or addresses for the certificate; new credentials carry the first [default: this machine's first address]
    #[arg(long, env = "ACCELBUS_ADVERTISE", value_name = "NAMES", value_delimiter = ',', value_parser = name, requires = "listen")]
    advertise: Vec<String>,
}

fn address(typed: &str) -> Result<(IpAddr, Option<u16>), &'static str> {
    let with_port = typed.parse().map(|socket: SocketAddr| (socket.ip(), Some(socket.port())));
    with_port.or_else(|_| typed.parse().map(|ip| (ip, None))).map_err(
        |_| "write an IP address, such as 0.0.0.0 or 10.0.0.5:4222; names go in --advertise",
    )
}

fn name(typed: &str) -> Result<String, &'static str> {
    let is_label = |label: &str| {
        (1..64).contains(&label.len())
            && !label.starts_with('-')
            && !label.ends_with('-')
            && label.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    };
    let ends_in_a_number = typed.rsplit('.').next().is_some_and(|last| last.parse::<u64>().is_ok());
    match typed.parse::<IpAddr>() {
        Ok(ip) if !ip.is_unspecified() => Ok(ip.to_string()),
        Err(_) if typed.len() < 254 && typed.split('.').all(is_label) && !ends_in_a_number => {
            Ok(typed.to_lowercase())
        }
        _ => Err("write a host name or an IP address that others can reach, with no port"),
    }
}

impl ListenFlags {
    pub fn port(&self) -> Option<u16> {
        self.listen?.1
    }

    pub fn advertised(&self) -> &[String] {
        &self.advertise
    }

    pub fn public_address(&self) -> Option<PublicAddress> {
        Some(PublicAddress { ip: self.listen?.0, advertised: self.advertise.clone() })
    }
}

/// The addresses of a server that other machines can reach.
pub struct PublicAddress {
    pub ip: IpAddr,
    advertised: Vec<String>,
}

impl PublicAddress {
    pub fn new(ip: IpAddr, advertised: Vec<String>) -> Self {
        Self { ip, advertised }
    }

    /// How this machine reaches it.
    pub fn own_ip(&self) -> IpAddr {
        if self.ip.is_unspecified() { Ipv4Addr::LOCALHOST.into() } else { self.ip }
    }

    /// All that the certificate must cover as of now, the best for other machines first. Loopback is
    /// among them for the sake of tunnels.
    pub fn names(&self) -> anyhow::Result<Vec<String>> {
        let addresses = if self.ip.is_unspecified() { self.interfaces()? } else { vec![self.ip] };
        let machine = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let machine = [machine.as_str(), machine.split('.').next().unwrap_or_default()];
        let loopback = ["127.0.0.1", "::1", "localhost"].map(String::from);
        let all = (self.advertised.iter().cloned())
            .chain(addresses.iter().map(IpAddr::to_string))
            .chain(machine.into_iter().flat_map(name))
            .chain(loopback);
        Ok(all.unique().collect())
    }

    fn interfaces(&self) -> anyhow::Result<Vec<IpAddr>> {
        let all = nix::ifaddrs::getifaddrs().context("cannot list this machine's addresses")?;
        let mut found: Vec<_> = all
            .filter_map(|interface| {
                let address = interface.address?;
                let ip: IpAddr = match (address.as_sockaddr_in(), address.as_sockaddr_in6()) {
                    (Some(v4), _) => v4.ip().into(),
                    (_, Some(v6)) if self.ip.is_ipv6() && !v6.ip().is_unicast_link_local() => {
                        v6.ip().into()
                    }
                    _ => return None,
                };
                let is_idle = !interface.flags.contains(InterfaceFlags::IFF_RUNNING);
                (!ip.is_loopback()).then_some((is_idle, ip))
            })
            .collect();
        found.sort_by_key(|&(is_idle, ip)| (is_idle, ip.is_ipv6()));
        Ok(found.into_iter().map(|(_, ip)| ip).collect())
    }
}

pub fn tls_url(host: &str, port: u16) -> String {
    if host.contains(':') {
        format!("tls://[{host}]:{port}")
    } else {
        format!("tls://{host}:{port}")
    }
}
