//! Answers requests: reads the caller from the subject, guards the reply subject, decodes the body
//! and encodes the reply or the error.

use std::{
    future::poll_fn,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    task::{Context, Poll},
    time::Instant,
};

use accelbus_bus::{Bus, is_echo};
use accelbus_protocol::{
    Error, Operation, decode,
    event::{Cursor, Draft},
    operation::{Party, Route},
};
use async_nats::{HeaderMap, Message, service};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream::FuturesUnordered};
use tokio::task;
use uuid::Uuid;

use super::lanes::{Admitted, LaneLimits, Lanes, OpenBytes};
use crate::{
    headers::{RequestHeaders, error_reply},
    metrics::Requests,
    published::Unfinished,
};

/// New requests go first, so that a backlog lies in its own caller's lane and not in front of
/// everyone. But one step in this many goes to an answer first, so that a flood cannot stop those.
const STEPS_PER_ANSWER: usize = 32;

/// A request as it has arrived from NATS.
pub enum Incoming {
    /// Counted in the services API's statistics.
    Counted(service::Request),
    Plain(Message),
}

impl Incoming {
    fn message(&mut self) -> &mut Message {
        match self {
            Self::Counted(request) => &mut request.message,
            Self::Plain(message) => message,
        }
    }
}

/// A request that has not been answered.
struct Open<O: Operation> {
    incoming: Incoming,
    party: Party<O>,
    since: Instant,
    /// What it counts for among its caller's [`OpenBytes`].
    weight: usize,
    _unfinished: Option<Unfinished>,
}

enum Step<O: Operation> {
    Arrived(Option<Incoming>),
    Answered(Open<O>, Result<Bytes, Error>),
}

/// Answers the requests for all operations of one service.
pub struct Responder {
    pub bus: Bus,
    open_bytes: OpenBytes,
    /// Refusals are not stored, so they have a source and a sequence apart from the service's feed.
    source: String,
    generation: Uuid,
    refusals: AtomicU64,
}

impl Responder {
    pub fn new(bus: &Bus, name: &str) -> Arc<Self> {
        Arc::new(Self {
            bus: bus.clone(),
            open_bytes: OpenBytes::default(),
            source: format!("{name}-requests"),
            generation: Uuid::new_v4(),
            refusals: 0.into(),
        })
    }

    /// Each answer is sent before the next is made, so a crowd of waits that end together does not
    /// hold all of their replies at once.
    pub async fn serve<O: Operation, F: Future<Output = Result<O::Reply, Error>>>(
        self: Arc<Self>,
        mut requests: impl Stream<Item = Incoming> + Unpin,
        handler: impl Fn(Party<O>, O::Request, RequestHeaders) -> F,
    ) {
        let counts = Requests::new(O::NAME);
        let mut lanes = Lanes::new(O::NAME, LaneLimits::of::<O>());
        let mut working = FuturesUnordered::new();
        for number in (0..STEPS_PER_ANSWER).cycle() {
            // With no budget left, every request that is ready would be polled to no effect.
            if !task::coop::has_budget_remaining() {
                task::yield_now().await;
            }
            let step = poll_fn(|context| {
                let mut arrived =
                    |context: &mut Context| requests.poll_next_unpin(context).map(Step::Arrived);
                let mut answered = |context: &mut Context| match working.poll_next_unpin(context) {
                    Poll::Ready(Some((open, result))) => Poll::Ready(Step::Answered(open, result)),
                    _ => Poll::Pending,
                };
                let first = if number == 0 { answered(context) } else { arrived(context) };
                match first {
                    Poll::Pending if number == 0 => arrived(context),
                    Poll::Pending => answered(context),
                    ready => ready,
                }
            });
            let step: Step<O> = step.await;
            let (open, result) = match step {
                Step::Arrived(None) => return,
                Step::Arrived(Some(incoming)) => {
                    let Some(mut open) = Open::<O>::new(incoming) else { continue };
                    match self.admit(&mut open, &mut lanes) {
                        Ok(Admitted::Now) => {
                            working.push(self.answer(open, &handler));
                            continue;
                        }
                        Ok(Admitted::Later(queue)) => {
                            // The payload is a slice of the connection's buffer, and would keep all
                            // of that alive.
                            let payload = &mut open.incoming.message().payload;
                            *payload = Bytes::copy_from_slice(payload);
                            queue.push_back(open);
                            continue;
                        }
                        Err(error) => (open, Err(error)),
                    }
                }
                Step::Answered(mut open, result) => {
                    self.open_bytes.remove(O::Route::caller(&open.party), open.weight);
                    if let Some(next) = lanes.leave(&open.incoming.message().subject) {
                        working.push(self.answer(next, &handler));
                    }
                    (open, result)
                }
            };
            counts.record(open.since.elapsed(), result.as_ref().err().map(|error| error.code));
            self.finish(open, result).await;
        }
    }

