//! The wire between one client and the NATS server, which the test can cut.

use std::{
    net::Ipv4Addr,
    sync::{
        Arc,
        atomic::{AtomicU16, AtomicU64, Ordering},
    },
};

use procfs::net::TcpState;
use tokio::{
    io::{self, AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::watch,
};

use super::{free_port, until};

pub struct Relay {
    pub url: String,
    server: u16,
    wire: Arc<Wire>,
}

/// What the relay's connections share.
#[derive(Default)]
struct Wire {
    is_cut: watch::Sender<bool>,
    /// This side's, of the last connection to the server.
    last_port: AtomicU16,
    /// The bytes that have passed, in both directions.
    carried: AtomicU64,
    /// The wire is cut when `carried` reaches this, unless it is 0.
    cut_at: AtomicU64,
}

impl Relay {
    pub async fn to(server: u16) -> Self {
        Self::from(TcpListener::bind((Ipv4Addr::LOCALHOST, free_port())).await.unwrap(), server)
    }

    pub fn from(listener: TcpListener, server: u16) -> Self {
        let url = format!("nats://{}", listener.local_addr().unwrap());
        let relay = Self { url, server, wire: Arc::default() };
        let wire = relay.wire.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(carry(client, server, wire.clone()));
            }
        });
        relay
    }

    /// As with a pulled cable, neither side is told, and what was sent meanwhile arrives late.
    pub fn set_cut(&self, is_cut: bool) {
        self.wire.cut_at.store(0, Ordering::Relaxed);
        self.wire.is_cut.send_replace(is_cut);
    }

    /// Cuts the wire once this many more bytes have passed, which is in the middle of a larger transfer.
    pub fn cut_after(&self, bytes: u64) {
        self.wire.cut_at.store(self.carried() + bytes, Ordering::Relaxed);
    }

    pub async fn is_cut(&self) {
        until("the wire is cut", async || *self.wire.is_cut.borrow()).await
    }

    pub fn carried(&self) -> u64 {
        self.wire.carried.load(Ordering::Relaxed)
    }

    /// Whether the server has not yet closed the last connection, by the kernel's word.
    pub fn is_served(&self) -> bool {
        let ends = (self.server, self.wire.last_port.load(Ordering::Relaxed));
        procfs::net::tcp().unwrap().iter().any(|it| {
            (it.local_address.port(), it.remote_address.port()) == ends
                && it.state == TcpState::Established
        })
    }
}

async fn carry(mut client: TcpStream, server: u16, wire: Arc<Wire>) -> io::Result<()> {
    wire.is_whole().await;
    let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, server)).await?;
    wire.last_port.store(server.local_addr()?.port(), Ordering::Relaxed);
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    tokio::select! {
        ended = wire.pump(from_client, to_server) => ended,
        ended = wire.pump(from_server, to_client) => ended,
    }
}

impl Wire {
    async fn is_whole(&self) {
        drop(self.is_cut.subscribe().wait_for(|is_cut| !is_cut).await);
    }

    async fn pump(&self, mut from: ReadHalf<'_>, mut to: WriteHalf<'_>) -> io::Result<()> {
        let mut buffer = vec![0; 1 << 16];
        loop {
            let read = from.read(&mut buffer).await;
            self.is_whole().await;
            let length = read?;
            if length == 0 {
                return Ok(());
            }
            to.write_all(&buffer[..length]).await?;
            let carried = self.carried.fetch_add(length as u64, Ordering::Relaxed);
            if (1..=carried).contains(&self.cut_at.load(Ordering::Relaxed)) {
                self.is_cut.send_replace(true);
            }
        }
    }
}
