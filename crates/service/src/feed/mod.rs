//! Both ends of a feed: its owner announces, and other services follow.

mod follow;

use std::{sync::LazyLock, time::Duration};

use accelbus_bus::Bus;
use accelbus_protocol::{
    event::{Cursor, Feed, Sealed},
    operation::{ROOT, STREAM},
};
use async_nats::jetstream::{self, stream};
pub use follow::{Announcement, Update, follow, follow_stream};
use tokio::{sync::watch, time};

use crate::metrics::Counters;

const HEARTBEAT: Duration = Duration::from_secs(2);
const STREAM_BYTES: i64 = 64 * 1024 * 1024;

static EVENTS: LazyLock<Counters> = LazyLock::new(|| Counters::new("events", "Events published"));

/// Publishes events that have been committed.
pub async fn announce(bus: &Bus, events: impl IntoIterator<Item = Sealed>) {
    for event in events {
        EVENTS.count(&[("type", &event.event_type)]);
        log(&event);
        bus.publish(event.subject, event.json.into()).await;
    }
}

/// Logs an event. All parts log a job's id in the field `job`. An array's id is its first job's.
fn log(Sealed { subject, project, json, .. }: &Sealed) {
    if tracing::enabled!(tracing::Level::INFO) {
        let tokens: Vec<_> =
            subject.splitn(5, '.').skip(4).flat_map(|rest| rest.split('.')).collect();
        let job = match tokens[..] {
            ["job" | "array", id, _] => id.parse::<u64>().ok(),
            ["rental", ..] => serde_json::from_str::<serde_json::Value>(json)
                .ok()
                .and_then(|event| event["data"]["job"].as_u64()),
            _ => None,
        };
        tracing::info!(job, %project, "{}", tokens.join(" "));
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

/// In nats-server 2.9, a failed write of JetStream deadlocks the connection that published the message.
/// That would be the tracker's, whenever a job fills the disk.
pub fn hangs_on_a_full_disk(server_version: &str) -> bool {
    server_version.starts_with("2.9.")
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
    let context = jetstream::new(bus.client().clone());
    loop {
        let storage = match hangs_on_a_full_disk(&bus.client().server_info().version) {
            true => stream::StorageType::Memory,
            false => stream::StorageType::File,
        };
        if let Err(error) =
            context.get_or_create_stream(stream::Config { storage, ..config.clone() }).await
        {
            tracing::info!("events are not copied to the stream {STREAM}: {error}");
        }
        // This cannot fail, since the task's own bus holds the sender.
        let _ = reconnections.changed().await;
    }
}
