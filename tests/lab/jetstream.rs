//! A client's use of JetStream, through the NATS library's ordinary API.

use async_nats::{
    HeaderMap,
    jetstream::{self, consumer::PullConsumer},
};
use futures_util::StreamExt;
use serde_json::Value;

use super::{Client, eventually};

/// Publishes a submit, and waits for JetStream's acknowledgement. The error is the client's, as text.
pub async fn publish(
    nats: &async_nats::Client,
    subject: String,
    headers: &[(&'static str, &str)],
    body: impl ToString,
) -> Result<(), String> {
    let mut map = HeaderMap::new();
    for (name, value) in headers {
        map.insert(*name, *value);
    }
    let context = jetstream::new(nats.clone());
    let sent = context.publish_with_headers(subject, map, body.to_string().into()).await;
    sent.map_err(|error| error.to_string())?.await.map(drop).map_err(|error| error.to_string())
}

impl Client {
    /// A durable submit, with this `Nats-Msg-Id` unless that is empty.
    pub async fn enqueue(&self, id: &str, body: impl ToString) -> Result<(), String> {
        let headers = Vec::from_iter((!id.is_empty()).then_some(("Nats-Msg-Id", id)));
        publish(&self.nats, self.subject("queue.submit"), &headers, body).await
    }
}

/// One of the workers of a subscription.
pub struct Worker(pub PullConsumer);

/// An event that a worker has been given.
pub struct Delivery {
    pub event: Value,
    pub message: jetstream::Message,
}

impl Worker {
    pub async fn bind(nats: &async_nats::Client, project: &str, name: &str) -> Self {
        let (context, stream) = (jetstream::new(nats.clone()), format!("ACCELBUS_{project}"));
        let find = async || context.get_consumer_from_stream(name, &stream).await.ok();
        Self(eventually("the consumer is there", find).await)
    }

    /// The next event, which is not acknowledged yet.
    pub async fn next(&self) -> Delivery {
        let pull = async || {
            let batch = self.0.batch().max_messages(1).expires(std::time::Duration::from_secs(1));
            batch.messages().await.ok()?.next().await?.ok()
        };
        let message = eventually("an event is delivered", pull).await;
        Delivery { event: serde_json::from_slice(&message.payload).unwrap(), message }
    }

    /// The next event, once the server has confirmed its acknowledgement.
    pub async fn take(&self) -> Value {
        let Delivery { event, message } = self.next().await;
        message.double_ack().await.unwrap();
        event
    }
}
