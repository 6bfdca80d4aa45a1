//! The socket through which an agent hands sessions to a keeper.
//!
//! It lies in the agent's own folder, where no job can reach or replace it. The agent sends one
//! [`SessionRequest`] as a line, and the keeper answers with one. From then on the connection carries the session.

use std::{io, time::Duration};

use accelbus_protocol::{Error, api::agent::SessionStart};
use tokio::{
    net::{UnixListener, UnixStream},
    sync::mpsc,
};

use super::wire::{self, KeeperId, SessionRequest};

/// A keeper's socket for sessions.
pub struct SessionListener(mpsc::UnboundedReceiver<(SessionRequest, SessionConnection)>);

/// The connection of a session that waits for its answer.
pub struct SessionConnection(pub std::os::unix::net::UnixStream);

impl SessionListener {
    pub fn open(keeper: KeeperId) -> io::Result<Self> {
        let listener = UnixListener::bind(wire::sessions_socket_name(keeper))?;
        let (sender, connections) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            loop {
                match listener.accept().await {
                    Ok((stream, _)) => _ = tokio::spawn(receive(stream, sender.clone())),
                    // Out of descriptors, until a session ends.
                    Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
                }
            }
        });
        Ok(Self(connections))
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> Option<(SessionRequest, SessionConnection)> {
        self.0.recv().await
    }
}

async fn receive(
    mut stream: UnixStream,
    connections: mpsc::UnboundedSender<(SessionRequest, SessionConnection)>,
) {
    if let Some(request) = wire::read_line_unbuffered(&mut stream).await
        && let Ok(stream) = stream.into_std()
    {
        let _ = connections.send((request, SessionConnection(stream)));
    }
}

impl SessionConnection {
    /// It never waits, since nothing else has been written to the connection.
    pub fn answer(&self, answer: &Result<SessionStart, Error>) {
        // If the agent has gone, the session sees the end of its stream.
        let _ = io::Write::write_all(&mut &self.0, &wire::line(answer));
    }
}
