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
/// Room for the largest property, however it is escaped.
pub const LINE_BYTES: u64 = 512 * 1024;

/// A request that a job writes to its socket.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Call {
    /// `tracker.get`, `tracker.cancel`, one of `tracker.property.*`, or [`ATTACH`].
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
