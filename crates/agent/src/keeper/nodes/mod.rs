//! What a keeper does for one node of a job that has asked for a number of nodes.
//!
//! | Module | Its job |
//! |---|---|
//! | `gathering` | Takes the node through the steps before its start |
//! | `link` | The connections between the attempt's keepers |
//! | `check` | Checks that the other nodes can be reached |
//! | `launchers` | The hostfiles and the remote shell |

mod check;
mod gathering;
mod launchers;
mod link;

use std::sync::Arc;

use accelbus_protocol::{
    Error,
    api::{
        agent::Ending,
        gathering::{NodeFacts, Peers},
        socket::{NodeCommand, NodeSession},
    },
    job::AttemptId,
};
use launchers::LauncherFiles;
pub use launchers::remove_old_links;
pub use link::join;
use link::{Incoming, Listener};
use tokio::{net::TcpStream, sync::mpsc};

use super::{
    container::inside,
    wire::{Launch, NodePlan},
};
use crate::{
    environment::{self, Environment, nodes},
    system::network,
};

/// A node whose command may start.
pub struct Node {
    pub neighbours: Arc<Neighbours>,
    /// The port on which other nodes ask for sessions, and those requests. A job's only node has neither.
    listening: Option<(Listener, mpsc::UnboundedReceiver<Incoming>)>,
    _files: LauncherFiles,
}

/// What a job's processes need in order to run commands on its other nodes.
pub struct Neighbours {
    attempt: AttemptId,
    facts: NodeFacts,
    peers: Peers,
    env_at_start: Environment,
}

impl Node {
    /// Makes the launchers' files, and completes the job's variables.
    fn new(launch: &mut Launch, plan: NodePlan, peers: Peers) -> Result<Self, Ending> {
        let files = LauncherFiles::make(launch, &plan, &peers)?;
        let (rank, is_contained) = (plan.facts.rank, launch.container.is_some());
        let own = network::addresses().ok().zip(peers.address(rank));
        let env = &mut launch.process.env;
        let node = nodes::Node {
            rank,
            peers: &peers,
            interface: own.and_then(|(all, own)| Some(network::find(&all, own)?.interface)),
            gpu_count: plan.gpu_count,
            folder: if is_contained {
                inside("launchers")
            } else {
                plan.folder.to_string_lossy().into()
            },
        };
        nodes::add_variables(env, &node);
        if !is_contained {
            launch.shared_env = environment::for_attached(env);
        }
        let neighbours =
            Neighbours { attempt: launch.id, facts: plan.facts, peers, env_at_start: env.clone() };
        Ok(Self { neighbours: neighbours.into(), listening: None, _files: files })
    }

    /// The next request of another node for a session. Safe to cancel.
    pub async fn next_session(node: Option<&mut Self>) -> Option<Incoming> {
        node?.listening.as_mut()?.1.recv().await
    }
}

impl Neighbours {
    /// Opens a session in which a node runs a command for one of this node's processes.
    pub async fn open_session(
        &self,
        request: NodeCommand,
    ) -> Result<(NodeSession, TcpStream), Error> {
        let NodeCommand { node, command, env, is_for_mpi } = request;
        if self.peers.keepers.len() == 1 {
            return Err(no_other_node(self.attempt));
        }
        if is_for_mpi && self.facts.rank > 0 && !self.facts.head_only {
            return Err(Error::invalid(
                "mpirun must run on node 0 only, or each node would do all of the work. If the job's command calls it, submit the job with --head-only",
            ));
        }
        let stream = link::call(&self.peers, self.attempt, node, &command).await?;
        Ok((NodeSession { env: nodes::passed_on(&self.env_at_start, env) }, stream))
    }
}

pub fn no_other_node(attempt: AttemptId) -> Error {
    Error::invalid(format!("job {} has only this node, so run the command directly", attempt.job))
}
