//! A NATS client that tells a refusal by the server from one by a service.

use std::{pin::pin, time::Duration};

use async_nats::{ConnectErrorKind, ConnectOptions, Event, ServerError};
use futures_util::StreamExt;
use serde_json::Value;
use tokio::{sync::mpsc, time};

use super::table::tells_of_ann;
use crate::lab::DEADLINE;

pub struct Actor {
    /// `None` if the server does not let it in.
    nats: Option<async_nats::Client>,
    violations: mpsc::UnboundedReceiver<String>,
    pub inbox: String,
}

impl Actor {
    pub async fn connect(url: &str, creds: Option<&str>, inbox: &str) -> Self {
        let (sender, violations) = mpsc::unbounded_channel();
        let options = creds.map(|creds| ConnectOptions::with_credentials(creds).unwrap());
        let options = options.unwrap_or_default().event_callback(move |event| {
            if let Event::ServerError(ServerError::Other(text)) = event {
                let _ = sender.send(text);
            }
            std::future::ready(())
        });
        let nats = options.connect(url).await;
        let nats = nats.inspect_err(|error| {
            assert_eq!(error.kind(), ConnectErrorKind::AuthorizationViolation)
        });
        Self { nats: nats.ok(), violations, inbox: inbox.into() }
    }

    /// `None` if the server denies `subject` before `outcome` comes.
    async fn unless_denied<T>(
        &mut self,
        subject: &str,
        outcome: impl Future<Output = T>,
    ) -> Option<T> {
        tokio::select! {
            outcome = outcome => Some(outcome),
            violation = self.violations.recv() => {
                let violation = violation.unwrap();
                assert!(violation.contains("Permissions Violation") && violation.contains(subject), "{subject}: {violation}");
                None
            }
            () = time::sleep(DEADLINE) => panic!("{subject} is neither answered nor denied"),
        }
    }

    /// The cell, and the reply.
    pub async fn ask(&mut self, subject: &str, inbox: &str, body: &str) -> (String, String) {
        let Some(nats) = self.nats.clone() else { return ("out".into(), String::new()) };
        let inbox = format!("{inbox}.{}", uuid::Uuid::new_v4().simple());
        let mut replies = nats.subscribe(inbox.clone()).await.unwrap();
        nats.publish_with_reply(subject.to_owned(), inbox, body.to_owned().into()).await.unwrap();
        let Some(reply) = self.unless_denied(subject, replies.next()).await else {
            return ("denied".into(), String::new());
        };
        let text = String::from_utf8(reply.unwrap().payload.into()).unwrap();
        let reply: Value = serde_json::from_str(&text).expect(subject);
        let done = if tells_of_ann(&text) { "sees" } else { "ok" };
        (reply["error"]["code"].as_str().unwrap_or(done).into(), text)
    }

    /// Whether it hears what the admin publishes on a subject that matches.
    pub async fn listen(&mut self, pattern: &str, admin: &async_nats::Client) -> &'static str {
        let Some(nats) = &self.nats else { return "out" };
        let mut heard = nats.subscribe(pattern.to_owned()).await.unwrap();
        let hearing = async {
            let mut next = pin!(heard.next());
            // Until the server knows of the subscription.
            while time::timeout(Duration::from_millis(2), &mut next).await.is_err() {
                admin.publish(pattern.replace(['*', '>'], "x"), "".into()).await.unwrap();
            }
        };
        self.unless_denied(pattern, hearing).await.map_or("denied", |()| "ok")
    }

    /// Whether what it publishes reaches the admin, who is subscribed to everything.
    pub async fn publish(
        &mut self,
        subject: &str,
        all: &mut async_nats::Subscriber,
    ) -> &'static str {
        let Some(nats) = &self.nats else { return "out" };
        let mark = uuid::Uuid::new_v4().to_string();
        nats.publish(subject.to_owned(), mark.clone().into()).await.unwrap();
        let arrival = async { while all.next().await.unwrap().payload != mark {} };
        self.unless_denied(subject, arrival).await.map_or("denied", |()| "ok")
    }
}
