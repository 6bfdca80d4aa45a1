//! What the agent's other parts tell its supervisor.

use std::sync::Arc;

use accelbus_protocol::{
    api::agent::{Ending, Order, Report},
    digest::Digest,
    job::{AttemptId, JobId},
};
use tokio::sync::oneshot;

use crate::{
    attempts::Answer,
    discovery::Found,
    keeper::wire::{KeeperId, Status},
};

/// An input of the supervisor's loop.
pub enum Event {
    Order(Order),
    Keeper(KeeperId, KeeperEvent),
    Answer(Report, Answer),
    /// No process of this lost attempt is left.
    StraysGone(AttemptId),
    /// What the host's check of itself found wrong.
    HealthChecked(Option<String>),
    /// What a search has found.
    Discovered(Arc<Found>),
    /// An order came through a server that lets anyone give them.
    OpenServer,
    /// If it failed: for which attempt it was tried, and how that ends.
    UploadFetched(Digest, Option<(AttemptId, Ending)>),
    /// The cleaner asks which jobs have an attempt here.
    ListJobs(oneshot::Sender<Vec<JobId>>),
    Leave,
}

/// What has been heard of a keeper.
pub enum KeeperEvent {
    Status(Status),
    /// The process has ended. This is what its file says, if that can be read.
    Exited(Option<Status>),
}
