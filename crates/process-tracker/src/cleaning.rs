//! Keeps the history, the events and the spare files within their caps. Only completed jobs are touched.

use std::{sync::Arc, time::Duration};

use accelbus_protocol::{Error, event::Cursor, phrase::shortened};
use accelbus_store::{Database, outbox::LargeEvents, unavailable};
use serde_json::Value;
use tokio::{
    sync::watch,
    time::{self, Instant},
};

use crate::{db::history, files::Files};

const SHORTEST_PAUSE: Duration = Duration::from_secs(2);
/// In one commit, for which the loop waits.
const JOBS_AT_A_TIME: u64 = 200;
/// What is left of a long list, and of each long word of a command, in an abridged event.
const ABRIDGED_ITEMS: usize = 10;
const ABRIDGED_CHARACTERS: usize = 100;

/// `events` tells when there may be something new to do.
pub async fn run(
    database: Database,
    files: Arc<Files>,
    kept_jobs: u64,
    mut events: watch::Receiver<Cursor>,
) {
    let mut large_events = LargeEvents::default();
    loop {
        let start = Instant::now();
        let surplus = history::surplus(database.reader(), kept_jobs).await.map_err(unavailable);
        // Counting a long history takes a while, and is to cost a fifth of a percent.
        let pause = SHORTEST_PAUSE.max(start.elapsed() * 500).min(Duration::from_secs(60));
        let cleaned = async {
            large_events.abridge_oldest(&database, abridge).await.map_err(unavailable)?;
            files.check_migrated().await?;
            forget(&database, &files, surplus?).await?;
            files.tidy().await
        };
        if let Err(error) = cleaned.await {
            tracing::warn!("cannot clean up the history: {error}");
        }
        time::sleep(pause).await;
        tokio::select! {
            _ = events.changed() => {}
            () = files.has_grown.notified() => {}
            () = time::sleep(files.longest_pause()) => {}
        }
    }
}

async fn forget(database: &Database, files: &Files, mut surplus: u64) -> Result<(), Error> {
    while surplus > 0 {
        let jobs = history::oldest(database.reader(), surplus.min(JOBS_AT_A_TIME))
            .await
            .map_err(unavailable)?;
        if jobs.is_empty() {
            break;
        }
        files.forget(&jobs).await?;
        surplus -= jobs.len() as u64;
    }
    Ok(())
}

/// Shortens the fields of a job or an array that can be long, and that no follower of the feed needs.
fn abridge(record: &mut Value) {
    for field in ["command", "after", "after_any", "after_failure", "after_start", "mounts"] {
        let Some(Value::Array(items)) = record.get_mut(field) else { continue };
        items.truncate(ABRIDGED_ITEMS);
        for item in items.iter_mut().filter(|_| field == "command") {
            *item = shortened(item.as_str().unwrap_or_default(), ABRIDGED_CHARACTERS).into();
        }
    }
}
