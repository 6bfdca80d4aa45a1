//! How a process reaches a job's keeper: from inside the job, or to attach to it.

use std::{
    io,
    path::{Path, PathBuf},
};

use accelbus_protocol::{
    Error,
    api::socket::{Call, SOCKET_VARIABLE},
    error::ErrorBody,
    job::JobId,
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::UnixStream,
};

/// An attached command has a job's variables, but is its user's own, with their credential.
pub const ATTACHED_VARIABLE: &str = "ACCELBUS_ATTACHED";

/// Whether this process is a job's own, and so holds no credential.
pub fn is_a_job() -> bool {
    std::env::var_os(JobId::VARIABLE).is_some() && std::env::var_os(ATTACHED_VARIABLE).is_none()
}

/// The job that this process belongs to.
pub fn own_job() -> Result<JobId, Error> {
    JobId::own(std::env::var(JobId::VARIABLE).ok())
}

/// The socket of the job which this process belongs to.
pub fn own_socket() -> Option<PathBuf> {
    std::env::var_os(SOCKET_VARIABLE).filter(|_| is_a_job()).map(Into::into)
}

/// A connection to the socket of a job's attempt.
pub struct Keeper(BufReader<UnixStream>);

impl Keeper {
    /// Takes a path of any length.
    pub async fn connect(socket: &Path) -> io::Result<Self> {
        let stream = match UnixStream::connect(socket).await {
            // An address has room for about a hundred bytes.
            #[cfg(target_os = "linux")]
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => {
                use rustix::{
                    fd::AsRawFd,
                    fs::{Mode, OFlags},
                };
                let folder = rustix::fs::open(
                    socket.parent().unwrap_or(socket),
                    OFlags::PATH | OFlags::CLOEXEC,
                    Mode::empty(),
                )?;
                let briefly = Path::new("/proc/self/fd").join(folder.as_raw_fd().to_string());
                UnixStream::connect(briefly.join(socket.file_name().unwrap_or_default())).await
            }
            connected => connected,
        };
        Ok(Self(BufReader::new(stream?)))
    }

    /// Sends one request, and reads its answer.
    pub async fn call<R: DeserializeOwned>(
        &mut self,
        operation: &str,
        body: &impl Serialize,
    ) -> Result<R, Error> {
        let line = format!("{}\n", json!(Call { operation: operation.into(), body: json!(body) }));
        // A keeper that refuses a line halfway has still answered.
        let _ = self.0.write_all(line.as_bytes()).await;
        let answer =
            self.next().await.ok_or_else(|| Error::internal("the job's keeper hung up"))?;
        match answer.get("error") {
            Some(_) => {
                Err(serde_json::from_value::<ErrorBody>(answer).map_err(Error::internal)?.error)
            }
            None => serde_json::from_value(answer).map_err(Error::internal),
        }
    }

    /// The connection itself, after an answer from which on it carries something else.
    pub fn into_stream(self) -> UnixStream {
        self.0.into_inner()
    }

    /// Gives the keeper's last words, if it has any.
    pub async fn hang_up(mut self) -> Option<Value> {
        self.0.shutdown().await.ok()?;
        self.next().await
    }

    /// `None` once the keeper has hung up.
    pub async fn next(&mut self) -> Option<Value> {
        let mut line = String::new();
        self.0.read_line(&mut line).await.ok()?;
        serde_json::from_str(&line).ok()
    }
}
