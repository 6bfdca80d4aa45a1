//! Programs on plain NATS clients: durable submits, subscriptions, context, and who did what.

mod audit;
mod context;
mod echoes;
mod example;
mod published;
mod queues;
mod subscriptions;

use serde_json::{Value, json};

use crate::lab::{Client, Lab, eventually};

/// Runs a test on the oldest nats-server that is supported, and then on a current one if that is named.
async fn on_each_server(test: impl AsyncFn(Lab)) {
    test(Lab::new()).await;
    if let Some(current) = std::env::var_os("ACCELBUS_CURRENT_NATS_SERVER") {
        let mut lab = Lab::new();
        lab.nats_server = current.into();
        test(lab).await;
    }
}

/// All jobs that the client sees, once there are at least so many.
async fn jobs(client: &Client, count: usize) -> Vec<Value> {
    eventually(&format!("there are {count} jobs"), async || {
        let (mut jobs, mut marker) = (Vec::new(), Value::Null);
        loop {
            let mut page =
                client.persist("tracker.list", json!({"limit": 1000, "marker": marker})).await;
            jobs.append(page["jobs"].as_array_mut().unwrap());
            marker = page["next_marker"].take();
            if marker.is_null() {
                return Some(jobs).filter(|jobs| jobs.len() >= count);
            }
        }
    })
    .await
}

/// The value at a JSON pointer in each record, as an array.
fn each<'a>(records: impl IntoIterator<Item = &'a Value>, pointer: &str) -> Value {
    records.into_iter().map(|record| record.pointer(pointer).cloned().unwrap_or_default()).collect()
}
