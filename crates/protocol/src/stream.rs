//! The subjects of a byte stream between the tracker and a member or an agent.
//!
//! They lie under prefixes that every credential already has. The tracker draws a stream's id at random,
//! and tells it only to the other party.

use uuid::Uuid;

use crate::{
    Caller, HostName,
    operation::{FromAgent, Members, Route, agent_inbox, member_inbox},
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
