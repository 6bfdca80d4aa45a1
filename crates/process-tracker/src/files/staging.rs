//! Brings a node's results to the host that has its rank in the job's next attempt.
//!
//! The host fetches a copy beside the job's folders, and swaps it in only once it has all of it. So a
//! source that fails halfway costs the host nothing that it had.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use accelbus_protocol::{
    Caller, Error, ErrorCode, HostName,
    api::host_files::{FileKind, StageRequest, StageStep, StartingFiles},
    job::AttemptId,
    phrase::{bytes, shortened},
    results::{NodeId, ResultsNews},
    stream::Peer,
};
use tokio::time::Instant;

use super::{
    Files,
    copies::{Copies, KnownCopy},
    lock,
};
use crate::{
    db::{
        self,
        file_sets::{Completeness, SetKind},
        host_copies::{self, HostCopy, Presence, Task},
    },
    job::JobRecord,
    state::Input,
};

/// An agent asks again within seconds, so a wait that has not been asked about for this long is over.
const WAIT_LIFETIME: Duration = Duration::from_secs(120);

/// For each attempt that waits for a host, which is offline or is being saved from: when it first did, and when it last did.
#[derive(Default)]
pub struct Waits(Mutex<HashMap<(AttemptId, HostName), (Instant, Instant)>>);

impl Waits {
    fn has_begun(&self, attempt: AttemptId, host: &HostName) -> bool {
        lock(&self.0).contains_key(&(attempt, host.clone()))
    }

    fn length(&self, attempt: AttemptId, host: &HostName) -> Duration {
        let (mut waits, now) = (lock(&self.0), Instant::now());
        waits.retain(|_, (_, last)| last.elapsed() < WAIT_LIFETIME);
        let (first, last) = waits.entry((attempt, host.clone())).or_insert((now, now));
        *last = now;
        first.elapsed()
    }
}

/// The results with which an attempt is to start.
struct Choice<'a> {
    with: StartingFiles,
    copy: Option<&'a KnownCopy>,
    /// Says, for each part of the earlier results that it does not get, why not.
    lacks: Vec<String>,
    is_whole: bool,
}

impl Files {
    pub async fn stage(
        self: &Arc<Self>,
        job: &JobRecord,
        node: NodeId,
        host: &HostName,
        request: StageRequest,
    ) -> Result<StageStep, Error> {
        self.take_over_shared_folder(job, node, host, &request).await?;
        let copies = self.copies(node).await?;
        // A copy that cannot be reached just now. Another that has the same files will do, and no other.
        let mut unreachable: Option<(&KnownCopy, Error)> = None;
        let mut choice =
            Choice { with: StartingFiles::Nothing, copy: None, lacks: Vec::new(), is_whole: true };
        for copy in copies.for_start_on(host) {
            let attempt = copy.attempt();
            let is_alike = |other: &KnownCopy| {
                (other.attempt(), other.completeness()) == (attempt, copy.completeness())
            };
            if unreachable.as_ref().is_some_and(|(other, _)| !is_alike(other)) {
                break;
            }
            let fetched = request.fetched.as_ref().filter(|fetched| fetched.copy == copy.name());
            if let Some(fetched) = fetched {
                choice.is_whole = fetched.missing.is_none();
                choice
                    .lacks
                    .extend(fetched.missing.iter().map(|files| format!("it lacks {files}")));
                choice.with = StartingFiles::Fetched;
            } else if copy.host() == Some(host) && request.has_results {
                choice.with = StartingFiles::Present;
            } else {
                match self.offer(job, node, host, copy).await {
                    Ok(Some(step)) => return Ok(step),
                    Ok(None) => choice.lacks.push(format!(
                        "the results of attempt {attempt} are on {}, which is offline",
                        copy.place()
                    )),
                    Err(error) if error.code != ErrorCode::NotFound => {
                        unreachable.get_or_insert((copy, error));
                    }
                    Err(_) if copy.files().is_none() => {}
                    Err(_) => choice.lacks.push(format!(
                        "{} no longer has the results of attempt {attempt}",
                        copy.place()
                    )),
                }
                continue;
            }
            choice.copy = Some(copy);
            break;
        }
        if let Some((copy, error)) = unreachable.filter(|_| choice.copy.is_none()) {
            return Err(self.wait(job, node, copy, error).await);
        }
        self.start_with(job, node, host, &copies, choice, request.has_results).await
    }

