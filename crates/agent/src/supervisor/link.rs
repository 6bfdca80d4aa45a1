//! The agent's calls to the tracker: the claim of its host, and its reports.

use std::{
    mem,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use accelbus_protocol::{
    Error, ErrorCode, HostName,
    api::agent::{Claim, Claimant, Deployment, Grant, PROTOCOL, Report, SendReport},
};
use accelbus_service::Runtime;
use tokio::sync::watch;
use uuid::Uuid;

use crate::attempts::Answer;

const RETRY_INTERVAL: Duration = Duration::from_millis(200);
const REPORT_TIMEOUT: Duration = Duration::from_secs(5);

/// An agent's line to the tracker.
pub struct Link<R> {
    pub runtime: R,
    pub host: HostName,
    pub claimant: Claimant,
    /// Takes note of the deployment that has granted the host.
    pub on_granted: Box<dyn Fn(Deployment) -> Result<(), Error> + Send + Sync>,
    /// The last report got no answer, and the log says so.
    pub is_away: AtomicBool,
    /// The broker's protocol, while that is not this agent's.
    pub other_protocol: watch::Sender<Option<u32>>,
}

impl<R: Runtime> Link<R> {
    /// Claims the host, and gives the token. It keeps trying while the tracker is away or answers `busy`.
    pub async fn claim(&self) -> Result<Uuid, Error> {
        let mut last_cause = String::new();
        loop {
            match self.runtime.call::<Claim>(&self.host, &self.claimant).await {
                Ok(Grant { token, protocol, deployment }) => {
                    let deployment = deployment.ok_or_else(|| {
                        Error::new(
                            ErrorCode::Conflict,
                            "the broker is older than this agent; upgrade the broker first",
                        )
                    })?;
                    self.note_protocol(protocol);
                    return (self.on_granted)(deployment).map(|()| token);
                }
                Err(error) if !error.is_transient() => return Err(error),
                Err(error) if error.message == last_cause => {}
                Err(error) => {
                    tracing::warn!("the agent waits: {error}");
                    last_cause = error.message;
                }
            }
            self.runtime.sleep(RETRY_INTERVAL).await;
        }
    }

    /// Sends one report. A failure takes a moment to return, so that the caller can simply send again.
    pub async fn send(&self, report: &Report) -> Answer {
        let sent = self.runtime.since_boot();
        let answer = self.runtime.call_within::<SendReport>(&self.host, report, REPORT_TIMEOUT);
        let error = match answer.await {
            Ok(receipt) => {
                if self.is_away.swap(false, Ordering::Relaxed) {
                    tracing::warn!("the agent has the broker back");
                }
                self.note_protocol(receipt.protocol);
                return Answer::Committed(receipt, sent);
            }
            Err(error) => error,
        };
        match error.code {
            _ if report.leaving => return Answer::Unknown,
            ErrorCode::Conflict => return Answer::Displaced(error),
            ErrorCode::NotFound => {
                // If the host has just been removed, its credential is about to be revoked.
                self.runtime.sleep(RETRY_INTERVAL).await;
                match self.claim().await {
                    Ok(token) => return Answer::NewToken(token),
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
        self.runtime.sleep(RETRY_INTERVAL).await;
        Answer::Unknown
    }

    fn note_protocol(&self, protocol: u32) {
        let other = (protocol != PROTOCOL).then_some(protocol);
        let is_news =
            self.other_protocol.send_if_modified(|known| mem::replace(known, other) != other);
        if is_news && other.is_some() {
            tracing::warn!(
                "this host needs an upgrade: the broker speaks protocol {protocol}, and this agent \
                 {PROTOCOL}. Running jobs go on, but no new one comes until it has the broker's version"
            );
        }
    }
}
