//! The socket of one attempt, through which its processes reach the broker and commands attach.
//!
//! The keeper says which attempt asks, and so a job needs no credential.

use std::{
    collections::BTreeMap,
    fs, io,
    os::{fd::AsRawFd, unix::fs::lchown},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
};

use accelbus_protocol::{
    Error, ErrorCode, Operation,
    api::{
        agent::Relayed,
        socket::{ATTACH, Attached, Call, LINE_BYTES, NODE_EXEC},
        tracker::SetProperty,
    },
    decode,
    error::ErrorBody,
    job::{AttemptId, Steps},
};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{UnixListener, UnixStream},
    sync::{Notify, mpsc, oneshot, watch},
    task::JoinSet,
};

use super::{
    history::History,
    nodes::{self, Neighbours},
    wire::{self, Channel, Launch},
};

/// More wait their turn.
const MOST_CONNECTIONS: usize = 256;

/// The listening socket of one attempt.
pub struct Socket {
    path: PathBuf,
    listener: UnixListener,
    connections: JoinSet<()>,
    attempt: Arc<Attempt>,
    attaching: mpsc::UnboundedReceiver<Attachment>,
}

struct Attempt {
    id: AttemptId,
    uid: u32,
    env: BTreeMap<String, String>,
    attaching: mpsc::UnboundedSender<Attachment>,
    is_stopping: watch::Sender<bool>,
    neighbours: Option<Arc<Neighbours>>,
    /// It is notified whenever the job sets a property, as a report of progress does.
    progress: Arc<Notify>,
    history: Arc<Mutex<History>>,
}

/// A process outside the job whose descendants are to be the job's.
pub struct Attachment {
    pub pid: i32,
    /// Lets it go ahead. It keeps what it is sent for as long as it is connected.
    pub admit: oneshot::Sender<mpsc::Sender<()>>,
}

impl Socket {
    pub fn open(
        launch: &Launch,
        neighbours: Option<Arc<Neighbours>>,
        progress: Arc<Notify>,
        history: Arc<Mutex<History>>,
    ) -> io::Result<Self> {
        let path = launch.socket.clone();
        let listener = bind(&path)?;
        if let Some(account) = &launch.account {
            lchown(&path, Some(account.uid), Some(account.gid))?;
        }
        let (sender, attaching) = mpsc::unbounded_channel();
        let attempt = Attempt {
            id: launch.id,
            uid: launch.uid(),
            env: launch.shared_env.clone(),
            attaching: sender,
            is_stopping: watch::Sender::new(false),
            neighbours,
            progress,
            history,
        };
        Ok(Self { path, listener, connections: JoinSet::new(), attempt: attempt.into(), attaching })
    }

    /// Serves connections until one wants to attach, or one has ended. Safe to cancel.
    pub async fn serve(&mut self) -> Option<Attachment> {
        loop {
            tokio::select! {
                Ok((stream, _)) = self.listener.accept(), if self.connections.len() < MOST_CONNECTIONS => {
                    let attempt = self.attempt.clone();
                    self.connections.spawn(async move { drop(attempt.converse(stream).await) });
                }
                Some(_) = self.connections.join_next() => return None,
                Some(attachment) = self.attaching.recv() => return Some(attachment),
            }
        }
    }

