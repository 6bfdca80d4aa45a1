//! Checks that a node can reach all the others, before its command starts.

use std::net::SocketAddr;

use accelbus_protocol::{
    api::{
        agent::Ending,
        gathering::{NodeFacts, Peers},
    },
    job::AttemptId,
};
use tokio::task::JoinSet;

use super::link;

/// Connects to each other node's keeper, and to the launcher's port on node 0.
pub async fn reach_all(attempt: AttemptId, own: &NodeFacts, peers: &Peers) -> Result<(), Ending> {
    let master = (0, SocketAddr::new(peers.keepers[0].ip(), peers.master_port));
    let targets = (0..).zip(peers.keepers.iter().copied()).chain([master]);
    let mut tries = JoinSet::new();
    for (rank, address) in targets.filter(|(rank, _)| *rank != own.rank) {
        tries.spawn(async move {
            Some((rank, address, link::reach(address, attempt, rank).await.err()?))
        });
    }
    let mut failures: Vec<_> = tries.join_all().await.into_iter().flatten().collect();
    failures.sort_by_key(|(rank, address, _)| (*rank, *address));
    failures.dedup_by_key(|(rank, ..)| *rank);
    let Some((rank, address, error)) = failures.first() else { return Ok(()) };
    let name = |rank: u32| format!("{} (node {rank})", own.hosts[rank as usize]);
    let message = format!(
        "{} cannot reach {} at {}, port {}: {error}. Allow all TCP between them, or name another address with `agent --address`",
        name(own.rank),
        name(*rank),
        address.ip(),
        address.port(),
    );
    // A node that reaches none of several others is more likely to be cut off than they all are.
    let reaches_none = failures.len() > 1 && failures.len() == own.hosts.len() - 1;
    Err(Ending::Unreachable { suspect: if reaches_none { own.rank } else { *rank }, message })
}
