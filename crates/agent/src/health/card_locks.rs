//! Keeps two agents of one deployment from offering the same real card, which two jobs would then get.
//!
//! A lock is a name in the kernel's abstract socket namespace. It needs no folder that all accounts can
//! write, and it ends with the agent.

use std::{
    collections::HashMap,
    io,
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixDatagram},
    },
};

use accelbus_protocol::digest::Digest;
use uuid::Uuid;

use crate::discovery::Found;

/// The locks that this agent holds on its machine's cards.
#[derive(Default)]
pub struct CardLocks(HashMap<String, UnixDatagram>);

impl CardLocks {
    /// Locks the cards that were found, and takes out those that another agent has locked.
    pub fn keep_own(&mut self, found: &mut Found, deployment: Uuid) {
        let Found { devices, readings, notes, .. } = found;
        devices.retain(|sighting| {
            let card = sighting.device.device_uuid.as_ref().filter(|_| sighting.device.is_gpu());
            let Some(card) = card.filter(|card| !self.lock(&format!("{deployment}/{card}"))) else {
                return true;
            };
            notes.push(format!(
                "card {card} is left out, since another agent on this machine offers it"
            ));
            readings.remove(card);
            false
        });
    }

    /// Says whether the card is this agent's.
    fn lock(&mut self, card: &str) -> bool {
        if self.0.contains_key(card) {
            return true;
        }
        let name = SocketAddr::from_abstract_name(format!("accelbus-card-{}", Digest::of(card)));
        match name.and_then(|name| UnixDatagram::bind_addr(&name)) {
            Ok(socket) => {
                self.0.insert(card.into(), socket);
                true
            }
            Err(error) => error.kind() != io::ErrorKind::AddrInUse,
        }
    }
}
