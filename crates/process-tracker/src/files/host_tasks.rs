//! Carries out the tasks that are on record for hosts' copies, until each is done.

use std::{collections::HashSet, sync::Arc, time::Duration};

use accelbus_protocol::{
    Caller, Error, ErrorCode, HostName,
    api::host_files::{Discard, Nodes},
    job::AttemptId,
    results::{NodeId, ResultsNews},
};
use accelbus_store::unavailable;
use tokio::{sync::Semaphore, task::JoinSet, time};

use super::{
    Files, RETRY_INTERVAL,
    copies::KnownCopy,
    saving::{HOSTS_AT_ONCE, Saved, identify},
};
use crate::{
    db::{
        self,
        file_sets::SetKind,
        host_copies::{self, HostCopy, Task},
    },
    state::{Input, SaveOutcome},
};

/// Deleting many files takes a while.
const DISCARD_TIMEOUT: Duration = Duration::from_secs(55);

impl Files {
    /// Works on each host's tasks in turn, and on several hosts at a time.
    pub(super) async fn work_on_hosts(self: Arc<Self>) {
        let (mut busy, mut workers) = (HashSet::new(), JoinSet::new());
        let turns = Arc::new(Semaphore::new(HOSTS_AT_ONCE));
        loop {
            let hosts = self.read(host_copies::hosts_with_tasks).await;
            let is_unsure = hosts.is_err();
            for host in
                hosts.unwrap_or_default().into_iter().filter(|host| busy.insert(host.clone()))
            {
                let (files, turns) = (self.clone(), turns.clone());
                workers.spawn(async move {
                    let turn = turns.acquire().await;
                    let worked = files.work_on(&host).await;
                    drop(turn);
                    if let Err(error) = worked {
                        tracing::debug!("the files on {host} have to wait: {error}");
                        time::sleep(RETRY_INTERVAL).await;
                    }
                    host
                });
            }
            tokio::select! {
                () = self.nudges.host_tasks.notified() => {}
                Some(Ok(host)) = workers.join_next() => drop(busy.take(&host)),
                () = time::sleep(RETRY_INTERVAL), if is_unsure => {}
            }
        }
    }

    /// Goes once through the host's tasks. One that fails does not keep the others from being tried.
    async fn work_on(&self, host: &HostName) -> Result<(), Error> {
        let (mut after, mut outcome) = (0, Ok(()));
        loop {
            let rows = self.read(|reader| host_copies::with_tasks(reader, host, after)).await?;
            let Some(last) = rows.last() else { return outcome };
            after = last.job;
            let with = |task| Vec::from_iter(rows.iter().filter(|row| row.task == Some(task)));
            for row in with(Task::ReportLoss) {
                self.report_loss(host, row).await?;
            }
            if !self.read(|reader| db::is_online(reader, host)).await? {
                let is_done = with(Task::ReportLoss).len() == rows.len();
                return if is_done { Ok(()) } else { Err(Error::unavailable("it is offline")) };
            }
            outcome = outcome.and(self.discard(host, &with(Task::Discard)).await);
            for row in with(Task::Save) {
                outcome = outcome.and(self.save_for_task(host, row).await);
            }
            for row in with(Task::Count) {
                // With no room for any byte, a save only learns the size.
                self.note_save(row, self.save(host, row, 0).await).await?;
            }
        }
    }

    /// Saves all of a copy whose host is leaving, and any other only as a spare.
    async fn save_for_task(&self, host: &HostName, row: &HostCopy) -> Result<(), Error> {
        let _lock = self.host_locks.take(host).await;
        let most_bytes = if row.is_leaving { u64::MAX } else { self.room_for_spare() };
        if row.bytes as u64 > most_bytes {
            return self.commit(|writes| row.finish_task(writes)).await;
        }
        let saved = self.save(host, row, most_bytes).await;
        if row.is_leaving && row.kind == SetKind::Results {
            let attempt = AttemptId { job: identify(row)?.0.job, attempt: row.attempt as u32 };
            self.apply(Input::Saved(attempt, outcome_of(&saved))).await?;
        }
        self.note_save(row, saved).await.map(drop)
    }

