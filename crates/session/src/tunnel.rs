//! Carries one connection over an SSH channel.
//!
//! The end of a connection's data travels as SSH's end of file. A channel that closes without one has broken,
//! and that must not look like the end of a download. So the connection is then reset.

use std::time::Duration;

use russh::{Channel, ChannelId, ChannelMsg};
use rustix::net::sockopt::set_socket_linger;
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
    sync::Notify,
};

use crate::read_packet;

/// The kind of message in which one side of SSH, the client or the server, sends on its channels.
pub trait Side: From<(ChannelId, ChannelMsg)> + Send + Sync + 'static {}

impl<T: From<(ChannelId, ChannelMsg)> + Send + Sync + 'static> Side for T {}

pub async fn carry_tcp(channel: Channel<impl Side>, mut socket: TcpStream) {
    let _ = socket.set_nodelay(true);
    // It is set ahead, so that the connection is also reset if this process is killed.
    let _ = set_socket_linger(&socket, Some(Duration::ZERO));
    let (reader, writer) = socket.split();
    if carry(channel, reader, writer).await {
        let _ = set_socket_linger(&socket, None);
    }
}

/// Copies in both directions. Says whether the other side's data came to its proper end.
pub async fn carry(
    channel: Channel<impl Side>,
    mut reader: impl AsyncRead + Unpin,
    mut writer: impl AsyncWrite + Unpin,
) -> bool {
    let (mut incoming, outgoing) = channel.split();
    let has_sent_all = Notify::new();
    let send = async {
        while let Ok(data) = read_packet(&mut reader).await {
            if data.is_empty() || outgoing.data_bytes(data).await.is_err() {
                let _ = outgoing.eof().await;
                has_sent_all.notify_one();
                std::future::pending().await
            }
        }
    };
    let mut has_received_all = false;
    let receive = async {
        let mut has_write_failed = false;
        loop {
            let message = tokio::select! {
                message = incoming.wait() => message,
                () = has_sent_all.notified(), if has_received_all || has_write_failed => return,
            };
            // A failed write does not end it at once, since the connection's last words may still be unread.
            match message {
                Some(ChannelMsg::Data { data }) => {
                    has_write_failed |= writer.write_all(&data).await.is_err()
                }
                Some(ChannelMsg::Eof) => {
                    has_received_all = true;
                    let _ = writer.shutdown().await;
                }
                Some(ChannelMsg::Close) | None => return,
                Some(_) => {}
            }
        }
    };
    tokio::select! {
        () = send => {}
        () = receive => {}
    }
    let _ = outgoing.close().await;
    has_received_all
}
