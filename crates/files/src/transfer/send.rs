//! The sender's side of a transfer.

use std::{
    collections::VecDeque,
    io::{Read, Write},
    mem,
};

use accelbus_protocol::{Error, digest::Digest};

use super::{
    Content, Need, Progress, Source,
    wire::{Control, Link, Message, out_of_turn},
};
use crate::{
    Hash,
    listing::{BLOCK_BYTES, Missing},
};

const MOST_BLOCKS_PER_OFFER: usize = 512;
/// The next offer goes out before the blocks of the last one, so the sender rarely waits for an answer.
const MOST_OPEN_OFFERS: usize = 2;

/// Sends the files that the receiver at the other end of `stream` needs. For an upload, it gives the digest
/// under which the receiver keeps them.
pub fn send(
    source: &mut impl Source,
    stream: impl Read + Write,
    progress: &Progress,
) -> Result<Option<Digest>, Error> {
    let missing = source.listing().missing.clone();
    let mut sender = Sender { source, link: Link(stream), progress, missing };
    sender.run().inspect_err(|error| _ = sender.link.send_control(&Control::Failed(error.clone())))
}

/// A block of an offer. It has its content if it had to be read for its hash.
struct Offered {
    block: usize,
    hash: Hash,
    content: Option<Content>,
}

struct Sender<'a, S, L> {
    source: &'a mut S,
    link: Link<L>,
    progress: &'a Progress,
    missing: Missing,
}

impl<S: Source, L: Read + Write> Sender<'_, S, L> {
    fn run(&mut self) -> Result<Option<Digest>, Error> {
        self.link.send_listing(self.source.listing())?;
        let needs = self.receive_needs()?;
        self.progress.begin(self.source.listing(), &needs);

        let mut open_offers = VecDeque::new();
        let (mut offer, mut held_bytes) = (Vec::new(), 0);
        for (block, need) in needs.iter().enumerate() {
            match need {
                Need::No => {}
                Need::Yes => self.send_block(block, None)?,
                Need::Maybe => {
                    let offered = self.prepare_offer(block)?;
                    let content = offered.as_ref().and_then(|it| it.content.as_ref());
                    held_bytes += content.map_or(0, |content| content.bytes.len() as u64);
                    offer.extend(offered);
                }
            }
            let is_last = block + 1 == needs.len();
            if held_bytes >= BLOCK_BYTES || offer.len() == MOST_BLOCKS_PER_OFFER || is_last {
                self.link.send_offer(offer.iter().map(|it| (it.block, it.hash)))?;
                open_offers.push_back(mem::take(&mut offer));
                held_bytes = 0;
            }
            while (is_last || open_offers.len() == MOST_OPEN_OFFERS)
                && let Some(oldest) = open_offers.pop_front()
            {
                self.send_wanted(oldest)?;
            }
        }
        self.link.send_control(&Control::End)?;
        match self.link.receive()? {
            Message::Control(Control::Done(digest)) => Ok(digest),
            _ => Err(out_of_turn()),
        }
    }

    fn receive_needs(&mut self) -> Result<Vec<Need>, Error> {
        let Message::Control(Control::Needs(runs)) = self.link.receive()? else {
            return Err(out_of_turn());
        };
        let needs = runs.into_iter().flat_map(|(need, count)| std::iter::repeat_n(need, count));
        Ok(needs.take(self.source.listing().block_count()).collect())
    }

    fn prepare_offer(&mut self, block: usize) -> Result<Option<Offered>, Error> {
        if let Some(hash) = self.source.known_hash(block) {
            return Ok(Some(Offered { block, hash, content: None }));
        }
        Ok(self.read(block)?.map(|it| Offered { block, hash: it.hash, content: Some(it) }))
    }

    fn send_wanted(&mut self, offer: Vec<Offered>) -> Result<(), Error> {
        let Message::Control(Control::Wants(wants)) = self.link.receive()? else {
            return Err(out_of_turn());
        };
        for (Offered { block, content, .. }, is_wanted) in offer.into_iter().zip(wants) {
            match is_wanted {
                true => self.send_block(block, content)?,
                false => self.progress.count_present(self.source.listing().block_length(block)),
            }
        }
        Ok(())
    }

    fn send_block(&mut self, block: usize, content: Option<Content>) -> Result<(), Error> {
        let content = if content.is_some() { content } else { self.read(block)? };
        if let Some(Content { hash, bytes }) = content {
            self.link.send_block(block, hash, &bytes)?;
            self.progress.count_moved(bytes.len());
        }
        Ok(())
    }

    /// Reads a block, and tells the receiver of the files that turn out to be missing.
    fn read(&mut self, block: usize) -> Result<Option<Content>, Error> {
        if self.source.listing().pieces(block).all(|piece| self.missing.contains(&piece.file.path))
        {
            return Ok(None);
        }
        let mut missing = Missing::default();
        let content = self.source.read(block, &mut missing)?;
        if !missing.is_empty() {
            self.missing.0.extend(missing.0.clone());
            self.link.send_control(&Control::Missing(missing))?;
        }
        Ok(content)
    }
}
