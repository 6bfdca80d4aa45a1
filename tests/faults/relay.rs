//! The wire between one client and the NATS server, which the test can cut.

use std::{
    net::Ipv4Addr,
    sync::{
        Arc,
        atomic::{AtomicU16, Ordering},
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

use crate::lab::free_port;

pub struct Relay {
    pub url: String,
    server: u16,
    is_cut: watch::Sender<bool>,
    /// This side's, of the last connection to the server.
    last_port: Arc<AtomicU16>,
}

impl Relay {
    pub async fn to(server: u16) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, free_port())).await.unwrap();
        let url = format!("nats://{}", listener.local_addr().unwrap());
        let relay = Self { url, server, is_cut: Default::default(), last_port: Arc::default() };
        let (is_cut, last_port) = (relay.is_cut.subscribe(), relay.last_port.clone());
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(carry(client, server, is_cut.clone(), last_port.clone()));
            }
        });
        relay
    }

    /// As with a pulled cable, neither side is told, and what was sent meanwhile arrives late.
    pub fn set_cut(&self, is_cut: bool) {
        self.is_cut.send_replace(is_cut);
    }

    /// Whether the server has not yet closed the last connection, by the kernel's word.
    pub fn is_served(&self) -> bool {
        let ends = (self.server, self.last_port.load(Ordering::Relaxed));
        procfs::net::tcp().unwrap().iter().any(|it| {
            (it.local_address.port(), it.remote_address.port()) == ends
                && it.state == TcpState::Established
        })
    }
}

async fn carry(
    mut client: TcpStream,
    server: u16,
    mut is_cut: watch::Receiver<bool>,
    last_port: Arc<AtomicU16>,
) -> io::Result<()> {
    drop(is_cut.wait_for(|is_cut| !is_cut).await);
    let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, server)).await?;
    last_port.store(server.local_addr()?.port(), Ordering::Relaxed);
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    tokio::select! {
        ended = pump(from_client, to_server, is_cut.clone()) => ended,
        ended = pump(from_server, to_client, is_cut) => ended,
    }
}

async fn pump(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    mut is_cut: watch::Receiver<bool>,
) -> io::Result<()> {
    let mut buffer = vec![0; 1 << 16];
    loop {
        let read = from.read(&mut buffer).await;
        drop(is_cut.wait_for(|is_cut| !is_cut).await);
        match read? {
            0 => return Ok(()),
            length => to.write_all(&buffer[..length]).await?,
        }
    }
}
