//! What uploads and downloads share: opening a stream, and resuming after a break.

use std::time::Duration;

use accelbus_files::transfer::Progress;
use accelbus_protocol::{
    Error, ErrorCode,
    stream::{Peer, StreamId, Subjects},
};
use tokio::time::{self, Instant};

use super::{Client, Line};
use crate::stream::Stream;

/// How long a transfer that has begun keeps trying, after it last made progress.
const RESUME_TIMEOUT: Duration = Duration::from_secs(300);
const RESUME_PAUSE: Duration = Duration::from_millis(500);

impl Client {
    pub(super) async fn open_stream(&self, id: StreamId) -> Result<Stream, Error> {
        let Line::Bus(bus) = &self.line else {
            return Err(Error::new(ErrorCode::Forbidden, "a job's socket carries no files"));
        };
        bus.open_stream(Subjects::of_peer(&Peer::Member(self.caller.clone()), id)).await
    }
}

/// Decides whether a transfer that has failed is tried again.
pub(super) struct Resumption<'a> {
    client: &'a Client,
    progress: &'a Progress,
    moved: u64,
    /// `None` until the first failure.
    give_up_at: Option<Instant>,
    has_told: bool,
}

impl<'a> Resumption<'a> {
    pub fn new(client: &'a Client, progress: &'a Progress) -> Self {
        Self { client, progress, moved: progress.moved(), give_up_at: None, has_told: false }
    }

    /// Waits a moment before the next try, or gives the error back. A transfer that has not begun yet is
    /// tried only for the client's patience.
    pub async fn after(&mut self, error: Error) -> Result<(), Error> {
        let now = Instant::now();
        if self.progress.moved() > self.moved {
            self.moved = self.progress.moved();
            self.give_up_at = Some(now + RESUME_TIMEOUT.max(self.client.patience));
            self.has_told = false;
        }
        let give_up_at = *self.give_up_at.get_or_insert(now + self.client.patience);
        if !error.is_transient() || now >= give_up_at {
            return Err(error);
        }
        if give_up_at > now + self.client.patience && !std::mem::replace(&mut self.has_told, true) {
            (self.client.on_outage)(&error);
        }
        time::sleep(RESUME_PAUSE).await;
        Ok(())
    }
}
