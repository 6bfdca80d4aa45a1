//! What an agent and a keeper say to each other: one JSON value a line, over a Unix socket.
//!
//! A keeper may outlive an upgrade of the agent, so both sides ignore what they do not know, and
//! this protocol changes only by adding.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use accelbus_protocol::{api::agent::Progress, job::AttemptId};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    net::{
        UnixStream,
        unix::{OwnedReadHalf, OwnedWriteHalf},
    },
};

use crate::account::Account;

/// For a later agent, which may have requests that this keeper would ignore.
pub const VERSION: u32 = 1;

pub type KeeperId = uuid::Uuid;

pub fn record_name(id: KeeperId) -> String {
    format!("{id}.json")
}

pub fn socket_name(id: KeeperId) -> String {
    format!("{id}.sock")
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Run(Box<Launch>),
    Stop(AttemptId),
    /// A line for the job's standard error.
    Tell(AttemptId, String),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Launch {
    pub id: AttemptId,
    pub command: Vec<String>,
    pub cwd: PathBuf,
    /// All of it: nothing is inherited.
    pub env: BTreeMap<String, String>,
    /// `None` is the keeper's own.
    pub account: Option<Account>,
    pub output: PathBuf,
    pub stdout: PathBuf,
    pub stderr: PathBuf,
    pub time_limit_ms: Option<u64>,
    pub grace_ms: u64,
}

/// The keeper's only message, sent on connecting and at each change, and the content of its file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    pub version: u32,
    pub pid: i32,
    pub cgroup: Option<PathBuf>,
    /// The last that it took. Once that has ended, the keeper is ready for another.
    pub attempt: Option<Progress>,
}

impl Status {
    pub fn read(record: &Path) -> Option<Self> {
        serde_json::from_slice(fs::read(record).ok()?.split(|&byte| byte == b'\n').next()?).ok()
    }
}

pub fn line(message: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(message).expect("the agent's folder has a UTF-8 path");
    line.push(b'\n');
    line
}

pub struct Channel {
    reader: Lines<BufReader<OwnedReadHalf>>,
    writer: OwnedWriteHalf,
}

impl Channel {
    pub fn new(stream: UnixStream) -> Self {
        let (reader, writer) = stream.into_split();
        Self { reader: BufReader::new(reader).lines(), writer }
    }

    /// `None` once the other side is gone. Safe to cancel.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> Option<T> {
        loop {
            if let Ok(message) = serde_json::from_str(&self.reader.next_line().await.ok()??) {
                return Some(message);
            }
        }
    }

    /// If the other side is gone, the next `receive` says so.
    pub async fn send(&mut self, message: &impl Serialize) {
        let _ = self.writer.write_all(&line(message)).await;
    }

    /// Says that nothing more will come, and waits for the other side to go.
    pub async fn hang_up<T: DeserializeOwned>(mut self) {
        let _ = self.writer.shutdown().await;
        while self.receive::<T>().await.is_some() {}
    }
}
