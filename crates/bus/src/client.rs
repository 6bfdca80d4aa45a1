//! A connection, and typed calls on it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use accelbus_protocol::{
    Caller, Error, ErrorCode, Operation, Timestamp, decode,
    error::ErrorBody,
    operation::{Party, Route, SERVICE_INBOX, member_inbox},
};
use async_nats::{
    AuthError, ConnectErrorKind, ConnectOptions, Event, HeaderMap, ReconnectToServer, Request,
    RequestErrorKind, ServerError, connection::State, service::NATS_SERVICE_ERROR_CODE,
};
use bytes::Bytes;
use tokio::{sync::watch, time};
use uuid::Uuid;

use crate::{
    credentials::{ACCOUNT_UPDATE, Credentials, Role, WEB},
    stream::IdleConnections,
    tls,
};

/// How long [`Bus::call`] waits for its reply.
pub const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const PAUSES_AFTER_A_REFUSAL: [Duration; 3] =
    [Duration::from_millis(100), Duration::from_millis(400), Duration::from_secs(1)];

/// A server's address, and the credential to connect with.
#[derive(Clone)]
pub struct Access {
    /// One URL, or those of a cluster joined by commas.
    pub server: String,
    pub credentials: Option<Credentials>,
}

impl Access {
    /// The same server, trusted by the same CA, under another credential.
    pub fn with(&self, credentials: Credentials) -> Self {
        Self { server: self.server.clone(), credentials: Some(credentials.with_ca(self.ca())) }
    }

    pub fn ca(&self) -> Option<&str> {
        self.credentials.as_ref()?.ca()
    }
}

/// Why a connection could not be made.
#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("the credential is not a NATS .creds file: {0}")]
    Malformed(std::io::Error),
    #[error("`{0}` is no server address; write it as nats://HOST:PORT")]
    BadAddress(String),
    #[error(
        "the server at {0} refused the credential: it is missing, revoked, or for another deployment. An admin can give you a new one with `accelbus invite`"
    )]
    Refused(String),
    #[error(
        "this credential expired at {0:.0}; an admin can give you a new one with `accelbus invite user`"
    )]
    Expired(Timestamp),
    #[error("cannot trust the server at {server}: {cause}")]
    Untrusted { server: String, cause: String },
    #[error("cannot reach the broker at {server}: {cause}")]
    Unreachable { server: String, cause: String },
}

/// A connection to the broker's NATS server. Clones share it.
#[derive(Clone)]
pub struct Bus {
    pub(crate) client: async_nats::Client,
    access: Arc<Access>,
    pub(crate) role: Arc<Role>,
    notices: Arc<Notices>,
    pub(crate) idle_connections: IdleConnections,
}

/// What the server says outside any reply.
#[derive(Default)]
struct Notices {
    connected: watch::Sender<()>,
    denied: watch::Sender<String>,
    revoked: watch::Sender<bool>,
    lame_duck: watch::Sender<bool>,
}

impl Notices {
    fn hear(&self, event: Event) {
        match event {
            Event::Connected => self.connected.send_replace(()),
            Event::ServerError(ServerError::Other(text))
                if text.contains("Permissions Violation") =>
            {
                self.denied.send_replace(text);
            }
            Event::ServerError(ServerError::Other(text))
                if ["authentication revoked", "authentication expired"]
                    .iter()
                    .any(|end| text.to_lowercase().contains(end)) =>
            {
                self.revoked.send_replace(true);
            }
            Event::LameDuckMode => _ = self.lame_duck.send_replace(true),
            Event::SlowConsumer(_) | Event::ServerError(_) => tracing::warn!("NATS: {event}"),
            _ => tracing::debug!("NATS: {event}"),
        }
    }
}

impl Bus {
    /// Connects, and fails at once if no server is there. A connection that was made is remade for as long
    /// as it takes.
    pub async fn connect(access: &Access, role: &Role) -> Result<Self, ConnectError> {
        let mut connected = Self::connect_from(None, access, role).await;
        // The server of `up` refuses everyone for the first moment after its start.
        for pause in PAUSES_AFTER_A_REFUSAL {
            if let Err(ConnectError::Refused(_)) = connected {
                time::sleep(pause).await;
                connected = Self::connect_from(None, access, role).await;
            }
        }
        // A node of a 2.9 cluster sometimes refuses every credential after its restart, so each is asked.
        let nodes = access.server.split(',').count();
        for first in (0..nodes).filter(|_| nodes > 1) {
            if let Err(ConnectError::Refused(_)) = connected {
                connected = Self::connect_from(Some(first), access, role).await;
            }
        }
        connected
    }

