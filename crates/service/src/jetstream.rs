//! A service's use of JetStream's API.
//!
//! It runs on a connection of its own. In nats-server 2.9, a write that fails on a full disk deadlocks the
//! connection that caused it, and that must not be the one which carries the service's other work.

use std::{sync::Arc, time::Duration};

use accelbus_bus::Bus;
use accelbus_protocol::{Error, ErrorCode};
use async_nats::Request;
use serde_json::{Value, json};
use tokio::{sync::OnceCell, time};

const CALL_TIMEOUT: Duration = Duration::from_secs(3);
/// The codes by which JetStream says that a stream or a consumer does not exist.
const NOT_FOUND: [u64; 2] = [10059, 10014];
const CLUSTER_REPLICAS: u32 = 3;

/// A handle on JetStream. Clones share its connection, which is made at the first use.
#[derive(Clone)]
pub struct JetStream {
    service: Bus,
    own: Arc<OnceCell<Bus>>,
}

impl JetStream {
    pub fn new(service: &Bus) -> Self {
        Self { service: service.clone(), own: Arc::default() }
    }

    pub async fn bus(&self) -> Result<&Bus, Error> {
        let connected = self.own.get_or_try_init(|| self.service.connect_again()).await;
        connected.map_err(|error| Error::unavailable(error.to_string()))
    }

    /// Whether the server says that it has JetStream.
    pub fn is_enabled(&self) -> bool {
        self.service.client().server_info().jetstream
    }

    /// How many copies of a stream are kept, so that it outlives one node of a cluster.
    pub fn replicas(&self) -> u32 {
        if self.service.client().server_info().cluster.is_some() { CLUSTER_REPLICAS } else { 1 }
    }

    /// Whether a stream on disk can be excused from the server's syncing of every write.
    pub fn supports_async_persist(&self) -> bool {
        self.service.client().is_server_compatible(2, 12, 0)
    }

    /// Whether a write that fails deadlocks the connection that caused it.
    pub fn hangs_on_a_full_disk(&self) -> bool {
        !self.service.client().is_server_compatible(2, 10, 0)
    }

    /// Makes a request to `$JS.API.<api>`. A stream or a consumer that does not exist is `not_found`.
    pub async fn call(&self, api: &str, body: Value) -> Result<Value, Error> {
        let failed = |cause: &dyn std::fmt::Display| match self.is_enabled() {
            true => failure(cause),
            false => Error::invalid(
                "durable submits and subscriptions need JetStream, and this NATS server has none; add `jetstream {}` to its configuration",
            ),
        };
        let bus = self.bus().await?;
        if !bus.is_connected() {
            return Err(Error::unavailable("the connection to the broker is down"));
        }
        let body = if body.is_null() { Default::default() } else { bus.encode(&body)? };
        let request =
            bus.client().send_request(format!("$JS.API.{api}"), Request::new().payload(body));
        let reply = time::timeout(CALL_TIMEOUT, request)
            .await
            .map_err(|_| failed(&"it does not answer"))?;
        let reply: Value = serde_json::from_slice(&reply.map_err(|it| failed(&it))?.payload)
            .map_err(Error::internal)?;
        match (reply["error"]["description"].as_str(), reply["error"]["err_code"].as_u64()) {
            (Some(cause), Some(code)) if NOT_FOUND.contains(&code) => Err(Error::not_found(cause)),
            (Some(cause), _) => Err(failed(&cause)),
            (None, _) => Ok(reply),
        }
    }

    /// Like [`Self::call`] for a request without a body. It gives `None` for what does not exist.
    pub async fn call_if_exists(&self, api: &str) -> Result<Option<Value>, Error> {
        match self.call(api, Value::Null).await {
            Err(error) if error.code == ErrorCode::NotFound => Ok(None),
            reply => reply.map(Some),
        }
    }

    /// The names of the streams that take any subject which matches `pattern`.
    pub async fn stream_names(&self, pattern: &str) -> Result<Vec<String>, Error> {
        let mut names = Vec::new();
        loop {
            let request = json!({"subject": pattern, "offset": names.len()});
            let page = self.call("STREAM.NAMES", request).await?;
            let more: Vec<String> =
                serde_json::from_value(page["streams"].clone()).unwrap_or_default();
            let is_last = more.is_empty() || page["total"] == names.len() + more.len();
            names.extend(more);
            if is_last {
                return Ok(names);
            }
        }
    }

    /// Creates a durable consumer whose messages are acknowledged one by one. Repeating it changes nothing.
    pub async fn create_consumer(
        &self,
        stream: &str,
        name: &str,
        mut config: Value,
    ) -> Result<Value, Error> {
        config["durable_name"] = name.into();
        config["ack_policy"] = "explicit".into();
        let request = json!({"stream_name": stream, "config": config});
        self.call(&format!("CONSUMER.DURABLE.CREATE.{stream}.{name}"), request).await
    }
}

/// The error for a use of JetStream that may succeed later.
pub fn failure(cause: impl std::fmt::Display) -> Error {
    Error::unavailable(format!("JetStream does not work just now: {cause}"))
}

/// A span as JetStream's API takes it.
pub fn nanoseconds(span: Duration) -> u64 {
    span.as_nanos() as u64
}