    /// Puts the end of a save on record. Gives the names of the files that can never be saved, if any.
    pub(super) async fn note_save(
        &self,
        row: &HostCopy,
        saved: Result<Saved, Error>,
    ) -> Result<Option<String>, Error> {
        let (tally, lacking) = match saved {
            Err(error) | Ok(Saved { error: Some(error), .. }) if error.is_transient() => {
                return Err(error);
            }
            // Nobody had seen whether the attempt left anything.
            Err(error) if error.code == ErrorCode::NotFound && row.files.is_none() => {
                return self.commit(|writes| row.delete(writes)).await.and(Ok(None));
            }
            Err(error) | Ok(Saved { error: Some(error), .. }) => (None, Some(error.message)),
            Ok(Saved { tally, missing, .. }) => (tally, missing.describe_any()),
        };
        self.commit(|writes| match (row.kind, tally) {
            (SetKind::Logs, _) => row.delete(writes),
            (_, tally) => {
                row.finish_task(writes);
                if let Some(tally) = tally.filter(|tally| tally.files > 0 || lacking.is_none()) {
                    row.set_size(writes, tally.files, tally.bytes);
                }
            }
        })
        .await?;
        Ok(lacking)
    }

    async fn discard(&self, host: &HostName, rows: &[&HostCopy]) -> Result<(), Error> {
        if rows.is_empty() {
            return Ok(());
        }
        let nodes =
            rows.iter().map(|row| row.node_id()).collect::<Result<_, _>>().map_err(unavailable)?;
        let gone =
            self.bus.call_within::<Discard>(host, &Nodes { nodes }, DISCARD_TIMEOUT).await?.nodes;
        let is_gone = |row: &&&HostCopy| row.node_id().is_ok_and(|id| gone.contains(&id));
        self.commit(|writes| rows.iter().filter(is_gone).for_each(|row| row.finish_task(writes)))
            .await?;
        if gone.len() < rows.len() {
            return Err(Error::unavailable("it could not delete the results of every job"));
        }
        Ok(())
    }

    /// Announces that a host has gone with the last copy of an attempt's results, if it has.
    async fn report_loss(&self, host: &HostName, row: &HostCopy) -> Result<(), Error> {
        if row.kind == SetKind::Logs {
            return self.commit(|writes| row.delete(writes)).await;
        }
        // A save that the host's end has cut off is to be on record first.
        let _lock = self.host_locks.take(host).await;
        let _deciding = self.decisions.lock().await;
        let (id, Caller { project, user }) = identify(row)?;
        let copy = KnownCopy::OnHost(host.clone(), row.clone());
        let is_lost = !copy.is_empty() && !self.has_another_copy(id, &copy).await?;
        let gone_reason = is_lost.then(|| format!("{host} went before they were all saved"));
        if let Some(gone_reason) = &gone_reason {
            let whose = if id.node > 0 { format!("node {}'s ", id.node) } else { String::new() };
            let message =
                format!("{whose}results of attempt {} are lost: {gone_reason}", row.attempt);
            self.announce(
                "lost",
                None,
                ResultsNews { id: id.job, project, user, bytes: copy.bytes(), message },
            )
            .await?;
        }
        self.commit(|writes| row.set_gone(writes, None, gone_reason)).await
    }

    /// Whether the files of a copy that is gone are still somewhere else.
    async fn has_another_copy(&self, id: NodeId, gone: &KnownCopy) -> Result<bool, Error> {
        for copy in self.copies(id).await?.with_files() {
            // Opening a set brings its record up to date, as after a lost store has been copied back.
            if let KnownCopy::InStore(set) = copy {
                let _ = self.open_set(set).await;
            }
        }
        let mut copies = self.copies(id).await?;
        copies.is_unfinished = false;
        for other in copies.backing(gone) {
            // Another host is not asked, since it may only be offline.
            if other.host().is_some() || self.exists(id, other).await? {
                return Ok(true);
            }
        }
        Ok(copies.is_continued(gone))
    }
}

fn outcome_of(saved: &Result<Saved, Error>) -> SaveOutcome {
    let (error, unsaved) = match saved {
        Ok(Saved { missing, error, .. }) => (error.as_ref(), missing.describe_any()),
        Err(error) => (Some(error), None),
    };
    match (error, unsaved) {
        (Some(error), unsaved) if error.is_transient() => {
            SaveOutcome::Interrupted { cause: error.message.clone(), unsaved }
        }
        (_, Some(unsaved)) => SaveOutcome::Lacking(unsaved),
        (Some(error), None) => SaveOutcome::Lacking(format!("all of them ({error})")),
        (None, None) => SaveOutcome::Whole,
    }
}
