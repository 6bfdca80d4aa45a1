//! The owner's end of a feed: its stored events, and their way to the product's followers.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
};

use accelbus_protocol::{
    Error,
    event::{Cursor, Event, EventPage, EventsRequest, Feed, Sealed, SnapshotPage},
};
use accelbus_service::{
    Runtime,
    feed::{Announcement, Update, follow_stream},
};
use futures_util::stream;
use tokio::sync::{mpsc, watch};

use crate::world::{Process, Slot, World, seconds};

/// A follower's subscription to a feed's live messages.
struct Subscription {
    process: Process,
    live: mpsc::UnboundedSender<Announcement>,
    /// The newest position that has reached it.
    newest: Cell<u64>,
}

/// One service's events.
#[derive(Default)]
pub struct Outbox {
    pub owner: Slot<Process>,
    events: RefCell<Vec<Event>>,
    /// How far the owner's commit loop knows the events to be stored. The inventory's model has no loop.
    pub known_head: RefCell<Option<watch::Receiver<Cursor>>>,
    subscriptions: RefCell<Vec<Rc<Subscription>>>,
}

fn at(sequence: u64) -> Cursor {
    Cursor { sequence, ..Cursor::default() }
}

impl Outbox {
    pub fn append(&self, events: &[Sealed]) {
        let read =
            |event: &Sealed| serde_json::from_str::<Event>(&event.json).expect("it is an event");
        self.events.borrow_mut().extend(events.iter().map(read));
    }

    pub fn stored_head(&self) -> Cursor {
        at(self.events.borrow().len() as u64)
    }

    fn head(&self) -> Cursor {
        self.known_head.borrow().as_ref().map_or_else(|| self.stored_head(), |head| *head.borrow())
    }

    /// Publishes events that have been appended.
    pub fn announce(&self, owner: &Process, events: &[Sealed]) {
        for &Sealed { sequence, .. } in events {
            self.publish(owner, sequence, Some(&self.events.borrow()[sequence as usize - 1]));
        }
    }

    fn publish(&self, owner: &Process, sequence: u64, event: Option<&Event>) {
        for to in self.subscriptions.borrow().iter() {
            // A follower that has heard of this position catches up by itself. Sending it more
            // heartbeats would take most of a run's time.
            if to.process.life.is_over() || to.newest.get() >= sequence {
                continue;
            }
            let what = if event.is_some() { "an event" } else { "a heartbeat" };
            let (subscription, event) = (to.clone(), event.cloned());
            owner.send(&to.process.node, what, move || {
                subscription.newest.update(|newest| newest.max(sequence));
                let _ = subscription.live.send((at(sequence), event.clone()));
            });
        }
    }

    /// Takes followers' requests and sends heartbeats, for as long as `owner` lives.
    pub async fn serve(&self, owner: Process) {
        let owner = Rc::new(owner);
        self.owner.fill(&owner);
        loop {
            self.publish(&owner, self.head().sequence, None);
            owner.sleep(seconds(2)).await;
        }
    }

    /// Starts the product's follower in `process`, and gives its updates.
    pub fn follow<F: Feed>(&self, process: &Process) -> mpsc::Receiver<Update<F::Record>> {
        let (live, mut messages) = mpsc::unbounded_channel();
        let mut subscriptions = self.subscriptions.borrow_mut();
        subscriptions.retain(|subscription| !subscription.process.life.is_over());
        subscriptions.push(Rc::new(Subscription {
            process: process.clone(),
            live,
            newest: Cell::new(0),
        }));
        let messages = stream::poll_fn(move |context| messages.poll_recv(context));
        let (sender, updates) = mpsc::channel(16);
        process.spawn(follow_stream::<F>(process.clone(), messages, sender));
        updates
    }

    /// The records are read after the cursor, and may be newer.
    pub async fn snapshot<R>(
        &self,
        owner: &Process,
        records: fn(&World) -> Vec<R>,
    ) -> Result<SnapshotPage<R>, Error> {
        let cursor = self.head();
        owner.sleep(owner.world.dice.span(&[2, 500])).await;
        Ok(SnapshotPage { cursor, records: records(&owner.world), next_marker: None })
    }

    pub fn catch_up(&self, request: &EventsRequest) -> Result<EventPage, Error> {
        let after = request.after.as_deref().unwrap_or_default().parse::<Cursor>()?.sequence;
        let next = at(after.max(self.head().sequence));
        let events = self.events.borrow()[after as usize..next.sequence as usize].to_vec();
        Ok(EventPage { timed_out: events.is_empty(), events, next: next.to_string() })
    }
}
