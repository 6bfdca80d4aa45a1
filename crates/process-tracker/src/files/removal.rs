//! Every deletion of results and uploads.
//!
//! A spare copy goes only under the lock on decisions, and only once the copy that makes it spare has been
//! seen to exist. A last copy goes only by `clean` or `--keep-outputs`, and that makes an event.

use std::{collections::HashSet, time::Duration};

use accelbus_protocol::{
    Caller, Error, ErrorCode, HostName,
    api::{
        host_files::{Measure, Surveyed},
        tracker::Cleaned,
    },
    audit::{Actor, PolicyActor},
    event::Draft,
    job::JobId,
    phrase::span,
    results::{NodeId, Pressure, ResultsNews},
};

use super::{
    Files,
    copies::{Copies, CopiesByNode, KnownCopy},
    uploads::owner_of_legacy_uploads,
};
use crate::{
    db::{
        self,
        file_sets::{self, Completeness, FileSet, SET_OVERHEAD_BYTES, SetKind, SetState},
        host_copies::Task,
    },
    job::JobRecord,
    state::{Input, NeededUploads, Question},
};

/// Time enough from the end of an upload to its submit.
const FRESH_UPLOAD: Duration = Duration::from_secs(600);
/// An upload is someone's source code, so it goes this long after its last use even if there is room.
const STALE_UPLOAD: Duration = Duration::from_secs(30 * 24 * 3600);
/// What has arrived of an interrupted upload goes after this long.
const STALE_PART: Duration = Duration::from_secs(24 * 3600);
const MEASURE_TIMEOUT: Duration = Duration::from_secs(5);