    /// Tells those that are attached.
    pub fn announce_stop(&self) {
        self.attempt.is_stopping.send_replace(true);
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

fn bind(path: &Path) -> io::Result<UnixListener> {
    match UnixListener::bind(path) {
        // An address has room for about a hundred bytes.
        Err(error) if error.kind() == io::ErrorKind::InvalidInput => {
            let folder = fs::File::open(path.parent().unwrap_or(path))?;
            let briefly = Path::new("/proc/self/fd").join(folder.as_raw_fd().to_string());
            UnixListener::bind(briefly.join(path.file_name().unwrap_or_default()))
        }
        // From a deployment whose database was thrown away.
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
            fs::remove_file(path).and_then(|()| UnixListener::bind(path))
        }
        bound => bound,
    }
}

fn refusal(error: Error) -> Vec<u8> {
    wire::line(&ErrorBody { error })
}

impl Attempt {
    async fn converse(&self, stream: UnixStream) -> io::Result<()> {
        let peer = stream.peer_cred()?;
        let mut stream = BufReader::new(stream);
        loop {
            let mut line = Vec::new();
            let length = (&mut stream).take(LINE_BYTES).read_until(b'\n', &mut line).await? as u64;
            let error = match serde_json::from_slice::<Call>(&line) {
                _ if length == 0 => return Ok(()),
                _ if ![0, self.uid].contains(&peer.uid()) => Error::new(
                    ErrorCode::Forbidden,
                    format!("job {} runs under another Unix account", self.id.job),
                ),
                _ if length == LINE_BYTES => Error::new(
                    ErrorCode::TooLarge,
                    format!("a request takes less than {LINE_BYTES} bytes"),
                ),
                Ok(call) if call.operation == ATTACH => {
                    return self.attach(peer.pid(), stream).await;
                }
                Ok(call) if call.operation == NODE_EXEC => {
                    return self.run_on_node(call.body, stream).await;
                }
                Ok(call) => {
                    if call.operation == SetProperty::NAME {
                        self.note_property(&call.body);
                    }
                    stream.write_all(&wire::line(&self.relay(call).await)).await?;
                    continue;
                }
                Err(error) => Error::invalid(format!(
                    "send one line of JSON with `operation` and `body`: {error}"
                )),
            };
            return stream.write_all(&refusal(error)).await;
        }
    }

    /// Takes in the body of a request to set a property.
    fn note_property(&self, body: &Value) {
        self.progress.notify_one();
        let is_own = body["id"].as_u64().is_none_or(|id| id == self.id.job.get());
        if is_own
            && body["name"] == Steps::PROPERTY
            && let Ok(steps) = Steps::deserialize(&body["value"])
        {
            self.history.lock().unwrap_or_else(PoisonError::into_inner).add_report(&steps);
        }
    }

    async fn relay(&self, Call { operation, body }: Call) -> Value {
        let answer = async {
            let mut agent = Channel::new(UnixStream::connect(wire::AGENT_SOCKET).await.ok()?);
            agent.send(&Relayed { attempt: self.id, operation, body }).await;
            agent.receive().await
        };
        let away =
            || json!(ErrorBody { error: Error::unavailable("this host's agent is not running") });
        answer.await.unwrap_or_else(away)
    }

    /// Answers, and then carries a session with another node.
    async fn run_on_node(&self, body: Value, mut stream: BufReader<UnixStream>) -> io::Result<()> {
        let open = async {
            let neighbours =
                self.neighbours.as_ref().ok_or_else(|| nodes::no_other_node(self.id))?;
            neighbours.open_session(decode::strictly(body)?).await
        };
        match open.await {
            Ok((answer, session)) => {
                stream.write_all(&wire::line(&answer)).await?;
                nodes::join(stream, session).await;
                Ok(())
            }
            Err(error) => stream.write_all(&refusal(error)).await,
        }
    }

    /// Answers, and writes an empty object once the job is being stopped.
    async fn attach(&self, pid: Option<i32>, mut stream: BufReader<UnixStream>) -> io::Result<()> {
        let (admit, admitted) = oneshot::channel();
        // A process of another namespace has no id here.
        if let Some(pid) = pid.filter(|&pid| pid > 0 && !self.env.is_empty()) {
            let _ = self.attaching.send(Attachment { pid, admit });
        } else {
            drop(admit);
        }
        let Ok(_while_connected) = admitted.await else {
            let message = format!(
                "job {} is stopping, is in a container, or cannot see this process",
                self.id.job
            );
            return stream.write_all(&refusal(Error::new(ErrorCode::Conflict, message))).await;
        };
        stream.write_all(&wire::line(&Attached { env: self.env.clone() })).await?;
        let mut is_stopping = self.is_stopping.subscribe();
        tokio::select! {
            _ = stream.read_u8() => {}
            _ = async { is_stopping.wait_for(|is| *is).await.is_ok() } => {}
        }
        if !*is_stopping.borrow() {
            return Ok(());
        }
        stream.write_all(b"{}\n").await?;
        stream.read_u8().await.map(drop)
    }
}
