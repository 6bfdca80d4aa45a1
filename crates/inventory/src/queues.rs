//! Makes each user's queue for durable submits: a JetStream stream, and a consumer that delivers to the tracker.
//!
//! The inventory makes them, since it knows the users, and so a queue takes submits even while no tracker
//! runs. Each user has a stream of their own because JetStream bounds a stream's size, and drops a repeated
//! `Nats-Msg-Id`, whoever sent it. In a shared stream, one user could fill it or cancel another's message.

use std::{collections::HashSet, convert::Infallible, sync::Arc, time::Duration};

use accelbus_bus::{Bus, is_echo};
use accelbus_protocol::{
    Caller, Error,
    event::Cursor,
    jetstream::{
        QUEUE_DELIVERY, QUEUE_STREAM_PREFIX, QUEUE_SUBMIT, owner_of_queue, queue_pattern,
        queue_subject,
    },
    limits::{QUEUED_BYTES, QUEUED_SUBMITS},
    operation::{Members, Route},
};
use accelbus_service::{
    feed,
    headers::RequestHeaders,
    jetstream::{JetStream, nanoseconds},
};
use accelbus_store::{Database, unavailable};
use futures_util::StreamExt;
use serde_json::json;
use tokio::{sync::Mutex, time};
use uuid::Uuid;

use crate::db;

const CONSUMER: &str = "tracker";
const CHECK_INTERVAL: Duration = Duration::from_secs(30);
/// The pause after a failure doubles from the first to the second.
const RETRY_INTERVALS: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(4));
/// How long a start, or the adding of a user, waits for a queue.
const CREATE_TIMEOUT: Duration = Duration::from_secs(2);
/// After a tracker's crash, the submits that it had been given wait this long for the next one.
const ACK_WAIT: Duration = Duration::from_secs(5);
/// At most this many of one user's submits are in flight, and they can share a commit.
const MAX_ACK_PENDING: usize = 500;
/// This is the shortest that JetStream allows. The tracker recognises a repeat for good, and can tell it from
/// a corrected message under the same id, which JetStream would drop.
const DUPLICATE_WINDOW: Duration = Duration::from_millis(100);

/// The users' queues.
pub struct Queues {
    bus: Bus,
    jetstream: JetStream,
    database: Database,
    /// The streams that are known to have their consumer. It is locked while queues are made.
    complete: Mutex<HashSet<String>>,
}

impl Queues {
    pub fn new(bus: &Bus, database: &Database) -> Arc<Self> {
        let (jetstream, complete) = (JetStream::new(bus), Mutex::default());
        Arc::new(Self { bus: bus.clone(), jetstream, database: database.clone(), complete })
    }

    /// Makes the queues that are missing, unless that takes long. [`Self::keep`] then makes the rest.
    pub async fn create_missing_or_time_out(&self) {
        let _ = time::timeout(CREATE_TIMEOUT, self.create_missing()).await;
    }

    /// Makes the queues again whenever the server may have lost them.
    pub async fn keep(self: Arc<Self>) {
        let (mut reconnections, mut last_error) = (self.bus.reconnections(), None);
        let mut pause = RETRY_INTERVALS.0;
        loop {
            let error = self.create_missing().await.err();
            let waiting = async {
                match &error {
                    None => time::sleep(CHECK_INTERVAL).await,
                    Some(error) if error.is_transient() => time::sleep(pause).await,
                    Some(error) => {
                        _ = time::timeout(CHECK_INTERVAL, self.refuse_submits(error)).await
                    }
                }
            };
            if let Some(error) = error.as_ref().filter(|_| error != last_error) {
                tracing::info!("the queues for durable submits cannot be made: {error}");
            }
            tokio::select! {
                () = waiting => {}
                _ = reconnections.changed() => self.complete.lock().await.clear(),
            }
            pause =
                if error.is_some() { RETRY_INTERVALS.1.min(2 * pause) } else { RETRY_INTERVALS.0 };
            last_error = error;
        }
    }

    async fn create_missing(&self) -> Result<(), Error> {
        let mut complete = self.complete.lock().await;
        let streams = self.jetstream.stream_names(&queue_pattern()).await?;
        let users = db::users(self.database.reader()).await.map_err(unavailable)?;
        let mut outcome = Ok(());
        for user in users.into_iter().filter(|user| !user.revoked) {
            let prefix = format!("{QUEUE_STREAM_PREFIX}{}-", user.uuid.simple());
            let stream = match streams.iter().find(|name| name.starts_with(&prefix)) {
                Some(stream) if complete.contains(stream) => continue,
                Some(stream) => Ok(stream.clone()),
                None => {
                    self.create_stream(&prefix, &Caller { project: user.project, user: user.name })
                        .await
                }
            };
            // One queue that cannot be made must not keep the others from being made.
            match async { self.create_consumer(stream?).await }.await {
                Ok(stream) => _ = complete.insert(stream),
                Err(error) => outcome = Err(error),
            }
        }
        outcome
    }

    async fn create_stream(&self, prefix: &str, user: &Caller) -> Result<String, Error> {
        let name = format!("{prefix}{}", Uuid::new_v4().simple());
        let config = json!({
            "name": name,
            "subjects": [queue_subject(user)],
            "retention": "workqueue",
            "storage": "file",
            "num_replicas": self.jetstream.replicas(),
            "discard": "new",
            "max_msgs": QUEUED_SUBMITS,
            "max_bytes": QUEUED_BYTES,
            "duplicate_window": nanoseconds(DUPLICATE_WINDOW),
        });
        self.jetstream.call(&format!("STREAM.CREATE.{name}"), config).await.and(Ok(name))
    }

    async fn create_consumer(&self, stream: String) -> Result<String, Error> {
        let config = json!({
            "deliver_subject": QUEUE_DELIVERY,
            "ack_wait": nanoseconds(ACK_WAIT),
            "max_ack_pending": MAX_ACK_PENDING,
        });
        self.jetstream.create_consumer(&stream, CONSUMER, config).await.and(Ok(stream))
    }

    /// Answers in JetStream's place, on a server that has none, so that publishers learn what is missing.
    async fn refuse_submits(&self, error: &Error) -> Infallible {
        let Ok(mut messages) = self.bus.client().subscribe(queue_pattern()).await else {
            return std::future::pending().await;
        };
        while let Some(message) = messages.next().await {
            let Some(caller) = owner_of_queue(&message.subject).filter(|_| !is_echo(&message))
            else {
                continue;
            };
            match &message.reply {
                Some(reply) if Members::may_reply(&caller, reply) => {
                    let body = json!({"error": {"code": 400, "description": error.message}});
                    self.bus.publish(reply.to_string(), body.to_string().into()).await;
                }
                Some(_) => {}
                None => {
                    let headers = RequestHeaders::read(message.headers.as_ref());
                    let event =
                        headers.refusal(&caller, QUEUE_SUBMIT, &message.payload, error.clone());
                    let only = Cursor { generation: Uuid::new_v4(), sequence: 1 };
                    feed::announce(&self.bus, [event.seal("inventory-requests", only)]).await;
                }
            }
        }
        std::future::pending().await
    }
}
