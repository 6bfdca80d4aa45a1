//! One project's stream and its consumers, in JetStream.
//!
//! The stream is a work queue in which each subscription has a subject, and so a copy of each event, of its
//! own. A message leaves it when it is acknowledged.

use std::time::Duration;

use accelbus_protocol::{
    Error, ProjectName, event::Event, jetstream::project_stream, name::SubscriptionName,
};
use accelbus_service::{
    headers,
    jetstream::{JetStream, failure, nanoseconds},
};
use async_nats::{
    header::NATS_EXPECTED_LAST_SEQUENCE,
    jetstream::{self, consumer::PullConsumer},
};
use futures_util::{StreamExt, TryStreamExt};
use serde::Deserialize;
use serde_json::json;
use tokio::time;

use super::record::ProjectRecord;

const PUBLISH_TIMEOUT: Duration = Duration::from_secs(5);
const DRAIN_BATCH: usize = 500;

/// A handle on a project's stream.
pub struct ProjectStream {
    jetstream: JetStream,
    project: ProjectName,
    pub name: String,
}

/// What JetStream says of a consumer.
#[derive(Clone, Copy, Default, Deserialize)]
pub struct ConsumerState {
    /// The messages that have not been delivered.
    pub num_pending: u64,
    /// Those that have been delivered, and not acknowledged.
    pub num_ack_pending: u64,
    pub num_redelivered: u64,
    pub ack_floor: AckFloor,
}

/// All of a consumer's messages up to this number in the stream have been acknowledged.
#[derive(Clone, Copy, Default, Deserialize)]
pub struct AckFloor {
    pub stream_seq: u64,
}

impl ProjectStream {
    pub fn new(jetstream: &JetStream, project: &ProjectName) -> Self {
        Self {
            jetstream: jetstream.clone(),
            project: project.clone(),
            name: project_stream(project),
        }
    }

    /// The number of its last message. `None` if it is gone, has lost messages, or is not the one on record.
    pub async fn last_sequence(&self, record: &ProjectRecord) -> Result<Option<u64>, Error> {
        let about = self.jetstream.call_if_exists(&format!("STREAM.INFO.{}", self.name)).await?;
        let about =
            about.filter(|it| it["config"]["subjects"][0] == record.subjects(&self.project));
        // A consumer too many is of a subscription that a restore has forgotten, and that nothing feeds.
        let on_record = Some(record.subscriptions.len() as u64);
        let about = about.filter(|it| it["state"]["consumer_count"].as_u64() <= on_record);
        let last = about.and_then(|about| about["state"]["last_seq"].as_u64());
        Ok(last.filter(|last| *last >= record.last_sequence))
    }

    pub async fn delete(&self) -> Result<(), Error> {
        self.jetstream.call_if_exists(&format!("STREAM.DELETE.{}", self.name)).await.map(drop)
    }

    pub async fn create(&self, record: &ProjectRecord) -> Result<(), Error> {
        let replicas = self.jetstream.replicas();
        // A member of another project can make the server send itself a request about this stream. The loss of
        // the whole stream is noticed and repaired, and the loss of some of its messages would not be.
        let mut config = json!({
            "name": self.name,
            "subjects": [record.subjects(&self.project)],
            "retention": "workqueue",
            "storage": "file",
            "num_replicas": replicas,
            "deny_delete": true,
            "deny_purge": true,
        });
        if replicas == 1 && self.jetstream.supports_async_persist() {
            config["persist_mode"] = "async".into();
        }
        self.jetstream.call(&format!("STREAM.CREATE.{}", self.name), config).await.map(drop)
    }

    /// The state of a subscription's consumer, which is made if it is missing.
    pub async fn consumer(
        &self,
        record: &ProjectRecord,
        name: &SubscriptionName,
    ) -> Result<ConsumerState, Error> {
        let about =
            self.jetstream.call_if_exists(&format!("CONSUMER.INFO.{}.{name}", self.name)).await?;
        let subject = record.subject(&self.project, name);
        let about = match about {
            Some(about) if about["config"]["filter_subject"] == subject => about,
            other => {
                // This consumer belongs to another subscription of the same name, which a restore has forgotten.
                if other.is_some() {
                    self.delete_consumer(name).await?;
                }
                let ack_wait = nanoseconds(record.subscriptions[name].ack_wait);
                let config = json!({"filter_subject": subject, "ack_wait": ack_wait});
                self.jetstream.create_consumer(&self.name, name.as_str(), config).await?
            }
        };
        serde_json::from_value(about).map_err(Error::internal)
    }

    async fn delete_consumer(&self, name: &SubscriptionName) -> Result<(), Error> {
        self.jetstream
            .call_if_exists(&format!("CONSUMER.DELETE.{}.{name}", self.name))
            .await
            .map(drop)
    }

    /// Deletes a subscription's consumer and its messages. The stream cannot be purged, so those are
    /// acknowledged through a new consumer, which no worker has taken any from.
    pub async fn remove(
        &self,
        record: &ProjectRecord,
        name: &SubscriptionName,
    ) -> Result<(), Error> {
        self.delete_consumer(name).await?;
        let mut left = self.consumer(record, name).await?.num_pending;
        let context = jetstream::new(self.jetstream.bus().await?.client().clone());
        let consumer: PullConsumer =
            context.get_consumer_from_stream(name.as_str(), &self.name).await.map_err(failure)?;
        while left > 0 {
            let batch =
                consumer.fetch().max_messages(DRAIN_BATCH).messages().await.map_err(failure)?;
            let acknowledged = batch.map_ok(|message| async move { message.double_ack().await });
            let count = acknowledged.try_buffer_unordered(DRAIN_BATCH).count().await as u64;
            left = if count == 0 { 0 } else { left.saturating_sub(count) };
        }
        self.delete_consumer(name).await
    }

    /// Appends events after the message `last_sequence`, and gives how many of the first ones are stored.
    /// Each names the message that it must follow, so none is stored after one that was lost.
    pub async fn append(
        &self,
        subject: &str,
        last_sequence: u64,
        events: &[Event],
    ) -> (usize, Result<(), Error>) {
        let mut stored = 0;
        let append = async {
            let bus = self.jetstream.bus().await?;
            let (context, mut receipts) = (jetstream::new(bus.client().clone()), Vec::new());
            for (sequence, event) in (last_sequence..).zip(events) {
                let mut headers = headers::of_trace(&event.trace());
                headers.insert(NATS_EXPECTED_LAST_SEQUENCE, sequence.to_string());
                let sent =
                    context.publish_with_headers(subject.to_owned(), headers, bus.encode(event)?);
                receipts.push(sent.await.map_err(failure)?);
            }
            for receipt in receipts {
                receipt.await.map_err(failure)?;
                stored += 1;
            }
            Ok(())
        };
        let outcome = time::timeout(PUBLISH_TIMEOUT, append).await;
        (stored, outcome.unwrap_or_else(|_| Err(failure("it does not answer"))))
    }
}