    /// Begins to send a copy to the host. Gives `None` if the copy's own host has been away for too long.
    async fn offer(
        self: &Arc<Self>,
        job: &JobRecord,
        node: NodeId,
        host: &HostName,
        copy: &KnownCopy,
    ) -> Result<Option<StageStep>, Error> {
        if copy.host() == Some(host) {
            return Err(Error::not_found("the host no longer has it"));
        }
        let slot = self.slots.take(&Peer::Host(host.clone()))?;
        match (self.open_copy(node, copy).await, copy.host()) {
            (Ok(opened), _) => {
                let size =
                    copy.files().map(|_| format!(" ({})", bytes(copy.bytes()))).unwrap_or_default();
                let notice = format!(
                    "{} waits for a copy of its results{size} from {}",
                    subject(job, node),
                    copy.place()
                );
                self.apply(Input::Notice(job.attempt_id(), Some(notice))).await?;
                Ok(Some(StageStep::Fetch {
                    stream: self.send(opened, slot).await?,
                    copy: copy.name(),
                }))
            }
            (Err(error), Some(other))
                if error.is_transient() && !self.read(|it| db::is_online(it, other)).await? =>
            {
                // The host of a lost attempt has been silent for long already. Another may be restarting.
                let has_waited = copy.files().is_none()
                    || self.waits.length(job.attempt_id(), other) >= self.settings.host_timeout;
                if has_waited { Ok(None) } else { Err(error) }
            }
            (Err(error), _) => Err(error),
        }
    }

    /// Tells the job's owner what it waits for, and gives the error with which the agent asks again.
    async fn wait(&self, job: &JobRecord, node: NodeId, copy: &KnownCopy, cause: Error) -> Error {
        let notice = format!(
            "{} waits for a copy of its results from {}: {cause}",
            subject(job, node),
            copy.place()
        );
        let told = self.apply(Input::Notice(job.attempt_id(), Some(notice.clone()))).await;
        told.err().unwrap_or(Error::new(ErrorCode::Busy, notice))
    }

    /// Hosts that share a folder have one copy between them. It is listed under the host that used it last.
    async fn take_over_shared_folder(
        &self,
        job: &JobRecord,
        node: NodeId,
        host: &HostName,
        request: &StageRequest,
    ) -> Result<(), Error> {
        let first = job.history.logs.first().filter(|_| request.is_from_first_attempt);
        let first = first.and_then(|log| log.nodes().nth(node.node as usize)).map(|log| log.host);
        let sharers: Vec<_> = request.used_by.iter().chain(&first).map(HostName::as_str).collect();
        if sharers.iter().all(|sharer| *sharer == host.as_str()) {
            return Ok(());
        }
        let _deciding = self.decisions.lock().await;
        let mut rows = self
            .read(|reader| {
                host_copies::of_nodes(reader, std::slice::from_ref(&job.id), Some(node.node))
            })
            .await?;
        rows.retain(|row| row.kind == SetKind::Results && sharers.contains(&row.host.as_str()));
        let Some(mut newest) = rows.iter().max_by_key(|row| row.attempt).cloned() else {
            return Ok(());
        };
        if rows.iter().all(|row| row.host == host.as_str()) {
            return Ok(());
        }
        // The folder has outlived its last host.
        if newest.presence == Presence::Gone {
            newest =
                HostCopy { presence: Presence::Present, task: None, gone_reason: None, ..newest };
        }
        self.commit(|writes| {
            rows.iter().for_each(|row| row.delete(writes));
            writes.upsert(vec![HostCopy { host: host.to_string(), ..newest }], &[]);
        })
        .await
    }

