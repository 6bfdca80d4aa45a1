//! The receiver's side of a transfer. It trusts nothing that the sender says.

use std::io::{Read, Write};

use accelbus_protocol::{Error, digest::Digest};

use super::{
    Content, Need, Progress, Sink,
    wire::{Control, Link, Message, garbled, out_of_turn},
};
use crate::{Listing, listing::Cause};

/// A transfer whose listing has arrived.
pub struct Receiver<L> {
    link: Link<L>,
    /// The listing, with all that has turned out to be missing so far.
    pub listing: Listing,
}

impl<L: Read + Write> Receiver<L> {
    /// Waits for the listing of the sender at the other end of `stream`.
    pub fn open(stream: L) -> Result<Self, Error> {
        let mut link = Link(stream);
        let listing = link.receive().and_then(|message| match message {
            Message::Listing(listing) => Ok(*listing),
            _ => Err(out_of_turn()),
        });
        match listing {
            Ok(listing) => Ok(Self { link, listing }),
            Err(error) => {
                let _ = link.send_control(&Control::Failed(error.clone()));
                Err(error)
            }
        }
    }

    /// Takes the blocks that `sink` needs. [`Self::conclude`] must follow.
    pub fn receive(&mut self, sink: &mut impl Sink, progress: &Progress) -> Result<(), Error> {
        let mut needs = sink.begin(&self.listing)?;
        progress.begin(&self.listing, &needs);
        let runs = needs.chunk_by(PartialEq::eq).map(|run| (run[0], run.len()));
        self.link.send_control(&Control::Needs(runs.collect()))?;
        loop {
            let is_needed = |block: usize| needs.get(block).is_some_and(|it| *it != Need::No);
            match self.link.receive()? {
                Message::Offer(offer) if offer.iter().all(|(block, _)| is_needed(*block)) => {
                    let has = sink.has(&self.listing, &offer)?;
                    for ((block, _), _) in offer.iter().zip(&has).filter(|(_, has)| **has) {
                        needs[*block] = Need::No;
                        progress.count_present(self.listing.block_length(*block));
                    }
                    self.link
                        .send_control(&Control::Wants(has.iter().map(|has| !has).collect()))?;
                }
                Message::Block { number, hash, content } if is_needed(number) => {
                    let length = self.listing.block_length(number);
                    let content = Content::checked(content, hash)
                        .filter(|content| content.bytes.len() == length)
                        .ok_or_else(|| garbled("a block does not match its hash"))?;
                    sink.write(&self.listing, number, content)?;
                    needs[number] = Need::No;
                    progress.count_moved(length);
                }
                Message::Control(Control::Missing(mut missing)) => {
                    missing.0.retain(|path, _| self.listing.find(path).is_some());
                    self.listing.missing.0.extend(missing.0);
                }
                Message::Control(Control::End) => break,
                _ => return Err(out_of_turn()),
            }
        }
        for block in (0..needs.len()).filter(|block| needs[*block] != Need::No) {
            self.listing.lose_block(block, &Cause::NotSaved);
        }
        sink.finish(&self.listing)
    }

    /// Tells the sender how the transfer has ended, and gives the listing. `Ok` may hold an upload's digest.
    pub fn conclude(mut self, outcome: &Result<Option<Digest>, Error>) -> Listing {
        let control = outcome.clone().map_or_else(Control::Failed, Control::Done);
        // A sender that does not hear this tries again, and finds nothing left to send.
        let _ = self.link.send_control(&control);
        self.listing
    }

    /// Receives and concludes.
    pub fn write_to(mut self, sink: &mut impl Sink, progress: &Progress) -> Result<Listing, Error> {
        let outcome = self.receive(sink, progress).map(|()| None);
        let listing = self.conclude(&outcome);
        outcome.and(Ok(listing))
    }

    /// Ends the transfer without taking any content, and gives the listing.
    pub fn decline(mut self) -> Listing {
        let _ = self.link.send_control(&Control::Needs(Vec::new()));
        self.conclude(&Ok(None))
    }
}
