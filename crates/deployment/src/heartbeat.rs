//! A file whose age tells a container's health check that a part is alive and connected.

use std::{fs, path::PathBuf, time::Duration};

use anyhow::Context;

const EVERY: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Heartbeat {
    /// Write `leader`, `standby` or `agent` here every 2 s while connected, for a health check
    #[arg(long, env = "ACCELBUS_HEARTBEAT_FILE", value_name = "PATH")]
    heartbeat_file: Option<PathBuf>,
}

impl Heartbeat {
    /// Resolves only if the file cannot be written. `role` is `None` while the part is not connected.
    pub async fn keep(&self, role: impl Fn() -> Option<&'static str>) -> anyhow::Error {
        let Some(path) = &self.heartbeat_file else { return std::future::pending().await };
        let next = path.with_added_extension("new");
        loop {
            // In one step, so that no reader finds it empty.
            let written = role().map(|role| {
                fs::write(&next, format!("{role}\n")).and_then(|()| fs::rename(&next, path))
            });
            if let Err(error) =
                written.transpose().with_context(|| format!("cannot write {}", path.display()))
            {
                return error;
            }
            tokio::time::sleep(EVERY).await;
        }
    }
}
