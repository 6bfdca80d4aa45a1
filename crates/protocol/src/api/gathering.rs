//! How the nodes of a job on several hosts start together.
//!
//! The tracker takes all nodes through three steps, and begins each step only once every node has finished the last:
//!
//! | Order | The node | And reports |
//! |---|---|---|
//! | [`Start`](super::agent::Action::Start) | Gets its files and cards, and listens on a port | [`Readiness::Prepared`] |
//! | [`Connect`](super::agent::Action::Connect) | Connects to the port of every other node | [`Readiness::Connected`] |
//! | [`Go`](super::agent::Action::Go) | Starts the command | Its start |
//!
//! So no command runs unless all can, and an attempt that is given up before `Go` has certainly run nowhere.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::HostName;

/// What a node is told of its place among the job's nodes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeFacts {
    pub rank: u32,
    /// The hosts of all nodes, by rank.
    pub hosts: Vec<HostName>,
    /// Only node 0 runs the job's command.
    pub head_only: bool,
}

/// How far a node has come towards its start.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Readiness {
    Prepared(Box<Listening>),
    Connected,
}

/// Where a prepared node can be reached.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listening {
    /// The host's addresses with their subnets, the likeliest first. If an admin has named one, it is the only one.
    pub addresses: Vec<IpNet>,
    /// The first address is the one that an admin named, or else the one from which the host reaches the broker.
    pub has_known_address: bool,
    /// It is the same for two nodes exactly if they share a loopback interface.
    pub network: String,
    /// The port of the node's keeper.
    pub port: u16,
    /// The port that the job's launcher will use, if this is node 0.
    pub master_port: u16,
    /// A random value. That of node 0 becomes the attempt's key.
    pub key: Uuid,
}

/// What each node needs in order to reach the others.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Peers {
    /// The address of each node's keeper, by rank.
    pub keepers: Vec<SocketAddr>,
    /// The subnets of those addresses.
    pub subnets: Vec<IpNet>,
    /// The launcher's port on node 0.
    pub master_port: u16,
    /// With it, a keeper proves to another that it belongs to the attempt.
    pub key: Uuid,
}

impl Peers {
    pub fn address(&self, rank: u32) -> Option<IpAddr> {
        self.keepers.get(rank as usize).map(SocketAddr::ip)
    }
}
