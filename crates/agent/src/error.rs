//! Why an agent cannot start, or cannot go on.

use std::{io, path::PathBuf};

/// An error that keeps an agent from starting, or ends it.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("another agent is running in {0}; stop it, or give this one another --name")]
    InUse(PathBuf),
    #[error("cannot use {0}: {1}")]
    File(PathBuf, io::Error),
    #[error(
        "the server asks for no credentials, so anyone could run commands here; to accept that, add --insecure"
    )]
    Insecure,
    #[error(
        "an admin has removed this host, or replaced its credential. Join again, with a token from `accelbus invite host NAME` or the file from `accelbus host add`"
    )]
    Removed,
    #[error(transparent)]
    Refused(#[from] accelbus_protocol::Error),
    #[error("the agent failed: {0}")]
    Broken(#[from] tokio::task::JoinError),
}
