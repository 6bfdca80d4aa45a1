//! Follows another service's feed.
//!
//! Live events are taken only while each is the very next. On a gap, or a heartbeat that is ahead,
//! the follower asks the owner for what it missed. A new generation sends it back to the snapshot.

use std::{future::ready, time::Duration};

use accelbus_bus::Bus;
use accelbus_protocol::{
    Error, ErrorCode,
    event::{Cursor, Event, EventsRequest, Feed, SnapshotRequest},
    operation::ROOT,
};
use async_nats::Message;
use futures_util::{FutureExt, Stream, StreamExt, stream::select_all};
use tokio::sync::mpsc;

use crate::Runtime;

/// A request that died with its leader holds the follower up this long.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(3);
const RETRY_INTERVAL: Duration = Duration::from_millis(200);

/// A batch of records that a follower has read from a feed.
#[derive(Debug)]
pub struct Update<R> {
    /// Oldest first.
    pub records: Vec<R>,
    /// Whether the records replace all that was known. Otherwise they are those that changed.
    pub whole: bool,
    /// Where in the feed the records bring the follower.
    pub cursor: Cursor,
}

/// A live message of a feed: an event with its position, or a heartbeat's position alone.
pub type Announcement = (Cursor, Option<Event>);

/// Sends the snapshot and then every change to `updates`, until that is closed.
pub async fn follow<F: Feed>(bus: Bus, updates: mpsc::Sender<Update<F::Record>>) {
    // Subscribing comes first, so that nothing falls between the snapshot and the live events.
    let kinds = F::KINDS.iter().map(|kind| format!("{ROOT}.event.*.{}.>", kind.name));
    let mut subscriptions = Vec::new();
    for subject in kinds.chain([F::heartbeat_subject()]) {
        match bus.client().subscribe(subject).await {
            Ok(subscription) => subscriptions.push(subscription),
            Err(error) => return tracing::error!("cannot follow the {}: {error}", F::SERVICE),
        }
    }
    let live = select_all(subscriptions).filter_map(|message| ready(read(message)));
    follow_stream::<F>(bus, live, updates).await;
}

/// Does the work of [`follow`] for a caller that has subscribed to the feed's live messages.
pub async fn follow_stream<F: Feed>(
    runtime: impl Runtime,
    live: impl Stream<Item = Announcement> + Unpin,
    updates: mpsc::Sender<Update<F::Record>>,
) {
    let mut follower = Follower::<F, _, _> { runtime, updates, live, cursor: None, behind: false };
    while !follower.updates.is_closed() {
        if let Err(error) = follower.step().await {
            tracing::debug!("cannot follow the {} yet: {error}", F::SERVICE);
            follower.runtime.sleep(RETRY_INTERVAL).await;
        }
    }
}

struct Follower<F: Feed, R, L> {
    runtime: R,
    updates: mpsc::Sender<Update<F::Record>>,
    live: L,
    /// `None` until a snapshot is taken.
    cursor: Option<Cursor>,
    /// The follower has missed events, and must ask for them.
    behind: bool,
}

impl<F: Feed, R: Runtime, L: Stream<Item = Announcement> + Unpin> Follower<F, R, L> {
    async fn step(&mut self) -> Result<(), Error> {
        let whole = self.cursor.is_none();
        let records = match self.cursor {
            None => self.snapshot().await?,
            Some(cursor) if self.behind => self.catch_up(cursor).await?,
            Some(cursor) => self.listen(cursor).await?,
        };
        match self.cursor.filter(|_| whole || !records.is_empty()) {
            Some(cursor) => {
                self.updates.send(Update { records, whole, cursor }).await.map_err(Error::internal)
            }
            None => Ok(()),
        }
    }

    async fn snapshot(&mut self) -> Result<Vec<F::Record>, Error> {
        let (mut records, mut first, mut marker) = (Vec::new(), None, None);
        loop {
            let page = self.runtime.call::<F::Snapshot>(&(), &SnapshotRequest { marker }).await?;
            records.extend(page.records);
            first.get_or_insert(page.cursor);
            marker = page.next_marker;
            if marker.is_none() {
                (self.cursor, self.behind) = (first, false);
                return Ok(records);
            }
        }
    }

    async fn catch_up(&mut self, cursor: Cursor) -> Result<Vec<F::Record>, Error> {
        let request = EventsRequest {
            after: Some(cursor.to_string()),
            limit: Some(1000),
            timeout_ms: Some(0),
            ..Default::default()
        };
        let page =
            match self.runtime.call_within::<F::CatchUp>(&(), &request, CATCH_UP_TIMEOUT).await {
                Err(error) if error.code == ErrorCode::CursorExpired => {
                    self.cursor = None;
                    return Ok(Vec::new());
                }
                page => page?,
            };
        self.cursor = Some(page.next.parse()?);
        self.behind = !page.events.is_empty();
        Ok(page.events.iter().filter_map(record::<F>).collect())
    }

    /// Takes all that has arrived, so that a burst makes one update.
    async fn listen(&mut self, mut cursor: Cursor) -> Result<Vec<F::Record>, Error> {
        let first =
            self.live.next().await.ok_or_else(|| Error::unavailable("the connection is closed"))?;
        let rest = std::iter::from_fn(|| self.live.next().now_or_never().flatten());
        let mut burst: Vec<_> = [first].into_iter().chain(rest).take(4096).collect();
        // Each kind of event has its own subscription, and those are read in no set order.
        burst.sort_by_key(|(at, event)| (at.sequence, event.is_none()));
        let mut records = Vec::new();
        for (at, event) in burst {
            match event {
                _ if cursor.has_reached(at) => {}
                Some(event) if at == cursor.next() => {
                    records.extend(record::<F>(&event));
                    cursor = at;
                }
                _ => self.behind = true,
            }
        }
        self.cursor = Some(cursor);
        Ok(records)
    }
}

fn read(message: Message) -> Option<Announcement> {
    if accelbus_bus::is_echo(&message) {
        return None;
    }
    if message.subject.ends_with(".heartbeat") {
        return Some((str::from_utf8(&message.payload).ok()?.parse().ok()?, None));
    }
    let event: Event = serde_json::from_slice(&message.payload).ok()?;
    Some((event.cursor()?, Some(event)))
}

fn record<F: Feed>(event: &Event) -> Option<F::Record> {
    let unreadable = |error| tracing::error!("cannot read event {}: {error}", event.subject);
    F::record(event)?.map_err(unreadable).ok()
}
