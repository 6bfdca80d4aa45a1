//! The agent's side of its talk with the tracker: the claim, and one report in flight at a time.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use accelbus_bus::Bus;
use accelbus_protocol::{
    Error, ErrorCode, HostName,
    api::agent::{Claim, Claimant, Grant, Report, SendReport},
};
use tokio::{sync::watch, time};
use uuid::Uuid;

use crate::{attempts::Answer, folder::Folder};

const RETRY_INTERVAL: Duration = Duration::from_millis(200);
const REPORT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Link {
    bus: Bus,
    host: HostName,
    claimant: Claimant,
    folder: Folder,
    /// The last report got no answer, and the log says so.
    is_away: Arc<AtomicBool>,
}

impl Link {
    /// Also gives the token that is granted. It waits for as long as the tracker is away, or says to.
    pub async fn claim(
        bus: Bus,
        host: HostName,
        claimant: Claimant,
        folder: Folder,
    ) -> Result<(Self, Uuid), Error> {
        let mut last_cause = String::new();
        loop {
            match bus.call::<Claim>(&host, &claimant).await {
                Ok(Grant { token, deployment }) => {
                    let deployment = deployment.ok_or_else(|| {
                        Error::new(
                            ErrorCode::Conflict,
                            "the broker is older than this agent; upgrade the broker first",
                        )
                    })?;
                    folder.on_granted(deployment).map_err(|error| {
                        Error::internal(format!(
                            "cannot mark {} as this deployment's: {error}",
                            folder.path().display()
                        ))
                    })?;
                    return Ok((
                        Self { bus, host, claimant, folder, is_away: Arc::default() },
                        token,
                    ));
                }
                Err(error) if !error.is_transient() => return Err(error),
                Err(error) if error.message == last_cause => {}
                Err(error) => {
                    tracing::warn!("the agent waits: {error}");
                    last_cause = error.message;
                }
            }
            time::sleep(RETRY_INTERVAL).await;
        }
    }

    pub fn reconnections(&self) -> watch::Receiver<()> {
        self.bus.reconnections()
    }

    /// A failure takes a moment to return, so that the caller can simply send again.
    pub async fn send(self, report: &Report) -> Answer {
        let sent = accelbus_service::clock::since_boot();
        let error =
            match self.bus.call_within::<SendReport>(&self.host, report, REPORT_TIMEOUT).await {
                Ok(receipt) => {
                    if self.is_away.swap(false, Ordering::Relaxed) {
                        tracing::warn!("the agent has the broker back");
                    }
                    return Answer::Committed(receipt, sent);
                }
                Err(error) => error,
            };
        match error.code {
            _ if report.leaving => return Answer::Unknown,
            ErrorCode::Conflict => return Answer::Displaced(error),
            ErrorCode::NotFound => {
                // If the host has just been removed, its credential is about to be revoked.
                time::sleep(RETRY_INTERVAL).await;
                let claimed = Self::claim(self.bus, self.host, self.claimant, self.folder).await;
                match claimed {
                    Ok((_, token)) => return Answer::NewToken(token),
                    Err(error) if error.code == ErrorCode::Forbidden => {}
                    Err(error) => return Answer::Displaced(error),
                }
            }
            // A revocation ends the agent by another way.
            ErrorCode::Forbidden => {}
            _ if error.is_transient() => {
                if !self.is_away.swap(true, Ordering::Relaxed) {
                    tracing::warn!("the agent has lost the broker, and its jobs go on: {error}");
                }
            }
            _ => tracing::error!("the tracker refused a report: {error}"),
        }
        time::sleep(RETRY_INTERVAL).await;
        Answer::Unknown
    }
}
