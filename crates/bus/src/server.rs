//! Serves operations: reads the caller from the subject, guards the reply subject, decodes the body
//! and encodes the reply or the error.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use accelbus_protocol::{
    Caller, Error, ErrorCode, HostName, Operation, decode,
    error::ErrorBody,
    event::{Cursor, Draft, Refusal},
    operation::{Party, Route, SERVICE_INBOX, ToAgent},
};
use async_nats::{
    HeaderMap, Message,
    service::{self, NATS_SERVICE_ERROR, NATS_SERVICE_ERROR_CODE, ServiceExt},
};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream::FuturesUnordered};
use serde_json::json;
use uuid::Uuid;

use crate::{Bus, End, Service, metrics::Requests};

/// For each operation. Past it, callers are told `busy`.
const MOST_OPEN_REQUESTS: usize = 50_000;

/// Collects the endpoints of a service, under the NATS services API.
pub struct Server {
    responder: Arc<Responder>,
    name: &'static str,
    registration: service::Service,
    pub service: Service,
}

impl Server {
    pub async fn register(bus: &Bus, name: &'static str) -> Result<Self, Error> {
        // In a group of its own, since a paused leader would otherwise take half of its successor's requests.
        let builder = bus.client.service_builder().queue_group(Uuid::new_v4());
        let registration =
            builder.start(format!("accelbus-{name}"), env!("CARGO_PKG_VERSION")).await;
        Ok(Self {
            responder: Responder::new(bus, name),
            name,
            registration: registration.map_err(Error::internal)?,
            service: Service::default(),
        })
    }

    /// Keeps standbys waiting from now on. The service ends as replaced once `is_leading`, which asks the
    /// database of this `generation`, says no.
    pub async fn lead<F: Future<Output = Option<bool>> + Send + 'static>(
        &mut self,
        generation: Option<Uuid>,
        is_leading: impl Fn() -> F + Send + Sync + 'static,
    ) -> Result<(), Error> {
        let leading = self.responder.bus.lead(self.name, generation, is_leading).await?;
        self.service.spawn_until(End::Replaced, leading);
        Ok(())
    }

    /// Requests for one operation reach `handler` in the order in which they arrived.
    pub async fn handle<O, S, F>(
        &mut self,
        state: &S,
        handler: impl Fn(S, Party<O>, O::Request) -> F + Send + Sync + 'static,
    ) -> Result<(), Error>
    where
        O: Operation,
        S: Clone + Send + Sync + 'static,
        F: Future<Output = Result<O::Reply, Error>> + Send + 'static,
    {
        let pattern = O::Route::PATTERN;
        let route = pattern.split('.').nth(2).unwrap_or_default();
        let endpoint = self.registration.endpoint_builder();
        let endpoint = endpoint.name(format!("{route}-{}", O::NAME.replace('.', "-")));
        let requests =
            endpoint.add(format!("{pattern}.{}", O::NAME)).await.map_err(Error::internal)?;
        let state = state.clone();
        let handler = move |party, request| handler(state.clone(), party, request);
        self.service
            .spawn(self.responder.clone().serve::<O, F>(requests.map(Incoming::Counted), handler));
        Ok(())
    }

    /// Returns once the server knows of every endpoint.
    pub async fn start(mut self) -> Service {
        // Nobody listens there. The server's saying so shows that it has read all that came before.
        let probe =
            self.responder.bus.client.request(format!("{SERVICE_INBOX}.nobody"), Bytes::new());
        let _ = tokio::time::timeout(Duration::from_secs(1), probe).await;
        let (kept, dropped) = tokio::sync::oneshot::channel::<()>();
        self.service.spawn(async move {
            let _kept = kept;
            std::future::pending().await
        });
        // A copy that goes back to being a standby must leave the services API too.
        tokio::spawn(async move {
            let _ = dropped.await;
            self.registration.stop().await.ok()
        });
        self.service
    }
}

impl Bus {
    /// Serves one of a host's operations, for as long as the returned future is polled. Agents may
    /// not use the services API.
    pub async fn serve_host<O, F, H>(
        &self,
        host: &HostName,
        handler: H,
    ) -> Result<impl Future<Output = ()> + use<O, F, H>, Error>
    where
        O: Operation<Route = ToAgent>,
        F: Future<Output = Result<O::Reply, Error>> + Send,
        H: Fn(O::Request) -> F + Send + Sync + 'static,
    {
        let requests = self.client.subscribe(O::subject(host)).await.map_err(Error::internal)?;
        let responder = Responder::new(self, "agent");
        Ok(responder
            .serve::<O, F>(requests.map(Incoming::Plain), move |_, request| handler(request)))
    }
}

enum Incoming {
    /// Counted in the services API's statistics.
    Counted(service::Request),
    Plain(Message),
}

impl Incoming {
    fn message(&self) -> &Message {
        match self {
            Self::Counted(request) => &request.message,
            Self::Plain(message) => message,
        }
    }
}