    /// Tries the servers in turn, beginning with the one at `first`, or else in a random order.
    async fn connect_from(
        first: Option<usize>,
        access: &Access,
        role: &Role,
    ) -> Result<Self, ConnectError> {
        let notices = Arc::new(Notices::default());
        let listener = notices.clone();
        let mut options = ConnectOptions::new()
            .name(role.name())
            .custom_inbox_prefix(role.inbox())
            // The default takes three minutes to notice a dead link.
            .ping_interval(Duration::from_secs(5))
            .reconnect_delay_callback(|tries| {
                Duration::from_millis(50 * tries.saturating_sub(1).min(20) as u64)
            })
            .event_callback(move |event| {
                listener.hear(event);
                std::future::ready(())
            });
        if let Some(credentials) = &access.credentials {
            let (jwt, key) = credentials.jwt_and_key().map_err(ConnectError::Malformed)?;
            let sign =
                move |nonce: Vec<u8>| std::future::ready(key.sign(&nonce).map_err(AuthError::new));
            options = options.jwt(jwt, sign);
        }
        if let Some(ca) = access.ca() {
            let trust = tls::trusting(ca).map_err(ConnectError::Malformed)?;
            options = options.require_tls(true).tls_client_config(trust);
        }
        let server = access.server.clone();
        let mut urls: Vec<_> = access.server.split(',').map(str::trim).collect();
        if urls.contains(&"") {
            return Err(ConnectError::BadAddress(server));
        }
        if let Some(first) = first {
            urls.rotate_left(first);
            options = options.retain_servers_order();
        }
        if urls.len() == 1 {
            // The client otherwise sleeps until its timer's next millisecond, even before its first try.
            let is_first_try = AtomicBool::new(true);
            options = options.reconnect_to_server_callback(move |servers, _| {
                let first = servers.first().filter(|_| is_first_try.swap(false, Ordering::Relaxed));
                let delay = Some(Duration::ZERO);
                std::future::ready(
                    first.map(|it| ReconnectToServer { addr: it.addr.clone(), delay }),
                )
            });
        }
        match options.connect(urls).await {
            Ok(client) => Ok(Self {
                client,
                access: Arc::new(access.clone()),
                role: Arc::new(role.clone()),
                notices,
                idle_connections: IdleConnections::default(),
            }),
            Err(error) => Err(match error.kind() {
                ConnectErrorKind::ServerParse | ConnectErrorKind::Configuration => {
                    ConnectError::BadAddress(server)
                }
                ConnectErrorKind::AuthorizationViolation => {
                    let expiry = access.credentials.as_ref().and_then(Credentials::expires_at);
                    let expiry = expiry.filter(|expiry| *expiry <= crate::now());
                    expiry.map_or(ConnectError::Refused(server), ConnectError::Expired)
                }
                _ => match tls::distrust(&error, access.ca().is_some()) {
                    Some(cause) => ConnectError::Untrusted { server, cause },
                    None => ConnectError::Unreachable { server, cause: error.to_string() },
                },
            }),
        }
    }

    /// Waits for a server that is not up yet.
    pub async fn connect_patiently(access: &Access, role: &Role) -> Result<Self, ConnectError> {
        let mut said = false;
        loop {
            match Self::connect(access, role).await {
                Err(error @ ConnectError::Unreachable { .. }) => {
                    if !std::mem::replace(&mut said, true) {
                        tracing::warn!("{error}; waiting for it");
                    }
                    time::sleep(Duration::from_millis(250)).await;
                }
                settled => return settled,
            }
        }
    }

    /// Makes a further connection with the same credential.
    pub async fn connect_again(&self) -> Result<Self, ConnectError> {
        Self::connect(&self.access, &self.role).await
    }