impl Files {
    /// Whether another copy that has all of this one's files really exists. The caller holds the lock.
    pub(super) async fn is_backed(
        &self,
        node: NodeId,
        copies: &Copies,
        copy: &KnownCopy,
    ) -> Result<bool, Error> {
        for other in copies.backing(copy) {
            if self.exists(node, other).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether the copy is as its record says. A host that does not answer has none.
    pub(super) async fn exists(&self, id: NodeId, copy: &KnownCopy) -> Result<bool, Error> {
        match copy {
            _ if copy.is_empty() => Ok(true),
            KnownCopy::OnHost(host, _) => {
                let found = self.bus.call_within::<Measure>(host, &id, MEASURE_TIMEOUT).await;
                Ok(
                    matches!(found, Ok(Some(it)) if (Some(it.files), it.bytes) == (copy.files(), copy.bytes())),
                )
            }
            KnownCopy::InStore(set) => {
                let is_intact = self.has_all_blocks(set).await?;
                if !is_intact {
                    self.note_damage(set).await;
                }
                Ok(is_intact)
            }
        }
    }

    /// Tells a host which of these jobs' files must stay, and which of their results are spare there.
    pub async fn survey(&self, host: &HostName, jobs: &[JobId]) -> Result<Surveyed, Error> {
        let mut surveyed = Surveyed::default();
        for (job, nodes) in self.copies_of_all(jobs).await? {
            let is_unsaved =
                |it: &Copies| it.other_rows.iter().any(|row| row.task == Some(Task::Save));
            if nodes.values().any(|copies| copies.is_unfinished || is_unsaved(copies)) {
                surveyed.needed.push(job);
                continue;
            }
            for (node, copies) in nodes {
                let is_spare =
                    copies.on_host(host).is_some_and(|copy| !copies.backing(copy).is_empty());
                if is_spare || copies.fetched_by(host).is_some() {
                    surveyed.spare.push(NodeId { job, node });
                }
            }
        }
        Ok(surveyed)
    }

    /// Has a host delete its copy of a node's results, if that is spare.
    pub async fn remove_spare_from(&self, host: &HostName, node: NodeId) -> Result<(), Error> {
        let _deciding = self.decisions.lock().await;
        let copies = self.copies(node).await?;
        let spare = match copies.on_host(host) {
            // If its size has changed, someone has worked in the folder since it was copied.
            Some(copy @ KnownCopy::OnHost(_, row)) => (self.exists(node, copy).await?
                && self.is_backed(node, &copies, copy).await?)
                .then_some(row),
            _ => copies.fetched_by(host).filter(|_| !copies.is_unfinished),
        };
        if let Some(row) = spare {
            self.commit(|writes| row.set_gone(writes, Some(Task::Discard), None)).await?;
            self.nudges.host_tasks.notify_one();
        }
        Ok(())
    }

    /// Deletes all copies of a completed job's results, of all its nodes. `gone_reason` says who wanted that.
    pub async fn remove_results(
        &self,
        job: &JobRecord,
        actor: Actor,
        gone_reason: &str,
    ) -> Result<Cleaned, Error> {
        if job.completion().is_none() {
            let message = format!(
                "job {} is not complete, and may still need its files; cancel it first",
                job.id
            );
            return Err(Error::new(ErrorCode::Conflict, message));
        }
        let _deciding = self.decisions.lock().await;
        let nodes = self.copies_of_all(&[job.id]).await?.remove(&job.id).unwrap_or_default();
        let with_files: Vec<_> = nodes.values().flat_map(Copies::with_files).collect();
        let cleaned = Cleaned {
            copies: with_files.len() as u64,
            bytes: with_files.iter().map(|it| it.bytes()).sum(),
        };
        if with_files.is_empty() {
            return Ok(cleaned);
        }
        let Caller { project, user } = (*job.owner).clone();
        let message = format!("its results are deleted: {gone_reason}");
        self.announce(
            "removed",
            Some(actor),
            ResultsNews { id: job.id, project, user, bytes: cleaned.bytes, message },
        )
        .await?;
        self.commit(|writes| {
            for copy in with_files {
                match copy {
                    KnownCopy::OnHost(_, row) => row.set_removed(writes, gone_reason),
                    KnownCopy::InStore(set) => set.set_state(writes, SetState::Deleted),
                }
            }
            let other_rows = nodes.values().flat_map(|copies| &copies.other_rows);
            for row in other_rows.filter(|row| row.kind == SetKind::Results) {
                row.set_removed(writes, gone_reason);
            }
        })
        .await?;
        self.nudges.host_tasks.notify_one();
        self.has_garbage.notify_one();
        Ok(cleaned)
    }

    pub(super) async fn announce(
        &self,
        what: &'static str,
        actor: Option<Actor>,
        news: ResultsNews,
    ) -> Result<(), Error> {
        let event = Draft::new(
            news.project.clone(),
            ("results", news.id, what),
            accelbus_bus::now(),
            &news,
        );
        let trace = self
            .job(news.id)
            .await?
            .map(|job| job.spec.process.unpack().trace())
            .unwrap_or_default();
        self.apply(Input::Announce(vec![Draft { actor, trace, ..event }])).await
    }

    /// Applies `--keep-outputs`, and keeps the spare copies and the unneeded uploads within `--keep-files`.
    pub async fn tidy(&self) -> Result<(), Error> {
        self.archive_uploads.forget_idle();
        self.remove_expired().await?;
        let is_nearly_full =
            self.store.space().is_some_and(|it| Pressure::of(it) == Pressure::NearlyFull);
        let cap = if is_nearly_full { 0 } else { self.settings.most_spare_bytes };
        let mut uploads = self.unneeded_uploads().await?;
        let is_stale = |it: &mut FileSet| {
            it.is_older_than(if it.completeness == Completeness::Interrupted {
                STALE_PART
            } else {
                STALE_UPLOAD
            })
        };
        for stale in uploads.extract_if(.., is_stale).collect::<Vec<_>>() {
            self.remove_upload(&stale).await?;
        }
        let total =
            self.read(file_sets::maybe_spare_bytes).await? + uploads.iter().map(size).sum::<u64>();
        // Results go first, since their hosts have them too.
        let mut excess = self.remove_spare_results(total.saturating_sub(cap)).await?;
        for upload in &uploads {
            if excess > 0 && self.remove_upload(upload).await? {
                excess = excess.saturating_sub(size(upload));
            }
        }
        Ok(())
    }

    /// How long until the passing of time alone may give [`Self::tidy`] something to do.
    pub fn longest_pause(&self) -> Duration {
        self.settings.keep_outputs.map_or(Duration::MAX, |span| span / 10).min(FRESH_UPLOAD)
    }

    async fn remove_expired(&self) -> Result<(), Error> {
        let Some(keep) = self.settings.keep_outputs else { return Ok(()) };
        let Ok(limit) = accelbus_bus::now().checked_sub(keep) else { return Ok(()) };
        let gone_reason = format!("the deployment keeps results for {}", span(keep));
        while let jobs @ [_, ..] =
            &self.read(|reader| db::results::completed_before(reader, limit)).await?[..]
        {
            for id in jobs {
                let job = self.job(*id).await?.ok_or_else(|| id.not_found())?;
                self.remove_results(&job, PolicyActor::KeepOutputs.into(), &gone_reason).await?;
            }
        }
        Ok(())
    }

    /// Deletes spare results from the store, the oldest first. Gives what is left of `excess`.
    async fn remove_spare_results(&self, mut excess: u64) -> Result<u64, Error> {
        let mut last = None;
        while excess > 0 {
            let page =
                self.read(|reader| file_sets::maybe_spare_after(reader, last.as_ref())).await?;
            let Some(end) = page.last().cloned() else { break };
            for set in page {
                let job = db::job_id(set.job.unwrap_or_default()).map_err(Error::internal)?;
                let node = NodeId { job, node: set.node as u32 };
                if excess == 0 {
                    break;
                }
                let _deciding = self.decisions.lock().await;
                if self
                    .is_backed(node, &self.copies(node).await?, &KnownCopy::InStore(set.clone()))
                    .await?
                {
                    self.commit(|writes| set.set_state(writes, SetState::Deleted)).await?;
                    self.has_garbage.notify_one();
                }
                // One that has turned out to be a last copy does not count towards the cap either.
                excess = excess.saturating_sub(size(&set));
            }
            last = Some(end);
        }
        Ok(excess)
    }

    /// The uploads that no unfinished job needs, the least recently used first. Being needed counts as a use.
    async fn unneeded_uploads(&self) -> Result<Vec<FileSet>, Error> {
        let mut uploads = self.read(file_sets::uploads).await?;
        uploads.retain(|upload| upload.is_older_than(FRESH_UPLOAD));
        if uploads.is_empty() {
            return Ok(uploads);
        }
        let mut needed = HashSet::new();
        for (owner, digest) in
            NeededUploads::answer(self.writer.apply(NeededUploads.into()).await??)
        {
            needed.insert((owner_of_legacy_uploads(&owner.project)?, digest.to_string()));
            needed.insert((owner, digest.to_string()));
        }
        let is_needed = |it: &mut FileSet| {
            it.owner().is_ok_and(|owner| needed.contains(&(owner, it.name.clone())))
        };
        let used: Vec<_> = uploads.extract_if(.., is_needed).collect();
        if !used.is_empty() {
            self.commit(|writes| used.iter().for_each(|upload| upload.set_used(writes))).await?;
        }
        Ok(uploads)
    }

    /// Deletes an upload unless it has been used since it was read, and says whether it did.
    async fn remove_upload(&self, upload: &FileSet) -> Result<bool, Error> {
        let _deciding = self.upload_decisions.lock().await;
        let owner = upload.owner().map_err(Error::internal)?;
        if !self
            .read(|reader| file_sets::uploads_named(reader, &owner, &upload.name))
            .await?
            .contains(upload)
        {
            return Ok(false);
        }
        self.commit(|writes| upload.set_state(writes, SetState::Deleted)).await?;
        self.has_garbage.notify_one();
        Ok(true)
    }

    /// Forgets completed jobs, with their saved logs. The released version's files must have been moved.
    pub async fn forget(&self, jobs: &[JobId]) -> Result<(), Error> {
        let _deciding = self.decisions.lock().await;
        // A save may have ended since the jobs were chosen.
        let copies = self.copies_of_all(jobs).await?;
        let has_none = |nodes: &CopiesByNode| nodes.values().all(|it| it.with_files().is_empty());
        let jobs: Vec<_> =
            copies.iter().filter(|(_, nodes)| has_none(nodes)).map(|(id, _)| *id).collect();
        db::history::forget(&self.database, &jobs).await.map_err(accelbus_store::unavailable)?;
        self.has_garbage.notify_one();
        Ok(())
    }
}

fn size(set: &FileSet) -> u64 {
    set.bytes as u64 + SET_OVERHEAD_BYTES
}
