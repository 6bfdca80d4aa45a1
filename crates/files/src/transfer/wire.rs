//! The messages of a transfer. Each is a byte for its kind, four bytes for its length, and its body.

use std::io::{self, Read, Write};

use accelbus_protocol::{Error, digest::Digest};
use serde::{Deserialize, Serialize};

use super::Need;
use crate::{
    Hash, Listing,
    listing::{self, MOST_JSON_BYTES, Missing},
};

const LISTING: u8 = b'L';
const BLOCK: u8 = b'B';
const OFFER: u8 = b'O';
const CONTROL: u8 = b'C';
/// A block's number and its hash. They come before its content, and an offer is a run of them.
const BLOCK_HEAD_BYTES: usize = 4 + blake3::OUT_LEN;

pub enum Message {
    Listing(Box<Listing>),
    Block {
        number: usize,
        hash: Hash,
        content: Vec<u8>,
    },
    /// From the sender: the numbers and hashes of some blocks.
    Offer(Vec<(usize, Hash)>),
    Control(Control),
}

/// The small messages, which travel as JSON.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Control {
    /// From the receiver: its need of each block in turn, as runs with their lengths.
    Needs(Vec<(Need, usize)>),
    /// From the receiver: whether it wants each block of the oldest unanswered offer.
    Wants(Vec<bool>),
    /// From the sender: files that it cannot give. It comes before any block that they are in.
    Missing(Missing),
    /// From the sender: nothing more follows.
    End,
    /// From the receiver: it has all that was sent. An upload is known by this digest from now on.
    Done(Option<Digest>),
    /// From either side: it gives up.
    Failed(Error),
}

/// One side's end of a transfer.
pub struct Link<S>(pub S);

impl<S: Read + Write> Link<S> {
    pub fn send_listing(&mut self, listing: &Listing) -> Result<(), Error> {
        self.send(LISTING, &[&listing::encode(listing)])
    }

    pub fn send_block(&mut self, number: usize, hash: Hash, content: &[u8]) -> Result<(), Error> {
        self.send(BLOCK, &[&block_head(number, hash), content])
    }

    pub fn send_offer(&mut self, blocks: impl Iterator<Item = (usize, Hash)>) -> Result<(), Error> {
        let heads: Vec<_> = blocks.flat_map(|(number, hash)| block_head(number, hash)).collect();
        self.send(OFFER, &[&heads])
    }

    pub fn send_control(&mut self, control: &Control) -> Result<(), Error> {
        self.send(CONTROL, &[&serde_json::to_vec(control).map_err(Error::internal)?])
    }

    fn send(&mut self, kind: u8, parts: &[&[u8]]) -> Result<(), Error> {
        let length = parts.iter().map(|part| part.len()).sum::<usize>() as u32;
        let mut write = || {
            self.0.write_all(&[kind])?;
            self.0.write_all(&length.to_be_bytes())?;
            parts.iter().try_for_each(|part| self.0.write_all(part))?;
            self.0.flush()
        };
        if write().is_err() {
            // The other side may have said why it hung up. Otherwise reading fails too.
            loop {
                self.receive()?;
            }
        }
        Ok(())
    }

    /// The other side's [`Control::Failed`] is returned as the error.
    pub fn receive(&mut self) -> Result<Message, Error> {
        let [kind, length @ ..] = self.read_array::<5>()?;
        let length = u32::from_be_bytes(length) as usize;
        match kind {
            _ if length as u64 > MOST_JSON_BYTES => Err(garbled("a message is too long")),
            LISTING => {
                let listing = listing::decode(&self.read_body(length)?);
                Ok(Message::Listing(listing.map_err(garbled)?))
            }
            BLOCK if length >= BLOCK_HEAD_BYTES => {
                let (number, hash) = self.read_block_head()?;
                let content = self.read_body(length - BLOCK_HEAD_BYTES)?;
                Ok(Message::Block { number, hash, content })
            }
            OFFER if length.is_multiple_of(BLOCK_HEAD_BYTES) => {
                let heads = (0..length / BLOCK_HEAD_BYTES).map(|_| self.read_block_head());
                heads.collect::<Result<_, _>>().map(Message::Offer)
            }
            CONTROL => match serde_json::from_slice(&self.read_body(length)?).map_err(garbled)? {
                Control::Failed(error) => Err(error),
                control => Ok(Message::Control(control)),
            },
            _ => Err(garbled("a message is of no known kind")),
        }
    }

    fn read_block_head(&mut self) -> Result<(usize, Hash), Error> {
        Ok((u32::from_be_bytes(self.read_array()?) as usize, Hash::from_bytes(self.read_array()?)))
    }

    fn read_array<const N: usize>(&mut self) -> Result<[u8; N], Error> {
        let mut bytes = [0; N];
        self.0.read_exact(&mut bytes).map_err(cut_off)?;
        Ok(bytes)
    }

    fn read_body(&mut self, length: usize) -> Result<Vec<u8>, Error> {
        let mut body = vec![0; length];
        self.0.read_exact(&mut body).map_err(cut_off)?;
        Ok(body)
    }
}

fn block_head(number: usize, hash: Hash) -> Vec<u8> {
    [&(number as u32).to_be_bytes()[..], hash.as_bytes()].concat()
}

/// The error is transient, since a new transfer goes on where this one stopped.
fn cut_off(error: io::Error) -> Error {
    Error::unavailable(format!("the transfer was cut off: {error}"))
}

pub fn garbled(fault: impl std::fmt::Display) -> Error {
    Error::invalid(format!("the files cannot be taken: {fault}"))
}

pub fn out_of_turn() -> Error {
    garbled("a message came out of turn")
}
