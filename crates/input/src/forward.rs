//! The ports of `accelbus forward`, and the host names under which SSH reaches jobs.

use std::str::FromStr;

use accelbus_protocol::{Error, job::JobId, phrase::quoted, port::Port};

/// What `job-41` begins with.
pub const SSH_HOST_PREFIX: &str = "job-";

/// `[LOCAL:]PORT`
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PortPair {
    /// The port on the user's machine, where 0 is any free one.
    pub local: Option<u16>,
    pub port: Port,
}

impl FromStr for PortPair {
    type Err = String;

    /// It also takes `8888:localhost:8888`, as people write it for `ssh -L`.
    fn from_str(text: &str) -> Result<Self, String> {
        let (local, port) = match text.split(':').collect::<Vec<_>>()[..] {
            [port] => (None, port),
            [local, port] | [local, "localhost" | "127.0.0.1", port] => (Some(local), port),
            _ => {
                return Err(
                    "write PORT or LOCAL:PORT; both ends are always on the loopback address".into(),
                );
            }
        };
        let number = |local: &str| {
            local.trim().parse().map_err(|_| {
                format!("the local port is a number up to 65535, not {}", quoted(local))
            })
        };
        Ok(Self {
            local: local.map(number).transpose()?,
            port: port.parse().map_err(|error: Error| error.message)?,
        })
    }
}

/// The job that a host name such as `job-41` stands for.
pub fn job_of_ssh_host(name: &str) -> Result<JobId, String> {
    let id = name
        .to_lowercase()
        .strip_prefix(SSH_HOST_PREFIX)
        .and_then(|id| id.parse::<u64>().ok()?.try_into().ok());
    id.ok_or_else(|| {
        format!("{} names no job; write `job-` and its id, as in job-41", quoted(name))
    })
}
