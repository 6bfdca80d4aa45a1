//! What the agent's other parts tell its supervisor.

use std::{collections::BTreeMap, sync::Arc};

use accelbus_protocol::{
    Error,
    api::agent::{Ending, Order, Report},
    job::{AttemptId, JobId},
};
use tokio::sync::{mpsc, oneshot};

use crate::{
    attempts::Answer,
    discovery::Found,
    folder::NodeFolder,
    keeper::wire::{KeeperId, Status},
};

/// An input of the supervisor's loop.
pub enum Event {
    Order(Order),
    /// A keeper has connected, or its attempt has moved on.
    KeeperStatus(KeeperId, Status),
    /// A keeper's process has ended. The status is from its file, if that can be read.
    KeeperExited(KeeperId, Option<Status>),
    Answer(Report, Answer),
    /// The connection to the broker is back, and orders may have been missed.
    Reconnected,
    /// No process of this lost attempt is left.
    StraysGone(AttemptId),
    /// The host has checked itself. The text says what is wrong, if anything is.
    HealthChecked(Option<String>),
    /// A search of the hardware has finished.
    Discovered(Arc<Found>),
    /// A card has become faulty or well between two searches.
    FaultsChanged(Arc<Found>),
    /// The cards of a failed attempt have been looked at. The text says what is wrong with one, if anything.
    Examined(AttemptId, Option<String>),
    /// The agent is connected to a server that lets anyone give orders.
    OpenServer,
    /// An attempt has its files on this host, with any notice for the job, or else must end like this.
    Staged(AttemptId, Result<Option<String>, Ending>),
    /// Asks which nodes of jobs have an attempt here, and for each whether processes of it may be running.
    ListNodes(oneshot::Sender<BTreeMap<NodeFolder, bool>>),
    /// Asks which keeper is running this attempt.
    FindKeeper(AttemptId, oneshot::Sender<Option<KeeperId>>),
    /// The job's running attempt is about to fill the disk, as the text says. It is to be stopped at once, and to fail.
    FillingTheDisk(JobId, String),
    /// The agent is to stop, and leave its jobs running.
    Leave,
}

/// The nodes of jobs that have an attempt here, and for each whether processes of it may be running.
pub async fn held_nodes(
    supervisor: &mpsc::UnboundedSender<Event>,
) -> Result<BTreeMap<NodeFolder, bool>, Error> {
    let (ask, held) = oneshot::channel();
    let _ = supervisor.send(Event::ListNodes(ask));
    held.await.map_err(|_| Error::unavailable("the agent is stopping"))
}
