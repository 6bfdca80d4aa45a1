//! A client that knows only the public contract: plain subjects and JSON, and none of our types.

use std::{path::Path, time::Duration};

use async_nats::{ConnectOptions, Message, Subscriber};
use base64::{Engine, prelude::BASE64_STANDARD};
use futures_util::StreamExt;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{DEADLINE, eventually};

#[derive(Clone)]
pub struct Client {
    pub nats: async_nats::Client,
    prefix: String,
}

impl Client {
    pub async fn connect(url: &str, credentials: &Path, project: &str, user: &str) -> Self {
        let options = ConnectOptions::with_credentials_file(credentials).await.unwrap();
        let options = options.custom_inbox_prefix(format!("_INBOX.{project}.{user}"));
        let servers: Vec<_> = url.split(',').collect();
        let nats = options.request_timeout(Some(DEADLINE)).connect(servers).await.unwrap();
        Self { nats, prefix: format!("accelbus.v1.api.{project}.{user}") }
    }

    pub fn subject(&self, operation: &str) -> String {
        format!("{}.{operation}", self.prefix)
    }

    pub async fn send(&self, operation: &str, body: impl ToString) -> Message {
        let reply = self.nats.request(self.subject(operation), body.to_string().into()).await;
        reply.unwrap_or_else(|error| panic!("{operation}: {error}"))
    }

    /// The reply, or the `error` in it.
    pub async fn ask(&self, operation: &str, body: impl ToString) -> Result<Value, Value> {
        let message = self.send(operation, body).await;
        let mut reply: Value = serde_json::from_slice(&message.payload).unwrap();
        let status = message.headers.as_ref().and_then(|all| all.get("Nats-Service-Error-Code"));
        assert_eq!(status.is_some(), reply.get("error").is_some(), "{message:?}");
        if status.is_some() { Err(reply["error"].take()) } else { Ok(reply) }
    }

    pub async fn call(&self, operation: &str, body: Value) -> Value {
        self.ask(operation, body).await.unwrap_or_else(|error| panic!("{operation}: {error}"))
    }

    /// The error of a request that must be refused.
    pub async fn refusal(&self, operation: &str, body: impl ToString) -> Value {
        self.ask(operation, body).await.expect_err(operation)
    }

    pub async fn submit(&self, body: Value) -> u64 {
        self.call("tracker.submit", body).await["id"].as_u64().unwrap()
    }

    /// Submits `sh -c SCRIPT` on the cards of the `gpu` shorthand.
    pub async fn shell(&self, gpu: &str, script: &str) -> u64 {
        self.submit(json!({"command": ["sh", "-c", script], "resources": {"gpu": gpu}})).await
    }

    /// The job, once it has reached or passed `state`.
    pub async fn wait(&self, id: u64, state: &str) -> Value {
        let request = json!({"id": id, "state": state, "timeout_ms": 60_000});
        let mut reply = self.call("tracker.wait", request).await;
        assert_eq!(reply["timed_out"], false, "not {state}: {reply:#}");
        reply["job"].take()
    }

    /// How many had each outcome, once all are complete.
    pub async fn outcomes(&self, ids: &[u64]) -> Value {
        let request = json!({"ids": ids, "timeout_ms": 60_000});
        let mut reply = self.call("tracker.wait_many", request).await;
        assert_eq!(reply["timed_out"], false, "{reply}");
        reply["outcomes"].take()
    }

    /// The mapper's reasons, once they come to `cause`.
    pub async fn waits_because(&self, id: u64, cause: &str) -> String {
        eventually(&format!("job {id} waits as {cause}"), async || {
            let why = self.ask("mapper.explain", json!({"id": id})).await.ok()?;
            (why["cause"] == cause).then(|| why["reasons"].to_string())
        })
        .await
    }

    /// A whole log, read as the contract says.
    pub async fn log(&self, id: u64, stream: &str) -> Vec<u8> {
        let (mut log, mut offset) = (Vec::new(), json!(0));
        loop {
            let mut chunk = self
                .call("tracker.logs", json!({"id": id, "stream": stream, "offset": offset}))
                .await;
            log.extend(BASE64_STANDARD.decode(chunk["data"].as_str().unwrap()).unwrap());
            if chunk["ended"] == true {
                return log;
            }
            offset = chunk["next_offset"].take();
        }
    }

    /// Asks again for as long as the broker is away or busy, or leaves a request unanswered.
    pub async fn persist(&self, operation: &str, body: Value) -> Value {
        let patience = Duration::from_millis(body["timeout_ms"].as_u64().unwrap_or(0) + 5000);
        eventually(operation, async || {
            let request = self.nats.request(self.subject(operation), body.to_string().into());
            let reply: Value =
                serde_json::from_slice(&timeout(patience, request).await.ok()?.ok()?.payload)
                    .unwrap();
            let passes = matches!(reply["error"]["code"].as_str(), Some("unavailable" | "busy"));
            assert!(reply["error"].is_null() || passes, "{reply}");
            Some(reply).filter(|reply| reply["error"].is_null())
        })
        .await
    }

    /// All that a service's reliable feed holds of these types.
    pub async fn feed(&self, service: &str, types: &[&str]) -> Vec<Value> {
        let (mut events, mut after) = (Vec::new(), Value::Null);
        loop {
            let request = json!({"after": after, "types": types, "timeout_ms": 0});
            let mut page = self.call(&format!("{service}.events"), request).await;
            match page["events"].as_array().unwrap().as_slice() {
                [] => return events,
                more => events.extend_from_slice(more),
            }
            after = page["next"].take();
        }
    }

    /// Live events on `accelbus.v1.event.<pattern>`.
    pub async fn listen(&self, pattern: &str) -> Events {
        Events(self.nats.subscribe(format!("accelbus.v1.event.{pattern}")).await.unwrap())
    }
}

pub struct Events(Subscriber);

impl Events {
    pub async fn next(&mut self) -> Value {
        let message = timeout(DEADLINE, self.0.next()).await.expect("no event came").unwrap();
        serde_json::from_slice(&message.payload).unwrap()
    }
}
