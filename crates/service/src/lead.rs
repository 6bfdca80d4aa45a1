//! Which copy of a service answers.
//!
//! The leader answers a probe. A standby serves nothing, and takes over once probes have failed for a
//! while. That is only a guess, so it decides nothing that must be right: a service with a database is
//! fenced by the epoch in it, and two mappers at once do no harm.

use std::{sync::Arc, time::Duration};

use accelbus_bus::Bus;
use accelbus_protocol::{Error, Timestamp, api::tracker::DiskStatus, operation::ROOT};
use async_nats::{Request, RequestErrorKind};
use futures_util::StreamExt;
use serde::{Deserialize, Serialize};
use tokio::time::{self, Instant};
use uuid::Uuid;

use crate::ticks::sleep_until_tick;

const CHECK_EVERY: Duration = Duration::from_secs(1);
const CHECK_TIMEOUT: Duration = Duration::from_secs(5);
const PROBE_EVERY: Duration = Duration::from_millis(500);
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);
/// With nobody subscribed, the leader is dead, or on its way to another server of the cluster.
const ABSENT_FOR: Duration = Duration::from_secs(2);

pub(crate) type DiskCheck = Arc<dyn Fn() -> DiskStatus + Send + Sync>;

/// One copy's time as the leader. A later one is greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Term {
    since: Timestamp,
    id: Uuid,
    /// The generation of the leader's database, if it has one.
    pub generation: Option<Uuid>,
}

/// A leader's answer to a probe.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Leader {
    #[serde(flatten)]
    pub term: Term,
    /// A leader on a full disk keeps leading, since a standby would have the same database.
    #[serde(default)]
    pub is_disk_full: bool,
}

/// The result of asking for a service's leader.
#[derive(Clone, Copy)]
pub enum Probe {
    Leader(Leader),
    /// The leader is paused, overloaded, or without its database.
    Silent,
    Absent,
    /// This process is not connected.
    Unknown,
}

fn subject(service: &str) -> String {
    format!("{ROOT}.internal.{service}.leader")
}

pub async fn probe(bus: &Bus, service: &str) -> Probe {
    let asking = bus.client().send_request(subject(service), Request::new().timeout(None));
    let answer =
        if bus.is_connected() { time::timeout(PROBE_TIMEOUT, asking).await.ok() } else { None };
    match answer {
        Some(Ok(reply)) => {
            serde_json::from_slice(&reply.payload).map_or(Probe::Silent, Probe::Leader)
        }
        Some(Err(error)) if error.kind() == RequestErrorKind::NoResponders => Probe::Absent,
        _ if bus.is_connected() => Probe::Silent,
        _ => Probe::Unknown,
    }
}

/// Resolves once the leader has been absent for a moment, or silent for `timeout`.
pub async fn vacancy(bus: &Bus, service: &str, timeout: Duration) {
    let mut heard = Instant::now();
    loop {
        let next = time::sleep(PROBE_EVERY);
        match probe(bus, service).await {
            Probe::Leader(_) | Probe::Unknown => heard = Instant::now(),
            Probe::Absent if heard.elapsed() >= ABSENT_FOR => return,
            Probe::Silent if heard.elapsed() >= timeout => return,
            _ => {}
        }
        next.await;
    }
}

/// Starts leading. The returned future answers probes, and resolves once another copy has taken over.
/// `is_leading` asks the service's database, and gives `None` if that fails. In that case, and for a
/// service without a database (no `generation`), the copy with the later term wins.
pub(crate) async fn lead<C, F>(
    bus: &Bus,
    service: &str,
    generation: Option<Uuid>,
    is_leading: C,
    disk: Option<DiskCheck>,
) -> Result<impl Future<Output = ()> + use<C, F>, Error>
where
    C: Fn() -> F,
    F: Future<Output = Option<bool>>,
{
    let (bus, subject) = (bus.clone(), subject(service));
    let mut heard = bus.client().subscribe(subject.clone()).await.map_err(Error::internal)?;
    let term = Term { since: accelbus_bus::now(), id: Uuid::new_v4(), generation };
    let said = bus.encode(&term)?;
    Ok(async move {
        let is_well = std::sync::atomic::AtomicBool::new(true);
        let order = std::sync::atomic::Ordering::Relaxed;
        let checking = async {
            loop {
                sleep_until_tick(CHECK_EVERY).await;
                match time::timeout(CHECK_TIMEOUT, is_leading()).await.ok().flatten() {
                    Some(false) => return,
                    answer => is_well.store(answer.is_some(), order),
                }
                if is_well.load(order) {
                    bus.publish(subject.clone(), said.clone()).await;
                }
            }
        };
        let answering = async {
            while let Some(message) = heard.next().await {
                if accelbus_bus::is_echo(&message) {
                    continue;
                }
                match (message.reply, serde_json::from_slice::<Term>(&message.payload)) {
                    (Some(reply), _) if is_well.load(order) => {
                        let is_disk_full = disk.as_ref().is_some_and(|check| check().full);
                        if let Ok(answer) = bus.encode(&Leader { term, is_disk_full }) {
                            bus.publish(reply.to_string(), answer).await
                        }
                    }
                    (None, Ok(other))
                        if other > term && (generation.is_none() || !is_well.load(order)) =>
                    {
                        return;
                    }
                    _ => {}
                }
            }
        };
        tokio::select! {
            () = checking => {}
            () = answering => {}
        }
    })
}