    /// Returns once the server has read all that was sent before. The client's own flush confirms nothing.
    pub async fn wait_for_server(&self) {
        // Nobody listens on this subject, and the server says so in its turn.
        let probe = self.client.request(format!("{SERVICE_INBOX}.nobody"), Bytes::new());
        let _ = time::timeout(Duration::from_secs(1), probe).await;
    }

    /// The address that was given.
    pub fn server(&self) -> &str {
        &self.access.server
    }

    /// The underlying NATS connection.
    pub fn client(&self) -> &async_nats::Client {
        &self.client
    }

    pub fn access(&self) -> &Access {
        &self.access
    }

    pub fn is_connected(&self) -> bool {
        self.client.connection_state() == State::Connected
    }

    pub fn server_authenticates(&self) -> bool {
        self.client.server_info().auth_required
    }

    /// Changes each time the connection is made anew.
    pub fn reconnections(&self) -> watch::Receiver<()> {
        self.notices.connected.subscribe()
    }

    /// Resolves, with what to tell the user, if the server cuts this credential off.
    pub async fn revoked(&self) -> Error {
        // This bus holds the sender.
        let _ = self.notices.revoked.subscribe().wait_for(|revoked| *revoked).await;
        let expiry = self.access.credentials.as_ref().and_then(Credentials::expires_at);
        let message = match expiry.is_some_and(|expiry| expiry <= crate::now()) {
            true => "this credential has expired",
            false => "this credential has been revoked",
        };
        Error::new(ErrorCode::Forbidden, message)
    }

    /// Resolves once the server says that it is in lame duck mode, in which it accepts no more connections.
    pub(crate) async fn lame_duck_mode(&self) {
        let _ = self.notices.lame_duck.subscribe().wait_for(|is_in_it| *is_in_it).await;
    }

    /// Hands the server an account's new JWT, over a connection of the system account.
    pub async fn update_account(&self, system: Credentials, jwt: String) -> Result<(), Error> {
        Self::send_account(&self.access.with(system), jwt).await.map_err(|cause| {
            Error::unavailable(format!("cannot tell the server of the revocation yet: {cause}"))
        })
    }

    /// Like [`Self::update_account`], for an account that the server may not know yet. The error is
    /// the cause.
    pub async fn send_account(system: &Access, jwt: String) -> Result<(), String> {
        let bus = Self::connect(system, &Role::System).await.map_err(|error| error.to_string())?;
        let reply = bus.client.request(ACCOUNT_UPDATE, jwt.into()).await;
        let reply = reply.map_err(|error| match error.kind() {
            RequestErrorKind::NoResponders => {
                "it takes no accounts: its resolver must be of type full".into()
            }
            _ => error.to_string(),
        })?;
        let reply: serde_json::Value = serde_json::from_slice(&reply.payload).unwrap_or_default();
        if reply["data"]["code"] == 200 { Ok(()) } else { Err(reply["error"].to_string()) }
    }

    pub async fn call<O: Operation>(
        &self,
        party: &Party<O>,
        request: &O::Request,
    ) -> Result<O::Reply, Error> {
        self.call_within::<O>(party, request, CALL_TIMEOUT).await
    }

    /// A call that ends as `unavailable` may still have been carried out.
    pub async fn call_within<O: Operation>(
        &self,
        party: &Party<O>,
        request: &O::Request,
        timeout: Duration,
    ) -> Result<O::Reply, Error> {
        self.request::<O>(party, request, timeout, None).await
    }

    /// Calls as a user, and takes the reply in that user's inbox. Only `web` and admins may.
    pub async fn call_as<O: Operation<Route: Route<Party = Caller>>>(
        &self,
        caller: &Caller,
        request: &O::Request,
        timeout: Duration,
    ) -> Result<O::Reply, Error> {
        let inbox = format!("{}.{WEB}.{}", member_inbox(caller), Uuid::new_v4().simple());
        self.request::<O>(caller, request, timeout, Some(inbox)).await
    }

