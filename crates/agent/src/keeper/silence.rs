//! Tells whether a job has neither printed nor reported progress within its stall timeout.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::Notify,
    time::{self, Instant},
};

/// The time since a job last gave a sign of life.
pub struct Silence {
    timeout: Option<Duration>,
    since: Instant,
    is_too_long: bool,
    /// The job's socket notifies it of each report of progress.
    pub progress: Arc<Notify>,
}

impl Silence {
    pub fn new(timeout_ms: Option<u64>) -> Self {
        let timeout = timeout_ms.map(Duration::from_millis);
        Self { timeout, since: Instant::now(), is_too_long: false, progress: Arc::default() }
    }

    pub fn is_too_long(&self) -> bool {
        self.is_too_long
    }

    pub fn end(&mut self) {
        self.since = Instant::now();
        self.is_too_long = false;
    }

    /// Resolves when the job reports progress, or the silence becomes too long. Safe to cancel.
    pub async fn change(&mut self) {
        let Some(timeout) = self.timeout else { return std::future::pending().await };
        tokio::select! {
            biased;
            () = self.progress.notified() => self.end(),
            () = time::sleep_until(self.since + timeout), if !self.is_too_long => self.is_too_long = true,
        }
    }
}
