//! How a job reaches the broker: one line of JSON each way, over the Unix socket of its attempt.
//!
//! The answer is the operation's reply, or an [`ErrorBody`](crate::error::ErrorBody).

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Holds the socket's path.
pub const SOCKET_VARIABLE: &str = "ACCELBUS_SOCKET";
/// Answered by the keeper itself, with [`Attached`]. From then on the caller's descendants are the
/// job's processes, and the job is not complete until the connection is closed.
pub const ATTACH: &str = "attach";
/// Runs a [`NodeCommand`]. The keeper answers with [`NodeSession`], and from then on the connection carries SSH, as
/// the stream of a session of the kind `exec` does.
pub const NODE_EXEC: &str = "node.exec";

/// The hidden command of the binary that MPI runs in place of `ssh`.
pub const REMOTE_SHELL_COMMAND: &str = "remote-shell";

/// Room for the largest property or submit, however it is escaped.
pub const LINE_BYTES: u64 = 1000 * 1024;

/// A request that a job writes to its socket.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Call {
    /// One of the tracker's operations that a job may call, [`ATTACH`] or [`NODE_EXEC`].
    pub operation: String,
    /// Its `id` may be left out.
    #[serde(default)]
    pub body: Value,
}

/// The keeper's answer to a command that attaches itself to the job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Attached {
    /// The variables that Accelbus gave the job.
    pub env: BTreeMap<String, String>,
}

/// A command that one of a job's processes wants to run on one of the job's nodes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeCommand {
    pub node: u32,
    pub command: Vec<String>,
    /// The variables of the process that asks.
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// MPI asks, in order to start its daemon there.
    #[serde(default)]
    pub is_for_mpi: bool,
}

/// The keeper's answer once the other node is ready to run the command.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeSession {
    /// Those of the asking process's variables that the command is to get.
    pub env: BTreeMap<String, String>,
}
