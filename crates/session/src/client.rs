//! The user's end of `exec` and `forward`.

use std::{collections::BTreeMap, io, sync::Arc};

use accelbus_protocol::job::TerminalSize;
use bytes::Bytes;
pub use russh::Sig as Signal;
use russh::{
    ChannelMsg, ChannelOpenFailure, ChannelReadHalf, ChannelWriteHalf, Preferred, cipher,
    client::{self, Config, Handle, Msg},
    keys::PublicKeyOrCertificate,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    sync::watch,
};

use crate::{KILL_LEFTOVERS, PACKET_BYTES, QUEUED_MESSAGES, TO_HANDLERS, WINDOW_BYTES, tunnel};

/// An SSH connection to the server inside a job.
pub struct Client {
    handle: Handle<Handler>,
    connection: watch::Receiver<()>,
}

/// It lives as long as the connection, and its sender tells of that.
struct Handler {
    _connection: watch::Sender<()>,
}

impl client::Handler for Handler {
    type Error = russh::Error;

    /// The broker has said who is at the other end, and the server makes a new key each time.
    async fn check_server_key(&mut self, _: &PublicKeyOrCertificate) -> Result<bool, Self::Error> {
        Ok(true)
    }
}

/// What a command inside a job gives.
pub enum Output {
    Stdout(Bytes),
    Stderr(Bytes),
    /// Its status, as a shell would give it. All of its output has come before this.
    Exit(u8),
}

/// The receiving half of a command.
pub struct Outputs(ChannelReadHalf);

/// The sending half of a command. If the connection is gone, its methods do nothing, and [`Outputs`] ends.
pub struct Inputs(ChannelWriteHalf<Msg>);

/// A connection was not made, because the job refused it.
#[derive(Clone, Copy, Debug)]
pub struct NothingListens;

impl Client {
    /// For a stream through the broker, whose connections are encrypted already.
    pub async fn connect(
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) -> io::Result<Self> {
        Self::connect_with(
            Preferred { cipher: vec![cipher::NONE].into(), ..Preferred::DEFAULT },
            stream,
        )
        .await
    }

    /// For a stream that goes straight from one node of a job to another.
    pub async fn connect_encrypted(
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) -> io::Result<Self> {
        Self::connect_with(Preferred::DEFAULT, stream).await
    }

    async fn connect_with(
        preferred: Preferred,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) -> io::Result<Self> {
        let mut config = Config::default();
        config.preferred = preferred;
        config.window_size = WINDOW_BYTES;
        config.maximum_packet_size = PACKET_BYTES;
        config.channel_buffer_size = QUEUED_MESSAGES;
        let (sender, connection) = watch::channel(());
        let connect = async {
            let handler = Handler { _connection: sender };
            let mut handle = client::connect_stream(Arc::new(config), stream, handler).await?;
            handle.authenticate_none("job").await?;
            Ok::<_, russh::Error>(Self { handle, connection })
        };
        connect.await.map_err(io::Error::other)
    }

    /// Starts the session's command. A `terminal` is given by its size, and by its type as `TERM` has it.
    /// The command gets `env` on top of the job's variables.
    pub async fn start(
        &self,
        terminal: Option<(TerminalSize, &str)>,
        env: &BTreeMap<String, String>,
    ) -> io::Result<(Inputs, Outputs)> {
        let start = async {
            let (outputs, inputs) = self.handle.channel_open_session().await?.split();
            if let Some((TerminalSize { rows, columns }, kind)) = terminal {
                inputs.request_pty(false, kind, columns.into(), rows.into(), 0, 0, &[]).await?;
            }
            for (name, value) in env {
                inputs.set_env(false, name, value).await?;
            }
            inputs.request_shell(false).await?;
            Ok::<_, russh::Error>((Inputs(inputs), Outputs(outputs)))
        };
        start.await.map_err(io::Error::other)
    }

    /// Carries a connection to the session's port, until both sides have finished.
    pub async fn forward(&self, socket: TcpStream) -> Result<(), NothingListens> {
        // The server knows where the session leads, and ignores these addresses.
        match self.handle.channel_open_direct_tcpip("", 0, "", 0).await {
            Ok(channel) => tunnel::carry_tcp(channel, socket).await,
            Err(error) => {
                // A reset is the nearest thing to a refusal, for a connection that has been accepted.
                let _ = socket.set_zero_linger();
                if let russh::Error::ChannelOpenFailure(ChannelOpenFailure::ConnectFailed) = error {
                    return Err(NothingListens);
                }
            }
        }
        Ok(())
    }

    /// Resolves once the connection has ended.
    pub async fn ended(&self) {
        let _ = self.connection.clone().changed().await;
    }
}

impl Outputs {
    /// `None` if the connection has ended.
    pub async fn next(&mut self) -> Option<Output> {
        loop {
            return Some(match self.0.wait().await? {
                ChannelMsg::Data { data } => Output::Stdout(data),
                ChannelMsg::ExtendedData { data, .. } => Output::Stderr(data),
                ChannelMsg::ExitStatus { exit_status } => {
                    Output::Exit(exit_status.try_into().unwrap_or(u8::MAX))
                }
                _ => continue,
            });
        }
    }
}

impl Inputs {
    /// Waits while the command does not read.
    pub async fn write(&self, data: Bytes) {
        let _ = self.0.data_bytes(data).await;
    }

    pub async fn end_input(&self) {
        let _ = self.0.eof().await;
    }

    pub async fn resize(&self, TerminalSize { rows, columns }: TerminalSize) {
        let _ = self.0.window_change(columns.into(), rows.into(), 0, 0).await;
    }

    /// Sends any signal to the command's process group, by its number on the host.
    pub async fn signal_by_number(&self, number: i32) {
        self.signal(Signal::Custom(number.to_string())).await;
    }

    /// Sends a signal to the [processes that handle it](crate::signal_handlers).
    pub async fn signal_handlers(&self, name: accelbus_protocol::signal::SignalName) {
        self.signal(Signal::Custom(format!("{name}{TO_HANDLERS}"))).await;
    }

    /// Sends a signal [once a process handles it](crate::warn_handlers).
    pub async fn warn_handlers(&self, name: accelbus_protocol::signal::SignalName) {
        self.signal(Signal::Custom(format!("{name}{}", crate::AS_WARNING))).await;
    }

    /// Has the command's process group killed if its output is still open [a while](crate::LINGER) after its end.
    pub async fn kill_leftovers(&self) {
        self.signal(Signal::Custom(KILL_LEFTOVERS.into())).await;
    }

    /// Sends a signal to the command's process group.
    pub async fn signal(&self, signal: Signal) {
        let _ = self.0.signal(signal).await;
    }
}
