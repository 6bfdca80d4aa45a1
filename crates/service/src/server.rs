//! Serves operations. `responder` answers the requests for one, and `lanes` decides whose turn it is.

mod lanes;
mod responder;

use std::sync::Arc;

use accelbus_bus::Bus;
use accelbus_protocol::{
    Error, HostName, Operation,
    api::tracker::DiskStatus,
    operation::{Party, Route, ToAgent},
};
use async_nats::service::{self, ServiceExt};
use futures_util::{FutureExt, StreamExt, future::BoxFuture};
use responder::{Endpoint, Incoming, Responder};
use uuid::Uuid;

use crate::{
    End, Service,
    headers::RequestHeaders,
    lead::{DiskCheck, lead},
    metrics,
    published::{QUEUE_GROUP, Watched},
};

/// Collects the endpoints of a service, under the NATS services API.
pub struct Server {
    responder: Arc<Responder>,
    name: &'static str,
    registration: service::Service,
    disk: Option<DiskCheck>,
    pub service: Service,
}

impl Server {
    pub async fn register(bus: &Bus, name: &'static str) -> Result<Self, Error> {
        let builder = bus.client().service_builder().queue_group(&*QUEUE_GROUP);
        let registration =
            builder.start(format!("accelbus-{name}"), env!("CARGO_PKG_VERSION")).await;
        Ok(Self {
            responder: Responder::new(bus, name),
            name,
            registration: registration.map_err(Error::internal)?,
            disk: None,
            service: Service::default(),
        })
    }

    /// Reports the disk under the service's database in its metrics and to probes. Call it before [`Self::lead`].
    pub fn report_disk(&mut self, check: impl Fn() -> DiskStatus + Send + Sync + 'static) {
        let (check, name) = (Arc::new(check), self.name);
        self.disk = Some(check.clone());
        self.service.spawn(metrics::measure(move |gauges| {
            let mut set =
                |metric, help, value| gauges.gauge(metric, help).add(&[("part", &name)], value);
            let DiskStatus { full, space, reserve_bytes } = check();
            set("disk_full", "Whether the disk under the part's database is full", full.into());
            if let Some(space) = space {
                set("disk_free_bytes", "The free space on that disk", space.free_bytes as f64);
                set("disk_size_bytes", "The size of that disk", space.size_bytes as f64);
                set(
                    "disk_reserve_bytes",
                    "The space set aside for the part's records",
                    reserve_bytes as f64,
                );
            }
        }));
    }

    /// Keeps standbys waiting from now on. The service ends as replaced once `is_leading`, which asks the
    /// database of this `generation`, says no.
    pub async fn lead<F: Future<Output = Option<bool>> + Send + 'static>(
        &mut self,
        generation: Option<Uuid>,
        is_leading: impl Fn() -> F + Send + Sync + 'static,
    ) -> Result<(), Error> {
        let leading =
            lead(&self.responder.bus, self.name, generation, is_leading, self.disk.clone()).await?;
        self.service.spawn_until(End::Replaced, leading);
        Ok(())
    }

    /// One caller's requests for one operation reach `handler` in the order in which they arrived.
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
        let handler = move |state, party, request, _| handler(state, party, request);
        self.handle_with_headers::<O, S, F>(state, handler).await
    }

    /// Like [`Self::handle`], for a handler that also reads the request's headers.
    pub async fn handle_with_headers<O, S, F>(
        &mut self,
        state: &S,
        handler: impl Fn(S, Party<O>, O::Request, RequestHeaders) -> F + Send + Sync + 'static,
    ) -> Result<(), Error>
    where
        O: Operation,
        S: Clone + Send + Sync + 'static,
        F: Future<Output = Result<O::Reply, Error>> + Send + 'static,
    {
        let state = state.clone();
        let handler =
            move |party, request, headers| handler(state.clone(), party, request, headers);
        self.mount(Endpoint::new::<O, F>(&self.responder.bus, handler)).await
    }

    async fn mount<R: Route>(&mut self, endpoint: Endpoint<R>) -> Result<(), Error> {
        let (pattern, operation) = (R::PATTERN, endpoint.operation);
        let route = pattern.split('.').nth(2).unwrap_or_default();
        let builder = self.registration.endpoint_builder();
        let builder = builder.name(format!("{route}-{}", operation.replace('.', "-")));
        let requests =
            builder.add(format!("{pattern}.{operation}")).await.map_err(Error::internal)?;
        let requests = Watched::new(requests.map(Incoming::Counted));
        self.service.spawn(self.responder.clone().serve(requests, endpoint));
        Ok(())
    }

    /// Returns once the server knows of every endpoint.
    pub async fn start(mut self) -> Service {
        self.responder.bus.wait_for_server().await;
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

/// Serves one of a host's operations, for as long as the returned future is polled. Agents may
/// not use the services API.
pub async fn serve_host<O, F, H>(
    bus: &Bus,
    host: &HostName,
    handler: H,
) -> Result<BoxFuture<'static, ()>, Error>
where
    O: Operation<Route = ToAgent>,
    F: Future<Output = Result<O::Reply, Error>> + Send + 'static,
    H: Fn(O::Request) -> F + Send + Sync + 'static,
{
    let endpoint = Endpoint::new::<O, F>(bus, move |_, request, _| handler(request));
    serve_subject(bus, O::subject(host), endpoint).await
}

async fn serve_subject(
    bus: &Bus,
    subject: String,
    endpoint: Endpoint<ToAgent>,
) -> Result<BoxFuture<'static, ()>, Error> {
    let requests = bus.client().subscribe(subject).await.map_err(Error::internal)?;
    Ok(Responder::new(bus, "agent").serve(requests.map(Incoming::Plain), endpoint).boxed())
}
