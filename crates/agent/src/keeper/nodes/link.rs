//! The connections between the keepers of one attempt.
//!
//! A keeper listens on a port from its node's preparation until its end. It greets each caller with who it is, which
//! is all that the check of the network needs. A caller that proves that it has the attempt's key can then have a
//! command run on the node. No broker is involved, so MPI's daemons outlast a restart of the broker or of an agent.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    sync::{Arc, OnceLock},
    time::Duration,
};

use accelbus_protocol::{
    Error, ErrorCode,
    api::{
        agent::{Purpose, SessionStart},
        gathering::Peers,
        socket::LINE_BYTES,
    },
    job::AttemptId,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream, UnixStream},
    sync::mpsc,
    task::JoinSet,
    time,
};
use uuid::Uuid;

use crate::keeper::{
    session_listener::SessionConnection,
    wire::{self, SessionRequest},
};

/// A lost first packet is sent again after 1 s and after 3 s.
pub const GREETING_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a caller may take to say what it wants.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// How many callers may be greeted at a time. Others wait their turn.
const MOST_CALLERS: usize = 256;
const RETRY_INTERVAL: Duration = Duration::from_millis(100);

/// A request for a session, with its connection.
pub type Incoming = (SessionRequest, SessionConnection);

/// What a keeper first says on each connection.
#[derive(Serialize, Deserialize)]
pub struct Greeting {
    attempt: AttemptId,
    rank: u32,
    /// It is new on each connection, so that no proof can be used twice.
    challenge: Uuid,
}

/// Another keeper's request to run a command.
#[derive(Serialize, Deserialize)]
struct Call {
    command: Vec<String>,
    proof: blake3::Hash,
}

fn proof(key: Uuid, challenge: Uuid, command: &[String]) -> blake3::Hash {
    blake3::keyed_hash(blake3::hash(key.as_bytes()).as_bytes(), &wire::line(&(challenge, command)))
}

/// What a node's listeners know of it.
pub struct Identity {
    pub attempt: AttemptId,
    pub rank: u32,
    /// It is set before any node of the attempt starts its command.
    pub key: OnceLock<Uuid>,
    pub sessions: mpsc::UnboundedSender<Incoming>,
}

/// A port on which a node answers, until this is dropped.
pub struct Listener {
    pub port: u16,
    tasks: JoinSet<()>,
}

impl Listener {
    /// With the port 0, the kernel chooses one, from the range that NCCL and Gloo use too.
    pub async fn open(address: IpAddr, port: u16, identity: Arc<Identity>) -> io::Result<Self> {
        let listener = TcpListener::bind((address, port)).await?;
        let (port, mut tasks) = (listener.local_addr()?.port(), JoinSet::new());
        tasks.spawn(async move {
            let mut callers = JoinSet::new();
            loop {
                tokio::select! {
                    accepted = listener.accept(), if callers.len() < MOST_CALLERS => match accepted {
                        Ok((stream, _)) => _ = callers.spawn(time::timeout(CALL_TIMEOUT, answer(stream, identity.clone()))),
                        // Out of descriptors, until a caller leaves.
                        Err(_) => time::sleep(RETRY_INTERVAL).await,
                    },
                    Some(_) = callers.join_next() => {}
                }
            }
        });
        Ok(Self { port, tasks })
    }

    /// Returns once the port is free for another program.
    pub async fn close(mut self) {
        self.tasks.shutdown().await;
    }
}

async fn answer(mut stream: TcpStream, identity: Arc<Identity>) -> io::Result<()> {
    let (attempt, challenge) = (identity.attempt, Uuid::new_v4());
    stream.set_nodelay(true)?;
    stream.write_all(&wire::line(&Greeting { attempt, rank: identity.rank, challenge })).await?;
    let Call { command, proof: given } = read_line(&mut stream).await?;
    if identity.key.get().is_none_or(|key| proof(*key, challenge, &command) != given) {
        return Ok(());
    }
    let (own_end, sessions_end) = UnixStream::pair()?;
    let request = SessionRequest { attempt, purpose: Purpose::Exec(command) };
    let _ = identity.sessions.send((request, SessionConnection(sessions_end.into_std()?)));
    // It outlasts the listener, so that the caller gets the last of the command's output.
    tokio::spawn(join(stream, own_end));
    Ok(())
}

/// Each side waits for the other's line before it sends more, so nothing is read past it.
async fn read_line<T: DeserializeOwned>(stream: &mut TcpStream) -> io::Result<T> {
    let mut line = Vec::new();
    BufReader::new(stream).take(LINE_BYTES).read_until(b'\n', &mut line).await?;
    Ok(serde_json::from_slice(&line)?)
}

/// Copies in both directions, until either side has finished.
pub async fn join(one: impl AsyncRead + AsyncWrite, other: impl AsyncRead + AsyncWrite) {
    let ((mut from_one, mut to_one), (mut from_other, mut to_other)) =
        (tokio::io::split(one), tokio::io::split(other));
    tokio::select! {
        _ = tokio::io::copy(&mut from_one, &mut to_other) => {}
        _ = tokio::io::copy(&mut from_other, &mut to_one) => {}
    }
}

/// Connects to an address, and checks that this node of this attempt answers there.
pub async fn reach(
    address: SocketAddr,
    attempt: AttemptId,
    rank: u32,
) -> io::Result<(TcpStream, Greeting)> {
    let connect = async {
        let mut stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        match read_line::<Greeting>(&mut stream).await {
            Ok(greeting) if (greeting.attempt, greeting.rank) == (attempt, rank) => {
                Ok((stream, greeting))
            }
            _ => Err(io::Error::other("something else answers there")),
        }
    };
    let silence =
        |_| io::Error::other(format!("no answer within {} s", GREETING_TIMEOUT.as_secs()));
    time::timeout(GREETING_TIMEOUT, connect).await.map_err(silence)?
}

/// Opens a session in which another node runs a command. It waits for a node that is still starting.
pub async fn call(
    peers: &Peers,
    attempt: AttemptId,
    rank: u32,
    command: &[String],
) -> Result<TcpStream, Error> {
    let last = peers.keepers.len() - 1;
    let address = *peers
        .keepers
        .get(rank as usize)
        .ok_or_else(|| Error::field("node", format!("is at most {last}")))?;
    let ask = async || {
        let (mut stream, greeting) = reach(address, attempt, rank).await?;
        let call =
            Call { command: command.into(), proof: proof(peers.key, greeting.challenge, command) };
        stream.write_all(&wire::line(&call)).await?;
        io::Result::Ok((read_line::<Result<SessionStart, Error>>(&mut stream).await?, stream))
    };
    loop {
        match ask().await {
            Ok((Ok(SessionStart::Open { .. }), stream)) => return Ok(stream),
            Ok((Ok(_), _)) => time::sleep(RETRY_INTERVAL).await,
            Ok((Err(error), _)) => return Err(error),
            Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {
                let message = format!(
                    "node {rank} has ended. A job that starts its work on other nodes from node 0 needs --head-only"
                );
                return Err(Error::new(ErrorCode::Conflict, message));
            }
            Err(error) => {
                return Err(Error::unavailable(format!(
                    "cannot reach node {rank} at {address}: {error}"
                )));
            }
        }
    }
}
