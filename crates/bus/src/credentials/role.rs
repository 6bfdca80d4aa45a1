//! What each kind of client may do. NATS enforces it, which is why a service can read its caller
//! from the subject.

use accelbus_protocol::{
    Caller, HostName,
    jetstream::project_stream,
    operation::{
        FromAgent, FromMachine, Members, ROOT, Route, SERVICE_INBOX, ToAgent, agent_inbox,
        machine_inbox, member_inbox,
    },
};
use serde_json::{Value, json};

use super::services::Rights;
use crate::{
    health::{JETSTREAM_STATE, SERVER_HEALTH},
    shutdown,
};

/// Where the server takes an account's new JWT.
pub(crate) const ACCOUNT_UPDATE: &str = "$SYS.REQ.CLAIMS.UPDATE";

/// The kind of client that a credential is for, which decides its rights.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Role {
    User(Caller),
    Agent(HostName),
    /// A rented or invited machine that has not joined yet.
    Machine(HostName),
    Service(String),
    /// The inventory, when it tells the server of a revocation. It is of the system account.
    System,
}

impl Role {
    /// The name in its JWT, and of its connection.
    pub fn name(&self) -> String {
        match self {
            Self::User(caller) => format!("user.{}.{}", caller.project, caller.user),
            Self::Agent(host) => format!("host.{host}"),
            Self::Machine(host) => format!("machine.{host}"),
            Self::Service(service) => format!("service.{service}"),
            Self::System => "system".into(),
        }
    }

    /// The reverse of [`Self::name`].
    pub fn from_name(name: &str) -> Option<Self> {
        let (kind, rest) = name.split_once('.')?;
        match kind {
            "user" => Members::party(rest.split('.')).ok().map(Self::User),
            "host" => rest.parse().ok().map(Self::Agent),
            "machine" => rest.parse().ok().map(Self::Machine),
            "service" => Some(Self::Service(rest.into())),
            _ => None,
        }
    }

    /// The prefix under which it receives replies.
    pub fn inbox(&self) -> String {
        match self {
            Self::User(caller) => member_inbox(caller),
            Self::Agent(host) => agent_inbox(host),
            Self::Machine(host) => machine_inbox(host),
            // Replies carry logs, outputs and credentials, so services do not share an inbox.
            Self::Service(service) => format!("{SERVICE_INBOX}.{service}"),
            Self::System => SERVICE_INBOX.into(),
        }
    }

    /// The `nats` claims of its JWT.
    pub fn claims(&self) -> Value {
        let under = |prefix: &str| format!("{prefix}.>");
        let ours = |route: &str| format!("{ROOT}.{route}.>");
        let inbox = under(&self.inbox());
        let (publish, subscribe) = match self {
            Self::User(caller) if caller.is_admin() => (vec![">".into()], vec![">".into()]),
            Self::User(caller) => (
                member_publishing(caller),
                vec![inbox, ours(&format!("event.{}", caller.project)), ours("event.shared")],
            ),
            Self::Agent(host) => {
                (vec![under(&FromAgent::prefix(host))], vec![inbox, under(&ToAgent::prefix(host))])
            }
            Self::Machine(host) => (vec![under(&FromMachine::prefix(host))], vec![inbox]),
            Self::System => (
                [
                    ACCOUNT_UPDATE,
                    "$SYS.REQ.ACCOUNT.*.CLAIMS.LOOKUP",
                    SERVER_HEALTH,
                    JETSTREAM_STATE,
                    shutdown::LIST_CONNECTIONS,
                    shutdown::CLOSE_CONNECTION,
                ]
                .map(Into::into)
                .into(),
                vec![inbox],
            ),
            Self::Service(service) => {
                let Rights { publish, mut subscribe } = Rights::of_service(service);
                subscribe.push(inbox);
                (publish, subscribe)
            }
        };
        let mut claims = json!({
            "type": "user",
            "pub": {"allow": publish},
            "sub": {"allow": subscribe},
            "subs": -1, "data": -1, "payload": -1,
        });
        if let Self::Agent(_) = self {
            // An agent may answer each request once, and cannot otherwise write to an inbox.
            claims["resp"] = json!({"max": 1, "ttl": 60_000_000_000_u64});
        }
        if let Self::Machine(_) = self {
            // It fetches the agent with a few lines of script, which cannot sign.
            claims["bearer_token"] = true.into();
        }
        claims
    }
}

/// A consumer bypasses subscribe permissions, so a member can create none. They can only read, pull from
/// and acknowledge the consumers of their own project's stream.
fn member_publishing(member: &Caller) -> Vec<String> {
    let stream = project_stream(&member.project);
    let mut subjects = vec![
        format!("{}.>", Members::prefix(member)),
        format!("$JS.API.STREAM.INFO.{stream}"),
        format!("$JS.API.CONSUMER.INFO.{stream}.*"),
        format!("$JS.API.CONSUMER.MSG.NEXT.{stream}.*"),
        format!("$JS.ACK.{stream}.>"),
        // In the newer form of this subject, a domain and an account come first.
        format!("$JS.ACK.*.*.{stream}.*.*.*.*.*.>"),
    ];
    for verb in ["PING", "INFO", "STATS"] {
        subjects.extend([format!("$SRV.{verb}"), format!("$SRV.{verb}.>")]);
    }
    subjects
}
