//! Chooses free TCP ports for jobs.

use std::{net::Ipv4Addr, ops::Range};

use tokio::net::TcpSocket;

/// Gives out the ports of a range in turn, so that two jobs that have not bound theirs yet do not get the same.
pub struct Ports {
    range: Range<u16>,
    last: u16,
}

impl Ports {
    pub fn new(range: Range<u16>) -> Self {
        // Anywhere, so that a new agent does not begin where its jobs' ports are.
        let last = range.start + uuid::Uuid::new_v4().as_u128() as u16 % range.len() as u16;
        Self { range, last }
    }

    pub fn next_free(&mut self) -> Option<u16> {
        let is_free = |port: &u16| {
            TcpSocket::new_v4()
                .is_ok_and(|socket| socket.bind((Ipv4Addr::UNSPECIFIED, *port).into()).is_ok())
        };
        self.last = (self.last + 1..self.range.end).chain(self.range.clone()).find(is_free)?;
        Some(self.last)
    }
}
