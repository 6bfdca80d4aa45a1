//! Reading a service's reliable feed.

use std::{collections::VecDeque, marker::PhantomData};

use accelbus_protocol::{
    Error, Operation,
    api::{inventory, renter, tracker},
    event::{Cursor, Event, EventPage, EventsRequest},
    operation::Members,
};

use super::{Client, PAGE, WAIT_SLICE};

/// A feed: [`tracker::Events`], [`inventory::Events`] or [`renter::Events`].
pub trait Source: Operation<Route = Members, Request = EventsRequest, Reply = EventPage> {}
impl Source for inventory::Events {}
impl Source for renter::Events {}
impl Source for tracker::Events {}

impl Client {
    /// Where the feed stands now.
    pub async fn cursor<S: Source>(&self) -> Result<Cursor, Error> {
        let now =
            EventsRequest { after: Some("now".into()), timeout_ms: Some(0), ..Default::default() };
        self.call::<S>(&now).await?.next.parse()
    }

    /// The feed in order, with no event missed.
    ///
    /// `after` is from [`cursor`](Self::cursor), or an [`Event::cursor`] that was saved, or `None`
    /// for the oldest event kept. `types` are such as `job.completed`, and none means all.
    pub fn events<S: Source>(&self, after: Option<Cursor>, types: Vec<String>) -> Events<'_, S> {
        let after = after.map(|cursor| cursor.to_string());
        let request = EventsRequest { after, types, limit: PAGE, timeout_ms: None };
        Events { client: self, request, fetched: VecDeque::new(), source: PhantomData }
    }
}

/// A reader of a feed, from [`Client::events`].
pub struct Events<'a, S> {
    client: &'a Client,
    request: EventsRequest,
    fetched: VecDeque<Event>,
    source: PhantomData<S>,
}

impl<S: Source> Events<'_, S> {
    /// Waits for the next event. Safe to cancel.
    pub async fn next(&mut self) -> Result<Event, Error> {
        loop {
            if let Some(event) = self.take(true).await? {
                return Ok(event);
            }
        }
    }

    /// The next event, if it has happened already.
    pub async fn next_past(&mut self) -> Result<Option<Event>, Error> {
        self.take(false).await
    }

    /// After `cursor_expired`: goes on from the oldest event that is kept.
    pub fn start_over(&mut self) {
        self.request.after = None;
        self.fetched.clear();
    }

    async fn take(&mut self, waits: bool) -> Result<Option<Event>, Error> {
        if self.fetched.is_empty() {
            self.request.timeout_ms = Some(if waits { WAIT_SLICE.as_millis() as u64 } else { 0 });
            let page = self.client.call_or_persist::<S>(&self.request, waits).await?;
            (self.fetched, self.request.after) = (page.events.into(), Some(page.next));
        }
        Ok(self.fetched.pop_front())
    }
}