    async fn request<O: Operation>(
        &self,
        party: &Party<O>,
        request: &O::Request,
        timeout: Duration,
        inbox: Option<String>,
    ) -> Result<O::Reply, Error> {
        let (subject, body) = (O::subject(party), self.encode(request)?);
        let reply = self.exchange(O::NAME, subject, body, timeout, inbox).await?;
        decode::leniently(&reply).map_err(|error| garbled(O::NAME, error))
    }

    /// Sends an encoded request, and gives the body of its reply. It is not generic, so all operations share it.
    pub(crate) async fn exchange(
        &self,
        operation: &str,
        subject: String,
        body: Bytes,
        timeout: Duration,
        inbox: Option<String>,
    ) -> Result<Bytes, Error> {
        let silent = |how| Error::unavailable(format!("`{operation}` {how}"));
        if *self.notices.revoked.borrow() {
            return Err(self.revoked().await);
        }
        if !self.is_connected() {
            return Err(Error::unavailable("the connection to the broker is down"));
        }
        let mut reconnected = self.reconnections();
        let connections = || self.client.statistics().connects.load(Ordering::Relaxed);
        let connection = connections();
        let mut denied = self.notices.denied.subscribe();
        let request = Request::new().payload(body).timeout(None);
        let request = inbox.into_iter().fold(request, Request::inbox);

        let message = tokio::select! {
            reply = self.client.send_request(subject.clone(), request) => {
                reply.map_err(|error| match error.kind() {
                    RequestErrorKind::NoResponders => silent("has nobody to answer it: its service is not running (see `accelbus up` or `serve`)"),
                    _ => Error::unavailable(error.to_string()),
                })?
            }
            // The client's own timer does not run while its buffer is full.
            () = time::sleep(timeout) => return Err(silent("got no answer in time")),
            // The reply went down with the old connection.
            true = async { reconnected.wait_for(|()| connections() != connection).await.is_ok() } => {
                return Err(silent("was cut off by a restart of the broker"));
            }
            error = self.revoked() => return Err(error),
            // Left alone, a denied publish would look like a timeout.
            true = async { denied.wait_for(|text| text.contains(&format!("\"{subject}\""))).await.is_ok() } => {
                let message = format!("this credential may not publish to {subject}");
                return Err(Error::new(ErrorCode::Forbidden, message));
            }
        };

        if message.headers.is_some_and(|headers| headers.get(NATS_SERVICE_ERROR_CODE).is_some()) {
            let body = decode::leniently::<ErrorBody>(&message.payload);
            return Err(body.map_err(|error| garbled(operation, error))?.error);
        }
        Ok(message.payload)
    }

    /// Sends a request and wants no answer. Like any message, it may be lost.
    pub async fn tell<O: Operation>(&self, party: &Party<O>, request: &O::Request) {
        match self.encode(request) {
            Ok(payload) => self.publish(O::subject(party), payload).await,
            Err(error) => tracing::error!("cannot send `{}`: {error}", O::NAME),
        }
    }

    /// Drops the message while the connection is down: whatever is published is also repaired by a
    /// timer, and a full buffer would stall the publisher.
    pub async fn publish(&self, subject: String, payload: Bytes) {
        self.publish_with_headers(subject, HeaderMap::new(), payload).await;
    }

    /// Like [`Self::publish`], with headers.
    pub async fn publish_with_headers(&self, subject: String, headers: HeaderMap, payload: Bytes) {
        if self.is_connected()
            && let Err(error) = self.client.publish_with_headers(subject, headers, payload).await
        {
            tracing::warn!("cannot publish: {error}");
        }
    }

    /// Serialises `body`, and refuses it if it is larger than the server takes.
    pub fn encode(&self, body: &impl serde::Serialize) -> Result<Bytes, Error> {
        self.check_length(serde_json::to_vec(body).map_err(Error::internal)?)
    }

    pub(crate) fn check_length(&self, json: Vec<u8>) -> Result<Bytes, Error> {
        let most = self.client.max_payload();
        if json.len() > most {
            let message =
                format!("the message takes {} bytes, and the limit is {most}", json.len());
            return Err(Error::new(ErrorCode::TooLarge, message));
        }
        Ok(json.into())
    }
}

pub(crate) fn garbled(operation: &str, error: serde_json::Error) -> Error {
    Error::internal(format!("cannot read the reply to `{operation}`: {error}"))
}
