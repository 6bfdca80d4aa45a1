//! Keeps the history and the files within their caps. Only completed jobs are ever touched.

use std::{sync::Arc, time::Duration};

use accelbus_protocol::{Error, event::Cursor};
use accelbus_store::{Database, unavailable};
use tokio::{
    sync::watch,
    time::{self, Instant},
};

use crate::{db::history, files::Files};

const SHORTEST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
/// In one commit, for which the loop waits.
const JOBS_AT_A_TIME: u64 = 200;

/// `events` tells when there may be something new to do.
pub async fn run(
    database: Database,
    files: Arc<Files>,
    kept_jobs: u64,
    mut events: watch::Receiver<Cursor>,
) {
    loop {
        let start = Instant::now();
        let surplus = history::surplus(database.reader(), kept_jobs).await.map_err(unavailable);
        // Counting a long history takes a while, and is to cost a fifth of a percent.
        let pause = SHORTEST_PAUSE.max(start.elapsed() * 500).min(Duration::from_secs(60));
        let cleaned = async {
            forget(&database, &files, surplus?).await?;
            files.tidy().await
        };
        if let Err(error) = cleaned.await {
            tracing::warn!("cannot clean up the history: {error}");
        }
        time::sleep(pause).await;
        let _ = time::timeout(LONGEST_PAUSE, events.changed()).await;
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
        files.delete_outputs(&jobs).await?;
        history::forget(database, &jobs).await.map_err(unavailable)?;
        surplus -= jobs.len() as u64;
    }
    Ok(())
}
