//! Brings a job's results to the host of its next attempt.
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
    api::host_files::{FileKind, RestoreRequest, RestoreStep, StartingFiles},
    job::AttemptId,
    phrase::{bytes, shortened},
    results::ResultsNews,
    stream::Peer,
};
use tokio::time::Instant;

use super::{
    Files,
    copies::{Copies, Copy},
    lock,
};
use crate::{
    db::{
        self,
        file_sets::Completeness,
        host_copies::{self, HostCopy, Presence, Task},
    },
    job::JobRecord,
    state::Input,
};

/// An agent asks again within seconds, so a wait that has not been asked about for this long is over.
const WAIT_LIFETIME: Duration = Duration::from_secs(120);

/// For each attempt that waits for an offline host: when it first did, and when it last did.
#[derive(Default)]
pub struct Waits(Mutex<HashMap<(AttemptId, HostName), (Instant, Instant)>>);

impl Waits {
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
    copy: Option<&'a Copy>,
    /// Says, for each part of the earlier results that it does not get, why not.
    lacks: Vec<String>,
    is_whole: bool,
}

impl Files {
    pub async fn restore(
        self: &Arc<Self>,
        job: &JobRecord,
        host: &HostName,
        request: RestoreRequest,
    ) -> Result<RestoreStep, Error> {
        let copies = self.copies(job.id).await?;
        if request.is_shared && copies.on_host(host).is_none() && copies.fetched_by(host).is_none()
        {
            return self.take_over_shared_folder(job, host).await;
        }
        let mut choice =
            Choice { with: StartingFiles::Nothing, copy: None, lacks: Vec::new(), is_whole: true };
        for copy in copies.for_start_on(host) {
            let attempt = copy.attempt();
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
                match self.offer(job, host, copy).await {
                    Ok(Some(step)) => return Ok(step),
                    Ok(None) => choice.lacks.push(format!(
                        "the results of attempt {attempt} are on {}, which is offline",
                        copy.place()
                    )),
                    Err(error) if error.code != ErrorCode::NotFound => {
                        return Err(self.wait(job, copy, error).await);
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
        self.start_with(job, host, &copies, choice, request.has_results).await
    }

    /// Begins to send a copy to the host. Gives `None` if the copy's own host has been away for too long.
    async fn offer(
        self: &Arc<Self>,
        job: &JobRecord,
        host: &HostName,
        copy: &Copy,
    ) -> Result<Option<RestoreStep>, Error> {
        if copy.host() == Some(host) {
            return Err(Error::not_found("the host no longer has it"));
        }
        let slot = self.slots.take(&Peer::Host(host.clone()))?;
        match (self.open_copy(job.id, copy).await, copy.host()) {
            (Ok(opened), _) => {
                let size =
                    copy.files().map(|_| format!(" ({})", bytes(copy.bytes()))).unwrap_or_default();
                let notice =
                    format!("it waits for a copy of its results{size} from {}", copy.place());
                self.apply(Input::Notice(job.attempt_id(), Some(notice))).await?;
                Ok(Some(RestoreStep::Fetch {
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
    async fn wait(&self, job: &JobRecord, copy: &Copy, cause: Error) -> Error {
        let notice = format!("it waits for a copy of its results from {}: {cause}", copy.place());
        let told = self.apply(Input::Notice(job.attempt_id(), Some(notice.clone()))).await;
        told.err().unwrap_or(Error::new(ErrorCode::Busy, notice))
    }

    /// The folder that the last host wrote is this host's too, so the one copy is now listed here.
    async fn take_over_shared_folder(
        &self,
        job: &JobRecord,
        host: &HostName,
    ) -> Result<RestoreStep, Error> {
        let _deciding = self.decisions.lock().await;
        if let Some(Copy::OnHost(_, row)) =
            self.copies(job.id).await?.with_files().into_iter().find(|it| it.host().is_some())
        {
            self.commit(|writes| {
                row.delete(writes);
                writes.upsert(vec![HostCopy { host: host.to_string(), ..row.clone() }], &[]);
                host_copies::set_continued(writes, job.id, Some(row.attempt as u32), true);
            })
            .await?;
        }
        Ok(RestoreStep::Start { with: StartingFiles::Present, notice: None })
    }

    async fn start_with(
        &self,
        job: &JobRecord,
        host: &HostName,
        seen: &Copies,
        mut choice: Choice<'_>,
        has_results: bool,
    ) -> Result<RestoreStep, Error> {
        let from = choice.copy.map(Copy::attempt);
        let _deciding = self.decisions.lock().await;
        let mut copies = self.copies(job.id).await?;
        copies.is_unfinished = false;
        let own = copies.on_host(host).filter(|own| !own.is_empty() && has_results);
        match own {
            _ if choice.with == StartingFiles::Present => {}
            Some(own) => self.check_replaceable(job, &copies, own, &choice).await?,
            // The tracker does not know this folder, as after a restore of its records, so it is left alone.
            None if has_results && choice.copy.is_none() && seen.fetched_by(host).is_none() => {
                choice.with = StartingFiles::Present
            }
            None => {}
        }
        if let Some((lost, fate)) = copies.newest_loss().filter(|(lost, _)| Some(*lost) >= from) {
            choice.lacks.push(format!("results of attempt {lost} are gone: {fate}"));
        }
        let is_complete = choice.lacks.is_empty()
            || (choice.is_whole && is_newest_and_whole(&copies, choice.copy));
        let notice = (!is_complete).then(|| describe(&choice));

        if let Some(message) = notice.clone() {
            let Caller { project, user } = (*job.owner).clone();
            self.announce(
                "left_behind",
                ResultsNews { id: job.id, project, user, bytes: 0, message },
            )
            .await?;
        }
        self.commit(|writes| {
            host_copies::set_continued(writes, job.id, from, choice.is_whole);
            if choice.with == StartingFiles::Fetched
                || (choice.with == StartingFiles::Nothing && own.is_some())
            {
                let row =
                    HostCopy::new(job.id, &job.owner, host, FileKind::Results, from.unwrap_or(0));
                writes.upsert(vec![HostCopy { presence: Presence::Fetched, ..row }], &[]);
            }
        })
        .await?;
        if notice.is_some() || choice.with == StartingFiles::Fetched {
            self.apply(Input::Notice(job.attempt_id(), notice.clone())).await?;
        }
        Ok(RestoreStep::Start { with: choice.with, notice })
    }

    /// The host's own copy is about to be replaced. If it is a last copy, it must be saved first.
    async fn check_replaceable(
        &self,
        job: &JobRecord,
        copies: &Copies,
        own: &Copy,
        choice: &Choice<'_>,
    ) -> Result<(), Error> {
        let is_saved = |it: &&Copy| {
            it.host().is_none()
                && it.attempt() == own.attempt()
                && it.completeness() <= Completeness::Gaps
        };
        let has_followed = copies.is_continued(own) && choice.is_whole;
        let Copy::OnHost(_, row) = own else { return Ok(()) };
        if has_followed
            || (row.is_leaving && row.task.is_none())
            || copies.with_files().iter().any(is_saved)
        {
            return Ok(());
        }
        let row = HostCopy { is_leaving: true, task: Some(Task::Save), ..row.clone() };
        self.commit(|writes| writes.upsert(vec![row], &[])).await?;
        self.nudges.host_tasks.notify_one();
        let notice = format!(
            "it waits for the results of attempt {} to be saved, which it will replace",
            own.attempt()
        );
        self.apply(Input::Notice(job.attempt_id(), Some(notice.clone()))).await?;
        Err(Error::new(ErrorCode::Busy, notice))
    }
}

/// Whether the copy has all that the job has left so far. Other copies' troubles then do not matter.
fn is_newest_and_whole(copies: &Copies, copy: Option<&Copy>) -> bool {
    let newest = copies
        .current()
        .first()
        .map(|it| it.attempt())
        .max(copies.newest_loss().map(|(lost, _)| lost));
    copy.is_some_and(|copy| {
        copy.completeness() == Completeness::Whole && Some(copy.attempt()) == newest
    })
}

fn describe(Choice { copy, lacks, .. }: &Choice) -> String {
    let start = match copy {
        Some(copy) if copy.completeness() >= Completeness::Live => {
            format!(
                "it starts with the files that were last saved while attempt {} was running",
                copy.attempt()
            )
        }
        Some(copy) => format!("it starts with the files of attempt {}", copy.attempt()),
        None => "it starts without the files of its earlier attempts".into(),
    };
    shortened(&format!("{start}; {}", lacks.join("; ")), 1000)
}
