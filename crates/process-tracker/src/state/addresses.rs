//! Chooses the address at which each node of a job is reached.
//!
//! A host's name need not resolve, and a host has addresses that lead nowhere, such as Docker's. In order, the
//! nodes use:
//!
//! 1. the loopback interface, if they are all on one machine and all reach the broker through it;
//! 2. a subnet that they all have, and that holds the known address of one of them;
//! 3. their known addresses, if none of those is a loopback address or a tunnel's;
//! 4. any subnet that they all have;
//! 5. the first address of each that is no loopback address.

use std::{
    collections::HashMap,
    net::{IpAddr, Ipv4Addr, SocketAddr},
};

use accelbus_protocol::api::gathering::{Listening, Peers};
use ipnet::IpNet;

/// `nodes` are by rank, and there is at least one.
pub fn choose(nodes: &[&Listening]) -> Peers {
    let addresses = on_one_machine(nodes).unwrap_or_else(|| across_machines(nodes));
    let mut subnets: Vec<_> = addresses.iter().map(IpNet::trunc).collect();
    subnets.sort();
    subnets.dedup();
    let keeper =
        |(address, node): (&IpNet, &&Listening)| SocketAddr::new(address.addr(), node.port);
    Peers {
        keepers: addresses.iter().zip(nodes).map(keeper).collect(),
        subnets,
        master_port: nodes[0].master_port,
        key: nodes[0].key,
    }
}

fn known_address(node: &Listening) -> Option<IpNet> {
    node.addresses.first().copied().filter(|_| node.has_known_address)
}

/// Each node gets a loopback address of its own, since launchers take nodes with one address for one host.
fn on_one_machine(nodes: &[&Listening]) -> Option<Vec<IpNet>> {
    let is_local = |node: &&Listening| {
        node.network == nodes[0].network
            && known_address(node).is_none_or(|known| known.addr() == Ipv4Addr::LOCALHOST)
    };
    nodes.iter().all(is_local).then(|| (0..nodes.len() as u32).map(loopback).collect())
}

fn loopback(rank: u32) -> IpNet {
    IpNet::new_assert(Ipv4Addr::from_bits(Ipv4Addr::LOCALHOST.to_bits() + rank).into(), 8)
}

fn across_machines(nodes: &[&Listening]) -> Vec<IpNet> {
    let is_external = |address: &IpNet| !address.addr().is_loopback();
    let is_on_a_lan = |it: &IpNet| is_external(it) && it.prefix_len() < it.max_prefix_len();
    let known = || nodes.iter().map(|node| known_address(node).filter(is_on_a_lan));
    let first = |node: &&Listening| {
        let external = node.addresses.iter().copied().find(is_external);
        external.or(node.addresses.first().copied()).unwrap_or(loopback(0))
    };
    known()
        .flatten()
        .find_map(|subnet| all_in(subnet, nodes))
        .or_else(|| known().collect())
        .or_else(|| {
            nodes[0].addresses.iter().copied().filter(is_on_a_lan).find_map(|it| all_in(it, nodes))
        })
        .unwrap_or_else(|| nodes.iter().map(first).collect())
}

/// Each node's address in this subnet. A subnet in which two machines have the same address is private to each.
fn all_in(subnet: IpNet, nodes: &[&Listening]) -> Option<Vec<IpNet>> {
    let mut machines = HashMap::<IpAddr, &str>::new();
    let mut addresses = Vec::new();
    for node in nodes {
        let address = *node.addresses.iter().find(|it| subnet.contains(&it.addr()))?;
        if *machines.entry(address.addr()).or_insert(&node.network) != node.network {
            return None;
        }
        addresses.push(address);
    }
    Some(addresses)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each node is written as its machine, and then its addresses. The first of those is its known one.
    fn chosen(nodes: &[&str]) -> Vec<String> {
        let listening = |node: &&str| {
            let (network, addresses) = node.split_once(' ').unwrap();
            Listening {
                addresses: addresses.split(' ').map(|it| it.parse().unwrap()).collect(),
                has_known_address: true,
                network: network.into(),
                port: 1,
                master_port: 2,
                key: Default::default(),
            }
        };
        let nodes: Vec<_> = nodes.iter().map(listening).collect();
        choose(&Vec::from_iter(&nodes)).keepers.iter().map(|it| it.ip().to_string()).collect()
    }

    #[test]
    fn a_node_on_the_brokers_machine_takes_its_address_in_the_subnet_of_the_others() {
        let nodes = ["a 127.0.0.1/8 172.17.0.1/16 10.0.0.1/24", "b 10.0.0.2/24 172.17.0.1/16"];
        assert_eq!(chosen(&nodes), ["10.0.0.1", "10.0.0.2"]);
    }

    #[test]
    fn a_bridge_that_has_the_same_address_on_each_machine_is_passed_over() {
        let nodes = ["a 172.17.0.1/16 10.0.0.1/24", "b 10.0.0.2/24 172.17.0.1/16"];
        assert_eq!(chosen(&nodes), ["10.0.0.1", "10.0.0.2"]);
    }

    #[test]
    fn nodes_in_different_subnets_use_the_addresses_from_which_they_reach_the_broker() {
        let nodes = ["a 10.0.1.5/24 192.168.9.1/24", "b 10.0.2.5/24 192.168.9.2/24"];
        assert_eq!(chosen(&nodes), ["10.0.1.5", "10.0.2.5"]);
    }

    #[test]
    fn nodes_that_reach_the_broker_through_a_tunnel_prefer_a_subnet_that_they_share() {
        let nodes = ["a 100.64.0.1/32 10.0.0.1/24", "b 100.64.0.2/32 10.0.0.2/24"];
        assert_eq!(chosen(&nodes), ["10.0.0.1", "10.0.0.2"]);
        let apart = ["a 100.64.0.1/32 10.0.0.1/24", "b 100.64.0.2/32 10.9.0.2/24"];
        assert_eq!(chosen(&apart), ["100.64.0.1", "100.64.0.2"]);
    }

    #[test]
    fn nodes_on_one_machine_each_get_a_loopback_address() {
        let nodes = ["a 127.0.0.1/8 10.0.0.1/24", "a 127.0.0.1/8 10.0.0.1/24"];
        assert_eq!(chosen(&nodes), ["127.0.0.1", "127.0.0.2"]);
        assert_eq!(chosen(&["a 127.0.0.7/8", "a 127.0.0.9/8"]), ["127.0.0.7", "127.0.0.9"]);
    }
}