    fn admit<'a, O: Operation>(
        &self,
        open: &mut Open<O>,
        lanes: &'a mut Lanes<Open<O>>,
    ) -> Result<Admitted<'a, Open<O>>, Error> {
        O::Route::admit(&open.party)?;
        let (message, caller) = (open.incoming.message(), O::Route::caller(&open.party));
        open.weight = lanes.limits.weight(message.length, message.payload.len());
        self.open_bytes.add(caller, open.weight)?;
        lanes.enter(&message.subject).inspect_err(|_| self.open_bytes.remove(caller, open.weight))
    }

    async fn answer<O: Operation, F: Future<Output = Result<O::Reply, Error>>>(
        &self,
        mut open: Open<O>,
        handler: &impl Fn(Party<O>, O::Request, RequestHeaders) -> F,
    ) -> (Open<O>, Result<Bytes, Error>) {
        let request = match open.request() {
            Ok(request) => request,
            Err(error) => return (open, Err(error)),
        };
        let headers = RequestHeaders::read(open.incoming.message().headers.as_ref());
        let reply = handler(open.party.clone(), request, headers).await;
        (open, reply.and_then(|reply| self.bus.encode(&reply)))
    }

    async fn finish<O: Operation>(&self, mut open: Open<O>, result: Result<Bytes, Error>) {
        let Message { subject, reply, payload, headers, .. } = open.incoming.message();
        match (result, reply.is_some(), O::Route::caller(&open.party)) {
            (result, true, _) => self.respond(&open.incoming, result).await,
            (Ok(_), false, _) => {}
            (Err(error), false, Some(caller)) => {
                let headers = RequestHeaders::read(headers.as_ref());
                self.announce_refusal(headers.refusal(caller, O::NAME, payload, error)).await
            }
            (Err(error), false, None) => tracing::warn!(%subject, "refused a message: {error}"),
        }
    }

    async fn respond(&self, incoming: &Incoming, result: Result<Bytes, Error>) {
        let (headers, body) = result.map_or_else(error_reply, |body| (HeaderMap::new(), body));
        let sent = match incoming {
            // Its `respond(Err)` would send an empty body.
            Incoming::Counted(request) => request.respond_with_headers(Ok(body), headers).await,
            Incoming::Plain(Message { reply: Some(reply), .. }) => {
                self.bus.client().publish_with_headers(reply.clone(), headers, body).await
            }
            Incoming::Plain(_) => Ok(()),
        };
        if let Err(error) = sent {
            tracing::warn!("cannot reply: {error}");
        }
    }

    async fn announce_refusal(&self, event: Draft) {
        let sequence = self.refusals.fetch_add(1, Ordering::Relaxed) + 1;
        let event = event.seal(&self.source, Cursor { generation: self.generation, sequence });
        crate::feed::announce(&self.bus, [event]).await;
    }
}

impl<O: Operation> Open<O> {
    /// `None` for a request that gets no answer at all.
    fn new(mut incoming: Incoming) -> Option<Self> {
        if is_echo(incoming.message()) {
            return None;
        }
        let Message { subject, reply, .. } = incoming.message();
        let party = O::Route::party(subject.split('.').skip(3));
        let party = party
            .inspect_err(|error| tracing::warn!(%subject, "dropped a request: {error}"))
            .ok()?;
        if reply.as_ref().is_some_and(|reply| !O::Route::may_reply(&party, reply)) {
            tracing::warn!(%subject, "dropped a request that wants its reply outside its caller's inbox");
            return None;
        }
        let _unfinished = reply.is_none().then(Unfinished::new);
        Some(Self { incoming, party, since: Instant::now(), weight: 0, _unfinished })
    }

    /// Decodes the body and frees it, unless a refusal event may have to quote from it.
    fn request(&mut self) -> Result<O::Request, Error> {
        let Message { reply, payload, .. } = self.incoming.message();
        let request = match O::Route::STRICT {
            true => decode::request(payload),
            false => {
                serde_json::from_slice(payload).map_err(|error| Error::invalid(error.to_string()))
            }
        };
        *payload = if reply.is_some() { Bytes::new() } else { Bytes::copy_from_slice(payload) };
        request
    }
}
