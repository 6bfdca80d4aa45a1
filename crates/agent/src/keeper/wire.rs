//! What an agent and a keeper say to each other: one JSON value a line, over a Unix socket.
//!
//! A keeper may outlive an upgrade of the agent, and a new agent adopts it. So every message changes
//! only by adding, except [`Launch`], which goes only to a keeper of the same [`VERSION`].

use std::{
    collections::BTreeMap,
    fs,
    net::IpAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use accelbus_protocol::{
    amount::{Mebibytes, Millicores},
    api::{
        agent::{Ending, Progress, Purpose},
        gathering::{NodeFacts, Peers},
    },
    container::Image,
    job::{AttemptId, JobId, ProcessSpec},
    origin::{DEFAULT_UMASK, FolderIdentity},
    slurm::Allocation,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    net::{
        UnixStream,
        unix::{OwnedReadHalf, OwnedWriteHalf},
    },
};

use super::{lease::Lease, mounts::AllowedMount};
use crate::{
    logs::{Log, OrderFile, Reader},
    system::{account::Account, engine::Engine, fence::Denied, shortage::bad_host},
};

/// A keeper of an earlier version would ignore parts of a launch, so it finishes its job and gets no other.
pub const VERSION: u32 = 6;
/// In the keepers' folder. Here the agent takes jobs' requests, one to a connection.
pub const AGENT_SOCKET: &str = "agent.sock";

pub type KeeperId = uuid::Uuid;

pub fn record_name(id: KeeperId) -> String {
    format!("{id}.json")
}

pub fn socket_name(id: KeeperId) -> String {
    format!("{id}.sock")
}

/// Here the keeper takes sessions, one to a connection.
pub fn sessions_socket_name(id: KeeperId) -> String {
    format!("{id}.sessions")
}

/// Holds the id of the job's container, once there is one.
pub fn container_id_name(id: KeeperId) -> String {
    format!("{id}.cid")
}

pub fn container_env_name(id: KeeperId) -> String {
    format!("{id}.env")
}

/// A message from an agent to a keeper.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Run(Box<Launch>),
    /// Has a prepared node connect to the job's other nodes.
    Connect(AttemptId, Box<Peers>),
    /// Has a connected node start its command.
    Go(AttemptId),
    Stop(AttemptId),
    /// Stops the job at once, and fails it for this cause.
    Abort(AttemptId, String),
    /// A line for the job's standard error.
    Tell(AttemptId, String),
    /// Changes the attempt's time limit, in milliseconds.
    Limit(AttemptId, Option<u64>),
    /// Its lease now counts from this time since boot.
    Renew(AttemptId, Duration),
    /// What the agent has just seen of the attempt's cards. The keeper sums these up, since it outlives the agent.
    Sample(AttemptId, GpuSample),
}

/// What an attempt does with its cards at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GpuSample {
    /// The most that it uses of any one card.
    pub memory: Mebibytes,
    /// What it holds of that card.
    pub held: Option<Mebibytes>,
    /// The mean of its cards, in percent. A partition of a card reports none.
    pub load: Option<f32>,
    pub cards_used: u32,
}

/// A session that the tracker has authorised. The keeper answers with a `Result<SessionStart, Error>`.
#[derive(Debug, Serialize, Deserialize)]
pub struct SessionRequest {
    pub attempt: AttemptId,
    pub purpose: Purpose,
}

/// All that a keeper needs to run one attempt: the job's process, and what the agent has chosen for it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Launch {
    pub id: AttemptId,
    /// The process as it was submitted, except that `env` is complete: nothing is inherited.
    pub process: ProcessSpec,
    /// The folder on the host in which it starts. This takes the place of the process's own `cwd`.
    pub cwd: PathBuf,
    /// The account under which the job runs. `None` is the keeper's own.
    pub account: Option<Account>,
    pub output: PathBuf,
    /// A file to create if the job leaves any results.
    pub output_mark: PathBuf,
    pub socket: PathBuf,
    pub stdout: LogPlan,
    pub stderr: LogPlan,
    /// Where to note the order of the two logs. An agent of release 0.1.0 names none.
    #[serde(default)]
    pub log_order: Option<OrderFile>,
    /// No earlier attempt of the job has started.
    pub is_first_start: bool,
    pub time_limit: Option<Duration>,
    pub grace: Duration,
    /// What an attached command gets. With none, nothing can attach.
    pub shared_env: BTreeMap<String, String>,
    /// This binary, at a path from which the job's account can run it on the host.
    pub session_binary: PathBuf,
    /// The folder on the host in which sessions start.
    pub session_folder: PathBuf,
    pub is_hold: bool,
    pub cpu: Option<Millicores>,
    pub memory: Option<Mebibytes>,
    /// The devices of the cards that the job must not be able to open.
    pub denied_devices: Denied,
    pub lease: Option<Lease>,
    /// The pack with which to fill `cwd`.
    pub upload: Option<PathBuf>,
    /// A line for the job's standard error, which says what it lacks of its earlier results.
    pub notice: Option<String>,
    /// Where to write the process's script.
    pub script: Option<PathBuf>,
    pub container: Option<Container>,
    /// Where to make its scratch folder. An agent of release 0.1.0 names none.
    #[serde(default)]
    pub scratch: Option<PathBuf>,
    /// Set if it may take over empty folders from the keeper's last job, and leave its own to the next.
    #[serde(default)]
    pub folder_reuse: Option<FolderReuse>,
    /// Where to put what a Slurm script needs, if the job is one.
    pub slurm_folder: Option<PathBuf>,
    /// What the job's `srun` is told about the job. It is set whenever `slurm_folder` is.
    #[serde(default)]
    pub slurm_allocation: Option<Allocation>,
    /// The folder that `cwd` must be.
    pub cwd_identity: Option<FolderIdentity>,
    /// Set if the job has asked for a number of nodes.
    #[serde(default)]
    pub node: Option<NodePlan>,
}

