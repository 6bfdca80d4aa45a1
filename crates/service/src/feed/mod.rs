//! Both ends of a feed: its owner announces, and other services follow.

mod follow;

use std::{cell::LazyCell, sync::LazyLock, time::Duration};

use accelbus_bus::Bus;
use accelbus_protocol::{
    Error,
    event::{Cursor, Feed, Sealed},
    jetstream::EVENTS_STREAM,
    operation::ROOT,
};
pub use follow::{Announcement, Update, follow, follow_stream};
use serde_json::{Value, json};
use tokio::{sync::watch, time};
use tracing::field::display;

use crate::{headers, jetstream::JetStream, metrics::Counters, ticks::sleep_until_tick};

const HEARTBEAT: Duration = Duration::from_secs(2);
const STREAM_CHECK_INTERVAL: Duration = Duration::from_secs(60);
const STREAM_RETRY_INTERVAL: Duration = Duration::from_secs(1);
const STREAM_BYTES: i64 = 64 * 1024 * 1024;

static EVENTS: LazyLock<Counters> = LazyLock::new(|| Counters::new("events", "Events published"));

/// Publishes events that have been committed.
pub async fn announce(bus: &Bus, events: impl IntoIterator<Item = Sealed>) {
    for event in events {
        EVENTS.count(&[("type", &event.event_type)]);
        log(&event);
        bus.publish_with_headers(event.subject, headers::of_trace(&event.trace), event.json.into())
            .await;
    }
}

/// Logs an event. All parts log a job's id in the field `job`. An array's id is its first job's.
fn log(Sealed { subject, project, actor, trace, json, .. }: &Sealed) {
    if tracing::enabled!(tracing::Level::INFO) {
        let tokens: Vec<_> =
            subject.splitn(5, '.').skip(4).flat_map(|rest| rest.split('.')).collect();
        let data = LazyCell::new(|| {
            serde_json::from_str::<Value>(json).map(|mut it| it["data"].take()).unwrap_or_default()
        });
        let job = match tokens[..] {
            ["job" | "array", id, _] => id.parse::<u64>().ok(),
            ["rental", ..] => data["job"].as_u64(),
            _ => None,
        };
        let host = if tokens.last() == Some(&"assigned") { data["host"].as_str() } else { None };
        let (authid, traceparent) =
            (actor.as_ref().map(display), trace.parent.as_ref().map(display));
        tracing::info!(job, %project, host, authid, traceparent, "{}", tokens.join(" "));
    }
}

/// Tells followers where the feed stands, so that they notice having missed its last events.
pub async fn heartbeat<F: Feed>(bus: Bus, head: watch::Receiver<Cursor>) {
    loop {
        let cursor = head.borrow().to_string();
        bus.publish(F::heartbeat_subject(), cursor.into()).await;
        sleep_until_tick(HEARTBEAT).await;
    }
}

/// Keeps the JetStream stream that holds a copy of the events for admins. Nothing depends on it, so
/// a server without JetStream is no fault.
pub async fn keep_stream(bus: Bus, jetstream: JetStream) {
    let mut reconnections = bus.reconnections();
    loop {
        let pause = match create_stream(&jetstream).await {
            Err(error) if error.is_transient() => STREAM_RETRY_INTERVAL,
            _ => STREAM_CHECK_INTERVAL,
        };
        let _ = time::timeout(pause, reconnections.changed()).await;
    }
}

/// Before nats-server 2.12 the copy is kept in memory. On disk it would cost a sync for every event, where
/// the server syncs every write for the queues' sake. And in 2.9, a full disk would hang the connection of
/// the service that published the event.
async fn create_stream(jetstream: &JetStream) -> Result<(), Error> {
    let mut config = json!({
        "name": EVENTS_STREAM,
        "subjects": [format!("{ROOT}.event.>")],
        "max_bytes": STREAM_BYTES,
        "storage": "memory",
    });
    if jetstream.supports_async_persist() {
        config["storage"] = "file".into();
        config["persist_mode"] = "async".into();
    }
    if let Some(stream) = jetstream.call_if_exists(&format!("STREAM.INFO.{EVENTS_STREAM}")).await? {
        if ["storage", "persist_mode"].iter().all(|key| stream["config"][key] == config[key]) {
            return Ok(());
        }
        // Whoever reads it would lose their place, which only the risk of a hang is worth.
        if stream["state"]["consumer_count"] != 0 && !jetstream.hangs_on_a_full_disk() {
            return Ok(());
        }
        tracing::warn!("the stream {EVENTS_STREAM} is made anew, with other storage");
        jetstream.call_if_exists(&format!("STREAM.DELETE.{EVENTS_STREAM}")).await?;
    }
    jetstream.call(&format!("STREAM.CREATE.{EVENTS_STREAM}"), config).await.map(drop)
}
