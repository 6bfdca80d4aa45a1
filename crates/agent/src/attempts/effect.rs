//! What the agent's decisions ask of the world outside.

use accelbus_protocol::{
    Timestamp,
    api::agent::{Report, Suspect},
    job::AttemptId,
};

use super::{Entry, Refusal};
use crate::keeper::wire::{KeeperId, Request, Status};

/// A piece of I/O that the supervisor begins and does not wait for.
#[derive(Debug)]
pub enum Effect {
    /// Sends a report to the tracker. Its answer comes back as an event.
    Report(Report),
    /// Sends a request to a keeper. If the keeper is dead, an event already says so.
    Tell(KeeperId, Request),
    /// Closes the connection to an idle keeper, which then exits.
    Dismiss(KeeperId),
    /// Removes the files and cgroups of a dead keeper.
    RemoveKeeper(KeeperId),
    /// Removes the container with this name, which is left from an earlier boot.
    RemoveContainer(String),
    /// Watches the processes of an attempt whose keeper was killed, until an event says that they are gone.
    WatchStrays { id: AttemptId, entry: Box<Entry>, keeper: Option<Status> },
    /// Ends the processes that are being watched.
    StopStrays(AttemptId),
    /// Stops fetching the files of an attempt that has ended before it started.
    StopStaging(AttemptId),
    /// Has the host check itself after a refusal. The verdict comes back as an event.
    CheckHealth(Refusal),
    /// Passes a request to the task that watches the cards.
    Cards(CardRequest),
    /// Wakes the cleaner, since an attempt's files may no longer be needed.
    Clean,
}

/// What the supervisor asks about cards.
#[derive(Debug)]
pub enum CardRequest {
    /// Has the cards of an attempt that has failed looked at. The finding comes back as an event.
    Examine {
        id: AttemptId,
        cards: Vec<String>,
        started_at: Option<Timestamp>,
    },
    /// Takes a card or the host out of use for a while, for this reason.
    Rest(Suspect, String),
    EndRest(Suspect),
}
