//! Lets a session's commands use the keys of the user's own SSH agent, as `ssh -A` asks.

use std::{ffi::OsString, fs::Permissions, io, os::unix::fs::PermissionsExt};

use russh::server::Handle;
use tempfile::TempDir;
use tokio::net::UnixListener;

use crate::tunnel;

const SOCKET: &str = "agent";

/// A socket that leads to the client's agent. Its folder is the account's alone, and goes when this is dropped.
pub struct KeyAgent(TempDir);

impl KeyAgent {
    pub fn listen(client: Handle) -> io::Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix("ssh-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir()?;
        let listener = UnixListener::bind(folder.path().join(SOCKET))?;
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                if let Ok(channel) = client.channel_open_agent().await {
                    let (reader, writer) = socket.into_split();
                    tokio::spawn(tunnel::carry(channel, reader, writer));
                }
            }
        });
        Ok(Self(folder))
    }

    /// The variable by which programs find it.
    pub fn variable(&self) -> (OsString, OsString) {
        ("SSH_AUTH_SOCK".into(), self.0.path().join(SOCKET).into())
    }
}
