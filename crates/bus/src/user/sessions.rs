//! Opening a stream that leads inside a running job.

use accelbus_protocol::{
    Error,
    api::tracker::{OpenSession, OpenSessionRequest, Session},
    stream::SessionSubjects,
};

use super::{Client, Line, WAIT_SLICE};
use crate::stream::Stream;

impl Client {
    /// Waits for as long as the job is queued, and fails as `conflict` once it is complete. With `persists`, it
    /// also waits out an outage of the broker or of the job's host.
    pub async fn open_session(
        &self,
        request: &OpenSessionRequest,
        persists: bool,
    ) -> Result<(Session, Stream), Error> {
        let Line::Bus(bus) = &self.line else {
            return Err(Error::invalid("a job's socket opens no sessions"));
        };
        let timeout_ms = Some(WAIT_SLICE.as_millis() as u64);
        let request = OpenSessionRequest { timeout_ms, ..request.clone() };
        loop {
            let opened = self.call_or_persist::<OpenSession>(&request, persists).await?;
            let Some(session) = opened.session else { continue };
            let is_routed = bus.server_authenticates();
            let subjects =
                SessionSubjects::new(&self.caller, &session.host, session.stream, is_routed);
            match bus.open_stream(subjects.member).await {
                Err(error) if persists && error.is_transient() => {}
                stream => return Ok((session, stream?)),
            }
        }
    }

    /// Resolves, with what to tell the user, if the broker cuts this client's credential off.
    pub async fn revoked(&self) -> Error {
        match &self.line {
            Line::Bus(bus) => bus.revoked().await,
            Line::Job(_) => std::future::pending().await,
        }
    }
}
