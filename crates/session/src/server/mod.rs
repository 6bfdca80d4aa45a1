//! The SSH server of one session. A keeper starts it as a process of the job, with the session's stream as its
//! standard input and output. So all that it starts, opens or connects to has the job's rights and limits.

mod command;
mod handler;
mod key_agent;
mod sftp;
mod vs_code;

use std::{
    ffi::OsString, io, os::fd::AsFd, path::PathBuf, process::ExitCode, sync::Arc, time::Duration,
};

use accelbus_protocol::limits::CHANNELS_PER_SESSION;
use russh::{
    Disconnect, Preferred, SshId, cipher,
    keys::{PrivateKey, ssh_key::private::Ed25519Keypair},
    server::Config,
};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    net::unix::pipe::{Receiver, Sender},
    signal::unix::{SignalKind, signal},
    sync::watch,
};

use self::handler::Handler;
use crate::{PACKET_BYTES, QUEUED_MESSAGES, SERVER_ID, WINDOW_BYTES};

/// The first argument that makes the binary this server.
const COMMAND: &str = "serve-session";
/// Once the job is stopping and the session's commands have ended, the client has this long to take what is
/// left and to leave by itself.
const LINGER: Duration = Duration::from_millis(500);

/// As the folder of a session, this stands for the job's `HOME`, or for `/` if that cannot be entered.
pub const HOME_OR_ROOT: &str = "~";

/// What the server lets its client do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Permit {
    /// Run this program with these arguments, or the job's shell if there are none.
    Exec(Vec<OsString>),
    /// Connect to this port on the loopback address.
    Forward(u16),
    Anything,
}

impl Permit {
    /// The binary's arguments for a server whose commands start in `folder`.
    pub fn arguments(self, folder: PathBuf) -> Vec<OsString> {
        let mut arguments = vec![COMMAND.into(), folder.into()];
        match self {
            Self::Exec(command) => arguments.extend(["exec".into()].into_iter().chain(command)),
            Self::Forward(port) => arguments.extend(["forward".into(), port.to_string().into()]),
            Self::Anything => arguments.push("ssh".into()),
        }
        arguments
    }
}

/// Serves a session if a keeper started this process for that. The binary calls it before all else.
pub fn main_if_asked() -> Option<ExitCode> {
    let mut arguments = std::env::args_os().skip(1);
    arguments.next().filter(|argument| argument == COMMAND)?;
    let folder = PathBuf::from(arguments.next()?);
    let permit = match arguments.next()?.to_str()? {
        "exec" => Permit::Exec(arguments.collect()),
        "forward" => Permit::Forward(arguments.next()?.to_str()?.parse().ok()?),
        "ssh" => Permit::Anything,
        _ => return None,
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let served = runtime.and_then(|runtime| {
        let served = runtime.block_on(serve(permit, folder));
        // This drops the tasks of commands that are still running, which hangs those up.
        runtime.shutdown_background();
        served
    });
    Some(if served.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn serve(permit: Permit, folder: PathBuf) -> io::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let [input, output] = [io::stdin().as_fd(), io::stdout().as_fd()].map(|end| {
        rustix::io::ioctl_fionbio(end, true)?;
        end.try_clone_to_owned()
    });
    let input = Receiver::from_owned_fd_unchecked(input?)?;
    let mut input = BufReader::with_capacity(4 * PACKET_BYTES as usize, input);
    let output = Sender::from_owned_fd_unchecked(output?)?;

    let is_stopping = watch::Sender::new(false);
    let handler = Handler::new(permit, folder, is_stopping.clone());
    let start = async {
        // The client speaks first. Until then the keeper may still be answering its agent on this socket.
        input.fill_buf().await?;
        let stream = tokio::io::join(input, output);
        russh::server::start_stream(Arc::new(config()?), stream, handler)
            .await
            .map_err(io::Error::other)
    };
    let (handle, connection) = tokio::select! {
        started = start => started?,
        _ = terminate.recv() => return Ok(()),
    };
    let stop_with_the_job = async {
        terminate.recv().await;
        is_stopping.send_replace(true);
        // Waits for the commands, which have got the job's TERM and have its grace. Each holds a receiver.
        is_stopping.closed().await;
        tokio::time::sleep(LINGER).await;
        let _ = handle
            .disconnect(Disconnect::ByApplication, "the job is ending".into(), "en".into())
            .await;
        std::future::pending().await
    };
    tokio::select! {
        ended = connection => ended.map_err(io::Error::other),
        never = stop_with_the_job => never,
    }
}

fn config() -> io::Result<Config> {
    let mut seed = [0; 32];
    getrandom::fill(&mut seed).map_err(|error| io::Error::other(error.to_string()))?;
    let mut config = Config::default();
    config.server_id = SshId::Standard(SERVER_ID.into());
    config.keys = vec![PrivateKey::from(Ed25519Keypair::from_seed(&seed))];
    // Only Accelbus's own client asks for the cipher `none`.
    let ciphers = [&Preferred::DEFAULT.cipher[..], &[cipher::NONE]].concat();
    config.preferred = Preferred { cipher: ciphers.into(), ..Preferred::DEFAULT };
    config.window_size = WINDOW_BYTES;
    config.maximum_packet_size = PACKET_BYTES;
    config.channel_buffer_size = QUEUED_MESSAGES;
    config.max_channels = CHANNELS_PER_SESSION;
    // The stream notices a client that has gone, and an idle one may stay.
    config.inactivity_timeout = None;
    Ok(config)
}