    async fn start_with(
        &self,
        job: &JobRecord,
        node: NodeId,
        host: &HostName,
        seen: &Copies,
        mut choice: Choice<'_>,
        has_results: bool,
    ) -> Result<StageStep, Error> {
        let from = choice.copy.map(KnownCopy::attempt);
        let _deciding = self.decisions.lock().await;
        let mut copies = self.copies(node).await?;
        copies.is_unfinished = false;
        let own = copies.on_host(host).filter(|own| !own.is_empty() && has_results);
        match own {
            _ if choice.with == StartingFiles::Present => {}
            Some(own) => self.check_replaceable(job, node, &copies, own, &choice).await?,
            // The tracker does not know this folder, as after a restore of its records, so it is left alone.
            None if has_results && choice.copy.is_none() && seen.fetched_by(host).is_none() => {
                choice.with = StartingFiles::Present
            }
            None => {}
        }
        if let Some((lost, gone_reason)) =
            copies.newest_loss().filter(|(lost, _)| Some(*lost) >= from)
        {
            choice.lacks.push(format!("results of attempt {lost} are gone: {gone_reason}"));
        }
        let is_final = choice.copy.is_none_or(|copy| copy.completeness() == Completeness::Whole);
        let is_complete = (choice.lacks.is_empty() && is_final)
            || (choice.is_whole && is_newest_and_whole(&copies, choice.copy));
        let notice = (!is_complete).then(|| describe(&subject(job, node), &choice));

        if let Some(message) = notice.clone() {
            let Caller { project, user } = (*job.owner).clone();
            self.announce(
                "left_behind",
                None,
                ResultsNews { id: job.id, project, user, bytes: 0, message },
            )
            .await?;
        }
        self.commit(|writes| {
            host_copies::set_continued(writes, node, from, choice.is_whole);
            // A further node is about to borrow files. With this row they are deleted even if it never starts.
            let has_folder = own.is_some() || node.node > 0;
            if choice.with == StartingFiles::Fetched
                || (choice.with == StartingFiles::Nothing && has_folder)
            {
                let row =
                    HostCopy::new(node, &job.owner, host, FileKind::Results, from.unwrap_or(0));
                writes.upsert(vec![HostCopy { presence: Presence::Fetched, ..row }], &[]);
            }
        })
        .await?;
        if notice.is_some() || choice.with == StartingFiles::Fetched {
            self.apply(Input::Notice(job.attempt_id(), notice.clone())).await?;
        }
        Ok(StageStep::Start { with: choice.with, notice })
    }

    /// The host's own copy is about to be replaced. If it is a last copy, it must be saved first.
    async fn check_replaceable(
        &self,
        job: &JobRecord,
        node: NodeId,
        copies: &Copies,
        own: &KnownCopy,
        choice: &Choice<'_>,
    ) -> Result<(), Error> {
        let is_saved = |it: &&KnownCopy| {
            it.host().is_none()
                && it.attempt() == own.attempt()
                && it.completeness() <= Completeness::MissingFiles
        };
        let has_followed = copies.is_continued(own) && choice.is_whole;
        let KnownCopy::OnHost(host, row) = own else { return Ok(()) };
        // A save that was asked for here has ended, so all that can be saved has been.
        let was_tried = row.task.is_none() && self.waits.has_begun(job.attempt_id(), host);
        if has_followed || was_tried || copies.with_files().iter().any(is_saved) {
            return Ok(());
        }
        let row = HostCopy { is_leaving: true, task: Some(Task::Save), ..row.clone() };
        self.commit(|writes| writes.upsert(vec![row], &[])).await?;
        self.waits.length(job.attempt_id(), host);
        self.nudges.host_tasks.notify_one();
        let notice = format!(
            "{} waits for the results of attempt {} to be saved, which it will replace",
            subject(job, node),
            own.attempt()
        );
        self.apply(Input::Notice(job.attempt_id(), Some(notice.clone()))).await?;
        Err(Error::new(ErrorCode::Busy, notice))
    }
}

/// Whether the copy has all that the job has left so far. Other copies' troubles then do not matter.
fn is_newest_and_whole(copies: &Copies, copy: Option<&KnownCopy>) -> bool {
    let newest = copies
        .current()
        .first()
        .map(|it| it.attempt())
        .max(copies.newest_loss().map(|(lost, _)| lost));
    copy.is_some_and(|copy| {
        copy.completeness() == Completeness::Whole && Some(copy.attempt()) == newest
    })
}

/// What a notice calls the node. The only node of a job is simply the job.
fn subject(job: &JobRecord, id: NodeId) -> String {
    if job.is_on_several_hosts() { format!("node {}", id.node) } else { "it".into() }
}

fn describe(subject: &str, Choice { copy, lacks, .. }: &Choice) -> String {
    let start = match copy {
        Some(copy) if copy.completeness() >= Completeness::Snapshot => {
            format!(
                "{subject} starts with the files that were last saved while attempt {} was running",
                copy.attempt()
            )
        }
        Some(copy) => format!("{subject} starts with the files of attempt {}", copy.attempt()),
        None => format!("{subject} starts without the files of its earlier attempts"),
    };
    shortened(&[&[start], &lacks[..]].concat().join("; "), 1000)
}
