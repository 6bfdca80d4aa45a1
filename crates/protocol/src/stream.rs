//! The subjects of a byte stream: between the tracker and a member or an agent, or between a member and an agent.
//!
//! They lie under prefixes that every credential already has. The tracker draws a stream's id at random,
//! and tells it only to the stream's ends.

use uuid::Uuid;

use crate::{
    Caller, HostName,
    operation::{FromAgent, Members, ROOT, Route, ToAgent, agent_inbox, member_inbox},
};

pub type StreamId = Uuid;

/// The party at the other end from the tracker.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Peer {
    Member(Caller),
    Host(HostName),
}

/// The two subjects of a stream, as one of its ends sees them.
#[derive(Clone, Debug)]
pub struct Subjects {
    pub incoming: String,
    pub outgoing: String,
}

impl Subjects {
    pub fn of_peer(peer: &Peer, id: StreamId) -> Self {
        let (prefix, inbox) = match peer {
            Peer::Member(caller) => (Members::prefix(caller), member_inbox(caller)),
            Peer::Host(host) => (FromAgent::prefix(host), agent_inbox(host)),
        };
        let id = id.simple();
        Self {
            incoming: format!("{inbox}.stream.{id}"),
            outgoing: format!("{prefix}.tracker.stream.{id}"),
        }
    }

    pub fn of_tracker(peer: &Peer, id: StreamId) -> Self {
        let Self { incoming, outgoing } = Self::of_peer(peer, id);
        Self { incoming: outgoing, outgoing: incoming }
    }
}

/// The subjects of a session's stream.
///
/// No subject is open to both a member and an agent. So each publishes under its own prefix, and the server
/// delivers the frame under the other's, by [`session_routes`].
pub struct SessionSubjects {
    pub member: Subjects,
    pub host: Subjects,
}

impl SessionSubjects {
    /// A server that authenticates nobody has no accounts, and so no routes. There, `is_routed` is false, and
    /// each end listens where the other publishes.
    pub fn new(caller: &Caller, host: &HostName, id: StreamId, is_routed: bool) -> Self {
        let (Caller { project, user }, id) = (caller, id.simple());
        let from_member = format!("{}.session.{host}.{id}", Members::prefix(caller));
        let from_host = format!("{}.session.{user}.{project}.{id}", FromAgent::prefix(host));
        let (to_host, to_member) = match is_routed {
            true => (
                format!("{}.session.{user}.{project}.{id}", ToAgent::prefix(host)),
                format!("{}.session.{host}.{id}", member_inbox(caller)),
            ),
            false => (from_member.clone(), from_host.clone()),
        };
        Self {
            member: Subjects { incoming: to_member, outgoing: from_member },
            host: Subjects { incoming: to_host, outgoing: from_host },
        }
    }
}

/// The subjects that the deployment's account exports, each with the one under which it imports them again.
///
/// To find where to listen for a subscriber, nats-server applies the order of the `$n` once more, in place of
/// its inverse. So the order may only swap tokens, as `$3.$2.$1` does, which is why the user comes before the project.
pub fn session_routes() -> [(String, String); 2] {
    [
        (format!("{}.session.*.*", Members::PATTERN), format!("{ROOT}.host.$3.session.$2.$1.$4")),
        (format!("{}.session.*.*.*", FromAgent::PATTERN), "_INBOX.$3.$2.session.$1.$4".into()),
    ]
}
