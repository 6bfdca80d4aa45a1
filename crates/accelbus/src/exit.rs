//! Exit statuses, which are part of the public contract.

use std::io;

use accelbus_bus::ConnectError;
use accelbus_deployment::{UsageError, note};

use crate::print::plain;

/// The result of a command that can end without an error and yet with another status than [`DONE`].
pub type Status = anyhow::Result<u8>;

pub const DONE: u8 = 0;
/// Refused, not found, or a job did not succeed.
pub const REFUSED: u8 = 1;
pub const USAGE: u8 = 2;
pub const UNREACHABLE: u8 = 3;
pub const TIMED_OUT: u8 = 124;
/// For `run` and `exec`, whose other statuses are their command's.
pub const NOT_THE_JOB: u8 = 125;
pub const CANNOT_EXECUTE: u8 = 126;
pub const NOT_FOUND: u8 = 127;
/// Plus the number of the signal.
pub const SIGNALLED: u8 = 128;

/// An error with a status of its own.
#[derive(Debug, thiserror::Error)]
#[error("{1}")]
pub struct Exit(pub u8, pub String);

pub fn usage(message: impl Into<String>) -> Exit {
    Exit(USAGE, message.into())
}

pub fn io_kind(error: &anyhow::Error) -> Option<io::ErrorKind> {
    error.downcast_ref().map(io::Error::kind)
}

/// Prints the error as one line, and gives its status.
pub fn report(error: &anyhow::Error, runs_a_command: bool) -> u8 {
    if io_kind(error) == Some(io::ErrorKind::BrokenPipe) {
        // The reader has had enough, as `head` does.
        return SIGNALLED + rustix::process::Signal::PIPE.as_raw() as u8;
    }
    note!("error: {}", plain(&format!("{error:#}")));
    let status = match (
        error.downcast_ref(),
        error.downcast_ref(),
        error.downcast_ref::<accelbus_protocol::Error>(),
    ) {
        (Some(Exit(status, _)), ..) => *status,
        (_, Some(ConnectError::BadAddress(_)), _) => USAGE,
        (_, Some(ConnectError::Unreachable { .. }), _) => UNREACHABLE,
        (.., Some(error)) if error.code == accelbus_protocol::ErrorCode::Unavailable => UNREACHABLE,
        _ if error.is::<UsageError>() => USAGE,
        _ => REFUSED,
    };
    if runs_a_command && status != USAGE { NOT_THE_JOB } else { status }
}
