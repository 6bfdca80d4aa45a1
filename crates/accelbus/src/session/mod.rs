//! The user's side of sessions: commands, ports and input that reach inside a running job.

pub mod command;
pub mod forward;
pub mod input;
mod replay;
pub mod stdio;
pub mod terminal;

use accelbus_bus::stream::{Closer, Stream};
use accelbus_protocol::{
    api::tracker::{OpenSessionRequest, Session},
    job::JobId,
};
use anyhow::anyhow;

use crate::broker::{BRIEFLY, Broker};

/// Opens a session. If the job has to wait, it says why.
pub async fn open(
    broker: &Broker,
    request: &OpenSessionRequest,
) -> anyhow::Result<(Session, Stream)> {
    tokio::select! {
        opened = broker.open_session(request, false) => Ok(opened?),
        never = broker.explain_wait(request.id) => match never {},
    }
}

/// Says why a session has ended before its work was done.
pub async fn explain_break(
    broker: &Broker,
    id: JobId,
    session: &Session,
    stream: &Closer,
) -> anyhow::Error {
    match stream.fault() {
        Some(fault) => anyhow!("the connection to job {id} on {} broke: {fault}", session.host),
        None => {
            let waited = tokio::time::timeout(BRIEFLY, broker.wait(id, None)).await;
            match waited.ok().and_then(|waited| waited.ok()?.job.message) {
                Some(message) => anyhow!("job {id} has ended, and its sessions with it: {message}"),
                None => anyhow!("the session was ended inside job {id}, on {}", session.host),
            }
        }
    }
}
