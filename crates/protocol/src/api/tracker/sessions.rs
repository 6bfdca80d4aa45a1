//! Getting inside a running job.
//!
//! The tracker authorises a *session* and records it. The session's bytes go on a stream between the user
//! and the job's host, which the tracker has no part in.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ById;
use crate::{
    Empty, HostName, job::JobId, operation::operations, port::Port, resources::is_absent,
    stream::StreamId,
};

operations! {
    /// Waits until a job runs, and opens a stream that leads inside it. Only its owner and admins may. `conflict` means that the job is complete.
    OpenSession = "tracker.session.open" by Members: OpenSessionRequest => OpenedSession, class Wait;
    /// Checks that the caller may attach a command to a job from the job's own host, and records that in the audit trail.
    Attach = "tracker.session.attach" by Members: ById => Empty;
}

/// The job to get into, and what to do there.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct OpenSessionRequest {
    pub id: JobId,
    pub kind: SessionKind,
    /// For `exec`, the program and its arguments. By default it is the job's shell.
    #[serde(default, skip_serializing_if = "is_absent")]
    pub command: Vec<String>,
    /// For `forward`, the job's port.
    #[serde(skip_serializing_if = "is_absent")]
    pub port: Option<Port>,
    /// For `input` to a job on a terminal: the offset in its log from which the session gives its output.
    #[serde(default)]
    pub output_offset: u64,
    /// Which of the job's hosts, counted from 0.
    #[serde(default)]
    pub node: u32,
    /// Waits for an attempt with a higher number than this.
    #[serde(default)]
    pub after_attempt: u32,
    pub timeout_ms: Option<u64>,
}

impl OpenSessionRequest {
    pub fn new(id: JobId, node: u32, kind: SessionKind) -> Self {
        let (command, port, output_offset, after_attempt, timeout_ms) = Default::default();
        Self { id, kind, command, port, output_offset, node, after_attempt, timeout_ms }
    }
}

/// What a session is for. Except for `input`, its stream carries SSH, with the authentication method `none`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SessionKind {
    /// A `shell` request runs the `command`.
    Exec,
    /// Each `direct-tcpip` channel leads to the `port`, on the job's loopback address.
    Forward,
    /// Any commands, file transfers and connections.
    Ssh,
    /// Feeds the standard input of a job that was submitted with `stdin`.
    Input,
}

display_as_on_the_wire!(SessionKind);

/// The answer to a request for a session.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct OpenedSession {
    /// Null if the job was not running by the timeout. Ask again.
    pub session: Option<Session>,
}

/// A session whose stream is open at the job's end.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Session {
    pub host: HostName,
    pub attempt: u32,
    pub stream: StreamId,
    /// For a forward, where it leads.
    pub destination: Option<Destination>,
}

/// The port to which a forward leads.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Destination {
    pub port: u16,
    /// Identifies the job's loopback interface, unless the job is in a container. A client that has the same one must not listen on `port` itself.
    pub network: Option<String>,
}