struct Responder {
    bus: Bus,
    /// Refusals are not stored, so they have a source and a sequence apart from the service's feed.
    source: String,
    generation: Uuid,
    refusals: AtomicU64,
}

impl Responder {
    fn new(bus: &Bus, name: &str) -> Arc<Self> {
        let source = format!("{name}-requests");
        Arc::new(Self { bus: bus.clone(), source, generation: Uuid::new_v4(), refusals: 0.into() })
    }

    async fn serve<O: Operation, F: Future<Output = Result<O::Reply, Error>>>(
        self: Arc<Self>,
        mut requests: impl Stream<Item = Incoming> + Unpin,
        handler: impl Fn(Party<O>, O::Request) -> F,
    ) {
        let counts = Requests::new(O::NAME);
        let mut open = FuturesUnordered::new();
        loop {
            tokio::select! {
                biased;
                Some(()) = open.next() => {}
                incoming = requests.next() => {
                    let Some(incoming) = incoming else { return };
                    let has_room = open.len() < MOST_OPEN_REQUESTS;
                    open.push(self.answer::<O, F>(incoming, &handler, has_room, &counts));
                }
            }
        }
    }

    async fn answer<O: Operation, F: Future<Output = Result<O::Reply, Error>>>(
        &self,
        incoming: Incoming,
        handler: &impl Fn(Party<O>, O::Request) -> F,
        has_room: bool,
        counts: &Requests,
    ) {
        let start = Instant::now();
        let Message { subject, reply, payload, .. } = incoming.message();
        let party = match O::Route::party(subject.split('.').skip(3)) {
            Ok(party) if reply.as_ref().is_none_or(|reply| O::Route::may_reply(&party, reply)) => {
                party
            }
            Ok(_) => {
                return tracing::warn!(%subject, "dropped a request that wants its reply outside its caller's inbox");
            }
            Err(error) => return tracing::warn!(%subject, "dropped a request: {error}"),
        };
        let result = async {
            O::Route::admit(&party)?;
            if !has_room {
                return Err(Error::new(
                    ErrorCode::Busy,
                    format!("too many `{}` requests are open", O::NAME),
                ));
            }
            let request = match O::Route::STRICT {
                true => decode::request(payload)?,
                false => serde_json::from_slice(payload)
                    .map_err(|error| Error::invalid(error.to_string()))?,
            };
            self.bus.encode(&handler(party.clone(), request).await?)
        };
        let result = result.await;
        counts.record(start.elapsed(), result.as_ref().err().map(|error| error.code));
        // Sending is boxed, so that a request takes no room for it while it waits.
        match (result, reply, O::Route::caller(&party)) {
            (result, Some(_), _) => Box::pin(self.respond(&incoming, result)).await,
            (Ok(_), None, _) => {}
            (Err(error), None, Some(caller)) => {
                Box::pin(self.announce_refusal(caller, O::NAME, payload, error)).await
            }
            (Err(error), None, None) => tracing::warn!(%subject, "refused a message: {error}"),
        }
    }

    async fn respond(&self, incoming: &Incoming, result: Result<Bytes, Error>) {
        let mut headers = HeaderMap::new();
        let body = result.unwrap_or_else(|error| {
            // The message may repeat the caller's text, and a line break in it would end the header.
            let summary: String =
                error.message.chars().filter(|c| !c.is_control()).take(500).collect();
            headers.insert(NATS_SERVICE_ERROR, summary);
            headers.insert(NATS_SERVICE_ERROR_CODE, error.code.http_status().to_string());
            json!(ErrorBody { error }).to_string().into()
        });
        let sent = match incoming {
            // Its `respond(Err)` would send an empty body.
            Incoming::Counted(request) => request.respond_with_headers(Ok(body), headers).await,
            Incoming::Plain(Message { reply: Some(reply), .. }) => {
                self.bus.client.publish_with_headers(reply.clone(), headers, body).await
            }
            Incoming::Plain(_) => Ok(()),
        };
        if let Err(error) = sent {
            tracing::warn!("cannot reply: {error}");
        }
    }

    async fn announce_refusal(
        &self,
        caller: &Caller,
        operation: &str,
        payload: &[u8],
        error: Error,
    ) {
        let request: serde_json::Value = serde_json::from_slice(payload).unwrap_or_default();
        let echo = |field: &str| {
            request[field]
                .as_str()
                .filter(|text| text.len() <= accelbus_protocol::limits::TEXT_BYTES)
        };
        let data = Refusal {
            operation: operation.into(),
            request_id: echo("request_id").map(Into::into),
            completion_key: echo("completion_key").map(Into::into),
            error,
        };
        let sequence = self.refusals.fetch_add(1, Ordering::Relaxed) + 1;
        let event = Draft::new(
            caller.project.clone(),
            ("request", &caller.user, "refused"),
            crate::now(),
            &data,
        )
        .seal(&self.source, Cursor { generation: self.generation, sequence });
        self.bus.announce([event]).await;
    }
}
