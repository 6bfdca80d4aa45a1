//! Both ends of a feed: its owner announces, and other services follow.

mod follow;

use std::time::Duration;

use accelbus_protocol::{
    event::{Cursor, Feed, Sealed},
    operation::ROOT,
};
use async_nats::jetstream::{self, stream};
pub use follow::{Update, follow};
use tokio::{sync::watch, time};

use crate::Bus;

const HEARTBEAT: Duration = Duration::from_secs(2);
const STREAM: &str = "ACCELBUS_EVENTS";
const STREAM_BYTES: i64 = 64 * 1024 * 1024;

impl Bus {
    /// Publishes events that have been committed.
    pub async fn announce(&self, events: impl IntoIterator<Item = Sealed>) {
        for event in events {
            self.publish(event.subject, event.json.into()).await;
        }
    }
}

/// Tells followers where the feed stands, so that they notice having missed its last events.
pub async fn heartbeat<F: Feed>(bus: Bus, head: watch::Receiver<Cursor>) {
    loop {
        let cursor = head.borrow().to_string();
        bus.publish(F::heartbeat_subject(), cursor.into()).await;
        time::sleep(HEARTBEAT).await;
    }
}

/// Keeps the JetStream stream that holds a copy of the events for admins. Nothing depends on it, so
/// a server without JetStream is no fault.
pub async fn keep_stream(bus: Bus) {
    let mut reconnections = bus.reconnections();
    let config = stream::Config {
        name: STREAM.into(),
        subjects: vec![format!("{ROOT}.event.>")],
        max_bytes: STREAM_BYTES,
        ..Default::default()
    };
    let context = jetstream::new(bus.client.clone());
    loop {
        if let Err(error) = context.get_or_create_stream(config.clone()).await {
            tracing::info!("events are not copied to the stream {STREAM}: {error}");
        }
        // The bus, which this task holds, holds the sender.
        let _ = reconnections.changed().await;
    }
}
