//! A service's outbox, and those who follow it. A message carries only an event's place in it.

use std::{
    cell::{Cell, RefCell},
    future::ready,
    rc::{Rc, Weak},
};

use accelbus_protocol::{Error, event::Cursor};
use accelbus_service::feed::{Update, in_sequence};

use super::{PATIENCE, RETRY};
use crate::world::{Inbox, Process, Slot, World, seconds};

struct Follower {
    process: Process,
    heard: Inbox<(Cursor, Option<u64>)>,
    cursor: Cell<Cursor>,
}

pub struct Feed<R> {
    pub owner: Slot<Process>,
    /// `None` for an event that followers do not need.
    outbox: RefCell<Vec<Option<R>>>,
    /// How much of that its owner knows to be committed.
    head: Cell<u64>,
    followers: RefCell<Vec<Weak<Follower>>>,
}

impl<R> Default for Feed<R> {
    fn default() -> Self {
        let (owner, outbox, head, followers) = Default::default();
        Self { owner, outbox, head, followers }
    }
}

fn at(sequence: u64) -> Cursor {
    Cursor { sequence, ..Cursor::default() }
}

impl<R: Clone + 'static> Feed<R> {
    pub fn append(&self, record: Option<R>) {
        self.outbox.borrow_mut().push(record);
    }

    pub fn head(&self) -> u64 {
        self.head.get()
    }

    /// What was committed and not announced is never published.
    pub fn reload(&self) {
        self.head.set(self.outbox.borrow().len() as u64);
    }

    /// Publishes what has been appended.
    pub fn announce(&self, owner: &Process) {
        let before = self.head();
        self.reload();
        (before + 1..=self.head()).for_each(|sequence| self.publish(owner, sequence, true));
    }

    fn publish(&self, owner: &Process, sequence: u64, is_event: bool) {
        for follower in self.followers.borrow().iter().filter_map(Weak::upgrade) {
            // Anything else would be ignored, and sending it would take most of a run's time.
            if !follower.process.life.is_over() && follower.cursor.get().sequence < sequence {
                let site = follower.process.site.clone();
                let what = if is_event { "an event" } else { "a heartbeat" };
                let news = (at(sequence), is_event.then_some(sequence));
                owner.send(&site, what, move || follower.heard.put(news));
            }
        }
    }

    /// For as long as `owner` lives.
    pub async fn serve(&self, owner: Process) {
        let owner = Rc::new(owner);
        self.owner.fill(&owner);
        loop {
            self.publish(&owner, self.head(), false);
            owner.sleep(seconds(2)).await;
        }
    }

    fn records(&self, sequences: impl IntoIterator<Item = u64>) -> Vec<R> {
        let outbox = self.outbox.borrow();
        sequences.into_iter().filter_map(|sequence| outbox[sequence as usize - 1].clone()).collect()
    }
}

pub struct Source<R> {
    pub feed: fn(&World) -> &Feed<R>,
    pub snapshot: fn(&World) -> Vec<R>,
}

impl<R: Clone + 'static> Source<R> {
    pub async fn follow(self, process: Process, mut hear: impl AsyncFnMut(Update<R>)) {
        let follower = Follower { process, heard: Inbox::default(), cursor: Cell::default() };
        let follower = Rc::new(follower);
        let (process, feed) = (&follower.process, (self.feed)(&follower.process.world));
        feed.followers.borrow_mut().retain(|follower| follower.strong_count() > 0);
        feed.followers.borrow_mut().push(Rc::downgrade(&follower));
        let (mut cursor, records) = loop {
            match self.snapshot(process).await {
                Ok(snapshot) => break snapshot,
                Err(_) => process.sleep(RETRY).await,
            }
        };
        hear(Update { records, whole: true, cursor }).await;
        let mut is_behind = false;
        loop {
            follower.cursor.set(cursor);
            let records = if is_behind {
                let Ok(head) = self.head(process).await else {
                    process.sleep(RETRY).await;
                    continue;
                };
                let missed = cursor.sequence + 1..=head;
                (is_behind, cursor) = (!missed.is_empty(), at(head.max(cursor.sequence)));
                feed.records(missed)
            } else {
                let heard = process.receive(&follower.heard, None).await;
                let (next, has_gap) = in_sequence(&mut cursor, heard);
                is_behind = has_gap;
                feed.records(next)
            };
            if !records.is_empty() {
                hear(Update { records, whole: false, cursor }).await;
            }
        }
    }

    /// The records are read after the cursor, and may be newer.
    async fn snapshot(&self, process: &Process) -> Result<(Cursor, Vec<R>), Error> {
        let Self { feed, snapshot } = *self;
        let serve = move |owner: Rc<Process>| async move {
            let cursor = at(feed(&owner.world).head());
            owner.sleep(owner.world.dice.span(&[2, 500])).await;
            Ok((cursor, snapshot(&owner.world)))
        };
        process.call(feed(&process.world).owner.get(), "a snapshot", PATIENCE, serve).await
    }

    async fn head(&self, process: &Process) -> Result<u64, Error> {
        let feed = self.feed;
        let serve = move |owner: Rc<Process>| ready(Ok(feed(&owner.world).head()));
        process.call(feed(&process.world).owner.get(), "a catch-up", seconds(3), serve).await
    }
}
