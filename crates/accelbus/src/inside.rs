//! How a command reaches a job's keeper: from inside the job, or to attach to it.

use std::{
    io,
    os::fd::AsRawFd,
    path::{Path, PathBuf},
};

use accelbus_protocol::{
    Error,
    api::socket::{Call, SOCKET_VARIABLE},
    error::ErrorBody,
};
use rustix::fs::{Mode, OFlags};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::UnixStream,
};

pub const JOB_VARIABLE: &str = "ACCELBUS_JOB_ID";

/// An attached command has a job's variables, but is its user's own, with their credential.
pub const ATTACHED_VARIABLE: &str = "ACCELBUS_ATTACHED";

pub fn is_a_job() -> bool {
    std::env::var_os(JOB_VARIABLE).is_some() && std::env::var_os(ATTACHED_VARIABLE).is_none()
}

/// That of the job which this process belongs to.
pub fn own_socket() -> Option<PathBuf> {
    std::env::var_os(SOCKET_VARIABLE).filter(|_| is_a_job()).map(Into::into)
}

pub struct Keeper(BufReader<UnixStream>);

impl Keeper {
    pub async fn connect(socket: &Path) -> io::Result<Self> {
        let stream = match UnixStream::connect(socket).await {
            // An address has room for about a hundred bytes.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => {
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
