//! Answers requests: reads the caller from the subject, guards the reply subject, decodes the body
//! and encodes the reply or the error.
//!
//! Only [`Endpoint::new`] is generic over the operation. The rest is compiled once for each route, which keeps
//! some two hundred copies of it out of the binary.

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
use futures_util::{FutureExt, Stream, StreamExt, future::BoxFuture, stream::FuturesUnordered};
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

/// The work on one request, which ends with the encoded reply.
type Answer = BoxFuture<'static, Result<Bytes, Error>>;
/// Decodes a request's body, and calls the operation's handler with it.
type Handler<R> =
    dyn Fn(<R as Route>::Party, &[u8], RequestHeaders) -> Result<Answer, Error> + Send + Sync;

/// An operation on the route `R`, with its handler.
pub struct Endpoint<R: Route> {
    pub operation: &'static str,
    limits: LaneLimits,
    handler: Box<Handler<R>>,
}

impl<R: Route> Endpoint<R> {
    pub fn new<O, F>(
        bus: &Bus,
        handler: impl Fn(Party<O>, O::Request, RequestHeaders) -> F + Send + Sync + 'static,
    ) -> Self
    where
        O: Operation<Route = R>,
        F: Future<Output = Result<O::Reply, Error>> + Send + 'static,
    {
        let bus = Arc::new(bus.clone());
        let handler = move |party, body: &[u8], headers| {
            let request = match R::STRICT {
                true => decode::request(body)?,
                false => decode::leniently(body).map_err(|it| Error::invalid(it.to_string()))?,
            };
            let bus = bus.clone();
            Ok(handler(party, request, headers).map(move |reply| bus.encode(&reply?)).boxed())
        };
        Self { operation: O::NAME, limits: LaneLimits::of::<O>(), handler: Box::new(handler) }
    }
}

/// A request that has not been answered.
struct Open<R: Route> {
    incoming: Incoming,
    party: R::Party,
    since: Instant,
    /// What it counts for among its caller's [`OpenBytes`].
    weight: usize,
    _unfinished: Option<Unfinished>,
}

enum Step<R: Route> {
    Arrived(Option<Incoming>),
    Answered(Open<R>, Result<Bytes, Error>),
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
    pub async fn serve<R: Route>(
        self: Arc<Self>,
        mut requests: impl Stream<Item = Incoming> + Unpin,
        Endpoint { operation, limits, handler }: Endpoint<R>,
    ) {
        let counts = Requests::new(operation);
        let mut lanes = Lanes::new(operation, limits);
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
            let step: Step<R> = step.await;
            let (open, result) = match step {
                Step::Arrived(None) => return,
                Step::Arrived(Some(incoming)) => {
                    let Some(mut open) = Open::<R>::new(incoming) else { continue };
                    match self.admit(&mut open, &mut lanes) {
                        Ok(Admitted::Now) => {
                            working.push(open.answer(&*handler));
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
                    self.open_bytes.remove(R::caller(&open.party), open.weight);
                    if let Some(next) = lanes.leave(&open.incoming.message().subject) {
                        working.push(next.answer(&*handler));
                    }
                    (open, result)
                }
            };
            counts.record(open.since.elapsed(), result.as_ref().err().map(|error| error.code));
            self.finish(operation, open, result).await;
        }
    }

    fn admit<'a, R: Route>(
        &self,
        open: &mut Open<R>,
        lanes: &'a mut Lanes<Open<R>>,
    ) -> Result<Admitted<'a, Open<R>>, Error> {
        R::admit(&open.party)?;
        let (message, caller) = (open.incoming.message(), R::caller(&open.party));
        open.weight = lanes.limits.weight(message.length, message.payload.len());
        self.open_bytes.add(caller, open.weight)?;
        lanes.enter(&message.subject).inspect_err(|_| self.open_bytes.remove(caller, open.weight))
    }

    async fn finish<R: Route>(
        &self,
        operation: &'static str,
        mut open: Open<R>,
        result: Result<Bytes, Error>,
    ) {
        let Message { subject, reply, payload, headers, .. } = open.incoming.message();
        match (result, reply.is_some(), R::caller(&open.party)) {
            (result, true, _) => self.respond(&open.incoming, result).await,
            (Ok(_), false, _) => {}
            (Err(error), false, Some(caller)) => {
                let headers = RequestHeaders::read(headers.as_ref());
                self.announce_refusal(headers.refusal(caller, operation, payload, error)).await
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

impl<R: Route> Open<R> {
    /// `None` for a request that gets no answer at all.
    fn new(mut incoming: Incoming) -> Option<Self> {
        if is_echo(incoming.message()) {
            return None;
        }
        let Message { subject, reply, .. } = incoming.message();
        let party = R::party(subject.split('.').skip(3));
        let party = party
            .inspect_err(|error| tracing::warn!(%subject, "dropped a request: {error}"))
            .ok()?;
        if reply.as_ref().is_some_and(|reply| !R::may_reply(&party, reply)) {
            tracing::warn!(%subject, "dropped a request that wants its reply outside its caller's inbox");
            return None;
        }
        let _unfinished = reply.is_none().then(Unfinished::new);
        Some(Self { incoming, party, since: Instant::now(), weight: 0, _unfinished })
    }

    /// Runs the handler. The body is freed once it is decoded, unless a refusal event may have to quote from it.
    async fn answer(mut self, handler: &Handler<R>) -> (Self, Result<Bytes, Error>) {
        let Message { reply, payload, headers, .. } = self.incoming.message();
        let answer = handler(self.party.clone(), payload, RequestHeaders::read(headers.as_ref()));
        *payload = if reply.is_some() { Bytes::new() } else { Bytes::copy_from_slice(payload) };
        match answer {
            Ok(answer) => (self, answer.await),
            Err(error) => (self, Err(error)),
        }
    }
}
