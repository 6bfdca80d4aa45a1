//! Saves the results and logs that only one host has, before it is removed or given back.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Mutex},
    time::Duration,
};

use accelbus_protocol::{
    Error, ErrorCode, HostName,
    api::host_files::{FileKind, ListLogs},
    phrase::{counted, listed},
    results::NodeId,
};
use tokio::{
    sync::watch,
    time::{self, Instant},
};

use super::{Files, copies::KnownCopy, lock, saving::Extent};
use crate::{
    db::{
        self,
        host_copies::{self, HostCopy},
    },
    job::JobRecord,
};

/// How long a request waits for the end, before it is answered `busy`.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);
/// The host goes on running jobs, so the outcome of an evacuation holds only for this long.
const OUTCOME_LIFETIME: Duration = Duration::from_secs(5);

/// An evacuation's outcome, with the time at which it came.
type Outcome = Option<(Result<(), Error>, Instant)>;

/// The evacuations that are under way, or have just ended.
#[derive(Default)]
pub struct Evacuations(Mutex<HashMap<HostName, watch::Receiver<Outcome>>>);

impl Files {
    /// Begins an evacuation unless one is under way, and answers `busy` until that has ended.
    pub async fn evacuate(self: &Arc<Self>, host: HostName) -> Result<(), Error> {
        let begin = || {
            let (outcome, files, host) = (watch::Sender::new(None), self.clone(), host.clone());
            let watcher = outcome.subscribe();
            self.spawn(async move {
                outcome.send_replace(Some((files.save_all_from(&host).await, Instant::now())));
            });
            watcher
        };
        let mut watcher = {
            let mut all = lock(&self.evacuations.0);
            all.retain(|_, it| {
                it.borrow().as_ref().is_none_or(|(_, at)| at.elapsed() < OUTCOME_LIFETIME)
            });
            all.entry(host.clone()).or_insert_with(begin).clone()
        };
        let _ = time::timeout(ANSWER_TIMEOUT, watcher.wait_for(Option::is_some)).await;
        let busy = || {
            Error::new(ErrorCode::Busy, format!("the results and logs on {host} are being saved"))
        };
        let (outcome, _) = watcher.borrow().clone().ok_or_else(busy)?;
        // A job may have ended on the host since the evacuation passed its id.
        let is_stale =
            outcome.is_ok() && self.read(|reader| host_copies::has_staying(reader, &host)).await?;
        if is_stale || outcome.is_err() {
            lock(&self.evacuations.0).remove(&host);
        }
        if is_stale {
            return Err(busy());
        }
        outcome.map_err(|error| {
            let message = format!("{host} has files that cannot be saved: {error}. Mend that, delete them with `accelbus clean`, or give them up with --force");
            Error::new(ErrorCode::Conflict, message)
        })
    }

    async fn save_all_from(&self, host: &HostName) -> Result<(), Error> {
        if !self.read(|reader| db::is_online(reader, host)).await? {
            return self.check_has_no_last_copy(host).await;
        }
        self.save_logs_from(host).await?;
        // The jobs that run come first, since one that ends meanwhile then has its row.
        for (job, _) in self.running_nodes(|_, placement| placement.host == *host).await? {
            self.save_running(&job, host, Extent::Everything).await?;
        }
        let mut after = None;
        while let nodes @ [.., last] =
            &self.read(|reader| host_copies::nodes_on(reader, host, after)).await?[..]
        {
            after = Some(*last);
            for node in nodes {
                let _lock = self.host_locks.take(host).await;
                let Some(row) = self.last_copy_on(host, *node).await? else { continue };
                let saved = self.save(host, &row, u64::MAX).await;
                if let Some(lacking) =
                    self.note_save(&HostCopy { task: None, ..row }, saved).await?
                {
                    return Err(Error::not_found(format!("of {node}, {lacking}")));
                }
            }
        }
        Ok(())
    }

    async fn check_has_no_last_copy(&self, host: &HostName) -> Result<(), Error> {
        let (mut after, mut holders) = (None, BTreeSet::new());
        while let nodes @ [.., last] =
            &self.read(|reader| host_copies::nodes_on(reader, host, after)).await?[..]
        {
            after = Some(*last);
            for node in nodes {
                holders.extend(self.last_copy_on(host, *node).await?.map(|_| node.job));
            }
        }
        if holders.is_empty() {
            return Ok(());
        }
        Err(Error::unavailable(format!(
            "it is offline, and has the only results of {} ({})",
            counted(holders.len(), "job"),
            listed(&holders, "and")
        )))
    }

    /// Stops relying on the host's copy of a node's results, and gives its row unless that copy is spare.
    async fn last_copy_on(&self, host: &HostName, node: NodeId) -> Result<Option<HostCopy>, Error> {
        let _deciding = self.decisions.lock().await;
        let mut copies = self.copies(node).await?;
        // No later attempt will start on this host.
        copies.is_unfinished = false;
        let Some(copy @ KnownCopy::OnHost(_, row)) = copies.on_host(host) else { return Ok(None) };
        self.commit(|writes| row.set_leaving(writes)).await?;
        Ok((!self.is_backed(node, &copies, copy).await?).then(|| row.clone()))
    }

    async fn save_logs_from(&self, host: &HostName) -> Result<(), Error> {
        let mut after = None;
        while let jobs @ [.., last] = &self.bus.call::<ListLogs>(host, &after).await?.jobs[..] {
            after = Some(*last);
            for id in jobs {
                let job = self
                    .job(*id)
                    .await?
                    .filter(|job| has_unsaved_logs_on(job, host) || has_ended_early_on(job, host));
                let Some(job) = job else { continue };
                let row = HostCopy::new(
                    NodeId { job: *id, node: 0 },
                    &job.owner,
                    host,
                    FileKind::Logs,
                    0,
                );
                let _lock = self.host_locks.take(host).await;
                self.note_save(&row, self.save(host, &row, u64::MAX).await).await?;
            }
        }
        Ok(())
    }
}

/// Whether the job's node on this host has ended, while its other nodes go on.
fn has_ended_early_on(job: &JobRecord, host: &HostName) -> bool {
    job.placements().any(|placement| placement.host == *host && placement.end().is_some())
}

/// Whether an ended attempt wrote logs on the host, beyond the ends of them that the job's record has.
fn has_unsaved_logs_on(job: &JobRecord, host: &HostName) -> bool {
    let tails = job.history.tails.iter().flat_map(|tails| [&tails.stdout, &tails.stderr]);
    let are_in_tails = tails.filter(|tail| tail.length == tail.data.len() as u64).count() == 2;
    (!are_in_tails || job.spec.scheduling.has_several_nodes())
        && job
            .history
            .logs
            .iter()
            .cloned()
            .chain(job.final_log())
            .any(|log| log.nodes().any(|log| log.host == *host))
}