/// How the jobs of an array pass their empty folders on.
#[derive(Debug, Serialize, Deserialize)]
pub struct FolderReuse {
    pub array: JobId,
    /// Where this job's output folder waits for the next job.
    pub parked_at: PathBuf,
}

/// What a keeper needs to run one node of a job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodePlan {
    pub facts: NodeFacts,
    /// The host's address, if an admin has named one.
    pub named_address: Option<IpAddr>,
    /// The address from which the broker sees this host connect.
    pub broker_facing_address: Option<IpAddr>,
    /// The launcher's port, if this is node 0.
    pub master_port: u16,
    /// How many processes MPI is to start on each node.
    pub slots: u64,
    pub gpu_count: u64,
    /// Where to put the files that launchers need.
    pub folder: PathBuf,
}

impl Launch {
    pub fn has_several_nodes(&self) -> bool {
        self.node.as_ref().is_some_and(|node| node.facts.hosts.len() > 1)
    }

    pub fn umask(&self) -> u32 {
        self.process.umask.unwrap_or(DEFAULT_UMASK)
    }

    pub fn uid(&self) -> u32 {
        self.account
            .as_ref()
            .map_or_else(|| rustix::process::geteuid().as_raw(), |account| account.uid)
    }

    /// Does `work` with the rights of the job, and no more.
    pub fn as_the_job<T: Send>(
        &self,
        work: impl FnOnce() -> Result<T, Ending> + Send,
    ) -> Result<T, Ending> {
        match &self.account {
            Some(account) => account.act(work).map_err(bad_host("act as the job's account"))?,
            None => work(),
        }
    }
}

/// Where and how a keeper writes one of a job's streams.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LogPlan {
    pub log: Log,
    /// Where in the log this attempt begins.
    pub offset: u64,
    pub most_bytes: u64,
    /// Set if the job's submitter is to get every byte.
    pub reader: Option<Reader>,
    /// The job's own file, which gets all of it.
    pub copy: Option<PathBuf>,
}

/// The container in which an attempt is to run.
#[derive(Debug, Serialize, Deserialize)]
pub struct Container {
    pub engine: Engine,
    pub name: String,
    pub image: Image,
    /// The working folder inside the container. `None` is the image's own.
    pub cwd: Option<String>,
    pub allowed_mounts: Vec<AllowedMount>,
    /// The engine's options that give it its cards.
    pub cards: Vec<String>,
    /// This binary.
    pub binary: PathBuf,
    /// The folder of the libraries with which this binary runs in any image. `None` if it needs none.
    pub libraries: Option<PathBuf>,
}

/// The keeper's only message, sent on connecting and at each change, and the content of its file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    pub version: u32,
    pub pid: i32,
    pub cgroup: Option<PathBuf>,
    /// The further cgroups that limit its job.
    pub more_cgroups: Vec<PathBuf>,
    /// The last attempt that the keeper took. Once that has ended, the keeper is ready for another.
    pub attempt: Option<Progress>,
    /// Someone has a session in that attempt, or has attached a command to it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_attended: bool,
}

impl Status {
    pub fn cgroups(&self) -> impl Iterator<Item = &Path> {
        self.cgroup.iter().chain(&self.more_cgroups).map(PathBuf::as_path)
    }

    pub fn read(record: &Path) -> Option<Self> {
        serde_json::from_slice(fs::read(record).ok()?.split(|&byte| byte == b'\n').next()?).ok()
    }
}

pub fn line(message: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(message).expect("the agent's folder has a UTF-8 path");
    line.push(b'\n');
    line
}

/// Reads one line, and none of the bytes that follow it. `None` if the other side has gone, or is not understood.
pub async fn read_line_unbuffered<T: DeserializeOwned>(stream: &mut UnixStream) -> Option<T> {
    let mut line = String::new();
    BufReader::with_capacity(1, stream).read_line(&mut line).await.ok()?;
    serde_json::from_str(&line).ok()
}

/// A connection that carries one JSON value a line.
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

#[cfg(test)]
#[path = "../../../../tests/released/keeper_messages.rs"]
mod tests;
